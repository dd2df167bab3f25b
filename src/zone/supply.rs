//! Where a zone's items come from: its keg's slabs, or blocks of their own, called *singles*.
//!
//! A zone has singles until it has earned a slab, and whenever there is no room for one. An item's
//! life begins when its memory joins the supply, and ends when that leaves.

use super::hooks::Life;
use super::{AllocError, AllocFlags};
use crate::extent::{Owner, Tally, padded};
use crate::keg::{self, Geometry, Item, KegRef, NAMED, Place, Subset};
use crate::platform::fault::BadFree;
use crate::platform::{FaultKind, Platform};
use crate::policy::{self, HANDFUL};

/// A keg, and the singles beside it.
pub(crate) struct Supply<'a, P> {
    /// The slabs, and the memory.
    pub(super) keg: KegRef<'a, P>,
    /// How many singles there are.
    pub(super) singles: &'a Tally,
    /// The items' life cycle. With one, no lock is held during any call.
    pub(super) life: Option<&'a dyn Life>,
}

/// Begins the `life` of `items` in order, and returns how many came before the first failure.
///
/// # Safety
///
/// Each item is the caller's, and not built yet. No lock or guard is held.
pub(super) unsafe fn begin_all(
    life: &dyn Life,
    items: impl Iterator<Item = Item>,
    flags: AllocFlags,
) -> usize {
    // SAFETY: the caller promises that each item is its own and not built, and holds no lock.
    items
        .take_while(|&item| unsafe { life.begin(item, flags) })
        .count()
}

impl<P: Platform> Supply<'_, P> {
    /// The bytes in its slabs and singles.
    #[inline]
    pub(super) fn bytes(&self) -> usize {
        self.keg
            .keg
            .bytes()
            .wrapping_add(self.singles.get().wrapping_mul(padded(self.keg.spec.size)))
    }

    /// The least length for its next slab. `None` means that it should make singles: it has not
    /// earned a slab, too little memory is free, or the free memory is holes that singles can fill.
    #[inline(always)]
    pub(super) fn earned_slab(&self) -> Option<usize> {
        let (spec, room) = (&self.keg.spec, self.keg.extents.room());
        let padding = padded(spec.size) - spec.size;
        let len = policy::slab_len((spec.size, padding), self.bytes(), room, spec.tag != NAMED)?;
        if len > self.keg.extents.size().1 {
            return None;
        }
        let single = padding == 0
            && !policy::slabs_apart(room)
            && self
                .keg
                .extents
                .lock::<P>()
                .has_only_holes_for(spec.size, spec.align);
        (!single).then_some(len)
    }

    /// Adds a slab of `geometry` with no more than `most` items. If an item's `init` fails, the slab
    /// keeps only those before it.
    #[inline(always)]
    pub(super) fn add_slab(
        &self,
        geometry: Geometry,
        most: usize,
        flags: AllocFlags,
    ) -> Result<(), AllocError> {
        let slab = self.keg.allocate(geometry).ok_or(AllocError::OutOfMemory)?;
        // SAFETY: the slab is new, and nobody else has its items.
        unsafe {
            let count = self
                .life
                .map_or(most, |life| begin_all(life, slab.items().take(most), flags));
            self.keg.add(slab, count);
            if count > 0 {
                Ok(())
            } else {
                Err(AllocError::InitFailed)
            }
        }
    }

    /// Writes at least one new single, aligned to `align`, to the first of `places`, and returns how
    /// many. The last is used first, and is the one most likely to have room to grow in place.
    #[inline(always)]
    pub(super) fn carve(
        &self,
        places: &mut [Place],
        align: usize,
        flags: AllocFlags,
    ) -> Result<usize, AllocError> {
        let count = self.carve_raw(places, align);
        if count == 0 {
            return Err(AllocError::OutOfMemory);
        }
        match self.life {
            // SAFETY: those places hold fresh blocks, which nobody else has seen.
            Some(life) => unsafe { self.build(life, keg::items_in(&places[..count]), flags) },
            None => Ok(count),
        }
    }

    /// Carves blocks for [`Supply::carve`], without building them, and returns how many, which may be 0.
    #[inline(never)]
    fn carve_raw(&self, places: &mut [Place], align: usize) -> usize {
        let size = self.keg.spec.size;
        let (want, mut count) = (policy::items_to_carve(places.len(), size), 0);
        let mut ranges = self.keg.extents.lock::<P>();
        while count < want
            && let Some((first, run)) = ranges.alloc_run(size, align, want - count)
        {
            for (index, place) in (0..run).zip(places.get_mut(count..).unwrap_or_default()) {
                // SAFETY: the run has that many blocks, one after another.
                place.write(unsafe { first.add(index * padded(size)) });
            }
            count += run;
        }
        self.singles.add(&ranges, count);
        ranges.note_request(size);
        count
    }

    /// Begins the `life` of new singles, and frees those from the first that fails. Returns how
    /// many are left.
    ///
    /// # Safety
    ///
    /// They are this supply's, and nobody else has seen them.
    #[inline(never)]
    unsafe fn build(
        &self,
        life: &dyn Life,
        items: &[Item],
        flags: AllocFlags,
    ) -> Result<usize, AllocError> {
        // SAFETY: the caller promises that these are fresh singles of this supply, and those that
        // are freed have not been built.
        unsafe {
            let begun = begin_all(life, items.iter().copied(), flags);
            let refused = self.free_singles(&items[begun..], Subset::all(items.len() - begun));
            debug_assert!(refused.is_empty());
            if begun > 0 {
                Ok(begun)
            } else {
                Err(AllocError::InitFailed)
            }
        }
    }

    /// Takes back `items`, at most a batch, and returns those that are not from this supply.
    ///
    /// # Safety
    ///
    /// They are live blocks or items of the heap, and are not used again unless they are returned.
    #[inline(always)]
    pub(super) unsafe fn give(&self, items: &[Item]) -> Result<Subset, BadFree> {
        // SAFETY: the caller gives the items up, and a live one keeps its region.
        unsafe {
            let singles = self.keg.give(items)?;
            if let Some(life) = self.life {
                for item in singles.map(|position| items[position]) {
                    let owner = self.keg.extents.owner::<P>(item.addr().get());
                    if owner == Ok(Owner::Block(self.keg.spec.size)) {
                        life.end(item);
                    }
                }
            }
            Ok(self.free_singles(items, singles))
        }
    }

    /// Frees the `chosen` of `items` as singles, and returns those that are not blocks of that size.
    ///
    /// # Safety
    ///
    /// They are not used again unless they are returned.
    #[inline(always)]
    unsafe fn free_singles(&self, items: &[Item], chosen: Subset) -> Subset {
        let mut refused = Subset::default();
        let mut ranges = None;
        for (nth, position) in chosen.enumerate() {
            if nth % HANDFUL == 0 {
                // The lock is opened after each handful, to bound the time with interrupts masked.
                ranges = None;
            }
            let ranges = ranges.get_or_insert_with(|| self.keg.extents.lock::<P>());
            // SAFETY: the caller promises that the item is not used again if this frees it.
            let free = |item: &Item| unsafe { ranges.free(item.addr().get(), self.keg.spec.size) };
            if items.get(position).is_some_and(free) {
                self.singles.sub(ranges, 1);
            } else {
                refused.insert(position);
            }
        }
        refused
    }

    /// The fault of freeing `item` here, which [`Supply::give`] has returned.
    #[cold]
    pub(super) fn misfit(&self, item: Item) -> BadFree {
        let kind = match self.keg.extents.owner_under_lock::<P>(item.addr().get()) {
            Err(kind) => kind,
            Ok(Owner::Slab { tag: NAMED, .. }) => FaultKind::WrongZone,
            Ok(_) if self.keg.spec.tag == NAMED => FaultKind::WrongZone,
            Ok(_) => FaultKind::WrongSize,
        };
        BadFree(kind, item.addr().get())
    }

    /// Frees unused slabs for as long as `spare` agrees, and says whether it freed any. `spare` runs
    /// under the keg's lock, and is given the number of free items that would be left.
    #[inline(always)]
    pub(super) fn trim(&self, spare: &dyn Fn(usize) -> bool) -> bool {
        let mut trimmed = false;
        while let Some(slab) = self.keg.remove(spare) {
            // SAFETY: the slab is ours alone now, and its items' lives have begun.
            unsafe {
                if let Some(life) = self.life {
                    slab.items().for_each(|item| life.end(item));
                }
                self.keg.deallocate(slab);
            }
            trimmed = true;
        }
        trimmed
    }
}
