//! The zone of a size class. It has no limit, so it need not count its items as a named zone does.

use super::supply::Supply;
use super::{AllocError, AllocFlags, AnyZone, KEGS, Zones};
use crate::cache::{Line, Quota};
use crate::extent::{Owner, Tally};
use crate::keg::{Geometry, Item, Keg, KegRef, Place, Spec};
use crate::platform::fault::BadFree;
use crate::platform::guard::Access;
use crate::platform::sync::AtomicUsize;
use crate::platform::{Fault, Platform};
use crate::size_class::SizeClass;

/// The quota of every size class.
static UNLIMITED: Quota = Quota::unlimited();

/// One size class of one heap.
pub(crate) struct ClassZone<'a, P> {
    /// The heap's zones.
    zones: &'a Zones<P>,
    /// The class.
    pub(crate) class: SizeClass,
    /// The base-2 logarithm of the alignment of the singles that it carves, or 0 for the class's
    /// own.
    align_bits: u8,
}

impl<P: Platform> Zones<P> {
    /// The zone of `class`.
    #[inline]
    pub(crate) fn class(&self, class: SizeClass) -> ClassZone<'_, P> {
        ClassZone {
            zones: self,
            class,
            align_bits: 0,
        }
    }
}

impl Owner {
    /// The size class of what it holds, if that has one.
    #[inline]
    pub(crate) fn class(self) -> Option<SizeClass> {
        match self {
            Self::Slab { tag, .. } => SizeClass::at(tag.into()),
            Self::Block(size) => SizeClass::of(size).filter(|class| class.size() == size),
        }
    }
}

impl<'a, P: Platform> ClassZone<'a, P> {
    /// The class's index.
    #[inline]
    fn index(&self) -> usize {
        self.class.index()
    }

    /// Its keg.
    #[inline]
    pub(crate) fn keg(&self) -> &'a Keg {
        &self.zones.kegs[self.index().min(KEGS - 1)]
    }

    /// Its count of singles.
    #[inline]
    pub(crate) fn singles(&self) -> &'a Tally {
        &self.zones.counts[self.index()].singles
    }

    /// Its supply.
    #[inline(always)]
    pub(super) fn supply(&self) -> Supply<'a, P> {
        let spec = Spec {
            size: self.class.size(),
            align: self.class.align(),
            tag: self.index() as u8,
            keeps_slabs: false,
        };
        Supply {
            keg: KegRef::new(self.keg(), spec, self.zones.extents()),
            singles: self.singles(),
            life: match self.zones.class_life.first() {
                Some(Some(life)) => Some(life(self.class)),
                _ => None,
            },
        }
    }

    /// The same zone, except that its new singles are aligned to `align` instead of the class's
    /// alignment.
    pub(crate) fn aligning_to(self, align: usize) -> Self {
        Self {
            align_bits: align.trailing_zeros().max(1) as u8,
            ..self
        }
    }

    /// The alignment of its new singles.
    fn align(&self) -> usize {
        match self.align_bits {
            0 => self.class.align(),
            bits => 1 << bits,
        }
    }

    /// Whether this miss should go straight to the free ranges, under one lock: the class rests,
    /// has no slab, and no other CPU is waiting for this one to flush.
    #[inline(always)]
    pub(crate) fn goes_straight(&self) -> bool {
        !self.has_hooks()
            && self.keg().slabs() == 0
            && self.line().depot.rests()
            && !(P::Guard::PINS && self.zones.caches.is_asked())
    }

    /// A new single, whatever the caches and slabs hold.
    pub(crate) fn carve(&self) -> Result<Item, AllocError> {
        let mut place = [Place::uninit()];
        self.supply()
            .carve(&mut place, self.align(), AllocFlags::empty())?;
        // SAFETY: `carve` succeeded, so it has written the place.
        Ok(unsafe { place[0].assume_init() })
    }

    /// Adds a slab, if it has earned one and there is room, and says whether it did.
    #[inline(never)]
    fn add_slab(&self, flags: AllocFlags) -> bool {
        let supply = self.supply();
        let slab = supply
            .earned_slab()
            .and_then(|len| Geometry::thrifty(&supply.keg.spec, len));
        slab.is_some_and(|slab| supply.add_slab(slab, slab.count, flags).is_ok())
    }

    /// Frees the unused slabs, and says whether there were any.
    pub(crate) fn trim(&self) -> bool {
        self.keg().unused_slabs() > 0 && self.trim_to(0)
    }

    /// Frees unused slabs until only `kept` are left, and says whether it freed any.
    #[inline(never)]
    fn trim_to(&self, kept: usize) -> bool {
        self.supply().trim(&|_| self.keg().unused_slabs() > kept)
    }

    /// Turns the free places of one slab into free ranges, and says whether there was one.
    pub(crate) fn dissolve(&self) -> bool {
        // SAFETY: a size class's free items hold nothing but, at most, poison.
        self.keg().free() > 0 && unsafe { self.supply().keg.dissolve(self.singles()) }
    }

    /// Prepares for a slab item of a larger class that `realloc` has shrunk to this class without
    /// moving it, and that will therefore be freed as one of this class.
    ///
    /// That item must go back to its own slab, but a hit would put it in this class's bucket. So
    /// this class has no buckets until the item has been freed.
    pub(crate) fn expect_shrunk_item(&self) {
        self.zones.caches.bar(&self.line());
    }

    /// Undoes [`ClassZone::expect_shrunk_item`].
    pub(crate) fn forget_shrunk_item(&self) {
        self.line().depot.bar::<P>(-1);
    }

    /// The larger class that `item` really belongs to, if this class
    /// [expects](Self::expect_shrunk_item) a shrunk item. It then expects one fewer.
    #[cold]
    fn origin_of(&self, item: Item) -> Option<SizeClass> {
        let class = self
            .zones
            .extents()
            .owner_under_lock::<P>(item.addr().get())
            .ok()?
            .class()?;
        let expected = class > self.class && self.line().depot.is_barred();
        if expected {
            self.forget_shrunk_item();
        }
        expected.then_some(class)
    }
}

impl<P: Platform> AnyZone<P> for ClassZone<'_, P> {
    #[inline]
    fn zones(&self) -> &Zones<P> {
        self.zones
    }

    fn name(&self) -> &'static str {
        Fault::HEAP
    }

    #[inline]
    fn line(&self) -> Line<'_> {
        Line {
            slot: self.index(),
            depot: &self.zones.caches.depots[self.index()],
            weight: self.class.size(),
            quota: &UNLIMITED,
            dear: false,
        }
    }

    fn failures(&self) -> &AtomicUsize {
        &self.zones.counts[self.index()].failures
    }

    #[inline]
    fn has_hooks(&self) -> bool {
        cfg!(feature = "debug")
    }

    #[inline]
    fn may_cache(&self) -> bool {
        true
    }

    #[inline]
    fn keeps_loose_items(&self) -> bool {
        false
    }

    #[inline(never)]
    fn import(&self, places: &mut [Place], flags: AllocFlags) -> Result<usize, AllocError> {
        let supply = self.supply();
        loop {
            let taken = supply.keg.take(places, true);
            if taken > 0 {
                return Ok(taken);
            }
            if !self.add_slab(flags) {
                return match supply.keg.take(places, false) {
                    0 => supply.carve(places, self.align(), flags),
                    taken => Ok(taken),
                };
            }
        }
    }

    #[inline(never)]
    unsafe fn release(&self, items: &[Item], _in_transit: usize) -> Result<(), BadFree> {
        let (mut supply, mut batch, mut strays) = (self.supply(), items, None);
        loop {
            // SAFETY: the caller gives the items up, and no supply has taken those of this batch.
            let refused = unsafe { supply.give(batch) }?;
            if let (Some(_), false, [item]) = (strays, refused.is_empty(), batch) {
                return Err(supply.misfit(*item));
            }
            // What the supply refuses may have shrunk from a larger class, and then goes there.
            let Some(position) = strays.get_or_insert(refused).next() else {
                break;
            };
            let Some(stray) = items.get(position) else {
                break;
            };
            batch = core::slice::from_ref(stray);
            let home = self
                .origin_of(*stray)
                .ok_or_else(|| supply.misfit(*stray))?;
            supply = self.zones.class(home).supply();
        }
        Ok(())
    }

    #[inline]
    fn after_release(&self) {
        // One unused slab stays, so that a class at a slab's edge does not make and free it by turns.
        if self.keg().unused_slabs() > 1 {
            self.trim_to(1);
        }
    }

    #[inline]
    fn begin_transit(&self, take: impl FnOnce() -> usize) -> usize {
        take()
    }
}
