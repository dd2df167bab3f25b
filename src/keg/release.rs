//! Giving items back to a keg, and freeing slabs.

use super::slab::{Slab, SlabList, Stride};
use super::{Batch, Item, KegRef, NAMED, State, end_all};
use crate::extent::{Owner, SlabFinder, padded};
use crate::platform::{Fault, FaultKind, Platform};

impl State {
    /// Takes the unused `slab`, which is in no list, out of the figures.
    fn write_off(&mut self, slab: Slab) {
        self.stats.slabs -= 1;
        self.stats.bytes -= slab.geometry().len;
        self.stats.free -= slab.geometry().count;
    }
}

impl<P: Platform, const ANY: bool> KegRef<'_, P, ANY> {
    /// Takes back the items of `batch`, which is left with unspecified contents.
    ///
    /// An item that is not a live one of this keg changes nothing, and is reported with no lock
    /// held.
    ///
    /// # Safety
    ///
    /// The items are not used again.
    pub(crate) unsafe fn release(&self, batch: &mut Batch) -> Result<(), Fault> {
        let (mut spent, mut singles) = (SlabList::new(), 0);
        {
            let mut state = self.keg.0.lock::<P>();
            let (items, mut finder, mut last) = (&mut **batch, None::<SlabFinder>, None::<Slab>);
            let (stride, tag, id) = (Stride::new(self.spec.size), self.spec.tag, self.id());
            for index in 0..items.len() {
                let address = items[index].addr().get();
                let same =
                    last.filter(|slab| address.wrapping_sub(slab.start()) < slab.geometry().len);
                // SAFETY: the address map gives the slab, and this keg's lock is held.
                let found = same.or_else(|| unsafe { Slab::at(finder?.find(address, tag)?, id) });
                let slab = match found {
                    Some(slab) => slab,
                    // SAFETY: no item's memory is freed before the loop ends, so each keeps its region.
                    None => match unsafe { self.look_up(address, &mut finder) }? {
                        Some(slab) => slab,
                        None => {
                            items.swap(singles, index);
                            singles += 1;
                            continue;
                        }
                    },
                };
                slab.give(address, stride)
                    .map_err(|kind| Fault::new(kind, address))?;
                state.stats.free += 1;
                last = Some(slab);
                if slab.free() == 1 || slab.is_unused() {
                    self.relist(&mut state, slab, &mut spent);
                }
            }
            state.stats.bytes = state
                .stats
                .bytes
                .saturating_sub(singles * padded(self.spec.size));
        }
        batch.truncate(singles);
        // SAFETY: these slabs and items are ours alone now, and no lock is held.
        unsafe {
            while let Some(slab) = spent.pop() {
                self.destroy(slab);
            }
            end_all(self.life(), batch.iter().copied());
            self.free_singles(batch)
        }
    }

    /// The slab of the item at `address`, or `None` if it is a single one. Points `finder` at its
    /// region.
    ///
    /// # Safety
    ///
    /// The keg's lock is held, and the item's region stays for as long as `finder` is used.
    #[inline(never)]
    unsafe fn look_up<'a>(
        &'a self,
        address: usize,
        finder: &mut Option<SlabFinder<'a>>,
    ) -> Result<Option<Slab>, Fault> {
        let (spec, fault) = (&self.spec, |kind| Fault::new(kind, address));
        let misfit = |tag| match spec.tag.max(tag) {
            NAMED => fault(FaultKind::WrongZone),
            _ => fault(FaultKind::WrongSize),
        };
        let extents = self.memory.extents;
        // SAFETY: by the caller's promise, and the address map gives the slab.
        unsafe {
            match extents.owner::<P>(address)? {
                Owner::Block(size) if size == spec.size => Ok(None),
                Owner::Block(_) => Err(misfit(0)),
                Owner::Slab { tag, .. } if tag != spec.tag => Err(misfit(tag)),
                Owner::Slab { start, tag } => {
                    *finder = extents.slab_finder(address);
                    Slab::at(start, self.id()).map(Some).ok_or(misfit(tag))
                }
            }
        }
    }

    /// Moves `slab`, which has just got an item back, to the list that it now belongs in. One that
    /// the keg will not keep goes to `spent`.
    #[inline(never)]
    fn relist(&self, state: &mut State, slab: Slab, spent: &mut SlabList) {
        if slab.free() == 1 {
            state.partial.push(slab);
        }
        if slab.is_unused() && !self.keeps_slabs() {
            state.partial.remove(slab);
            // A named zone's items may be dear to prepare, so its slabs wait for a reclaim.
            if self.spec.tag == NAMED || state.unused.first().is_none() {
                state.unused.push(slab);
            } else {
                state.write_off(slab);
                spent.push(slab);
            }
        }
    }

    /// Frees unused slabs, as long as `keep` items stay free. That is asked under the lock, for
    /// each slab, since a reserve may be set meanwhile.
    pub(crate) fn trim(&self, keep: &dyn Fn() -> usize) {
        loop {
            let mut state = self.keg.0.lock::<P>();
            let spare = |slab: &Slab| state.stats.free - slab.free() >= keep();
            let Some(slab) = state.unused.first().filter(spare) else {
                return;
            };
            state.unused.remove(slab);
            state.write_off(slab);
            drop(state);
            // SAFETY: the slab is ours alone now, and no lock is held.
            unsafe { self.destroy(slab) };
        }
    }

    /// Frees every slab of a keg that has no item in use, and is not used again.
    pub(crate) fn close(&self) {
        loop {
            let mut state = self.keg.0.lock::<P>();
            let Some(slab) = state.partial.first().filter(|slab| slab.is_unused()) else {
                break;
            };
            state.partial.remove(slab);
            state.unused.push(slab);
        }
        self.trim(&|| 0);
    }

    /// Ends the life of an unused slab's items, and frees it.
    ///
    /// # Safety
    ///
    /// The slab is the caller's alone, and no lock is held.
    unsafe fn destroy(&self, slab: Slab) {
        let items = (0..slab.geometry().count).map(|index| slab.item(index, self.spec.size));
        // SAFETY: by the caller's promise.
        unsafe {
            end_all(self.life(), items);
            self.free_slab(slab);
        }
    }

    /// Frees a slab's memory.
    ///
    /// # Safety
    ///
    /// The slab is the caller's alone, and is not used again.
    pub(super) unsafe fn free_slab(&self, slab: Slab) {
        let geometry = slab.geometry();
        let tagged = geometry.tagged_pages(self.spec.size);
        // SAFETY: the slab was allocated with these values.
        unsafe {
            self.memory
                .extents
                .lock::<P>()
                .free_slab(slab.start(), geometry.len, tagged)
        };
    }

    /// Frees the memory of single items.
    ///
    /// # Safety
    ///
    /// They are not used again.
    pub(super) unsafe fn free_singles(&self, items: &[Item]) -> Result<(), Fault> {
        for few in items.chunks(super::import::SINGLES) {
            let mut ranges = self.memory.extents.lock::<P>();
            for item in few {
                // SAFETY: by the caller's promise.
                unsafe { ranges.free(item.addr().get(), self.spec.size) }?;
            }
        }
        Ok(())
    }
}
