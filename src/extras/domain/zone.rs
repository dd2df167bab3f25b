//! [`DomainZone`]: a typed zone in every domain of a set.

use core::alloc::Layout;
use core::fmt;
use core::mem::MaybeUninit;

use super::{Domain, Domains, Placement};
use crate::core::debug::Site;
use crate::core::{AllocError, AllocFlags, ZoneConfig};
use crate::extras::object::init::Init;
use crate::extras::object::{Rejected, TypedZone, ZoneBox};
use crate::platform::Platform;

/// A [`TypedZone`] in each domain of a set. A request picks among them by its [`Placement`]. A box
/// remembers its zone, so its item returns to the right domain from any CPU.
///
/// ```
/// use umalloc::domain::{DomainZone, Domains};
/// use umalloc::platform::Portable;
///
/// static DOMAINS: Domains<Portable, 2> = Domains::new();
/// static SOCKETS: DomainZone<[u64; 45], Portable, 2> = DomainZone::new(&DOMAINS, "socket");
///
/// DOMAINS.add_memory(1, vec![0; 1 << 20].leak())?;
/// let socket = SOCKETS.alloc([0; 45])?;
/// assert_eq!(SOCKETS.zones().each_ref().map(|zone| zone.stats().used), [0, 1]);
/// # Ok::<(), Box<dyn core::error::Error>>(())
/// ```
pub struct DomainZone<'d, T, P: Platform, const N: usize, const CPUS: usize = 32> {
    /// The set.
    set: &'d Domains<P, N, CPUS>,
    /// The zone in each of its domains.
    zones: [TypedZone<T, Domain<'d, P, CPUS>>; N],
    /// Their name.
    name: &'static str,
}

impl<'d, T, P: Platform, const N: usize, const CPUS: usize> DomainZone<'d, T, P, N, CPUS> {
    /// A zone called `name`, which takes no memory in a domain until it is first used there.
    ///
    /// # Panics
    ///
    /// As for [`TypedZone::with_config`].
    pub const fn new(set: &'d Domains<P, N, CPUS>, name: &'static str) -> Self {
        Self::with_config(set, ZoneConfig::of::<T>(name))
    }

    /// A zone with flags or limits, which apply in each domain. A request falls back from a domain
    /// that is at its limit.
    ///
    /// # Panics
    ///
    /// As for [`TypedZone::with_config`]. [`ZoneConfig::check`] returns an error instead.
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
            name: config.name,
        }
    }

    /// Moves `value` into the zone, as [`Placement::Local`].
    ///
    /// # Errors
    ///
    /// Hands the value back, with the cause.
    #[inline]
    #[cfg_attr(feature = "debug", track_caller)]
    pub fn alloc(&self, value: T) -> Result<ZoneBox<'_, T, Domain<'d, P, CPUS>>, Rejected<T>> {
        self.alloc_placed(value, Placement::Local, AllocFlags::empty())
    }

    /// [`DomainZone::alloc`], as `placement` and `flags` say.
    ///
    /// # Errors
    ///
    /// Hands the value back, with the cause.
    #[inline]
    #[cfg_attr(feature = "debug", track_caller)]
    pub fn alloc_placed(
        &self,
        value: T,
        placement: Placement,
        flags: AllocFlags,
    ) -> Result<ZoneBox<'_, T, Domain<'d, P, CPUS>>, Rejected<T>> {
        match self.vacant(placement, flags) {
            Ok(place) => Ok(ZoneBox::write(place, value)),
            Err(error) => Err(Rejected { value, error }),
        }
    }

    /// Builds a value straight in its item; see [`TypedZone::alloc_in_place`].
    ///
    /// # Errors
    ///
    /// Names the cause. `init` has not run.
    #[inline]
    #[cfg_attr(feature = "debug", track_caller)]
    pub fn alloc_in_place(
        &self,
        init: impl Init<T>,
        placement: Placement,
        flags: AllocFlags,
    ) -> Result<ZoneBox<'_, T, Domain<'d, P, CPUS>>, AllocError> {
        let mut place = self.vacant(placement, flags)?;
        init.init(&mut place);
        // SAFETY: `Init` promises that the place holds a valid `T` once `init` has returned.
        Ok(unsafe { ZoneBox::assume_init(place) })
    }

    /// An item with no value in it yet.
    #[inline]
    #[cfg_attr(feature = "debug", track_caller)]
    fn vacant(
        &self,
        placement: Placement,
        flags: AllocFlags,
    ) -> Result<ZoneBox<'_, MaybeUninit<T>, Domain<'d, P, CPUS>>, AllocError> {
        let site = Site::here();
        let attempt = |domain: usize, flags| self.zones[domain].alloc_uninit_at(flags, site);
        (self.set).serve((Layout::new::<T>(), self.name), placement, flags, attempt)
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
