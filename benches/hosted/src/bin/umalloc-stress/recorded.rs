//! umalloc with the CPU numbers that a trace has recorded, or that a workload chooses.

use std::marker::PhantomData;

use umalloc::HeapOn;
use umalloc::platform::{Guard, Platform};
use umalloc::source::NoSource;
use umalloc_measure::play::recorded_cpu;

/// A heap that is told the recorded CPU numbers.
pub type RecordedHeap<G, const CPUS: usize> = HeapOn<Recorded<G>, NoSource, CPUS>;

/// A platform under the guard `G`, whose CPU is [`recorded_cpu`].
pub struct Recorded<G>(PhantomData<G>);

// SAFETY: threads that use one allocator at once have different numbers, and a thread's number
// changes only between calls. So nothing is preempted or moved. No function unwinds or allocates.
unsafe impl<G: Guard> Platform for Recorded<G> {
    type Guard = G;
    type Interrupts = ();

    #[inline(always)]
    unsafe fn mask_interrupts() {}

    #[inline(always)]
    unsafe fn restore_interrupts((): ()) {}

    #[inline(always)]
    fn cpu() -> Option<usize> {
        // Like a kernel's, the number is one load that cannot fail.
        Some(recorded_cpu())
    }
}
