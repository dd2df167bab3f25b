//! Making and destroying zones.

use core::ffi::{c_char, c_int};
use core::ptr;

use super::deferred;
use super::hooks::{Callbacks, LifeCycle, Store};
use crate::core::source::{PAGE, Source};
use crate::core::{ZoneConfig, ZoneError, ZoneFlags};
use crate::extras::capi::abi::{
    UMA_ALIGN_CACHE, UMA_ZONE_CACHESPREAD, UMA_ZONE_CONTIG, UMA_ZONE_MAXBUCKET, UMA_ZONE_MTXCLASS,
    UMA_ZONE_NOBUCKET, UMA_ZONE_NODUMP, UMA_ZONE_NOFREE, UMA_ZONE_NOKASAN, UMA_ZONE_NOTPAGE,
    UMA_ZONE_SMR, UMA_ZONE_UNMANAGED, UMA_ZONE_VM, UMA_ZONE_ZINIT, uma_zone_t,
};
use crate::extras::capi::{Library, Names, Refusal};
use crate::extras::object::Zone;
use crate::platform::{CACHE_LINE, Platform};

/// The flags that are accepted and change nothing.
const HINTS: u32 = UMA_ZONE_CACHESPREAD
    | UMA_ZONE_MAXBUCKET
    | UMA_ZONE_MTXCLASS
    | UMA_ZONE_NODUMP
    | UMA_ZONE_NOKASAN
    | UMA_ZONE_NOTPAGE
    | UMA_ZONE_VM;
/// The flags that any zone may have.
const CACHE_FLAGS: u32 = HINTS | UMA_ZONE_UNMANAGED | UMA_ZONE_NOBUCKET;
/// The flags that a zone with a keg of its own may have.
const KEG_FLAGS: u32 =
    CACHE_FLAGS | UMA_ZONE_ZINIT | UMA_ZONE_NOFREE | UMA_ZONE_CONTIG | UMA_ZONE_SMR;

/// Those of the `UMA_ZONE_*` flags that have a [`ZoneFlags`], if all that are set are `allowed`.
fn zone_flags(flags: u32, allowed: u32) -> Result<ZoneFlags, Refusal> {
    if flags & !allowed != 0 {
        return Err(Refusal::Flags(flags & !allowed));
    }
    let mut ours = ZoneFlags::empty();
    ours.set(ZoneFlags::UNMANAGED, flags & UMA_ZONE_UNMANAGED != 0);
    ours.set(ZoneFlags::NO_BUCKETS, flags & UMA_ZONE_NOBUCKET != 0);
    ours.set(ZoneFlags::NEVER_FREE, flags & UMA_ZONE_NOFREE != 0);
    Ok(ours)
}

/// The alignment, in bytes, of items of `size` in a zone with this `mask` and these `flags`.
fn alignment(size: usize, mask: c_int, flags: u32) -> Result<usize, Refusal> {
    let align = match usize::try_from(mask) {
        _ if mask == UMA_ALIGN_CACHE => CACHE_LINE,
        Ok(mask) if (mask + 1).is_power_of_two() => mask + 1,
        _ => {
            let reason = "the alignment is not a mask, one less than a power of two";
            return Err(Refusal::Invalid(reason));
        }
    };
    // An item that is aligned to at least its size crosses no page, in a slab or as a single.
    if flags & UMA_ZONE_CONTIG != 0 && size <= PAGE {
        return Ok(align.max(size.next_power_of_two()));
    }
    Ok(align)
}

/// Whether `life` has an `init` or a `fini`.
///
/// FreeBSD zeroes the pages of every slab, and lets these zones count on it, as well as those with
/// `UMA_ZONE_ZINIT` or `UMA_ZONE_NOFREE`. Its checking kernels fill the items of any other with junk.
fn has_state((_, _, init, fini): LifeCycle) -> bool {
    init.is_some() || fini.is_some()
}

impl<P: Platform, S: Source, const CPUS: usize> Library<P, S, CPUS> {
    /// `uma_zcreate`.
    pub unsafe fn zcreate(
        self,
        names: &'static Names,
        name: *const c_char,
        size: usize,
        life: LifeCycle,
        mask: c_int,
        flags: u32,
    ) -> uma_zone_t {
        let create = || {
            let ours = zone_flags(flags, KEG_FLAGS)?;
            // The hooks take the size as an `int`.
            let int_size = c_int::try_from(size).map_err(|_| ZoneError::SizeTooLarge)?;
            let align = alignment(size, mask, flags)?;
            // SAFETY: the header requires the name to be null or a C string.
            let name = unsafe { self.keep_name(names, name) }?;
            let deferral = match flags & UMA_ZONE_SMR {
                0 => None,
                _ => Some(self.own_deferral(name)?),
            };
            let make = || {
                let mut config = ZoneConfig::new(name, size).flags(ours).align(align);
                if deferral.is_some() {
                    config = deferred::with_link(config);
                }
                config.check()?;
                let hooks = Callbacks {
                    zero_first: flags & (UMA_ZONE_ZINIT | UMA_ZONE_NOFREE) != 0 || has_state(life),
                    deferral,
                    ..Callbacks::new(int_size, life)
                };
                Ok(Zone::with_hooks(self.heap, config, hooks))
            };
            // SAFETY: there is no primary.
            let handle = unsafe { self.new_handle(None, make) };
            if let (Err(_), Some(deferral)) = (handle, deferral) {
                // SAFETY: it was made above, for a zone that does not exist.
                unsafe { self.end_deferral(deferral) };
            }
            handle
        };
        self.answer("uma_zcreate", create(), ptr::null_mut())
    }

    /// `uma_zsecond_create`.
    pub unsafe fn zsecond_create(
        self,
        names: &'static Names,
        name: *const c_char,
        life: LifeCycle,
        primary: uma_zone_t,
    ) -> uma_zone_t {
        // SAFETY: the header requires `primary` to be null or a live zone, and the name to be null or
        // a C string. That zone keeps its keg's record and its supplier alive during this call.
        let create = || unsafe {
            let primary = Self::zone(primary)?;
            let Callbacks { size, supplier, .. } = *primary.hooks();
            let config = ZoneConfig::new(self.keep_name(names, name)?, size as usize).align(1);
            let owner = primary.keg_owner_for(&config)?;
            let keg = owner.as_ref();
            let handle = self.new_handle(Some(owner), || {
                let config = config.flags(keg.config.flags & ZoneFlags::NO_BUCKETS);
                let hooks = Callbacks {
                    supplier,
                    // Otherwise the keg's owner has zeroed the item, and may have built on that.
                    zero_first: has_state(life) && !keg.keeps_state,
                    ..Callbacks::new(size, life)
                };
                Ok(Zone::with_hooks(self.heap, config, hooks))
            })?;
            if let Some(supplier) = supplier {
                Self::hold_supplier(supplier);
            }
            Ok(handle)
        };
        self.answer("uma_zsecond_create", create(), ptr::null_mut())
    }

    /// `uma_zcache_create`.
    pub unsafe fn zcache_create(
        self,
        names: &'static Names,
        name: *const c_char,
        size: c_int,
        life: LifeCycle,
        store: Store,
        flags: c_int,
    ) -> uma_zone_t {
        let create = || {
            let flags = zone_flags(flags as u32, CACHE_FLAGS)?;
            let (Some(_), Some(_), _) = store else {
                return Err(Refusal::Invalid("zimport or zrelease is NULL"));
            };
            let bytes =
                usize::try_from(size).map_err(|_| Refusal::Invalid("the size is negative"))?;
            // SAFETY: the header requires the name to be null or a C string.
            let name = unsafe { self.keep_name(names, name) }?;
            let make = || {
                let config = ZoneConfig::new(name, bytes).flags(flags);
                config.check_without_keg()?;
                let hooks = Callbacks {
                    store,
                    ..Callbacks::new(size, life)
                };
                Ok(Zone::cache(self.heap, config, hooks))
            };
            // SAFETY: there is no primary.
            unsafe { self.new_handle(None, make) }
        };
        self.answer("uma_zcache_create", create(), ptr::null_mut())
    }

    /// `uma_zdestroy`.
    pub unsafe fn zdestroy(self, handle: uma_zone_t) {
        // SAFETY: the header requires the handle to be null or a live zone.
        let Ok(zone) = (unsafe { Self::zone(handle) }) else {
            return;
        };
        if let Ok(deferred) = Self::writer(zone) {
            deferred.finish();
        }
        let (deferral, supplier) = (zone.hooks().deferral, zone.hooks().supplier);
        // SAFETY: the header requires that nobody else is using the zone, or will once it is gone.
        // The zone owned its deferral, and held its supplier until its keg had given all back.
        unsafe {
            let live = Self::zone_mut(handle).retire();
            if live > 0 {
                return Refusal::InUse(live).explain("uma_zdestroy", self.complain);
            }
            if let Some(supplier) = supplier {
                Self::forget_supplied_zone(supplier, handle);
            }
            self.drop_handle(handle);
            if let Some(deferral) = deferral {
                self.end_deferral(deferral);
            }
            if let Some(supplier) = supplier {
                self.let_go_of_supplier(supplier);
            }
        }
    }
}
