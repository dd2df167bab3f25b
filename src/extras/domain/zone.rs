//! [`DomainZone`]: a typed zone in every domain of a set.

use core::fmt;
use core::mem::MaybeUninit;
use core::ptr::NonNull;

use super::one::Domain;
use super::request::Placement;
use super::set::Domains;
use crate::core::debug::Site;
use crate::core::{AllocError, AllocFlags, ZoneConfig};
use crate::extras::object::init::Init;
use crate::extras::object::{Rejected, TypedZone, ZoneBox};
use crate::platform::Platform;

/// A [`TypedZone`] in each domain of a set. A request picks among them by its [`Placement`]. A box
/// remembers its zone, so its item returns to the right domain from any CPU.
pub struct DomainZone<'d, T, P: Platform, const N: usize, const CPUS: usize = 32> {
    set: &'d Domains<P, N, CPUS>,
    zones: [TypedZone<T, Domain<'d, P, CPUS>>; N],
}

impl<'d, T, P: Platform, const N: usize, const CPUS: usize> DomainZone<'d, T, P, N, CPUS> {
    /// A zone called `name`, which takes no memory in a domain until it is first used there.
    pub const fn new(set: &'d Domains<P, N, CPUS>, name: &'static str) -> Self {
        Self::with_config(set, ZoneConfig::of::<T>(name))
    }

    /// A zone with flags or limits, which apply in each domain. A request falls back from a domain
    /// that is at its limit. It panics as [`TypedZone::with_config`] does.
    pub const fn with_config(set: &'d Domains<P, N, CPUS>, config: ZoneConfig) -> Self {
        let mut zones = [const { MaybeUninit::uninit() }; N];
        let mut domain = 0;
        while domain < N {
            zones[domain].write(TypedZone::<T, _>::with_config(set.domain(domain), config));
            domain += 1;
        }
        Self {
            set,
            // SAFETY: the loop wrote every element, and `MaybeUninit<Z>` has the layout of `Z`. The
            // old array drops none of them, so each zone has one owner.
            zones: unsafe { core::mem::transmute_copy(&zones) },
        }
    }

    /// Moves `value` into the zone, as [`Placement::Local`], or hands it back with the cause.
    #[inline]
    #[cfg_attr(feature = "debug", track_caller)]
    pub fn alloc(&self, value: T) -> Result<ZoneBox<'_, T, Domain<'d, P, CPUS>>, Rejected<T>> {
        self.alloc_placed(value, Placement::Local, AllocFlags::empty())
    }

    /// [`DomainZone::alloc`], as `placement` and `flags` say.
    #[inline]
    #[cfg_attr(feature = "debug", track_caller)]
    pub fn alloc_placed(
        &self,
        value: T,
        placement: Placement,
        flags: AllocFlags,
    ) -> Result<ZoneBox<'_, T, Domain<'d, P, CPUS>>, Rejected<T>> {
        match self.take(placement, flags, Site::here()) {
            // SAFETY: that domain's zone has just given the item.
            Ok((domain, item)) => Ok(unsafe { self.zones[domain].fill(item, value) }),
            Err(error) => Err(Rejected { value, error }),
        }
    }

    /// Builds a value straight in its item; see [`TypedZone::alloc_in_place`].
    #[inline]
    #[cfg_attr(feature = "debug", track_caller)]
    pub fn alloc_in_place(
        &self,
        init: impl Init<T>,
        placement: Placement,
        flags: AllocFlags,
    ) -> Result<ZoneBox<'_, T, Domain<'d, P, CPUS>>, AllocError> {
        let (domain, item) = self.take(placement, flags, Site::here())?;
        // SAFETY: that domain's zone has just given the item.
        Ok(unsafe { self.zones[domain].fill(item, init) })
    }

    /// Allocates an item, and says from which domain's zone.
    #[inline]
    fn take(
        &self,
        placement: Placement,
        flags: AllocFlags,
        site: Site,
    ) -> Result<(usize, NonNull<u8>), AllocError> {
        let name = self.zones[0].zone.config.name;
        let could_serve = |domain: usize| self.zones[domain].zone.could_have(1);
        self.set
            .serve(placement, flags, name, could_serve, |domain, flags| {
                Ok((domain, self.zones[domain].take(flags, site)?))
            })
    }

    /// The zone in each domain, for its figures, limit and reserve.
    pub fn zones(&self) -> &[TypedZone<T, Domain<'d, P, CPUS>>; N] {
        &self.zones
    }
}

impl<T, P: Platform, const N: usize, const CPUS: usize> fmt::Debug
    for DomainZone<'_, T, P, N, CPUS>
{
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("DomainZone").field(&self.zones[0]).finish()
    }
}
