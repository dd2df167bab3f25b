//! A sweep: flushing the caches, and then draining and trimming every zone.

use super::{Reclaim, Reclaimer};
use crate::cache::Reach;
use crate::extent::{Extents, Release, Source};
use crate::platform::Platform;
use crate::zone::{AnyZone, NamedZone, Zones};

/// Why the zones are being swept.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sweep {
    /// For a shortage, without running a hook.
    Gentle,
    /// For a shortage.
    Full,
    /// For the heap's owner, who wants this level.
    Asked(Reclaim),
}

impl Sweep {
    /// How deep it drains.
    fn level(self) -> Reclaim {
        match self {
            Self::Asked(level) => level,
            _ => Reclaim::Drain,
        }
    }
}

/// The type of [`Reclaimer::sweep_named`].
pub(super) type SweepNamed<P> = fn(&Reclaimer<P>, &Zones<P>, Sweep) -> bool;

impl Reclaim {
    /// Calls `drain` with the number of items that this level takes from the depot of `zone`, and
    /// frees the depot's empty buckets. Says whether that freed anything.
    #[inline(always)]
    fn drain<P: Platform>(self, zone: &impl AnyZone<P>, drain: impl FnOnce(usize) -> bool) -> bool {
        let (depot, extents) = (zone.line().depot, zone.zones().extents());
        let count = match self {
            Self::Trim => depot.lock::<P>(extents).take_surplus(),
            _ => depot.len(),
        };
        (count > 0 && drain(count)) | depot.free_empty_buckets::<P>(extents)
    }

    /// Gives `source` what this level leaves free in `extents`.
    fn release<P: Platform, S: Source + ?Sized>(self, extents: &Extents, source: &S) {
        if self == Self::Trim {
            extents.release_to::<P, S>(source, Release::Idle);
        } else {
            extents.release_to::<P, S>(source, Release::ALL);
            if !P::LINKS_SOURCES_LATE {
                extents.discard::<P, S>(source);
            }
        }
    }
}

/// Empties the shelves, drains and trims the size classes, and says whether that freed anything.
#[inline(never)]
fn sweep_classes<P: Platform>(zones: &Zones<P>, level: Reclaim) -> bool {
    let mut freed = zones.caches.clear_shelves();
    for zone in zones.classes() {
        freed |= level.drain(&zone, |count| zone.drain(count)) | zone.trim();
    }
    freed
}

impl<P: Platform> NamedZone<'_, P> {
    /// Drains and trims the zone, and says whether that freed anything.
    #[inline(always)]
    pub(super) fn shed(&self, level: Reclaim) -> bool {
        // Taking the depot's lock orders this sweep with any free that is filling the depot. Either
        // the unlocked reads below see its items, or its `Zones::stir` sees that the sweep has
        // begun.
        drop(self.line().depot.lock::<P>(self.zones().extents()));
        level.drain(
            self,
            #[inline(always)]
            |count| self.drain_inline(count),
        ) | self.trim()
    }

    /// Gives the zone's own source, if it has one, what `level` leaves free.
    #[inline(never)]
    fn release_own(&self, level: Reclaim) {
        if let Some((extents, source)) = self.record.own_memory() {
            level.release::<P, _>(extents, source);
        }
    }

    /// Reclaims this zone alone.
    pub(crate) fn reclaim(&self, level: Reclaim) {
        if level == Reclaim::DrainCpu {
            self.flush(Reach::Everyone);
        }
        self.shed(level);
        self.release_own(level);
    }
}

impl<P: Platform> Reclaimer<P> {
    /// Has sweeps include the named zones, one of which is about to be made.
    pub(crate) fn expect_named_zones(&self) {
        self.calls.lock::<P>().sweep_named = Some(Self::sweep_named);
    }

    /// Drains and trims the managed named zones, and says whether that freed anything.
    fn sweep_named(&self, zones: &Zones<P>, sweep: Sweep) -> bool {
        let (mut freed, mut with_hooks) = (false, sweep != Sweep::Gentle);
        // If this sweep is for a request from inside a `fini` hook, `run_if` refuses, so that hooks
        // do not recurse. The sweep is then made without the zones that have hooks.
        while !self.fini_calls.run_if::<P>(
            with_hooks,
            #[inline(always)]
            || {
                let _full = (with_hooks && sweep == Sweep::Full).then(|| zones.begin_full_sweep());
                let mut named = zones.named_zones();
                while let Some(zone) = named.advance() {
                    if zone.record.is_managed() && (with_hooks || !zone.has_hooks()) {
                        freed |= zone.shed(sweep.level());
                        if let Sweep::Asked(level) = sweep {
                            zone.release_own(level);
                        }
                    }
                }
            },
        ) {
            with_hooks = false;
        }
        freed
    }

    /// Flushes the caches within `reach`, if any, and drains and trims every managed zone. Says
    /// whether that may have freed anything.
    #[inline(always)]
    pub(super) fn sweep(&self, zones: &Zones<P>, reach: Option<Reach>, sweep: Sweep) -> bool {
        let mut freed = reach.is_some_and(|reach| zones.flush(reach));
        if matches!(sweep, Sweep::Asked(_)) || zones.is_stirred() {
            let sweep_named = self.calls.lock::<P>().sweep_named;
            if sweep_named.is_some_and(|sweep_named| sweep_named(self, zones, sweep)) {
                freed = true;
                // `fini` hooks free into this CPU's cache.
                if reach.is_some() {
                    zones.flush(Reach::Own);
                }
            }
        }
        freed | sweep_classes(zones, sweep.level())
    }

    /// Frees all that is cached within reach, as a shortage would.
    pub(crate) fn relieve(&self, zones: &Zones<P>) {
        self.sweep(zones, Some(Reach::Others), Sweep::Full);
    }

    /// Reclaims every managed zone, and gives memory back to `source`. A flush goes as far as
    /// `reach`.
    pub(crate) fn reclaim(
        &self,
        zones: &Zones<P>,
        source: &impl Source,
        level: Reclaim,
        reach: Reach,
    ) {
        self.sweep(
            zones,
            (level == Reclaim::DrainCpu).then_some(reach),
            Sweep::Asked(level),
        );
        level.release::<P, _>(zones.extents(), source);
    }
}
