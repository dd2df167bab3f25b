//! Requests that land inside the heap: from a page fault, or an interrupt that cannot be masked.
//!
//! Such a request must not wait for any lock while the code that it interrupted holds one. So a lock
//! records its holder's CPU, and a request that leaves the hit path looks first. If it is *nested*, it
//! is refused, or if it is a free, it is put on a list for the next request that is not.
//!
//! A CPU that is refused holds nobody up for long, so one that holds no lock may wait for any.

use super::Core;
use crate::core::arena::Item;
use crate::core::zone::{AllocFlags, Deferred, Record};
use crate::debug;
use crate::platform::lock::{PATIENCE, spin_while};
use crate::platform::sync::Ordering;
use crate::platform::{Platform, rmw};
use crate::source::Source;

/// Whether a request with `flags` is nested, by what its CPU `holds`.
///
/// CPU numbers may be stale or shared, and then the holder is someone else, who soon lets go. So it
/// looks for a while, and for longer where a refusal would matter more.
#[inline(always)]
pub(super) fn is_nested<P: Platform>(flags: AllocFlags, holds: impl Fn(usize) -> bool) -> bool {
    let rounds = PATIENCE >> if flags.may_reclaim() { 0 } else { 6 };
    P::cpu().is_some_and(|cpu| holds(cpu) && spin_while::<P>(rounds, &|| holds(cpu)))
}

impl<P: Platform, S: Source> Core<P, S> {
    /// Whether `cpu` holds one of the locks that a miss takes.
    #[inline(always)]
    fn holds_for_miss(&self, cpu: usize) -> bool {
        let in_depot = (self.zones.caches.ports.depot_flag(cpu))
            // Relaxed: what matters is this CPU's own store.
            .is_some_and(|flag| flag.load(Ordering::Relaxed));
        in_depot || self.arena().is_held_by(cpu) || self.ledger.is_held_by(cpu)
    }

    /// Whether `cpu` holds any lock of the heap or of its zones.
    #[cold]
    #[inline(never)]
    fn holds_any(&self, cpu: usize) -> bool {
        let mut holds = self.holds_for_miss(cpu)
            || self.supply.is_held_by(self.arena(), cpu)
            || self.zones.registry.is_held_by(cpu)
            || self.limit_calls.is_held_by(cpu)
            || self.fini_calls.is_held_by(cpu);
        if !holds && self.has_own_arenas.get() != 0 {
            let mut zones = self.zones.named_zones();
            while let Some(zone) = zones.advance() {
                holds |= (zone.record.own_memory())
                    .is_some_and(|(arena, source)| arena.is_busy_on(source, cpu));
            }
        }
        holds
    }

    /// Whether a request with `flags` may go beyond a miss, and so take any lock.
    #[inline]
    pub(super) fn may_lock_any(&self, flags: AllocFlags) -> bool {
        !is_nested::<P>(flags, |cpu| self.holds_any(cpu))
    }

    /// Whether a request with `flags` may take the locks of a miss, of `record` if it is to a zone. If so,
    /// deferred frees have been done.
    #[inline(always)]
    pub(crate) fn may_miss(&self, flags: AllocFlags, record: Option<&Record>) -> bool {
        if P::cpu().is_none() {
            return true;
        }
        if is_nested::<P>(flags, |cpu| self.blocks_miss(cpu, record)) {
            return false;
        }
        self.settle_deferred();
        true
    }

    /// Whether a miss on `cpu`, of `record` if it is to a zone, might wait for ever.
    #[inline(always)]
    fn blocks_miss(&self, cpu: usize, record: Option<&Record>) -> bool {
        // Whoever holds a zone's own arena may be waiting for another zone's, which this CPU holds.
        let own = record.and_then(Record::own_memory);
        self.holds_for_miss(cpu) || (own.is_some_and(|it| it.0.is_held()) && self.holds_any(cpu))
    }

    /// Defers the free of `item`, of `record` or else of the heap, if that is nested. Says whether it did.
    /// The link goes in the item, so one that must keep its bytes is never deferred.
    ///
    /// # Safety
    ///
    /// It is live, has its region's provenance, and if it is deferred, is not used again.
    #[inline(always)]
    pub(crate) unsafe fn defers(&self, item: Item, record: Option<&Record>) -> bool {
        let Some(cpu) = P::cpu() else {
            return false;
        };
        if !self.blocks_miss(cpu, record) {
            self.settle_deferred();
            return false;
        }
        // SAFETY: the caller makes the same promise.
        unsafe { self.defer(item, record) }
    }

    /// The rest of [`Core::defers`], for a free that is nested.
    ///
    /// # Safety
    ///
    /// As there.
    #[cold]
    #[inline(never)]
    unsafe fn defer(&self, item: Item, record: Option<&Record>) -> bool {
        if record.is_some_and(|record| !record.has_keg() || !record.is_poisoned()) {
            return false;
        }
        let list: &Deferred = record.map_or(&self.supply.deferred, |record| &record.deferred);
        // SAFETY: the caller gives the item up, and nobody needs its bytes.
        unsafe { list.push::<P>(item) };
        // Release: whoever takes the count finds the item on its list.
        rmw::fetch_add::<P>(&self.deferrals, 1, Ordering::Release);
        true
    }

    /// Does the deferred frees, if there are any.
    #[inline(always)]
    pub(crate) fn settle_deferred(&self) {
        // Relaxed: only a hint.
        if self.deferrals.load(Ordering::Relaxed) != 0 {
            self.free_deferred();
        }
    }

    /// Does the deferred frees, unless the caller is nested too.
    #[cold]
    #[inline(never)]
    fn free_deferred(&self) {
        if !self.may_lock_any(AllocFlags::NO_RECLAIM) {
            return;
        }
        // Acquire: see `defer`.
        _ = rmw::update::<P>(&self.deferrals, Ordering::Acquire, |_| Some(0));
        // SAFETY: each item was live, and was given up to its list. Only the heap's are blocks.
        unsafe {
            for block in self.supply.deferred.take::<P>() {
                if debug::ON {
                    self.free_framed(debug::unlinked(block), None);
                } else {
                    self.free(block, self.arena().len_of::<P>(None, block.addr().get()));
                }
            }
            let mut zones = self.zones.named_zones();
            while let Some(zone) = zones.advance() {
                for item in zone.record.deferred.take::<P>() {
                    if debug::ON {
                        self.put_framed(&zone, debug::unlinked(item));
                    } else {
                        self.put_item(&zone, item);
                    }
                }
            }
        }
    }
}
