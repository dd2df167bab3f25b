//! The least firmware with a [`BareHeap`], which is both weighed and run.
//!
//! It uses all four entry points of the global allocator, and prints nothing: it passes or fails by
//! its exit status.

#![no_std]
#![no_main]

extern crate alloc;

mod cortex_m;
mod one_core;

use alloc::alloc::{Layout, alloc, alloc_zeroed, dealloc, realloc};
use core::hint::black_box;
use core::panic::PanicInfo;
use core::ptr;

use cortex_m as arch;
use semihosting::process;
use umalloc::BareHeap;
use umalloc::platform::CriticalSection;

/// The heap's size in bytes. `xtask/src/ci/boards.rs` knows it too.
const SIZE: usize = 8 << 10;

umalloc::static_memory!(
    /// The heap's memory.
    Ram,
    SIZE
);

/// The heap.
#[global_allocator]
static HEAP: BareHeap<CriticalSection, Ram> = BareHeap::with_source(Ram);

/// Fails the run unless this `holds`.
fn ensure(holds: bool) {
    if !holds {
        fault();
    }
}

/// The layout of `size` bytes for the slot `tag`, which chooses an alignment from 1 to 128.
fn layout(size: usize, tag: u8) -> Layout {
    Layout::from_size_align(size, 1 << (tag % 8)).unwrap_or_else(|_| fault())
}

/// Checks that the first `kept` bytes of `block` are `old`, and then sets `size` bytes to `new`.
///
/// # Safety
///
/// The block has that many bytes, of which the first `kept` are initialised.
unsafe fn rewrite(block: *mut u8, (kept, old): (usize, u8), (size, new): (usize, u8)) {
    for offset in 0..size {
        // SAFETY: the caller promises both lengths.
        unsafe {
            ensure(offset >= kept || block.add(offset).read_volatile() == old);
            block.add(offset).write_volatile(new);
        }
    }
}

/// Churns blocks that ask for more than the heap has, frees them, and takes the heap in one piece.
extern "C" fn main() -> ! {
    const STEPS: usize = 20_000;
    let mut slots = [(ptr::null_mut::<u8>(), 0); 16];
    let (mut random, mut refused) = (1_usize, 0);
    for step in 0..STEPS + slots.len() {
        random = random.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        let ending = step >= STEPS;
        let tag = if ending { step } else { random >> 28 } as u8 % 16;
        let ((block, old), heads) = (slots[usize::from(tag)], random & 1 << 27 == 0);
        let size = (random >> 12) % 2048 + 1;
        // SAFETY: a slot that is not null holds a live block of its size, filled with its tag. No
        // size is 0.
        unsafe {
            let (new, kept) = if !block.is_null() && (ending || heads) {
                rewrite(block, (old, tag), (old, 0xff));
                dealloc(block, layout(old, tag));
                slots[usize::from(tag)].0 = ptr::null_mut();
                continue;
            } else if ending {
                continue;
            } else if !block.is_null() {
                (realloc(block, layout(old, tag), size), (old, tag))
            } else if heads {
                (alloc_zeroed(layout(size, tag)), (size, 0))
            } else {
                (alloc(layout(size, tag)), (0, 0))
            };
            if black_box(new).is_null() {
                refused += 1;
                continue;
            }
            ensure(new.addr() & (layout(size, tag).align() - 1) == 0);
            rewrite(new, kept, (size, tag));
            slots[usize::from(tag)] = (new, size);
        }
    }
    ensure((1..STEPS / 2).contains(&refused));
    // SAFETY: the layout is not empty.
    ensure(!black_box(unsafe { alloc(layout(SIZE - 512, 0)) }).is_null());
    process::exit(0)
}

/// Where the CPU's exceptions and every failed check lead.
extern "C" fn fault() -> ! {
    process::exit(1)
}

/// Prints nothing, as in firmware without a console.
#[panic_handler]
fn panic(_: &PanicInfo<'_>) -> ! {
    fault()
}
