//! What writers do with an SMR zone, in Rust and C alike: allocate, retire, and free what no reader
//! holds back.
//!
//! Every retirement moves the clock on as far as readers allow, and frees what has become ready. A
//! value may own any amount of memory, and a limit may be low, so no number of them is safe to leave
//! waiting for a batch to fill.

use core::marker::PhantomData;
use core::ptr::NonNull;

use super::clock::{Clock, bit};
use super::limbo::{Limbo, Link};
use crate::core::{AllocError, AllocFlags, HeapRef, Hooks, is_shortage, padded};
use crate::extras::object::raw::Zone;
use crate::platform::sync::{AtomicUsize, Ordering};
use crate::platform::{Platform, local, rmw};

/// The most items that a request or a retirement frees. What a slow reader held back goes over many
/// calls, so that none of them takes long.
const SWEEP: usize = 512;

/// Retired items may always take this part of the heap.
const ALLOWED_PART: usize = 16;

/// The parts of an SMR zone.
///
/// # Invariants
///
/// The limbo is always used with this zone and this clock, and `free` suits the links in it.
pub(crate) struct Writer<'a, H: HeapRef, L: Hooks, const CPUS: usize> {
    pub(crate) zone: &'a Zone<H, L>,
    pub(crate) clock: &'a Clock<CPUS>,
    pub(crate) limbo: &'a Limbo,
    /// Ends the life of the retired item that a link is in, and frees it. It is called once no reader
    /// is using that item, with no lock held.
    pub(crate) free: unsafe fn(&Zone<H, L>, NonNull<Link>),
}

impl<H: HeapRef, L: Hooks, const CPUS: usize> Writer<'_, H, L, CPUS> {
    /// Has the item that `link` is in freed, once every reader that is inside now has left.
    ///
    /// # Safety
    ///
    /// `link` is that of a live item of this zone, which is given up, and which new readers cannot
    /// find.
    pub(crate) unsafe fn retire(&self, link: NonNull<Link>) {
        // SAFETY: the link of a live item is valid and aligned, and nothing has used it so far.
        unsafe { self.limbo.push::<H::Platform>(link) };
        self.sweep(SWEEP);
    }

    /// Frees up to `most` of the items that no reader holds back, and says whether there were any.
    ///
    /// A sweep in progress that has the caller's number may be the one that called it, or another task's
    /// that has been preempted. The caller then goes by its stack, and frees only enough to keep pace
    /// with what it retires. If that is taken too, it frees none. Otherwise a list whose nodes each
    /// retire the next would be freed by a recursion as deep as it is long.
    fn sweep(&self, most: usize) -> bool {
        let (limbo, join) = (self.limbo, Sweeper::<H::Platform>::join);
        let place = || local::place::<H::Platform>(usize::MAX);
        let number = H::Platform::task().map_or_else(place, local::scatter);
        let (sweeper, most) = match join(&limbo.sweepers, number) {
            // These bits of the hash are not those that `number` may have come from.
            None => (
                join(&limbo.sweepers, local::stack_number() >> 8),
                most.min(2),
            ),
            sweeper => (sweeper, most),
        };
        if sweeper.is_none() {
            return false;
        }
        let mut freed = 0;
        while freed < most
            && limbo.len() > 0
            && let Some(link) = limbo.pop::<H::Platform, CPUS>(self.clock)
        {
            // SAFETY: the limbo gives an item only once its grace period has passed.
            unsafe { (self.free)(self.zone, link) };
            freed += 1;
        }
        freed > 0
    }

    /// Frees every item that no reader holds back, and returns how many are left.
    pub(crate) fn collect(&self) -> usize {
        self.sweep(self.limbo.len());
        self.limbo.len()
    }

    /// Whether the retired items take so much that the zone should not grow: more than the heap has
    /// left. Then readers that never leave starve this zone's writers, and not everyone. A zone with a
    /// limit or a source of its own is bounded by that instead.
    fn is_hoarding(&self) -> bool {
        let (zone, arena) = (self.zone, self.zone.heap.core().arena());
        let retired = self.limbo.len() * padded(zone.config.stride());
        // A heap may be kept full by caches that would give way, so a small part of it is never too much.
        retired > 0
            && retired > arena.room().max(arena.total.get() / ALLOWED_PART)
            && zone.config.source.is_none()
            && !zone.has_limit()
    }

    /// Waits for readers until no item is left waiting, not even one that has been retired meanwhile.
    #[cfg(feature = "capi")]
    pub(crate) fn finish(&self) {
        while self.collect() > 0 {
            self.clock.synchronize::<H::Platform>();
        }
    }

    /// Makes an `attempt` to allocate until it succeeds or `flags` say to give up. If the zone is short,
    /// it frees retired items and tries again.
    #[inline]
    pub(crate) fn serve<R>(
        &self,
        flags: AllocFlags,
        attempt: impl Fn(AllocFlags) -> Result<R, AllocError>,
    ) -> Result<R, AllocError> {
        self.zone.until_served(1, flags, |flags| {
            let is_hoarding = self.is_hoarding();
            let mut first = flags;
            if is_hoarding {
                first |= AllocFlags::NO_GROW;
            }
            let error = match attempt(first) {
                Err(error) if is_shortage(error) => error,
                result => return result,
            };
            // Freeing runs destructors, which may take any time.
            if !flags.contains(AllocFlags::NO_RECLAIM) && self.sweep(SWEEP) {
                attempt(flags)
            } else if is_hoarding && error == AllocError::OutOfMemory {
                Err(AllocError::HeldByReaders)
            } else {
                Err(error)
            }
        })
    }
}

/// A task's place among a limbo's sweepers, which it leaves when this is dropped, even by a panic.
struct Sweeper<'a, P: Platform> {
    sweepers: &'a AtomicUsize,
    /// The task's bit in it. Tasks that share one take turns.
    bit: usize,
    platform: PhantomData<P>,
}

impl<'a, P: Platform> Sweeper<'a, P> {
    /// Adds the caller to `sweepers` under `number`, unless that is there.
    fn join(sweepers: &'a AtomicUsize, number: usize) -> Option<Self> {
        let bit = bit(number);
        let add = |set| (set & bit == 0).then_some(set | bit);
        rmw::update::<P>(sweepers, Ordering::Relaxed, add).ok()?;
        Some(Self {
            sweepers,
            bit,
            platform: PhantomData,
        })
    }
}

impl<P: Platform> Drop for Sweeper<'_, P> {
    fn drop(&mut self) {
        rmw::fetch_sub::<P>(self.sweepers, self.bit, Ordering::Relaxed);
    }
}
