//! The consistency check of all zones, and of their figures against the memory that they use.

use super::{AnyZone, ClassZone, NamedZone, Zones};
use crate::platform::Platform;
use crate::platform::inconsistency::{Inconsistency, ensure};

impl<P: Platform> ClassZone<'_, P> {
    /// Checks the class, and returns its slabs and its bytes.
    fn check(&self) -> Result<(usize, usize), Inconsistency> {
        let (supply, zones) = (self.supply(), self.zones());
        supply.keg.check()?;
        let cached = zones
            .caches
            .check(&self.line(), &mut |address| supply.keg.check_lent(address))?;
        ensure(
            cached <= self.items(),
            "a zone caches more items than it has",
            0,
        )?;
        Ok((self.keg().slabs(), supply.bytes()))
    }
}

impl<P: Platform> NamedZone<'_, P> {
    /// Checks the zone. Returns the slabs and the bytes of its keg, if that is its own and in the
    /// heap's memory.
    fn check(&self) -> Result<(usize, usize), Inconsistency> {
        let (supply, own) = (self.supply(), self.record.own_memory());
        let survey = own
            .map(|(extents, _)| extents.lock::<P>().check())
            .transpose()?;
        supply
            .as_ref()
            .map_or(Ok(()), |supply| supply.keg.check())?;
        let mut check_item = |address| {
            supply
                .as_ref()
                .map_or(Ok(()), |supply| supply.keg.check_lent(address))
        };
        let cached = self.zones.caches.check(&self.line(), &mut check_item)?;
        let items = self.record.account.items();
        ensure(cached <= items, "a zone caches more items than it has", 0)?;
        let Some(supply) = supply else {
            return Ok((0, 0));
        };
        let (slabs, bytes) = (supply.keg.keg.slabs(), supply.bytes());
        let lent = supply
            .keg
            .keg
            .lent::<P>()
            .wrapping_add(supply.singles.get());
        let adds_up = items.saturating_add(self.reserved()) <= lent;
        ensure(adds_up, "a zone's items and its keg's bytes disagree", 0)?;
        let matches = survey.is_none_or(|survey| survey.slabs == slabs && survey.taken >= bytes);
        ensure(matches, "a keg's figures and its own memory disagree", 0)?;
        Ok(if own.is_none() && self.record.primary.is_none() {
            (slabs, bytes)
        } else {
            (0, 0)
        })
    }
}

impl<P: Platform> Zones<P> {
    /// Checks every structure, from the bottom layer up. There are `large` bytes in other blocks.
    pub(crate) fn check(&self, large: usize) -> Result<(), Inconsistency> {
        let survey = self.extents().lock::<P>().check()?;
        self.caches.check_tables()?;
        let (mut slabs, mut bytes) = (0, large);
        let mut add =
            |keg: (usize, usize)| (slabs, bytes) = (slabs + keg.0, bytes.saturating_add(keg.1));
        for zone in self.classes() {
            add(zone.check()?);
        }
        let mut zones = self.named_zones();
        while let Some(zone) = zones.advance() {
            add(zone.check().map_err(|error| error.in_zone(zone.name()))?);
        }
        // A destroyed zone is not listed, but its keg lasts as long as its secondary zones.
        let agree =
            slabs == survey.slabs || (slabs < survey.slabs && self.registry.has_retired::<P>());
        ensure(
            agree,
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
