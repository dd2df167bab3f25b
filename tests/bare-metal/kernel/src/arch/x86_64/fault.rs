//! Page faults. They get a stack of their own, since one may come from a stack that is full.

use spin::Once;
use x86_64::VirtAddr;
use x86_64::instructions::tables::load_tss;
use x86_64::registers::control::Cr2;
use x86_64::structures::gdt::{Descriptor, DescriptorFlags, GlobalDescriptorTable};
use x86_64::structures::tss::TaskStateSegment;

use super::trap::Frame;
use crate::Exit;
use crate::machine::MAX_CPUS;
use crate::stack::{CpuStacks, STACKS};

/// The vector.
pub const VECTOR: u8 = 14;
/// The stack's place in a task state segment.
pub const STACK_INDEX: u16 = 0;

/// Gives CPU `number`, which runs this, a task state segment that names the stack.
pub fn init(number: usize) {
    /// Each CPU's segment.
    static SEGMENTS: [Once<TaskStateSegment>; MAX_CPUS] = [const { Once::new() }; MAX_CPUS];
    /// Each CPU's descriptor table.
    static TABLES: [Once<GlobalDescriptorTable>; MAX_CPUS] = [const { Once::new() }; MAX_CPUS];

    let mut segment = TaskStateSegment::new();
    // The top of its boot stack. Nothing goes on after a page fault, so what is there may be lost.
    let top = (&raw const STACKS).addr() + (number + 1) * size_of::<CpuStacks>();
    segment.interrupt_stack_table[STACK_INDEX as usize] = VirtAddr::new(top as u64);

    let mut table = GlobalDescriptorTable::new();
    // The same selectors as in `boot.s`.
    for flags in [
        DescriptorFlags::KERNEL_CODE64,
        DescriptorFlags::KERNEL_CODE32,
        DescriptorFlags::KERNEL_DATA,
    ] {
        table.append(Descriptor::UserSegment(flags.bits()));
    }
    let selector = table.append(Descriptor::tss_segment(
        SEGMENTS[number].call_once(|| segment),
    ));
    TABLES[number].call_once(|| table).load();
    // SAFETY: the selector is that of a valid segment, which no other CPU has.
    unsafe { load_tss(selector) };
}

/// Ends the kernel with the address that `frame` could not reach.
pub fn report(frame: &Frame) -> ! {
    let (address, pc) = (Cr2::read_raw(), frame.pc());
    let message = format_args!("page fault: {address:#x} at {pc:#x}");
    crate::shut_down(Exit::Panicked, message)
}
