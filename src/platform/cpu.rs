//! The little that a kernel tells the ready-made kernel platforms.

use super::fault::{self, Fault};

/// A kernel's CPU numbers, as a hint: a stale or wrong answer only costs time.
///
/// There are two exceptions. While another CPU with the caller's number holds one of the heap's locks, a
/// request with `NO_RECLAIM` may be taken for one that has interrupted the heap, and be refused. And without [`task`](Self::task), the heap uses the number and the stack
/// address to notice that a source or a hook has called back into it. A kernel that has any of those,
/// and preempts or moves its tasks, therefore supplies `task`.
///
/// A panic in any of these functions is fatal.
pub trait Cpu: 'static {
    /// This CPU's number, counted from 0, or `None` if it has none yet.
    fn id() -> Option<usize>;

    /// See [`Platform::task`](super::Platform::task). It must not use the heap, since it may be
    /// called with one of the heap's locks held.
    #[inline]
    fn task() -> Option<usize> {
        None
    }

    /// See [`Platform::wait`](super::Platform::wait).
    #[inline]
    fn wait() -> bool {
        false
    }

    /// See [`Platform::return_addresses`](super::Platform::return_addresses). It must not use the
    /// heap, which would call it again.
    #[inline]
    fn return_addresses(addresses: &mut [usize]) {
        let _ = addresses;
    }

    /// See [`Platform::fatal`](super::Platform::fatal).
    fn fatal(fault: &Fault) -> ! {
        fault::halt(fault)
    }
}

/// A kernel's promise that its CPU numbers are exact, which spares a hit its atomic operation.
///
/// # Safety
///
/// No two CPUs ever get the same number from [`Cpu::id`]. Between [`pin`](Self::pin) and
/// [`unpin`](Self::unpin) the caller is neither moved to another CPU nor preempted by another
/// task; interrupt handlers may run there, each to its end. `id` and `pin` do not use the heap.
///
/// If [`HEAP_WORDS`](Self::HEAP_WORDS) is not 0, [`heap_word`](Self::heap_word) returns 0 or a value
/// that [`set_heap_word`](Self::set_heap_word) was given on the caller's CPU. Neither uses the heap.
/// Types that share a word have the same `HEAP_WORDS` and the same CPU numbers.
///
/// Safe code cannot undo a pin that the heap relies on:
///
/// ```compile_fail,E0133
/// fn undo<C: umalloc::platform::PinnedCpu>() {
///     C::unpin();
/// }
/// ```
pub unsafe trait PinnedCpu: Cpu {
    /// The CPUs numbered below this each lend the heap one word of their own data, behind `gs`, `tp`
    /// or `tpidr_el1`. Set it to the most CPUs that the kernel runs on.
    ///
    /// A hit then finds its cache by one load, without [`Cpu::id`] and a test of its range. One word
    /// serves all heaps and frame allocators. Those whose `CPUS` is smaller than this do not use it.
    const HEAP_WORDS: usize = 0;

    /// Reads this CPU's word, which starts as 0. The caller is pinned. It is called from the first
    /// request on, so a CPU that cannot reach its own data yet must return 0. While it is not 0,
    /// hits go on even if [`Cpu::id`] is `None`.
    #[inline]
    fn heap_word() -> usize {
        0
    }

    /// Writes this CPU's word. It is called only once [`Cpu::id`] gives this CPU a number.
    ///
    /// # Safety
    ///
    /// Only umalloc may call it, since every hit trusts the value.
    #[inline]
    unsafe fn set_heap_word(word: usize) {
        let _ = word;
    }

    /// Disables preemption. Calls nest. A kernel that never preempts leaves it empty.
    fn pin();

    /// Undoes [`pin`](Self::pin). No lock is held, so it may switch tasks.
    ///
    /// # Safety
    ///
    /// It matches the caller's latest `pin` that has not been undone.
    unsafe fn unpin();

    /// See [`Platform::cross_call`](super::Platform::cross_call).
    #[inline]
    fn cross_call(work: &(dyn Fn() + Sync)) {
        let _ = work;
    }
}

/// No CPU numbers: caches are chosen by stack address. Right on any number of CPUs.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct AnyCpu;

impl Cpu for AnyCpu {
    #[inline]
    fn id() -> Option<usize> {
        None
    }
}
