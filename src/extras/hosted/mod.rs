//! The same allocator in a process: threads stand in for CPUs, and memory comes from the OS.

mod fork;
// `--cfg umalloc_portable` picks the code for other systems, so that it can be tested on Linux.
#[cfg_attr(all(target_os = "linux", not(umalloc_portable)), path = "os/linux.rs")]
#[cfg_attr(
    any(not(target_os = "linux"), umalloc_portable),
    path = "os/portable.rs"
)]
#[cfg_attr(loom, allow(dead_code, reason = "a model has its own barrier"))]
mod os;
mod threads;

use core::alloc::{GlobalAlloc, Layout};
use core::ops::Deref;
use core::ptr::NonNull;

#[cfg(loom)]
#[doc(hidden)]
pub use threads::model::Numbered;

use crate::core::source::{PAGE, Policy, Source};
use crate::core::{Backing, Core, HeapOn, HeapRef};
use crate::platform::guard::Cpus;
use threads::Threads;

/// The largest chunk that is taken ahead of need. Pages cost nothing until they are touched.
const MAX_CHUNK: usize = if usize::BITS >= 64 { 1 << 30 } else { 64 << 20 };

/// Memory from the operating system: `mmap` on Linux, and the system allocator elsewhere.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct OsSource;

// SAFETY: each chunk is a fresh, zeroed mapping, which stays until it is released.
unsafe impl Source for OsSource {
    fn acquire(&self, layout: Layout) -> Option<NonNull<[u8]>> {
        if layout.align() > PAGE || layout.size() == 0 {
            return None;
        }
        os::map(layout.size()).map(|start| NonNull::slice_from_raw_parts(start, layout.size()))
    }

    unsafe fn release(&self, chunk: NonNull<[u8]>, _layout: Layout) {
        // SAFETY: the caller promises a whole chunk from `acquire`, which is no longer in use.
        unsafe { os::unmap(chunk) }
    }

    fn policy(&self) -> Policy {
        let policy = Policy::new()
            .chunk_sizes(8 << 20, MAX_CHUNK)
            .expects(4 * MAX_CHUNK)
            .releases_after(256 << 20)
            .zeroed()
            .discards();
        // Elsewhere the system's allocator may be this very heap.
        if os::IS_LINUX {
            policy.never_uses_heap()
        } else {
            policy
        }
    }

    unsafe fn discard(&self, unused: NonNull<[u8]>) {
        // SAFETY: the caller promises memory within a chunk, whose contents do not matter.
        unsafe { os::discard(unused) }
    }
}

/// The process's heap. Its caches belong to threads, so it needs none for CPU numbers.
static HEAP: HeapOn<Threads, OsSource, 0> = HeapOn::with_source(OsSource);

/// The process's one hosted heap. Every value is a handle on it, and dereferences to its
/// [`HeapOn`] for reclaim and reports.
///
/// Each thread gets a cache on first use and gives it back when it ends. Thread-local destructors
/// may still allocate after that. On Linux, so may the child of a `fork`. Like `malloc`, it is not
/// for signal handlers.
///
/// A shared library that has used it stays loaded after `dlclose` or `FreeLibrary`, because the
/// system calls into it as each thread ends.
///
/// ```
/// use umalloc::hosted::HostedHeap;
///
/// #[global_allocator]
/// static HEAP: HostedHeap = HostedHeap::new();
///
/// let squares: Vec<u64> = (0..1000).map(|n| n * n).collect();
/// assert!(HEAP.contains(squares.as_ptr()));
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct HostedHeap;

impl HostedHeap {
    /// A handle on the heap, which takes memory only once it is used.
    #[must_use]
    pub const fn new() -> Self {
        Self
    }
}

impl Deref for HostedHeap {
    type Target = HeapOn<Threads, OsSource, 0>;

    #[inline]
    fn deref(&self) -> &Self::Target {
        &HEAP
    }
}

// SAFETY: every call goes unchanged to `HEAP`, which keeps `GlobalAlloc`'s promises.
unsafe impl GlobalAlloc for HostedHeap {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller promises a layout that is not empty.
        unsafe { HEAP.alloc(layout) }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller promises a live block of this heap, which is `HEAP`, and its layout.
        unsafe { HEAP.dealloc(block, layout) }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller promises a layout that is not empty.
        unsafe { HEAP.alloc_zeroed(layout) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the caller promises a live block of `HEAP`, its layout, and a valid new size.
        unsafe { HEAP.realloc(block, layout, new_size) }
    }
}

/// Makes a handle, by value or by reference, a [`HeapRef`].
macro_rules! impl_heap_ref {
    ($handle:ty) => {
        impl HeapRef for $handle {}

        // SAFETY: every call, on any handle, gives the parts of the one static `HEAP`.
        unsafe impl Backing for $handle {
            type Platform = Threads;
            type Source = OsSource;
            type Heap = HeapOn<Threads, OsSource, 0>;

            #[inline]
            fn heap(&self) -> &Self::Heap {
                &HEAP
            }

            #[inline]
            fn cpus(&self) -> &Cpus {
                HEAP.cpus()
            }

            #[inline]
            fn core(&self) -> &Core<Threads, OsSource> {
                HEAP.core()
            }
        }
    };
}

impl_heap_ref!(HostedHeap);
impl_heap_ref!(&HostedHeap);

#[cfg(any(
    feature = "allocator-api2",
    feature = "allocator-api2-v02",
    feature = "nightly"
))]
/// `Allocator`, by way of the heap.
mod allocator {
    use core::alloc::Layout;
    use core::ptr::NonNull;

    use super::{HEAP, HostedHeap};
    use crate::core::allocator::{Blocks, impl_allocator};

    // SAFETY: every call goes unchanged to the static `HEAP`, so blocks outlive any handle.
    unsafe impl Blocks for HostedHeap {
        #[inline]
        fn allocate_block(&self, layout: Layout, zeroed: bool) -> Option<NonNull<[u8]>> {
            HEAP.allocate_block(layout, zeroed)
        }

        #[inline]
        unsafe fn deallocate_block(&self, block: NonNull<u8>, layout: Layout) {
            // SAFETY: the caller promises a live block of `HEAP`, and a layout that fits it.
            unsafe { HEAP.deallocate_block(block, layout) }
        }

        #[inline]
        unsafe fn resize_block(
            &self,
            block: NonNull<u8>,
            old: Layout,
            new: Layout,
        ) -> Option<NonNull<[u8]>> {
            // SAFETY: the caller promises a live block of `HEAP`, and that `old` fits it.
            unsafe { HEAP.resize_block(block, old, new) }
        }
    }

    impl_allocator!([] HostedHeap);
}
