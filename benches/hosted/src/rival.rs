//! The allocators that play a trace on a region of a given size, each time on a fresh heap.

use std::fmt;
use std::marker::PhantomData;

use anyhow::Result;
use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use umalloc::platform::{Guard, Hinted, Pinned, Platform};
use umalloc::source::NoSource;
use umalloc::{Heap, HeapOn};

use crate::arceos::ArceOs;
use crate::peers::{Buddy, LinkedList, RegionHeap, Rlsf, Talc};
use crate::play::{Pass, Until, play, recorded_cpu};
use crate::region::Region;
use crate::trace::{MOST_CPUS, Trace};

/// The CPUs that a heap has caches for unless its type says otherwise.
const DEFAULT_CPUS: usize = 32;

/// The search for the least heap stops within one part in this many.
const PRECISION: u64 = 1000;

/// How many larger sizes must fit too.
const CONFIRMATIONS: u64 = 8;

/// Those sizes are one part in this many apart.
const CONFIRMING_PRECISION: u64 = 200;

/// The search looks no further than this many times the bytes that a trace could need.
const MOST_TIMES_NEEDED: u64 = 64;

/// An allocator that manages a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Rival {
    /// umalloc's plain `Heap::new()`, which is given no CPU numbers.
    Heap,
    /// umalloc with the recorded CPU numbers, under the hinted guard.
    Hinted,
    /// umalloc with the recorded CPU numbers, under the pinned guard.
    Pinned,
    /// talc, behind a spin lock.
    Talc,
    /// rlsf, behind a spin lock.
    Rlsf,
    /// ArceOS's buddy-slab-allocator, with the recorded CPU numbers.
    Arceos,
    /// buddy_system_allocator, behind a spin lock.
    Buddy,
    /// linked_list_allocator, behind a spin lock. It is slow on a large heap.
    LinkedList,
}

impl Rival {
    /// Whether it is one of umalloc's heaps.
    pub fn is_ours(self) -> bool {
        matches!(self, Self::Heap | Self::Hinted | Self::Pinned)
    }

    /// Plays `trace` on a fresh heap over `region`. Gives `None` if the allocator will not take
    /// so small a region.
    pub fn play(self, trace: &Trace, region: &mut Region, until: Until) -> Option<Pass> {
        let few = trace.cpus() <= DEFAULT_CPUS;
        let play = match self {
            Self::Heap => fresh::<Heap>,
            Self::Hinted if few => fresh::<RecordedHeap<Hinted, DEFAULT_CPUS>>,
            Self::Hinted => fresh::<RecordedHeap<Hinted, MOST_CPUS>>,
            Self::Pinned if few => fresh::<RecordedHeap<Pinned, DEFAULT_CPUS>>,
            Self::Pinned => fresh::<RecordedHeap<Pinned, MOST_CPUS>>,
            Self::Talc => fresh::<Talc>,
            Self::Rlsf => fresh::<Rlsf>,
            Self::Arceos => fresh::<ArceOs>,
            Self::Buddy => fresh::<Buddy>,
            Self::LinkedList => fresh::<LinkedList>,
        };
        play(trace, region, until)
    }

    /// The bytes of the smallest region on which `trace` is refused nothing.
    /// Gives `None` if even a far larger one than the trace should need is not enough.
    pub fn least_heap(self, trace: &Trace) -> Result<Option<u64>> {
        let fits = |bytes| -> Result<bool> {
            let pass = self.play(trace, &mut Region::try_new(bytes)?, Until::Refusal);
            Ok(pass.is_some_and(|pass| pass.refused.is_empty()))
        };
        // Alignment can make every block take far more than its size, and ArceOS wants 2 MiB.
        let aligns = trace.events().iter().map(|event| 1 << event.align_log);
        let padding = aligns.max().unwrap_or(0) * trace.slots() as u64;
        let give_up = MOST_TIMES_NEEDED.saturating_mul(trace.peak() + padding + (1 << 20));

        least(trace.peak(), give_up, fits)
    }
}

/// The least size from `peak` up that `fits`, or `None` if that is far above `give_up`.
///
/// Placement is chaotic near the limit, so a region can fit by luck where a larger one does not.
/// A size therefore counts only if several just above it fit too.
fn least(peak: u64, give_up: u64, fits: impl Fn(u64) -> Result<bool>) -> Result<Option<u64>> {
    let (mut too_small, mut stride) = (peak - 1, peak.div_ceil(8));
    'search: loop {
        while !fits(too_small + stride)? {
            if too_small > give_up {
                return Ok(None);
            }
            (too_small, stride) = (too_small + stride, 2 * stride);
        }
        let mut enough = too_small + stride;
        while enough - too_small > enough.div_ceil(PRECISION) {
            let middle = too_small.midpoint(enough);
            match fits(middle)? {
                true => enough = middle,
                false => too_small = middle,
            }
        }
        stride = enough.div_ceil(CONFIRMING_PRECISION);
        for larger in (1..=CONFIRMATIONS).rev().map(|n| enough + n * stride) {
            if !fits(larger)? {
                too_small = larger;
                continue 'search;
            }
        }
        return Ok(Some(enough));
    }
}

impl fmt::Display for Rival {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

/// [`Rival::play`] for `H`.
fn fresh<H: RegionHeap>(trace: &Trace, region: &mut Region, until: Until) -> Option<Pass> {
    let heap = Box::new(H::empty());
    // SAFETY: the region is borrowed exclusively until the heap has been dropped.
    let taken = unsafe { heap.try_give(region) };
    taken.then(|| play(&*heap, false, trace, until))
}

/// A heap that is told the recorded CPU numbers.
pub(crate) type RecordedHeap<G, const CPUS: usize> = HeapOn<Recorded<G>, NoSource, CPUS>;

/// A platform under the guard `G`, whose CPU is that of the event being played.
pub(crate) struct Recorded<G>(PhantomData<G>);

// SAFETY: only `fresh` and `Film` have this type, and use each heap on one thread, where the number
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

#[cfg(test)]
mod tests {
    use super::*;

    /// What the search finds for a peak of 100,000 bytes.
    fn search(fits: impl Fn(u64) -> bool) -> Option<u64> {
        least(100_000, 1 << 30, |bytes| Ok(fits(bytes))).unwrap()
    }

    #[test]
    fn the_search_finds_the_least_size_to_a_thousandth() {
        for limit in [100_000, 100_001, 111_111, 5_000_000] {
            let found = search(|bytes| bytes >= limit).unwrap();
            assert!((limit..=limit + limit / 999).contains(&found), "{found}");
        }
        assert_eq!(search(|_| false), None);
    }

    #[test]
    fn a_size_that_fits_by_luck_does_not_count() {
        let found = search(|bytes| bytes >= 105_000 && !(107_000..108_000).contains(&bytes));
        assert!((108_000..108_200).contains(&found.unwrap()), "{found:?}");
    }
}
