//! Taking items from a named zone's keg, and growing the keg within the zone's limit.

use super::supply::Supply;
use super::{AllocError, AllocFlags, AnyZone, NamedZone, ZoneFlags};
use crate::extent::PAGE;
use crate::keg::{Geometry, Place};
use crate::platform::Platform;
use crate::policy;

impl<P: Platform> NamedZone<'_, P> {
    /// Writes at least one item of the keg to the first of `places`, and returns how many. The keg
    /// grows if `flags` allow.
    #[inline(always)]
    pub(super) fn take_from_keg(
        &self,
        places: &mut [Place],
        flags: AllocFlags,
    ) -> Result<usize, AllocError> {
        let supply = self.supply().ok_or(AllocError::NoKeg)?;
        loop {
            let taken = supply.keg.take(places, false);
            if taken > 0 {
                return Ok(taken);
            }
            if flags.contains(AllocFlags::NO_GROW) {
                return Err(AllocError::OutOfMemory);
            }
            // The keg grows by no more items than the limit leaves. Items that `init` must build are
            // dear, so those are made only in proportion to what the zone has already.
            let items = self.record.account.items();
            let mut most = self
                .record
                .account
                .limit()
                .saturating_sub(items)
                .saturating_add(places.len());
            if supply.life.is_some() {
                let hurried =
                    flags.contains(AllocFlags::NO_RECLAIM) && !supply.keg.spec.keeps_slabs;
                most = policy::items_to_build(most, if hurried { 0 } else { items });
            }
            match self.grow_keg(&supply, most, places.len(), flags) {
                Err(AllocError::OutOfMemory) if !supply.keg.spec.keeps_slabs => {
                    let want = places.len().min(most);
                    return supply.carve(&mut places[..want], supply.keg.spec.align, flags);
                }
                grown => grown?,
            }
        }
    }

    /// Adds the slab that `supply` has earned. Failing that, a keg that never frees gets the smallest
    /// slab, since it cannot have singles. `most` and `claimed` are as for [`NamedZone::add_slab`].
    #[inline(never)]
    fn grow_keg(
        &self,
        supply: &Supply<P>,
        most: usize,
        claimed: usize,
        flags: AllocFlags,
    ) -> Result<(), AllocError> {
        let (spec, config) = (&supply.keg.spec, &self.record.keg_record().config);
        let has_slabs = !config.flags.contains(ZoneFlags::NO_BUCKETS)
            || policy::has_slabs_without_buckets(spec.size);
        let earned = if has_slabs {
            supply.earned_slab()
        } else {
            None
        };
        let len = earned.map_or(0, |len| {
            len.min(most.saturating_mul(spec.size)) & !(PAGE - 1)
        });
        let mut slab = Geometry::thrifty(spec, len).filter(|slab| (1..=most).contains(&slab.count));
        let mut needs_one = spec.keeps_slabs;
        loop {
            let least = || core::mem::take(&mut needs_one).then(|| Geometry::holding(spec, 1));
            let slab = slab.take().or_else(least).ok_or(AllocError::OutOfMemory)?;
            match self.add_slab(supply, slab, most, claimed, flags) {
                Err(AllocError::OutOfMemory) => {}
                added => return added,
            }
        }
    }

    /// Adds a `slab` to `supply`, for a caller that has already `claimed` some items of the limit.
    ///
    /// No more items may be built than the limit allows. So where there is an `init`, the slab gets
    /// at most `most`, and those beyond the caller's are claimed too while they are being built.
    #[inline(always)]
    fn add_slab(
        &self,
        supply: &Supply<P>,
        slab: Geometry,
        most: usize,
        claimed: usize,
        flags: AllocFlags,
    ) -> Result<(), AllocError> {
        let (account, mut count) = (&self.record.account, slab.count);
        let extra = if supply.life.is_some() {
            count.min(most).saturating_sub(claimed)
        } else {
            0
        };
        let granted = if extra > 0 {
            account.claim::<P>(self.begin_transit(|| extra))
        } else {
            0
        };
        if supply.life.is_some() {
            count = count.min(most) - extra + granted;
        }
        // Another CPU may have stocked the keg meanwhile, and a second slab could pass the limit.
        let added = if supply.keg.keg.free() == 0 {
            supply.add_slab(slab, count, flags)
        } else {
            Ok(())
        };
        account.settle::<P>(granted, extra);
        added
    }
}
