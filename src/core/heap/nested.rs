//! Requests that land inside the heap: from a page fault, or an interrupt that cannot be masked.
//!
//! Such a request must not wait for any lock while the code that it interrupted holds one. So a lock
//! records its holder's CPU, and a request that leaves the hit path looks first. If it is *nested*, it
//! is refused, or if it is a free, it is put on a list for the next request that is not.
//!
//! A nested request is refused and does not wait, so the code that it interrupted soon unlocks.
//! That is why a CPU that holds no lock may wait for any.

use super::Core;
use super::reclaim::Chore;
use crate::core::arena::Item;
use crate::core::debug;
use crate::core::source::Source;
use crate::core::zone::{AllocFlags, Deferred, NamedZone, Record};
use crate::platform::fault::BadFree;
use crate::platform::lock::{Suspects, spin_while};
use crate::platform::sync::Ordering;
use crate::platform::{FaultKind, Platform, rmw};

/// The spins for which a holder with the caller's CPU number is watched, in case it is someone else.
const SHORT_WATCH: usize = 1 << 10;
/// The spins that are enough even if that someone has been descheduled, on a host: a second or so.
const LONG_WATCH: usize = 1 << 26;

/// Anyone on `cpu`.
#[inline(always)]
const fn anyone_on(cpu: usize) -> Suspects {
    Suspects {
        cpu,
        on_this_stack: false,
    }
}

/// Whether a request with `flags` is nested. `holds` says whether any of some suspects holds a lock.
#[inline(always)]
pub(super) fn is_nested<P: Platform>(flags: AllocFlags, holds: impl Fn(Suspects) -> bool) -> bool {
    P::cpu().is_some_and(|cpu| holds(anyone_on(cpu)) && stays_held::<P>(cpu, flags, &holds))
}

/// The rest of [`is_nested`]. A caller that has moved to another CPU since it asked has interrupted
/// nobody. And on the hinted guard CPUs may share a number, so the holder may be someone else, who will
/// let go. A request that must not fail for that waits long, unless the holder is plainly its own caller.
#[cold]
#[inline(never)]
fn stays_held<P: Platform>(
    cpu: usize,
    flags: AllocFlags,
    holds: &dyn Fn(Suspects) -> bool,
) -> bool {
    let (on_this_stack, anyone) = (true, &|| P::cpu() == Some(cpu) && holds(anyone_on(cpu)));
    spin_while::<P>(SHORT_WATCH, anyone)
        && (!flags.may_reclaim()
            || holds(Suspects { cpu, on_this_stack })
            || spin_while::<P>(LONG_WATCH, anyone))
}

impl<P: Platform, S: Source> Core<P, S> {
    /// Whether one of `who` holds one of the locks that a miss takes.
    #[inline(always)]
    fn holds_for_miss(&self, who: Suspects) -> bool {
        let in_depot = (self.zones.caches.cpus.depot_flag(who.cpu))
            // Relaxed: what matters is this CPU's own store.
            .is_some_and(|flag| who.include(flag.load(Ordering::Relaxed)));
        in_depot || self.arena().is_held_by(who) || self.ledger.is_held_by(who)
    }

    /// Whether one of `who` holds any lock of the heap or of its zones.
    #[cold]
    #[inline(never)]
    fn holds_any(&self, who: Suspects) -> bool {
        let mut holds = self.holds_for_miss(who)
            || self.supply.is_held_by(self.arena(), who)
            || self.zones.registry.is_held_by(who)
            || self.limit_calls.is_held_by(who)
            || self.fini_calls.is_held_by(who);
        if !holds && self.has_own_arenas.get() != 0 {
            self.zones.registry.for_each::<P>(None, &mut |record| {
                holds |= (record.own_memory()).is_some_and(|it| it.0.is_busy_on(it.1, who));
            });
        }
        holds
    }

    /// Whether a request with `flags` may go beyond a miss, and so take any lock.
    #[inline(never)]
    pub(super) fn may_lock_any(&self, flags: AllocFlags) -> bool {
        !is_nested::<P>(flags, |who| self.holds_any(who))
    }

    /// Whether a request with `flags` may take the locks of a miss, of `record` if it is to a zone. If so,
    /// and it may reclaim, deferred frees have been done.
    #[inline(always)]
    pub(crate) fn may_miss(&self, flags: AllocFlags, record: Option<&Record>) -> bool {
        let Some(cpu) = P::cpu() else {
            return true;
        };
        if self.blocks_miss(anyone_on(cpu), record) && self.is_miss_nested(flags, record) {
            return false;
        }
        if flags.may_reclaim() {
            self.settle_deferred();
        }
        true
    }

    /// Whether such a miss is nested, once someone on its CPU seems to hold one of its locks.
    #[cold]
    #[inline(never)]
    fn is_miss_nested(&self, flags: AllocFlags, record: Option<&Record>) -> bool {
        is_nested::<P>(flags, |who| self.blocks_miss(who, record))
    }

    /// Whether a miss, of `record` if it is to a zone, might wait for one of `who`.
    #[inline(always)]
    fn blocks_miss(&self, who: Suspects, record: Option<&Record>) -> bool {
        // Whoever holds a zone's own arena may be waiting for another zone's, which this CPU holds.
        let own = record.and_then(Record::own_memory);
        self.holds_for_miss(who) || (own.is_some_and(|it| it.0.is_held()) && self.holds_any(who))
    }

    /// Defers the free of `item`, of `record` or else of the heap, if that is nested. Says whether it did.
    /// The link goes in the item, so for one that must keep its bytes a nested free is fatal.
    ///
    /// # Safety
    ///
    /// It is live, has its region's provenance, and if it is deferred, is not used again.
    #[inline(always)]
    pub(crate) unsafe fn defers(&self, item: Item, record: Option<&Record>) -> bool {
        // SAFETY: the caller makes the same promise.
        P::cpu().is_some_and(|cpu| self.blocks_miss(anyone_on(cpu), record))
            && unsafe { self.defer(item, record) }
    }

    /// The rest of [`Core::defers`], for a free that seems to be nested.
    ///
    /// # Safety
    ///
    /// As there.
    #[cold]
    #[inline(never)]
    unsafe fn defer(&self, item: Item, record: Option<&Record>) -> bool {
        if let Some(record) = record.filter(|it| !it.has_keg() || !it.is_poisoned()) {
            if self.is_miss_nested(AllocFlags::empty(), Some(record)) {
                BadFree(FaultKind::NestedFree, item.addr().get()).report::<P>(record.config.name);
            }
            return false;
        }
        if !self.is_miss_nested(AllocFlags::NO_RECLAIM, record) {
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
        if P::cpu().is_some() && self.deferrals.load(Ordering::Relaxed) != 0 {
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
        // SAFETY: each item was live, and was given up to the list.
        unsafe {
            for block in self.supply.deferred.take::<P>() {
                if debug::ON {
                    self.free_framed(debug::unlinked(block), None);
                } else {
                    self.release(block, self.arena().len_of::<P>(None, block.addr().get()));
                }
            }
        }
        self.for_named_zones(Chore::Settle);
    }

    /// Does the deferred frees of `zone`. The items go past the caches, since its owner may be
    /// destroying it.
    #[inline(never)]
    pub(crate) fn settle_zone(&self, zone: &NamedZone<P>) {
        if debug::ON {
            for item in zone.record.deferred.take::<P>() {
                // SAFETY: the item was live, and was given up to the list.
                unsafe { self.checker_of(zone).hold(debug::unlinked(item), None) };
            }
        } else {
            zone.release_deferred();
        }
    }
}
