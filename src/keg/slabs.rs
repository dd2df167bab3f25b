//! How slabs join a keg, and how they leave: whole, or dissolved around their live items.

use core::ptr::NonNull;

use super::slab::Slab;
use super::{Geometry, Item, KegRef, State};
use crate::extent::{QUANTUM, Tally};
use crate::platform::Platform;
use crate::policy::HANDFUL;

/// A slab's memory, while no keg has it: on its way in or out. Dropping one leaks it.
pub(crate) struct LooseSlab {
    /// Its first byte.
    start: NonNull<u8>,
    /// Where its items are.
    geometry: Geometry,
    /// The distance between them.
    size: usize,
}

impl LooseSlab {
    /// Its items, which nobody else uses.
    pub(crate) fn items(&self) -> impl Iterator<Item = Item> {
        let Geometry { first, count, .. } = self.geometry;
        // SAFETY: the geometry keeps each item inside the slab.
        (0..count).map(move |index| unsafe { self.start.add(first + index * self.size) })
    }

    /// Its start, its length, and the address of its last item.
    fn bounds(&self) -> (usize, usize, usize) {
        let start = self.start.addr().get();
        (
            start,
            self.geometry.len,
            start + self.geometry.last(self.size),
        )
    }
}

impl<P: Platform> KegRef<'_, P> {
    /// Allocates the memory for a slab of `geometry`, in the next colour.
    #[inline(always)]
    pub(crate) fn allocate(&self, geometry: Geometry) -> Option<LooseSlab> {
        let start = self
            .extents
            .lock::<P>()
            .alloc_slab(geometry.len, self.spec.align)?;
        let colour = self.keg.slabs() + usize::from(self.spec.tag);
        Some(LooseSlab {
            start,
            geometry: geometry.coloured(&self.spec, colour),
            size: self.spec.size,
        })
    }

    /// Makes the first `count` items of `new` free items of this keg. With none, it is freed.
    ///
    /// # Safety
    ///
    /// It is from this keg's [`KegRef::allocate`].
    #[inline(never)]
    pub(crate) unsafe fn add(&self, mut new: LooseSlab, count: usize) {
        if count == 0 {
            // SAFETY: the caller promises a block from `allocate`, which has this length and has
            // not been tagged as a slab.
            return unsafe { self.extents.free_metadata::<P>(new.start, new.geometry.len) };
        }
        new.geometry.count = new.geometry.count.min(count);
        // SAFETY: the block is fresh, and has the geometry's length.
        let slab = unsafe { Slab::new(new.start, new.geometry, self.id()) };
        let (start, len, last) = new.bounds();
        let mut state = self.keg.state.lock::<P>();
        self.extents
            .lock::<P>()
            .tag_slab(start, last, self.spec.tag);
        state.unused.push(slab);
        state.items += slab.free();
        self.keg.free.add(slab.free());
        self.keg.bytes.add(len);
        self.keg.slabs.add(1);
        self.keg.unused.add(1);
    }

    /// Takes `slab`, which is in no list, out of the figures.
    fn write_off(&self, state: &mut State, slab: Slab) -> LooseSlab {
        let geometry = slab.geometry();
        state.items -= geometry.count;
        self.keg.free.sub(slab.free());
        self.keg.bytes.sub(geometry.len);
        self.keg.slabs.sub(1);
        LooseSlab {
            start: slab.memory(),
            geometry,
            size: self.spec.size,
        }
    }

    /// Takes an unused slab out, if `spare` agrees. That is called under the lock, with the number
    /// of free items that would be left.
    #[inline(never)]
    pub(crate) fn remove(&self, spare: &dyn Fn(usize) -> bool) -> Option<LooseSlab> {
        if self.keg.unused_slabs() == 0 {
            return None;
        }
        let mut state = self.keg.state.lock::<P>();
        // Slabs that were never used go first, so that a failed preallocation gives back the ones
        // that it made, and not those that were there before.
        let new = state.unused.iter().take(HANDFUL).find(|slab| slab.is_new());
        let slab = new
            .or(state.unused.first())
            .filter(|slab| spare(self.keg.free() - slab.free()))?;
        state.unused.remove(slab);
        self.keg.unused.sub(1);
        Some(self.write_off(&mut state, slab))
    }

    /// Frees the memory of `old`.
    ///
    /// # Safety
    ///
    /// It is from this keg's [`KegRef::remove`].
    #[inline(always)]
    pub(crate) unsafe fn deallocate(&self, old: LooseSlab) {
        let mut ranges = self.extents.lock::<P>();
        // SAFETY: the caller promises a slab from `remove`, which no keg has and which has no live
        // item.
        unsafe { ranges.end_slab(old.bounds(), &mut || None, old.size) };
    }

    /// Moves the slabs that [`keeps_slabs`](super::Spec::keeps_slabs) has held back to the unused
    /// list, so that they can be freed. The keg has no item in use, and hands out no more.
    pub(crate) fn close(&self) {
        loop {
            let mut state = self.keg.state.lock::<P>();
            let Some(slab) = state.partial.first().filter(|slab| slab.is_unused()) else {
                return;
            };
            state.partial.remove(slab);
            state.unused.push(slab);
            self.keg.unused.add(1);
        }
    }

    /// Turns the free places of one part-used slab into free ranges, and says whether there was
    /// one. Its other items stay where they are, as blocks of their own, and join `singles`.
    ///
    /// Items that are not whole quanta cannot be blocks, so their slabs stay.
    ///
    /// # Safety
    ///
    /// The keg's free items hold nothing that must be kept or undone.
    pub(crate) unsafe fn dissolve(&self, singles: &Tally) -> bool {
        let size = self.spec.size;
        if self.keg.free() == 0 || !size.is_multiple_of(QUANTUM) {
            return false;
        }
        let mut state = self.keg.state.lock::<P>();
        let Some(slab) = state.partial.pop() else {
            return false;
        };
        // The extent lock is taken before the count of slabs falls. A free that sees no slabs goes
        // to the free ranges, so it waits here, and then finds its item as a block.
        let mut ranges = self.extents.lock::<P>();
        let bounds = self.write_off(&mut state, slab).bounds();
        let mut lent = slab.lent(size);
        // SAFETY: the slab is in no list, and only the items that it has lent are used again.
        let count = unsafe { ranges.end_slab(bounds, &mut || lent.next(), size) };
        singles.add(&ranges, count);
        true
    }
}
