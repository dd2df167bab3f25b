//! Items that a keg sets aside: its reserve, and preallocation.

use super::{AllocError, AllocFlags, AnyZone, NamedZone, ZoneFlags};
use crate::cache::{Depot, Quota, Reach};
use crate::extent::Extents;
use crate::keg::{self, Geometry, Item, Place};
use crate::platform::Platform;
use crate::platform::sync::{self, AtomicUsize, Gauge, Ordering};
use crate::policy::FULL_SLAB;

/// The quota of every reserve.
static UNLIMITED: Quota = Quota::unlimited();

/// What a zone with a reserve has to do besides serving requests.
#[derive(Clone, Copy)]
pub(super) enum Chore {
    /// Fill the reserve from the keg.
    Refill,
    /// Flush the buckets of every zone on the keg, so that the next frees miss and refill the reserve.
    BypassBuckets,
    /// Give the reserve's items to the keg, which is about to be freed.
    Close,
}

/// The type of [`NamedZone::tend_reserve`].
pub(super) type TendReserve<P> = fn(&NamedZone<P>, Chore, AllocFlags) -> Result<(), AllocError>;

/// What a keg sets aside.
///
/// The reserve is a depot of its own, which keeps its buckets when they are empty. A freed item can
/// therefore always rejoin it without needing memory.
pub(super) struct Reserve {
    /// The items.
    items: Depot,
    /// How many it should have. Written under that depot's lock.
    target: Gauge,
    /// Free items that preallocations under way are counting on. Relaxed: it is raised before they
    /// are added under the keg's lock, and read under that lock.
    promised: AtomicUsize,
}

impl Reserve {
    /// None.
    pub(super) const fn new() -> Self {
        Self {
            items: Depot::new(),
            target: Gauge::new(0),
            promised: AtomicUsize::new(0),
        }
    }

    /// The items that it has.
    pub(super) fn len(&self) -> usize {
        self.items.len()
    }

    /// The items that it lacks.
    #[inline]
    pub(super) fn lack(&self) -> usize {
        self.target.get().saturating_sub(self.len())
    }

    /// The free items that a trim must leave in the keg.
    pub(super) fn promised(&self) -> usize {
        self.promised.load(Ordering::Relaxed)
    }

    /// Takes items from the start of `items` until it is whole, and returns how many. Its buckets
    /// come from `extents`.
    #[inline(never)]
    pub(super) fn restore<P: Platform>(&self, extents: &Extents, items: &[Item]) -> usize {
        if self.lack() == 0 {
            return 0;
        }
        let mut depot = self.items.lock::<P>(extents);
        depot.deposit(items, self.target.get(), &UNLIMITED)
    }

    /// Moves items to the first of `places`, and returns how many.
    pub(super) fn dip<P: Platform>(&self, extents: &Extents, places: &mut [Place]) -> usize {
        self.items.lock::<P>(extents).withdraw(places)
    }
}

impl<P: Platform> NamedZone<'_, P> {
    /// What its keg sets aside.
    #[inline]
    pub(super) fn reserve(&self) -> &Reserve {
        &self.record.keg_record().reserve
    }

    /// Does `chore` as far as a request's `flags` allow, if this heap has ever had a reserve.
    #[inline(always)]
    pub(super) fn tend_reserve(&self, chore: Chore, flags: AllocFlags) -> Result<(), AllocError> {
        self.reserve_tender()
            .map_or(Ok(()), |tend| tend(self, chore, flags))
    }

    /// The function that does chores, if this heap has ever had a reserve.
    #[inline(never)]
    fn reserve_tender(&self) -> Option<TendReserve<P>> {
        *self.zones.tend_reserve.lock::<P>()
    }

    /// [`Chore::BypassBuckets`]. A request that may not reclaim flushes only its own bucket.
    #[inline(never)]
    fn bypass_buckets(&self, flags: AllocFlags) {
        if flags.contains(AllocFlags::NO_RECLAIM) {
            self.flush(Reach::Own);
        } else {
            self.for_each_on_keg(|zone| _ = zone.flush(Reach::Others));
        }
    }

    /// The items that its reserve lacks.
    pub(crate) fn reserve_lack(&self) -> usize {
        self.reserve().lack()
    }

    /// The items in its reserve.
    pub(crate) fn reserved(&self) -> usize {
        self.reserve().len()
    }

    /// Runs `work`, during which trims leave `items` more free items in the keg than they would.
    pub(crate) fn with_promise<R>(&self, items: usize, work: impl FnOnce() -> R) -> R {
        sync::add::<P>(&self.reserve().promised, items);
        let result = work();
        sync::add::<P>(&self.reserve().promised, items.wrapping_neg());
        self.zones.stir();
        result
    }

    /// Adds slabs until the keg has `count` free items.
    pub(crate) fn stock(&self, count: usize) -> Result<(), AllocError> {
        let supply = self.supply().ok_or(AllocError::NoKeg)?;
        let spec = &supply.keg.spec;
        while let lack @ 1.. = count.saturating_sub(supply.keg.keg.free()) {
            // An `init` hook runs on no more than are asked for.
            let most = if supply.life.is_some() {
                lack
            } else {
                usize::MAX
            };
            let add =
                |items| supply.add_slab(Geometry::holding(spec, items), most, AllocFlags::empty());
            match add(lack.min(FULL_SLAB / spec.size).max(1)) {
                Err(AllocError::OutOfMemory) => add(1),
                added => added,
            }?;
        }
        Ok(())
    }

    /// Frees unused slabs as far as the keg still has `keep` free items, even if it is one that
    /// never frees. Says whether it freed any.
    #[inline(never)]
    pub(crate) fn unstock(&self, keep: usize) -> bool {
        let Some(supply) = self.supply() else {
            return false;
        };
        // A trim may look only at figures that it reads without the keg's lock, but `Zones::stir`
        // relies on every sweep taking that lock.
        supply.keg.keg.lent::<P>();
        supply.trim(&|left| left >= keep.max(self.reserve().promised()))
    }

    /// Sets the reserve's target to `items`, gives any excess to the keg, and returns the old target.
    #[inline(never)]
    pub(crate) fn aim_reserve(&self, items: usize) -> usize {
        *self.zones.tend_reserve.lock::<P>() = Some(|zone, chore, flags| {
            match chore {
                Chore::Refill => return zone.fill_reserve(flags),
                Chore::BypassBuckets => zone.bypass_buckets(flags),
                Chore::Close => _ = zone.aim_reserve(0),
            }
            Ok(())
        });
        let (reserve, extents) = (self.reserve(), self.zones.extents());
        let locked = reserve.items.lock::<P>(extents);
        let before = reserve.target.get();
        reserve.target.set(items);
        drop(locked);
        let mut places = [Place::uninit()];
        loop {
            let mut locked = reserve.items.lock::<P>(extents);
            let excess = reserve.len().saturating_sub(reserve.target.get());
            let count = locked.withdraw(&mut places[..excess.min(1)]);
            drop(locked);
            if count == 0 {
                break;
            }
            // SAFETY: the reserve has written these items and given them up, and no lock is held.
            unsafe { self.give_up(keg::items_in(&places[..count])) };
        }
        if items < before && reserve.lack() == 0 {
            reserve.items.free_empty_buckets::<P>(extents);
        }
        self.zones.stir();
        before
    }

    /// Gives the keg `items` that the reserve will not keep.
    ///
    /// # Safety
    ///
    /// They came from there, and are not used again. No lock is held.
    #[inline(never)]
    unsafe fn give_up(&self, items: &[Item]) {
        // SAFETY: the caller gives up items of this keg, and holds no lock.
        self.or_fatal(unsafe { self.give_to_keg(items) });
    }

    /// Fills the reserve from the keg, which grows if `flags` allow.
    #[inline(never)]
    pub(crate) fn fill_reserve(&self, flags: AllocFlags) -> Result<(), AllocError> {
        let mut place = [Place::uninit()];
        while self.reserve().lack() > 0 {
            self.take_from_keg(&mut place, flags)?;
            // SAFETY: the keg has written the place, and nobody else has seen the item.
            unsafe {
                let item = keg::items_in(&place);
                if self.reserve().restore::<P>(self.zones.extents(), item) == 0 {
                    self.give_up(item);
                    return if self.reserve().lack() > 0 {
                        Err(AllocError::OutOfMemory)
                    } else {
                        Ok(())
                    };
                }
            }
        }
        Ok(())
    }

    /// Frees the keg's unused slabs, unless it is one that never frees. Says whether it freed any.
    #[inline(always)]
    pub(crate) fn trim(&self) -> bool {
        let flags = self.record.keg_record().config.flags;
        !flags.contains(ZoneFlags::NEVER_FREE) && self.unstock(0)
    }
}
