//! The kernel's heap: all that umalloc asks of a kernel is in this folder.
//!
//! The hinted guard needs only [`Cpu`]. The pinned guard, whose hits use no atomic operation, also
//! needs [`PinnedCpu`]. With either, interrupt handlers may allocate and free.

#[cfg_attr(feature = "frames", path = "framed.rs")]
#[cfg_attr(
    all(feature = "small-heap", not(feature = "frames")),
    path = "borrowed.rs"
)]
#[cfg_attr(
    not(any(feature = "small-heap", feature = "frames")),
    path = "regions.rs"
)]
mod memory;
#[cfg(feature = "record")]
pub mod recorded;

use umalloc::platform::{Cpu, Fault, PinnedCpu};

#[cfg(feature = "frames")]
pub use self::memory::{FRAME, FRAMES};
pub use self::memory::{Heap, capacity, init, unused};
use crate::{Exit, arch, scheduler, smp};

/// Masks interrupts around shared locks, and takes the CPU number as a hint.
#[cfg(not(feature = "pinned"))]
pub type Platform = umalloc::platform::Kernel<ThisCpu>;
/// Masks interrupts around shared locks, and relies on the scheduler to stay on one CPU.
#[cfg(feature = "pinned")]
pub type Platform = umalloc::platform::PinnedKernel<ThisCpu>;

/// The guard's name, for the console.
pub const GUARD: &str = if cfg!(feature = "pinned") {
    "pinned"
} else {
    "hinted"
};

/// The heap. It has no memory until [`init`].
#[cfg_attr(not(feature = "record"), global_allocator)]
pub static HEAP: Heap = memory::empty_heap();

/// The kernel's answers to the allocator's questions.
pub struct ThisCpu;

impl Cpu for ThisCpu {
    #[inline]
    fn id() -> Option<usize> {
        // Each CPU has its number from its first line of Rust. A kernel that allocates earlier
        // than that answers `None` until then.
        Some(arch::cpu_number())
    }

    fn task() -> Option<usize> {
        Some(crate::stack::current())
    }

    fn wait() -> bool {
        // Sleep for a tick. A handler, or a pinned task, must not.
        let may_sleep = arch::interrupts_unmasked() && arch::pin_depth() == 0;
        if may_sleep {
            arch::wait_for_interrupt();
        }
        may_sleep
    }

    fn fatal(fault: &Fault) -> ! {
        crate::shut_down(Exit::Fatal, format_args!("fatal: {fault}"))
    }
}

// SAFETY: `_start` gives each CPU a number of its own. The timer switches no task whose pin depth
// is above zero, nothing else switches tasks, and handlers run to their end. Neither `id` nor `pin`
// allocates. A CPU's word starts as 0, and only `set_heap_word` writes it.
unsafe impl PinnedCpu for ThisCpu {
    // Optional: a word behind GS spares each hit the CPU number. The other architectures' registers
    // hold the number itself here, and lend nothing.
    #[cfg(target_arch = "x86_64")]
    const HEAP_WORDS: usize = crate::machine::MAX_CPUS;

    #[cfg(target_arch = "x86_64")]
    #[inline]
    fn heap_word() -> usize {
        arch::heap_word()
    }

    #[cfg(target_arch = "x86_64")]
    #[inline]
    unsafe fn set_heap_word(word: usize) {
        // SAFETY: only the heap calls this, and it is pinned meanwhile.
        unsafe { arch::set_heap_word(word) };
    }

    #[inline]
    fn pin() {
        scheduler::pin();
    }

    #[inline]
    unsafe fn unpin() {
        scheduler::unpin();
    }

    fn cross_call(work: &(dyn Fn() + Sync)) {
        smp::call_all(work);
    }
}
