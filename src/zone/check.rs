//! The consistency check of all zones, and of their figures against the memory that they use.

use super::flow::Flow;
use super::view::HeapView;
use crate::extent::padded;
use crate::keg::KegStats;
use crate::platform::Platform;
use crate::platform::inconsistency::{Inconsistency, ensure};
use crate::size_class::SizeClass;

impl<P: Platform> Flow<'_, P> {
    /// Checks the zone. Returns the figures of its keg, if that is its own and in the heap's memory.
    fn check(&self) -> Result<KegStats, Inconsistency> {
        let caches = self.view.caches();
        let Some(keg) = self.keg() else {
            return caches
                .check(&self.line, &|_| Ok(()))
                .map(|_| KegStats::default());
        };
        let in_heap = core::ptr::eq(keg.memory.extents, &self.view.shared.extents);
        let survey = (!in_heap)
            .then(|| keg.memory.extents.lock::<P>().check())
            .transpose()?;
        let stats = keg.check()?;
        let items = caches.check(&self.line, &|address| keg.check_lent(address))?;
        let adds_up = match self.record {
            None if stats.slabs == 0 => items.saturating_mul(padded(keg.spec.size)) == stats.bytes,
            _ => items.saturating_add(stats.free) <= stats.bytes / keg.spec.size,
        };
        ensure(adds_up, "a zone's items and its keg's bytes disagree", 0)?;
        let matches = survey.is_none_or(|survey| {
            survey.slabs == stats.slabs as usize && survey.taken >= stats.bytes
        });
        ensure(matches, "a keg's figures and its own memory disagree", 0)?;
        let counts = in_heap && self.record.is_none_or(|record| record.primary.is_none());
        Ok(if counts { stats } else { KegStats::default() })
    }
}

impl<P: Platform> HeapView<'_, P> {
    /// Checks every structure, from the bottom layer up.
    pub(crate) fn check(&self) -> Result<(), Inconsistency> {
        let (survey, large) = {
            let ranges = self.shared.extents.lock::<P>();
            (ranges.check()?, ranges.large)
        };
        self.caches().check_tables()?;
        if super::debug::ON {
            self.check_ledger()?;
        }
        let (mut slabs, mut bytes) = (0, large);
        let mut add = |zone: Flow<P>| {
            let keg = zone.check().map_err(|error| error.in_zone(zone.name))?;
            slabs += keg.slabs as usize;
            bytes = bytes.saturating_add(keg.bytes);
            Ok(())
        };
        SizeClass::all().try_for_each(|class| add(self.class_as(class)))?;
        let mut zones = self.named_zones();
        while let Some(record) = zones.advance() {
            add(self.named(record))?;
        }
        // A destroyed zone is not listed, but its keg lasts as long as its secondary zones.
        let whole = !self.shared.registry.has_retired::<P>();
        let slabs_agree = slabs == survey.slabs || (slabs < survey.slabs && !whole);
        ensure(
            slabs_agree,
            "the kegs and the address map count different slabs",
            0,
        )?;
        ensure(
            bytes <= survey.taken,
            "the kegs hold more bytes than are allocated",
            0,
        )
    }
}
