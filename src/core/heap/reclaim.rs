//! Reclaim: sending cached memory back down, when asked to and in a shortage.
//!
//! CPUs' buckets are *flushed* to the depots, depots are *drained* into the arena, and wholly free
//! chunks are given back to the source.

use core::sync::atomic::Ordering;

use super::shortage::Cached;
use super::{Core, HeapOn};
use crate::core::arena::{Arena, Keg};
use crate::core::bucket::{Depot, Reach};
use crate::core::size_class::SizeClass;
use crate::core::source::{Policy, Source};
use crate::core::zone::NamedZone;
use crate::platform::Platform;
use crate::platform::guard::Cpus;

/// The most times that one reclaim goes round, since a `fini` hook may free to another zone.
const ROUNDS: usize = 8;

/// How hard to reclaim. Each level does all that the ones before it do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reclaim {
    /// Trim depots to their working set: free the items that no CPU has needed since the last
    /// trim. Give back the chunks that have stayed wholly free as long, or long runs of free frames.
    Trim,
    /// Empty the depots, and give back every wholly free chunk or frame. A heap on frames also
    /// flushes the CPUs' caches, as far as it can without waiting.
    Drain,
    /// Flush all CPUs' caches first. With the pinned guard this makes a
    /// [cross-call](crate::platform::Platform::cross_call), and so waits for other CPUs.
    DrainCpu,
}

impl Reclaim {
    /// How many items this level takes from `depot`.
    fn takes_from<P: Platform>(self, depot: &Depot, cpus: &Cpus) -> usize {
        if self != Self::Trim {
            return depot.len.get();
        }
        // Draining lowers the new mark to what is left.
        let (_held, idle) = (depot.lock::<P>(cpus), depot.idle.get());
        depot.idle.set(depot.len.get());
        idle
    }

    /// Whether this level dissolves slabs before it gives back to `source`, so that a live item keeps
    /// only its own pages.
    fn dissolves(self, source: &(impl Source + ?Sized)) -> bool {
        self != Self::Trim && source.pages().is_some()
    }

    /// Gives the chunks that this level asks for from `arena` back to `source`.
    pub(super) fn give_back<P: Platform, S: Source + ?Sized>(self, arena: &Arena, source: &S) {
        arena.give_back::<P, S>(source, self == Self::Trim);
        if self != Self::Trim {
            arena.rejoin::<P>();
            arena.discard::<P, S>(source);
        }
    }
}

/// What a reclaim does to each named zone.
#[derive(Clone, Copy)]
pub(super) enum Chore {
    /// Drain it at this level, unless that would run hooks and this says not to. Its effect is that
    /// hooks have run.
    Drain(Reclaim, bool),
    /// Give memory back to its own source.
    GiveBack(Reclaim),
    /// Dissolve one of its slabs in the heap's arena.
    Dissolve,
    /// Do its deferred frees, even if it is unmanaged.
    Settle,
}

/// The function that does them.
type Chores<P, S> = fn(&Core<P, S>, Chore) -> bool;

/// Dissolves one slab of `keg`, which is in `arena`, and says whether it had one with free items.
#[inline(never)]
pub(super) fn dissolve_one<P: Platform>(arena: &Arena, keg: &Keg) -> bool {
    keg.vacant.get() > 0 && keg.dissolve_one(&mut arena.lock::<P>())
}

impl<P: Platform, S: Source> Core<P, S> {
    /// Drains `zone` as `level` says, and frees what its keg has in stock.
    #[inline]
    pub(super) fn drain_zone(&self, zone: &NamedZone<P>, level: Reclaim) {
        zone.drain(level.takes_from::<P>(&zone.record.depot, zone.cpus()));
        zone.trim_stock();
        self.trim_spares(zone);
    }

    /// Reclaims `zone` alone.
    pub(crate) fn reclaim_zone(&self, zone: &NamedZone<P>, level: Reclaim) {
        self.end_quarantine(zone);
        if level == Reclaim::DrainCpu {
            zone.flush(Reach::Everyone);
        }
        self.drain_zone(zone, level);
        Self::give_back_own(zone, level);
    }

    /// Flushes the caches within `reach`, if there is one, and drains the size classes and the managed
    /// zones as `level` says. It leaves out zones with hooks unless it `runs_hooks`.
    #[inline(never)]
    pub(super) fn sweep(&self, level: Reclaim, reach: Option<Reach>, runs_hooks: bool) {
        self.settle_deferred();
        for _ in 0..ROUNDS {
            self.end_quarantines(runs_hooks);
            reach.inspect(|&reach| self.zones.caches.flush(None, reach));
            let has_run_hooks = self.for_named_zones(Chore::Drain(level, runs_hooks));
            if !has_run_hooks || level == Reclaim::Trim {
                break;
            }
        }
        let depots = &self.zones.caches.depots;
        self.zones.drain_classes(&|class| {
            level.takes_from::<P>(&depots[class.index()], &self.zones.caches.cpus)
        });
    }

    /// Reclaims every managed zone, and gives memory back to the sources. A flush goes as far as
    /// `reach`.
    pub(super) fn reclaim(&self, level: Reclaim, reach: Reach) {
        self.note_available();
        let reach = match level {
            Reclaim::DrainCpu => Some(reach),
            // A cached item would keep its page from the frames.
            _ => level
                .dissolves(&self.supply.source)
                .then_some(Reach::Others),
        };
        self.sweep(level, reach, true);
        self.give_back(level);
        self.zones.caches.refresh_share();
    }

    /// Gives memory back to the heap's source, and to those of its managed zones.
    #[inline(never)]
    pub(super) fn give_back(&self, level: Reclaim) {
        self.for_named_zones(Chore::GiveBack(level));
        while level.dissolves(&self.supply.source) && self.dissolve_one() {}
        level.give_back::<P, S>(self.arena(), &self.supply.source);
    }

    /// Lets reclaims reach named zones from now on. A kernel that makes none links none of their code.
    pub(super) fn expect_named_zones(&self) {
        let chores: Chores<P, S> = Self::do_chore;
        // Relaxed: it publishes no data, and the registry's lock orders it before any use of a zone.
        self.chores.store(chores as *mut (), Ordering::Relaxed);
    }

    /// Does `chore` for each managed zone, if there has been any, and says whether it had its effect.
    pub(super) fn for_named_zones(&self, chore: Chore) -> bool {
        let chores = self.chores.load(Ordering::Relaxed);
        // SAFETY: the pointer is null, or from `expect_named_zones` of this heap.
        let chores = unsafe { core::mem::transmute::<*mut (), Option<Chores<P, S>>>(chores) };
        chores.is_some_and(|chores| chores(self, chore))
    }

    /// The work of [`Core::for_named_zones`].
    fn do_chore(&self, chore: Chore) -> bool {
        let (mut zones, mut any) = (self.zones.named_zones(), false);
        while let Some(zone) = zones.advance() {
            let record = zone.record;
            match (chore, record.own_memory()) {
                (Chore::Settle, _) => self.settle_zone(&zone),
                _ if !record.is_managed() => {}
                (Chore::Drain(level, runs_hooks), _) if runs_hooks || !record.has_hooks => {
                    any |= self.drain_managed(&zone, level);
                }
                (Chore::GiveBack(level), Some(_)) => Self::give_back_own(&zone, level),
                (Chore::Dissolve, None) => any |= dissolve_one::<P>(self.arena(), &record.keg),
                _ => {}
            }
        }
        any
    }

    /// Drains `zone` for a reclaim of the whole heap, and says whether hooks have run.
    #[inline(never)]
    fn drain_managed(&self, zone: &NamedZone<P>, level: Reclaim) -> bool {
        // A hook that allocates must not come back here, or the stack would grow with the number of
        // items.
        let (may_run_hooks, held) = (
            zone.record.has_hooks && zone.has_idle_items(),
            zone.holdings(),
        );
        (self.fini_calls).run_if::<P>(may_run_hooks, || self.drain_zone(zone, level));
        may_run_hooks && zone.holdings() < held
    }

    /// Gives memory back to the source of `zone`, if it has its own.
    #[inline(never)]
    fn give_back_own(zone: &NamedZone<P>, level: Reclaim) {
        if let Some((arena, source)) = zone.record.own_memory() {
            let keg = &zone.record.keg_record().keg;
            while level.dissolves(source) && dissolve_one::<P>(arena, keg) {}
            level.give_back::<P, _>(arena, source);
        }
    }

    /// Frees all that is cached, and dissolves the slabs, so that memory can be taken back.
    pub(super) fn clear_the_way(&self) {
        self.sweep(Reclaim::DrainCpu, Some(Reach::Everyone), true);
        while self.dissolve_one() {}
    }

    /// Brings the size classes' depots back within their capacity, after whole buckets have joined.
    fn settle(&self) {
        let caches = &self.zones.caches;
        let capacity = |class: SizeClass| caches.share.capacity(class.size(), false);
        (self.zones).drain_classes(&|class| {
            caches.depots[class.index()]
                .len
                .get()
                .saturating_sub(capacity(class))
        });
    }
}

impl<P: Platform, S: Source> Cached for Core<P, S> {
    fn empty_own(&self) {
        let caches = &self.zones.caches;
        if self.arena().credit.get() == 0 {
            caches.begin_lean_time();
        }
        // A heap whose buckets could hold much of it would otherwise grow until they were all full.
        let hoards =
            self.arena().has_chunks() && caches.class_places() > self.arena().total.get() / 8;
        self.sweep(
            Reclaim::Drain,
            Some(if hoards { Reach::Others } else { Reach::Own }),
            false,
        );
    }

    #[inline(always)] // A frame of its own would lie on the stack under the sweep.
    fn empty_all(&self) {
        self.zones.caches.begin_lean_time();
        self.sweep(Reclaim::Drain, Some(Reach::Others), true);
        // A zone's own source may be the heap's too.
        if Policy::of(&self.supply.source).lends {
            self.for_named_zones(Chore::GiveBack(Reclaim::Drain));
        }
    }

    #[inline(never)]
    fn dissolve_one(&self) -> bool {
        (self.zones.classes.iter()).any(|class| dissolve_one::<P>(self.arena(), &class.keg))
            || self.for_named_zones(Chore::Dissolve)
    }
}

impl<P: Platform, S: Source, const CPUS: usize> HeapOn<P, S, CPUS> {
    /// Frees cached memory in every zone that is not [`UNMANAGED`](crate::ZoneFlags::UNMANAGED),
    /// and gives wholly free chunks back to the source.
    ///
    /// No request fails for want of this call: each reclaims what it can reach first.
    pub fn reclaim(&self, level: Reclaim) {
        self.core().reclaim(level, Reach::Everyone);
    }

    /// Empties the calling CPU's cache, before it goes offline or idles for long.
    pub fn flush_this_cpu(&self) {
        self.core().zones.caches.flush(None, Reach::Own);
        self.core().settle();
    }

    /// Empties the cache of the CPU numbered `cpu`, which has gone offline.
    ///
    /// # Safety
    ///
    /// With the pinned guard, that CPU does not use the heap during the call, and the caller has
    /// synchronised with its last use and will with its next.
    pub unsafe fn flush_offline_cpu(&self, cpu: usize) {
        // SAFETY: the caller promises that this CPU is not using the heap, and has synchronised
        // with its last use.
        unsafe { self.core().zones.caches.flush_offline(cpu) };
        self.core().settle();
    }
}
