//! Getting at CPUs' caches off the hit path, and flushing them to the depots.

use core::ops::Range;

use super::cpu::Cache;
use super::{Caches, FLUSH_STEP, Line};
use crate::platform::Platform;
use crate::platform::guard::Access;
use crate::platform::guard::Port;
use crate::platform::sync::Ordering;

/// Every slot.
const ALL: Range<usize> = 0..usize::MAX;

/// Whose caches a flush goes to.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reach {
    /// This CPU's.
    Own,
    /// Also those that can be had without waiting. The rest are asked to flush.
    Others,
    /// Also the rest, by a cross-call, which waits for other CPUs.
    Everyone,
}

impl<P: Platform> Caches<'_, P> {
    /// Runs `work` on the cache of `port`, with only its lock held.
    pub(super) fn lock<R>(&self, port: &Port, work: impl FnOnce(&mut Cache<P>) -> R) -> R {
        let state = &mut *port.state.lock::<P>();
        work(&mut Cache {
            caches: self,
            port,
            state,
            evicted: false,
        })
    }

    /// Runs `work` on this CPU's cache, with its lock and guard held. Returns `None` if there is
    /// no such cache, or if a hit is using it.
    pub(super) fn guard_own(&self, work: &mut dyn FnMut(&mut Cache<P>) -> bool) -> Option<bool> {
        super::pinned::<P, _>(|| {
            let port = P::Guard::attach::<P>(self.ports)?;
            self.lock(port, |cache| {
                if !P::Guard::try_enter::<P>(port) {
                    P::Guard::collided::<P>(self.ports);
                    return None;
                }
                let result = work(cache);
                // SAFETY: it was entered above.
                unsafe { P::Guard::leave(port) };
                Some(result)
            })
        })
    }

    /// Runs `work` on this CPU's cache, if it can be had, after any flush that was asked for.
    pub(super) fn enter_own(&self, work: &mut dyn FnMut(&mut Cache<P>) -> Option<()>) {
        let asked = self.guard_own(&mut |cache| {
            if !cache.state.flush {
                cache.open();
                work(cache);
            }
            cache.state.flush
        });
        if asked == Some(true) {
            self.flush_own(ALL);
        }
    }

    /// Flushes `slots` of this CPU's cache.
    fn flush_own(&self, mut slots: Range<usize>) {
        let whole = slots == ALL;
        while self.guard_own(&mut |cache| cache.flush_step(&mut slots, whole)) == Some(false) {}
    }

    /// Flushes `slots` of any CPU's cache, or else asks it to. Returns whether it is flushed.
    fn flush_port(&self, port: &Port, mut slots: Range<usize>) -> bool {
        let whole = slots == ALL;
        loop {
            let step = self.lock(port, |cache| {
                if !whole && cache.slot(slots.start).is_none_or(|slot| slot.depth() == 0) {
                    return Some(true);
                }
                if !P::Guard::try_seize::<P>(port, cache.state) {
                    cache.state.flush = true;
                    port.close(cache.state);
                    return None;
                }
                let done = cache.flush_step(&mut slots, whole);
                // SAFETY: it was seized above.
                unsafe { P::Guard::unseize(port) };
                Some(done)
            });
            if step != Some(false) {
                return step.is_some();
            }
        }
    }

    /// The ports that have a table, or had one a moment ago.
    pub(super) fn ports_in_use(&self) -> impl Iterator<Item = &Port> {
        // Relaxed: a table that is being made just now has nothing in it yet.
        P::Guard::all(self.ports).filter(|port| !port.table.load(Ordering::Relaxed).is_null())
    }

    /// Moves CPUs' buckets to the depots: that of `line`, or all. Returns whether every cache
    /// within `reach` was flushed.
    pub(crate) fn flush(&self, line: Option<&Line>, reach: Reach) -> bool {
        let slots = line.map_or(ALL, |line| line.slot..line.slot + 1);
        let flush_others = || {
            let flush = |port| self.flush_port(port, slots.clone());
            self.ports_in_use()
                .map(flush)
                .fold(true, |all, one| all & one)
        };
        if self.active() == 0 {
            return true;
        }
        self.flush_own(slots.clone());
        if reach == Reach::Everyone && P::Guard::PINS {
            P::cross_call(&|| self.flush_own(slots.clone()));
        }
        reach == Reach::Own || flush_others()
    }

    /// Whether other CPUs' caches can only be asked to flush, so that trying again is no use.
    pub(crate) fn must_ask(&self) -> bool {
        !P::Guard::can_seize()
    }

    /// Moves all buckets of the CPU numbered `cpu` to the depots.
    ///
    /// # Safety
    ///
    /// With the pinned guard, that CPU is not using the heap, and its last use happened before.
    pub(crate) unsafe fn flush_offline(&self, cpu: usize) {
        let Some(port) = self.ports.by_cpu.get(cpu) else {
            return;
        };
        if P::Guard::PINS {
            let mut slots = ALL;
            while !self.lock(port, |cache| cache.flush_step(&mut slots, true)) {}
        } else {
            self.flush_port(port, ALL);
        }
    }

    /// Moves every CPU's bucket of `line` to the depot, without their guards.
    ///
    /// # Safety
    ///
    /// Nobody is using that zone, and all earlier uses happened before.
    pub(crate) unsafe fn confiscate(&self, line: &Line) {
        for port in self.ports_in_use() {
            self.lock(port, |cache| cache.evict(line.slot));
        }
    }

    /// The items in CPUs' buckets of `line`, and the hits that those buckets have served.
    pub(crate) fn census(&self, line: &Line) -> (usize, usize) {
        self.ports_in_use().fold((0, 0), |(items, hits), port| {
            self.lock(port, |cache| match cache.slot(line.slot) {
                Some(slot) => (items + slot.len(), slot.requests().wrapping_add(hits)),
                None => (items, hits),
            })
        })
    }
}

impl<P: Platform> Cache<'_, P> {
    /// Evicts the next few buckets among `slots`, and says whether those were the last. A flush of
    /// the `whole` cache answers a request for one, and frees the table.
    fn flush_step(&mut self, slots: &mut Range<usize>, whole: bool) -> bool {
        let mut evicted = 0;
        while slots.start < slots.end.min(self.state.slots) {
            if evicted == FLUSH_STEP {
                return false;
            }
            evicted += usize::from(self.evict(slots.start));
            slots.start += 1;
        }
        if whole {
            self.state.flush = false;
            self.drop_unused_table();
        }
        true
    }
}
