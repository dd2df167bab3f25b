//! Interrupts and exceptions.

use core::arch::{asm, global_asm};
use core::mem::MaybeUninit;

use crate::interrupt;
use crate::stack::{CpuStacks, STACKS, Stack};

/// The software interrupt, of calls from other CPUs.
const CALL: usize = 1;
/// The timer's interrupt.
const TIMER: usize = 5;

global_asm!(
    include_str!("trap.s"),
    dispatch = sym dispatch,
    frame_size = const size_of::<Frame>(),
    stacks = sym STACKS,
    stacks_size = const size_of::<CpuStacks>(),
    stack_size = const size_of::<Stack>(),
);

/// An interrupted task's registers, as `trap.s` stores them. Its stack resumes just above.
#[repr(C, align(16))]
pub struct Frame {
    /// x0 to x31, of which some are never written.
    registers: MaybeUninit<[usize; 32]>,
    /// Where to resume.
    sepc: usize,
}

impl Frame {
    /// A frame that enters `entry` with interrupts unmasked, if it is stored at a stack's very top.
    pub fn starting(entry: extern "C" fn() -> !, _top: usize) -> Self {
        Self {
            registers: MaybeUninit::zeroed(),
            sepc: entry as usize,
        }
    }

    /// The address of the interrupted instruction.
    pub fn pc(&self) -> usize {
        self.sepc
    }
}

/// Points this CPU at the handler, and lets the timer and other CPUs interrupt it.
pub fn init() {
    unsafe extern "C" {
        /// The handler in `trap.s`.
        static TRAP_ENTRY: u8;
    }
    // SAFETY: the handler is aligned, and serves both interrupts.
    unsafe {
        asm!("csrw stvec, {}", in(reg) &raw const TRAP_ENTRY, options(nostack));
        asm!("csrw sie, {}", in(reg) 1_usize << CALL | 1 << TIMER, options(nostack));
    }
}

/// Serves the interrupt that saved `frame`, and returns the frame to resume.
extern "C" fn dispatch(frame: &'static mut Frame, cause: usize) -> &'static mut Frame {
    // The top bit is set for interrupts, and clear for exceptions.
    match cause.checked_sub(1 << 63) {
        Some(TIMER) => interrupt::on_timer(frame),
        Some(CALL) => {
            // SAFETY: it only clears the pending bit.
            unsafe { asm!("csrci sip, {}", const 1 << CALL, options(nostack)) };
            interrupt::on_call(frame)
        }
        _ => panic!("exception {cause:#x} at {:#x}", frame.sepc),
    }
}
