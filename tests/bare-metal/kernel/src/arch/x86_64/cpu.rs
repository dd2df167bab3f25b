//! This CPU's own state. The GS base points at its number, its pin depth and the heap's word.

use core::arch::asm;
use core::mem::offset_of;
use core::sync::atomic::{AtomicUsize, Ordering};

use x86_64::VirtAddr;
use x86_64::instructions::{self, interrupts};
use x86_64::registers::model_specific::GsBase;

use super::{apic, fault, trap};
use crate::machine::MAX_CPUS;

/// What one CPU reaches through GS, on a cache line of its own.
#[repr(C, align(64))]
struct Local {
    /// The CPU's number. `trap.s` expects it first.
    number: AtomicUsize,
    /// See [`pin_depth`].
    pin_depth: AtomicUsize,
    /// See [`heap_word`].
    heap_word: AtomicUsize,
}

/// Each CPU's [`Local`].
static LOCALS: [Local; MAX_CPUS] = [const {
    Local {
        number: AtomicUsize::new(0),
        pin_depth: AtomicUsize::new(0),
        heap_word: AtomicUsize::new(0),
    }
}; MAX_CPUS];

/// Gives this CPU its `number`, and makes it ready for interrupts.
///
/// # Safety
/// Each CPU calls this once, with a number of its own, before anything else in this module.
pub unsafe fn init_cpu(number: usize) {
    let local = &LOCALS[number];
    // Relaxed: no other CPU reads it.
    local.number.store(number, Ordering::Relaxed);
    GsBase::write(VirtAddr::from_ptr(local));
    fault::init(number);
    trap::init();
    apic::init();
}

/// The number of the CPU that runs this.
#[inline]
pub fn cpu_number() -> usize {
    read_local::<{ offset_of!(Local, number) }>()
}

/// How many times the running task is pinned to this CPU.
#[inline]
pub fn pin_depth() -> usize {
    read_local::<{ offset_of!(Local, pin_depth) }>()
}

/// Sets [`pin_depth`] in one instruction. The compiler moves no memory access across it.
#[inline]
pub fn set_pin_depth(depth: usize) {
    write_local::<{ offset_of!(Local, pin_depth) }>(depth);
}

/// The word that this CPU lends the heap.
#[inline]
pub fn heap_word() -> usize {
    read_local::<{ offset_of!(Local, heap_word) }>()
}

/// Sets [`heap_word`].
///
/// # Safety
/// The value is one that the heap gave on this CPU.
#[inline]
pub unsafe fn set_heap_word(word: usize) {
    write_local::<{ offset_of!(Local, heap_word) }>(word);
}

/// Writes a field of this CPU's [`Local`].
#[inline]
fn write_local<const OFFSET: usize>(value: usize) {
    // SAFETY: `init_cpu` pointed GS at this CPU's `Local`.
    unsafe {
        asm!(
            "mov gs:[{OFFSET}], {value}",
            OFFSET = const OFFSET,
            value = in(reg) value,
            options(nostack, preserves_flags),
        );
    }
}

/// Reads a field of this CPU's [`Local`]. Not `pure`: the task may move between two reads.
#[inline]
fn read_local<const OFFSET: usize>() -> usize {
    let value;
    // SAFETY: `init_cpu` pointed GS at this CPU's `Local`.
    unsafe {
        asm!(
            "mov {value}, gs:[{OFFSET}]",
            OFFSET = const OFFSET,
            value = out(reg) value,
            options(nostack, preserves_flags, readonly),
        );
    }
    value
}

/// Masks interrupts, and returns whether they were unmasked.
pub fn mask_interrupts() -> bool {
    let were_unmasked = interrupts::are_enabled();
    interrupts::disable();
    were_unmasked
}

/// Unmasks interrupts.
pub fn unmask_interrupts() {
    interrupts::enable();
}

/// Sleeps until the next interrupt.
pub fn wait_for_interrupt() {
    instructions::hlt();
}
