//! Gives an allocator a region, and keeps all four of its entry points. It is weighed, never run.

#![no_std]
#![no_main]

use core::hint::black_box;
use core::panic::PanicInfo;

#[cfg(any(feature = "talc", feature = "umalloc"))]
extern crate alloc;

/// umalloc's heap for kernels.
#[cfg(feature = "umalloc")]
#[global_allocator]
static HEAP: umalloc::KernelHeap = umalloc::KernelHeap::new();

/// talc behind a spin lock.
#[cfg(all(feature = "talc", not(feature = "umalloc")))]
#[global_allocator]
static HEAP: talc::TalcLock<spin::mutex::SpinMutex<()>, talc::source::Manual> =
    talc::TalcLock::new(talc::source::Manual);

/// The entry, with memory for the heap.
#[unsafe(no_mangle)]
unsafe extern "C" fn _start(start: *mut u8, len: usize) -> ! {
    // SAFETY: the caller gives up the memory.
    #[cfg(feature = "umalloc")]
    black_box(unsafe { HEAP.add_region(start, len) }.is_ok());
    // SAFETY: as above.
    #[cfg(all(feature = "talc", not(feature = "umalloc")))]
    black_box(unsafe { HEAP.lock().claim(start, len) }.is_some());
    #[cfg(any(feature = "talc", feature = "umalloc"))]
    {
        use alloc::alloc::{alloc, alloc_zeroed, dealloc, realloc};
        black_box([
            alloc as *const (),
            alloc_zeroed as _,
            dealloc as _,
            realloc as _,
        ]);
    }
    panic!("{len} bytes at {:#x}", start.addr())
}

/// Keeps the code that formats a panic, as a kernel does that prints one.
#[panic_handler]
fn panic(info: &PanicInfo<'_>) -> ! {
    loop {
        black_box(format_args!("{info}"));
    }
}
