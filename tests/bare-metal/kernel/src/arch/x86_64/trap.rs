//! Interrupts and exceptions.

use core::arch::global_asm;

use spin::Once;
use x86_64::VirtAddr;
use x86_64::instructions::segmentation::{CS, SS, Segment};
use x86_64::instructions::tables::lidt;
use x86_64::registers::rflags::RFlags;
use x86_64::structures::DescriptorTablePointer;
use x86_64::structures::idt::{Entry, HandlerFunc};

use super::{apic, fault};
use crate::interrupt;
use crate::stack::{CpuStacks, STACKS, Stack};

/// The vector of non-maskable interrupts.
const NMI_VECTOR: u8 = 2;
/// The timer's vector: the first after the exceptions.
pub const TIMER_VECTOR: u8 = 32;
/// The vector of calls from other CPUs.
pub const CALL_VECTOR: u8 = 33;
/// The vector of interrupts that vanished. Old APICs want its low four bits set.
pub const SPURIOUS_VECTOR: u8 = 47;
/// How many vectors have a stub.
const VECTORS: usize = SPURIOUS_VECTOR as usize + 1;

global_asm!(
    include_str!("trap.s"),
    vectors = const VECTORS,
    nmi = const NMI_VECTOR,
    dispatch = sym dispatch,
    stacks = sym STACKS,
    stacks_size = const size_of::<CpuStacks>(),
    stack_size = const size_of::<Stack>(),
    options(att_syntax),
);

/// An interrupted task's registers, as the CPU and `trap.s` push them.
#[derive(Default)]
#[repr(C)]
pub struct Frame {
    /// The general registers.
    registers: [usize; 15],
    /// What happened.
    vector: usize,
    /// An exception's detail.
    error_code: usize,
    /// Where to resume.
    rip: usize,
    /// The code segment.
    cs: usize,
    /// The flags.
    rflags: u64,
    /// The stack pointer.
    rsp: usize,
    /// The stack segment.
    ss: usize,
}

impl Frame {
    /// A frame that enters `entry` with interrupts unmasked, if it is stored at a stack's very `top`.
    pub fn starting(entry: extern "C" fn() -> !, top: usize) -> Self {
        Self {
            rip: entry as usize,
            cs: CS::get_reg().0.into(),
            rflags: RFlags::INTERRUPT_FLAG.bits(),
            // As if a call had pushed its return address.
            rsp: top - 8,
            ss: SS::get_reg().0.into(),
            ..Self::default()
        }
    }

    /// The address of the interrupted instruction.
    pub fn pc(&self) -> usize {
        self.rip
    }
}

/// Points this CPU at the stubs.
pub fn init() {
    /// The interrupt descriptor table, which all CPUs share.
    static TABLE: Once<[Entry<HandlerFunc>; VECTORS]> = Once::new();
    unsafe extern "C" {
        /// The stubs in `trap.s`.
        safe static TRAP_STUBS: [[u8; 16]; VECTORS];
    }

    let table = TABLE.call_once(|| {
        core::array::from_fn(|vector| {
            let mut entry = Entry::missing();
            // SAFETY: the stub is an interrupt handler for this vector, and every CPU has the stack
            // for page faults before it loads the table.
            unsafe {
                let options = entry.set_handler_addr(VirtAddr::from_ptr(&TRAP_STUBS[vector]));
                if vector == fault::VECTOR.into() {
                    options.set_stack_index(fault::STACK_INDEX);
                }
            }
            entry
        })
    });
    let pointer = DescriptorTablePointer {
        limit: size_of_val(table) as u16 - 1,
        base: VirtAddr::from_ptr(table),
    };
    // SAFETY: the table is valid and static.
    unsafe { lidt(&pointer) };
}

/// Serves the interrupt that saved `frame`, and returns the frame to resume.
extern "C" fn dispatch(frame: &'static mut Frame) -> &'static mut Frame {
    match frame.vector as u8 {
        TIMER_VECTOR => {
            apic::end_interrupt();
            interrupt::on_timer(frame)
        }
        CALL_VECTOR => {
            apic::end_interrupt();
            interrupt::on_call(frame)
        }
        NMI_VECTOR => {
            crate::scenario::nmi::on_nmi();
            frame
        }
        SPURIOUS_VECTOR => frame,
        fault::VECTOR => fault::report(frame),
        vector => panic!(
            "exception {vector} ({:#x}) at {:#x}",
            frame.error_code, frame.rip
        ),
    }
}
