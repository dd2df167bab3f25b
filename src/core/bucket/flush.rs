//! Flushing: moving a CPU's buckets to the depots. It needs no memory and runs no hook.

use super::Caches;
use super::table::{Table, slot_offset};
use crate::core::arena::{BATCH, Ranges};
use crate::platform::Platform;
use crate::platform::guard::{Access, Cache};
use crate::platform::sync::Ordering;

/// Whose caches a flush goes to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reach {
    /// This CPU's.
    Own,
    /// Also those that can be had without waiting. The rest are closed, and so flush themselves
    /// at their next request.
    Others,
    /// Also the rest, by a cross-call, which waits for other CPUs.
    Everyone,
}

/// Whether `cache` has a table, or had one a moment ago.
fn is_in_use(cache: &Cache) -> bool {
    // Relaxed: a table that is being made just now has nothing in it yet.
    !cache.table.load(Ordering::Relaxed).is_null()
}

/// Closes `cache` if it has a table, and if that has a bucket at `slot` or there is no `slot`. Says
/// whether it is closed.
fn close_for(cache: &Cache, ranges: &Ranges, slot: Option<usize>) -> bool {
    let has = |table: Table, slot| {
        table
            .bucket(slot_offset(slot))
            .is_some_and(|it| it.depth() > 0)
    };
    if Table::of(cache, ranges).is_some_and(|table| slot.is_none_or(|slot| has(table, slot))) {
        cache.close();
    }
    cache.is_closed()
}

/// Says, before each step of a flush, whether the cache is closed. Only the first call closes it: a
/// cache that is open again has been flushed by its user, who might go on reopening it for ever.
fn close_once(slot: Option<usize>) -> impl FnMut(&Cache, &Ranges) -> bool {
    let mut is_first = true;
    move |cache, ranges| {
        (core::mem::take(&mut is_first) && close_for(cache, ranges, slot)) || cache.is_closed()
    }
}

impl<P: Platform> Caches<P> {
    /// The caches that have a table, or had one a moment ago.
    pub(super) fn caches_in_use(&self) -> impl Iterator<Item = &Cache> {
        P::Guard::all(&self.cpus).filter(|cache| is_in_use(cache))
    }

    /// This CPU's cache, if it has a table. The caller may be on another CPU by now.
    pub(super) fn own_cache(&self) -> Option<&Cache> {
        P::Guard::find::<P>(&self.cpus).filter(|cache| is_in_use(cache))
    }

    /// Flushes the caches within `reach`: all of them, or those with a bucket at `slot`.
    #[inline(never)]
    pub(crate) fn flush(&self, slot: Option<usize>, reach: Reach) {
        self.flush_own(slot);
        if reach == Reach::Everyone && P::Guard::PINS {
            P::cross_call(&|| self.flush_own(slot));
        }
        if reach != Reach::Own {
            self.caches_in_use()
                .for_each(|cache| self.flush_other(cache, slot));
        }
    }

    /// Flushes this CPU's cache, unless the caller has interrupted its user.
    #[inline(never)]
    fn flush_own(&self, slot: Option<usize>) {
        let mut is_closed = close_once(slot);
        let mut step = |cache: &Cache| {
            let held = &mut self.arena.lock::<P>();
            // SAFETY: the guard is held, and the cache is closed.
            Some(is_closed(cache, held) && unsafe { self.flush_step(cache, held) })
        };
        while self.own_cache().is_some() && self.with_own_cache(&mut step) == Some(true) {}
    }

    /// Closes `cache`, and flushes it if the guard lets another CPU do that.
    fn flush_other(&self, cache: &Cache, slot: Option<usize>) {
        // A guard that is held is soon left, unless the caller has interrupted its holder.
        let mut patience = if P::Guard::can_seize() { BATCH } else { 0 };
        let mut is_closed = close_once(slot);
        loop {
            let mut held = self.arena.lock::<P>();
            if !is_closed(cache, &held) {
                return;
            } else if P::Guard::try_seize::<P>(cache) {
                // SAFETY: the cache is closed, and has just been seized.
                let has_more =
                    unsafe { (self.flush_step(cache, &mut held), P::Guard::unseize(cache)).0 };
                if !has_more {
                    return;
                }
            } else if patience == 0 {
                return;
            } else {
                drop(held);
                patience -= 1;
                P::relax();
            }
        }
    }

    /// Flushes the cache of the CPU numbered `cpu`.
    ///
    /// # Safety
    ///
    /// With the pinned guard, that CPU is not using the heap, and its last use happened before.
    pub(crate) unsafe fn flush_offline(&self, cpu: usize) {
        match self.cpus.by_cpu.get(cpu) {
            Some(cache) if P::Guard::PINS => {
                while is_in_use(cache)
                    && let held = &mut self.arena.lock::<P>()
                    && close_for(cache, held, None)
                    // SAFETY: the cache is closed, and the caller promises that its CPU is away.
                    && unsafe { self.flush_step(cache, held) }
                {}
            }
            Some(cache) => self.flush_other(cache, None),
            None => {}
        }
    }

    /// Empties the next buckets of `cache`, and frees its table after the last. Says whether there
    /// are more.
    ///
    /// # Safety
    ///
    /// The cache is closed, and nobody is using its table. `ranges` are this arena's.
    #[inline(never)]
    unsafe fn flush_step(&self, cache: &Cache, ranges: &mut Ranges) -> bool {
        let Some(table) = Table::of(cache, ranges) else {
            return false;
        };
        let first = table.flushed().replace(table.flushed().get() + BATCH);
        for slot in first..first + BATCH {
            // SAFETY: the caller keeps others out. No bucket gets places while its cache is closed,
            // so after the last one none has any.
            unsafe {
                match table.bucket(slot_offset(slot)) {
                    Some(bucket) => self.retire(ranges, slot, bucket),
                    None => {
                        table.free(cache, ranges);
                        return false;
                    }
                }
            }
        }
        true
    }

    /// Moves every CPU's bucket at `slot` to its depot, without their guards.
    ///
    /// # Safety
    ///
    /// Nobody is using that zone, and all earlier uses happened before.
    pub(crate) unsafe fn confiscate(&self, slot: usize) {
        for cache in self.caches_in_use() {
            let held = &mut self.arena.lock::<P>();
            if let Some(bucket) = Table::of(cache, held).and_then(|it| it.bucket(slot_offset(slot)))
            {
                // SAFETY: the caller promises that nobody is using this bucket.
                unsafe { self.retire(held, slot, bucket) };
            }
        }
    }
}
