//! Flushing: moving CPUs' buckets to the depots, a few for each hold of a port's lock.

use core::ops::Range;

use super::table::Table;
use super::{Caches, Line, pinned};
use crate::platform::Platform;
use crate::platform::guard::{Access, Port};
use crate::platform::sync::Ordering;
use crate::policy::{HANDFUL, MAX_DEPTH};

/// Every slot.
const ALL: Range<usize> = 0..usize::MAX;

/// Whose caches a flush goes to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reach {
    /// This CPU's.
    Own,
    /// Also those that can be had without waiting. The rest are asked to flush.
    Others,
    /// Also the rest, by a cross-call, which waits for other CPUs.
    Everyone,
}

/// Whether `port` has a table, or had one a moment ago.
fn is_in_use(port: &Port) -> bool {
    // Relaxed: a table that is being made just now has nothing in it yet.
    !port.table.load(Ordering::Relaxed).is_null()
}

/// Whether `port` has been asked to flush.
#[inline]
fn is_asked(port: &Port) -> bool {
    // Relaxed: a request that reads a stale value only puts the flush off.
    port.asked.load(Ordering::Relaxed)
}

impl<P: Platform> Caches<P> {
    /// Whether another CPU has asked this one to flush.
    #[inline]
    pub(crate) fn is_asked(&self) -> bool {
        pinned::<P, _>(|| P::Guard::find::<P>(&self.ports).is_some_and(is_asked))
    }

    /// Flushes `slots` of this CPU's cache, and says whether it had one.
    fn flush_own(&self, mut slots: Range<usize>) -> bool {
        if !pinned::<P, _>(|| P::Guard::find::<P>(&self.ports).is_some_and(is_in_use)) {
            return false;
        }
        while let Some(cache) = &mut self.guard_own(false) {
            if cache.table.flush_step(&mut slots) {
                break;
            }
        }
        true
    }

    /// Flushes `slots` of any CPU's cache, or else asks it to. Says whether it flushed anything.
    #[inline(never)]
    fn flush_port(&self, port: &Port, mut slots: Range<usize>) -> bool {
        let mut flushed = false;
        while P::Guard::can_seize() || !is_asked(port) {
            let mut table = self.lock(port);
            if table.state.slots == 0 || (slots.len() == 1 && table.depth(slots.start) == 0) {
                break;
            }
            if !P::Guard::try_seize::<P>(port, &mut table.state) {
                // Relaxed: a request that reads a stale value only puts the flush off.
                port.asked.store(true, Ordering::Relaxed);
                port.close(&mut table.state);
                break;
            }
            let done = table.flush_step(&mut slots);
            // SAFETY: it was seized above.
            unsafe { P::Guard::unseize(port) };
            flushed = true;
            if done {
                break;
            }
        }
        flushed
    }

    /// The ports that have a table, or had one a moment ago.
    pub(super) fn ports_in_use(&self) -> impl Iterator<Item = &Port> {
        P::Guard::all(&self.ports).filter(|port| is_in_use(port))
    }

    /// Moves the buckets within `reach` to the depots: those of `line`, or all. Says whether there
    /// may have been any.
    pub(crate) fn flush(&self, line: Option<&Line>, reach: Reach) -> bool {
        if self.active() == 0 {
            return false;
        }
        let slots = line.map_or(ALL, |line| line.slot..line.slot + 1);
        let mut flushed = self.flush_own(slots.clone());
        if reach == Reach::Everyone && P::Guard::PINS {
            P::cross_call(&|| _ = self.flush_own(slots.clone()));
            flushed = true;
        }
        if reach != Reach::Own {
            for port in self.ports_in_use() {
                flushed |= self.flush_port(port, slots.clone());
            }
        }
        flushed
    }

    /// Forbids CPUs to have a bucket of `line`. No later hit uses one: each is flushed now, or else
    /// its port stays closed until its own CPU has flushed it.
    pub(crate) fn bar(&self, line: &Line) {
        line.depot.bar::<P>(1);
        // This locks even ports without a table, since their CPU may be making a bucket that the
        // depot allowed before the bar.
        for port in P::Guard::all(&self.ports) {
            self.flush_port(port, line.slot..line.slot + 1);
        }
    }

    /// Whether CPUs have buckets of `line` that a flush could get, now or in a moment.
    pub(crate) fn has_buckets_in_reach(&self, line: &Line) -> bool {
        P::Guard::can_seize() && line.depot.lock::<P>(&self.extents).lent() > 0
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
            while !self.lock(port).flush_step(&mut slots) {}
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
            self.lock(port).evict(line.slot);
        }
    }

    /// The items in CPUs' buckets of `line`, and the hits that those buckets have served.
    pub(crate) fn census(&self, line: &Line) -> (usize, usize) {
        self.ports_in_use().fold((0, 0), |(items, hits), port| {
            match self.lock(port).slot(line.slot) {
                Some(slot) => (items + slot.len(), slot.requests().wrapping_add(hits)),
                None => (items, hits),
            }
        })
    }
}

impl<P: Platform> Table<'_, P> {
    /// Evicts the next few buckets among `slots`, and says whether those were the last. Once a
    /// flush of all slots is complete, it clears the port's `asked` flag and frees the table.
    #[inline(never)]
    fn flush_step(&mut self, slots: &mut Range<usize>) -> bool {
        let (mut evicted, pause) = (0, slots.start + MAX_DEPTH);
        while slots.start < slots.end.min(self.state.slots) && self.charged() > 0 {
            if evicted == HANDFUL || slots.start == pause {
                return false;
            }
            evicted += usize::from(self.evict(slots.start).is_some());
            slots.start += 1;
        }
        if slots.end == ALL.end && self.charged() == 0 {
            // Relaxed: a request that reads a stale value only puts the flush off.
            self.port.asked.store(false, Ordering::Relaxed);
            self.drop_if_unused();
        }
        true
    }
}
