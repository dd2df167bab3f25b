//! The consistency check of a keg: its slabs, its figures, and the items that it has lent.

use super::slab::Slab;
use super::{KegRef, KegStats};
use crate::extent::Owner;
use crate::platform::Platform;
use crate::platform::inconsistency::{Inconsistency, ensure};

impl<P: Platform, const ANY: bool> KegRef<'_, P, ANY> {
    /// The slab that `owner` names, if it is this keg's and its header is sound. The keg's lock
    /// is held.
    fn sound_slab(&self, owner: Owner) -> Option<Slab> {
        let Owner::Slab { start, tag } = owner else {
            return None;
        };
        // SAFETY: the address map gave the slab, and this keg's lock is held.
        let slab = (tag == self.spec.tag).then(|| unsafe { Slab::at(start, self.id()) })??;
        let inside = |offset| {
            let address = slab.start().wrapping_add(offset);
            matches!(self.owner_of(address), Some(Owner::Slab { start: same, .. }) if same == start)
        };
        // If the last item starts in the slab, the bitmap before it is in there too.
        let geometry = slab.geometry();
        let last = || geometry.first + (geometry.count - 1) * self.spec.size;
        (slab.has_sound_header(&self.spec) && inside(last())).then_some(slab)
    }

    /// What holds `address`, which may be any number.
    fn owner_of(&self, address: usize) -> Option<Owner> {
        self.memory.extents.owner_under_lock::<P>(address).ok()
    }

    /// Checks the slabs that have free items, and returns the figures.
    pub(crate) fn check(&self) -> Result<KegStats, Inconsistency> {
        let state = self.keg.0.lock::<P>();
        let (mut slabs, mut free) = (0, 0);
        for (list, unused) in [(&state.partial, false), (&state.unused, true)] {
            let (mut before, mut next) = (None, list.first().map(Slab::start));
            while let Some(start) = next {
                let slab = self
                    .owner_of(start)
                    .and_then(|owner| self.sound_slab(owner));
                let slab = slab.filter(|slab| slab.start() == start);
                let slab = slab.ok_or(Inconsistency::new("a slab's header is damaged", start))?;
                let [back, forth] = slab.neighbours();
                ensure(back == before, "a slab's link is damaged", start)?;
                ensure(slab.has_sound_bitmap(), "a slab's bitmap is damaged", start)?;
                let kept = !unused && self.keeps_slabs();
                let belongs = slab.free() > 0 && (kept || slab.is_unused() == unused);
                ensure(belongs, "a slab is in the wrong list", start)?;
                (before, next) = (next, forth);
                slabs += 1;
                free += slab.free();
            }
        }
        ensure(
            slabs <= state.stats.slabs,
            "a keg's count of slabs is wrong",
            0,
        )?;
        ensure(
            free == state.stats.free,
            "a keg's count of free items is wrong",
            0,
        )?;
        Ok(state.stats)
    }

    /// Checks that a cached item at `address` is one that this keg has lent.
    pub(crate) fn check_lent(&self, address: usize) -> Result<(), Inconsistency> {
        let (_state, spec) = (self.keg.0.lock::<P>(), &self.spec);
        let lent = self.owner_of(address).is_some_and(|owner| match owner {
            Owner::Block(size) => size == spec.size && address.is_multiple_of(spec.align),
            Owner::Slab { .. } => self
                .sound_slab(owner)
                .is_some_and(|slab| slab.has_lent(address, spec.size)),
        });
        ensure(
            lent,
            "a cached item is not one that its keg has lent",
            address,
        )
    }
}
