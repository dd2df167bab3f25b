//! The consistency check of a keg: its slabs, its figures, and the items that it has lent.

use super::KegRef;
use super::slab::Slab;
use crate::extent::Owner;
use crate::platform::Platform;
use crate::platform::inconsistency::{Inconsistency, ensure};

impl<P: Platform> KegRef<'_, P> {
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
        let sound =
            slab.has_sound_header(&self.spec) && inside(slab.geometry().last(self.spec.size));
        sound.then_some(slab)
    }

    /// What holds `address`, which may be any number.
    fn owner_of(&self, address: usize) -> Option<Owner> {
        self.extents.owner_under_lock::<P>(address).ok()
    }

    /// Checks the slabs that have free items, and the figures.
    pub(crate) fn check(&self) -> Result<(), Inconsistency> {
        let state = self.keg.state.lock::<P>();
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
                let kept = !unused && self.spec.keeps_slabs;
                let belongs = slab.free() > 0 && (kept || slab.is_unused() == unused);
                ensure(belongs, "a slab is in the wrong list", start)?;
                (before, next) = (next, forth);
                slabs += 1;
                free += slab.free();
            }
        }
        ensure(
            slabs <= self.keg.slabs.get(),
            "a keg's count of slabs is wrong",
            0,
        )?;
        ensure(
            free == self.keg.free.get(),
            "a keg's count of free items is wrong",
            0,
        )?;
        Ok(())
    }

    /// Checks that a cached item at `address` is one that this keg has lent, or a block of its size.
    pub(crate) fn check_lent(&self, address: usize) -> Result<(), Inconsistency> {
        let (_state, spec) = (self.keg.state.lock::<P>(), &self.spec);
        let lent = self.owner_of(address).is_some_and(|owner| match owner {
            Owner::Block(size) => size == spec.size,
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
