//! Interrupts and exceptions.

use core::arch::{asm, global_asm};

use super::gic;
use crate::interrupt;
use crate::stack::{CpuStacks, STACKS, Stack};

global_asm!(
    include_str!("trap.s"),
    dispatch = sym dispatch,
    exception = sym exception,
    frame_size = const size_of::<Frame>(),
    stacks = sym STACKS,
    stacks_size = const size_of::<CpuStacks>(),
    stack_size = const size_of::<Stack>(),
);

/// An interrupted task's registers, as `trap.s` stores them. Its stack resumes just above.
#[repr(C, align(16))]
pub struct Frame {
    /// x0 to x30.
    registers: [usize; 31],
    /// Where to resume.
    elr: usize,
    /// The flags, masks and level to resume with.
    spsr: usize,
}

impl Frame {
    /// A frame that enters `entry` with interrupts unmasked, if it is stored at a stack's very top.
    pub fn starting(entry: extern "C" fn() -> !, _top: usize) -> Self {
        Self {
            registers: [0; 31],
            elr: entry as usize,
            spsr: 0b0101, // EL1, on its own stack pointer
        }
    }

    /// The address of the interrupted instruction.
    pub fn pc(&self) -> usize {
        self.elr
    }
}

/// Points this CPU at the vector table.
pub fn init() {
    unsafe extern "C" {
        /// The table in `trap.s`.
        static TRAP_VECTORS: u8;
    }
    // SAFETY: the table is aligned, and has a handler for every vector.
    unsafe { asm!("msr vbar_el1, {}", "isb", in(reg) &raw const TRAP_VECTORS, options(nostack)) };
}

/// Serves the interrupt that saved `frame`, and returns the frame to resume.
extern "C" fn dispatch(frame: &'static mut Frame) -> &'static mut Frame {
    gic::serve(|number| match number {
        gic::TIMER => interrupt::on_timer(frame),
        gic::CALL => interrupt::on_call(frame),
        gic::SPURIOUS => frame,
        _ => panic!("unexpected interrupt {number}"),
    })
}

/// Reports anything but an interrupt.
extern "C" fn exception() -> ! {
    let (syndrome, pc): (usize, usize);
    // SAFETY: it only reads registers.
    unsafe { asm!("mrs {}, esr_el1", "mrs {}, elr_el1", out(reg) syndrome, out(reg) pc) };
    panic!("exception {syndrome:#x} at {pc:#x}");
}
