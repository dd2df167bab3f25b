//! Taking items from a keg's slabs, and giving them back, a batch for each hold of its lock.

use super::slab::{Slab, Stride};
use super::{Item, KegRef, Place, State};
use crate::platform::Platform;
use crate::platform::fault::BadFree;
use crate::policy::{self, BATCH, HANDFUL};

/// Some items of a batch: a bit for each, by its position. It iterates over those positions.
#[derive(Clone, Copy, Default)]
pub(crate) struct Subset(u64);

const _: () = assert!(BATCH <= u64::BITS as usize);

impl Subset {
    /// All of a batch of `count`.
    #[inline]
    pub(crate) fn all(count: usize) -> Self {
        debug_assert!(count <= BATCH);
        Self(u64::MAX.unbounded_shr(u64::BITS - count as u32))
    }

    /// Adds the item at `position`.
    #[inline]
    pub(crate) fn insert(&mut self, position: usize) {
        self.0 |= 1 << position;
    }

    /// Whether it has no item.
    #[inline]
    pub(crate) fn is_empty(self) -> bool {
        self.0 == 0
    }
}

impl Iterator for Subset {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        let position = core::num::NonZeroU64::new(self.0)?.trailing_zeros();
        self.0 &= self.0 - 1;
        Some(position as usize)
    }
}

impl<P: Platform> KegRef<'_, P> {
    /// Writes free items to the first of `places`, and returns how many. The lowest comes last,
    /// where a bucket has its next one: rising addresses suit the hardware's prefetcher.
    ///
    /// If the caller `can_grow` the keg and memory is [ample](policy::slabs_apart), slabs that
    /// another CPU is taking from are passed over. The result may then be 0 although the keg has
    /// free items, and the caller adds a slab.
    #[inline(never)]
    pub(crate) fn take(&self, places: &mut [Place], can_grow: bool) -> usize {
        if self.keg.free() == 0 {
            return 0;
        }
        let apart = can_grow && places.len() > 1 && policy::slabs_apart(self.extents.room());
        let cpu = if apart {
            // In a process, threads stand in for CPUs.
            P::cpu().or_else(P::task)
        } else {
            None
        };
        let taker = cpu.map_or(0, |number| number.wrapping_add(1));
        let (mut state, mut taken) = (self.keg.state.lock::<P>(), 0);
        let mut rest = &mut *places;
        while !rest.is_empty()
            && let Some(slab) = self.pick(&mut state, taker)
        {
            let (filled, later) = rest.split_at_mut(slab.free().min(rest.len()));
            slab.set_taker(taker);
            // SAFETY: a listed slab has a free item, and these places are no more than it has.
            unsafe { slab.take(self.spec.size, filled) };
            if slab.free() == 0 {
                state.partial.remove(slab);
            }
            (taken, rest) = (taken + filled.len(), later);
        }
        self.keg.free.sub(taken);
        places.get_mut(..taken).unwrap_or_default().reverse();
        taken
    }

    /// Picks a slab for the CPU `taker`, which is 0 if any slab will do. The slab is in the list of
    /// part-used ones afterwards.
    fn pick(&self, state: &mut State, taker: usize) -> Option<Slab> {
        for (nth, slab) in state.partial.iter().enumerate() {
            if taker == 0 || nth == HANDFUL || slab.suits(taker) {
                return Some(slab);
            }
        }
        let slab = state.unused.pop()?;
        self.keg.unused.sub(1);
        state.partial.push(slab);
        Some(slab)
    }

    /// Takes back those of `items`, at most a batch, that lie in this keg's slabs, and returns the
    /// others. One that lies there but is no live item is a fault, and ends the work.
    ///
    /// # Safety
    ///
    /// The items are not used again, and none is in a wholly free region.
    #[inline(never)]
    pub(crate) unsafe fn give(&self, items: &[Item]) -> Result<Subset, BadFree> {
        if self.keg.slabs() == 0 {
            return Ok(Subset::all(items.len()));
        }
        let (stride, mut others, mut last) = (Stride::new(self.spec.size), Subset::default(), None);
        let mut state = self.keg.state.lock::<P>();
        for (position, item) in items.iter().enumerate() {
            let address = item.addr().get();
            let holds = |slab: &Slab| address.wrapping_sub(slab.start()) < slab.geometry().len;
            // SAFETY: the lock is held, and the caller promises that the region stays.
            let Some(slab) = last
                .filter(holds)
                .or_else(|| unsafe { self.slab_of(address) })
            else {
                others.insert(position);
                continue;
            };
            slab.give(address, stride)
                .map_err(|kind| BadFree(kind, address))?;
            self.keg.free.add(1);
            last = Some(slab);
            if slab.free() == 1 {
                state.partial.push(slab);
            }
            if slab.is_unused() && !self.spec.keeps_slabs {
                state.partial.remove(slab);
                state.unused.push(slab);
                self.keg.unused.add(1);
            }
        }
        Ok(others)
    }

    /// This keg's slab at `address`, if it has one there.
    ///
    /// # Safety
    ///
    /// The keg's lock is held, and the address is in no wholly free region.
    #[inline]
    unsafe fn slab_of(&self, address: usize) -> Option<Slab> {
        // SAFETY: the caller promises that the region is not wholly free, and holds the keg's lock.
        // `start` comes from the address map, as `Slab::at` requires.
        unsafe {
            let (start, tag) = self.extents.slab_of::<P>(address)?;
            if tag == self.spec.tag {
                Slab::at(start, self.id())
            } else {
                None
            }
        }
    }
}
