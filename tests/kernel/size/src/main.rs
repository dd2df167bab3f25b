//! Gives an allocator a region, and keeps all four of its entry points. It is weighed, never run.

#![no_std]
#![no_main]

use core::alloc::GlobalAlloc;
use core::hint::black_box;
use core::panic::PanicInfo;

/// umalloc's heap for kernels, with the memory at `start`.
#[cfg(feature = "umalloc")]
unsafe fn heap(start: *mut u8, len: usize) -> Option<&'static dyn GlobalAlloc> {
    /// The heap.
    #[global_allocator]
    static HEAP: umalloc::KernelHeap = umalloc::KernelHeap::new();
    // SAFETY: the caller gives up the memory.
    unsafe { HEAP.add_region(start, len) }.ok()?;
    Some(&HEAP)
}

/// talc behind a spin lock, with the memory at `start`.
#[cfg(all(feature = "talc", not(feature = "umalloc")))]
unsafe fn heap(start: *mut u8, len: usize) -> Option<&'static dyn GlobalAlloc> {
    use talc::source::Manual;
    /// The heap.
    #[global_allocator]
    static HEAP: talc::TalcLock<spin::mutex::SpinMutex<()>, Manual> = talc::TalcLock::new(Manual);
    // SAFETY: the caller gives up the memory.
    unsafe { HEAP.lock().claim(start, len) }?;
    Some(&HEAP)
}

/// No allocator.
#[cfg(not(any(feature = "talc", feature = "umalloc")))]
unsafe fn heap(_: *mut u8, _: usize) -> Option<&'static dyn GlobalAlloc> {
    None
}

/// The entry, with memory for the heap.
#[unsafe(no_mangle)]
unsafe extern "C" fn _start(start: *mut u8, len: usize) -> ! {
    // SAFETY: the caller gives up the memory.
    black_box(unsafe { heap(start, len) });
    panic!("{len} bytes at {:#x}", start.addr())
}

/// Keeps the code that formats a panic, as a kernel does that prints one.
#[panic_handler]
fn panic(info: &PanicInfo<'_>) -> ! {
    loop {
        black_box(format_args!("{info}"));
    }
}
