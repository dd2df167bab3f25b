//! The functions of zone(9). Their contracts are those in the header.

#![allow(
    clippy::missing_safety_doc,
    reason = "each has the contract of the C function that calls it"
)]

use core::alloc::Layout;
use core::ffi::{CStr, c_char, c_int, c_void};
use core::ptr::{self, NonNull};

use super::abi::{
    M_NOVM, M_USE_RESERVE, M_ZERO, UMA_ALIGN_CACHE, UMA_RECLAIM_DRAIN, UMA_RECLAIM_DRAIN_CPU,
    UMA_RECLAIM_TRIM, UMA_ZONE_NOBUCKET, UMA_ZONE_NOFREE, UMA_ZONE_SMR, UMA_ZONE_UNMANAGED,
    UMA_ZONE_ZINIT, uma_zone_t,
};
use super::deferred::Deferred;
use super::hooks::{Callbacks, LifeCycle, Request, Store};
use super::refusal::request_flags;
use super::{Library, Names, Refusal};
use crate::HeapOn;
use crate::extent::{Source, padded};
use crate::object::{Zone, uma_zalloc_arg, uma_zfree_arg};
use crate::platform::Platform;
use crate::reclaim::Reclaim;
use crate::zone::{AllocError, AllocFlags, Record, ZoneConfig, ZoneError, ZoneFlags};

/// What a `uma_zone_t` points to.
pub(super) type CZone<P, S, const CPUS: usize> = Zone<&'static HeapOn<P, S, CPUS>, Callbacks>;

/// The store of a zone that has a keg.
const NO_STORE: Store = (None, None, ptr::null_mut());

/// The `UMA_ZONE_*` flags as ours, if only `UMA_ZONE_UNMANAGED`, `UMA_ZONE_NOBUCKET` and `allowed`
/// ones are set. `UMA_ZONE_ZINIT` is left to the hooks, and `UMA_ZONE_SMR` to the caller.
fn zone_flags(flags: u32, allowed: u32) -> Result<ZoneFlags, Refusal> {
    let unsupported = flags & !(UMA_ZONE_UNMANAGED | UMA_ZONE_NOBUCKET | allowed);
    if unsupported != 0 {
        return Err(Refusal::Flags(unsupported));
    }
    let mut ours = ZoneFlags::empty();
    ours.set(ZoneFlags::UNMANAGED, flags & UMA_ZONE_UNMANAGED != 0);
    ours.set(ZoneFlags::NO_BUCKETS, flags & UMA_ZONE_NOBUCKET != 0);
    ours.set(ZoneFlags::NEVER_FREE, flags & UMA_ZONE_NOFREE != 0);
    Ok(ours)
}

/// The level that `UMA_RECLAIM_*` names.
fn level(request: c_int) -> Result<Reclaim, Refusal> {
    match request {
        UMA_RECLAIM_DRAIN => Ok(Reclaim::Drain),
        UMA_RECLAIM_DRAIN_CPU => Ok(Reclaim::DrainCpu),
        UMA_RECLAIM_TRIM => Ok(Reclaim::Trim),
        _ => Err(Refusal::Invalid("the request is no UMA_RECLAIM_* value")),
    }
}

/// `items` as a count.
fn count(items: c_int) -> Result<usize, Refusal> {
    usize::try_from(items).map_err(|_| Refusal::Invalid("the number of items is negative"))
}

/// `figure`, or the largest `int` if it is more.
fn saturated(figure: usize) -> c_int {
    figure.try_into().unwrap_or(c_int::MAX)
}

impl<P: Platform, S: Source, const CPUS: usize> Library<P, S, CPUS> {
    /// The block that holds a zone.
    const HANDLE: Layout = Layout::new::<CZone<P, S, CPUS>>();

    /// The zone behind `handle`, which is null or a live zone of this library.
    #[inline(always)]
    pub(super) unsafe fn zone<'a>(handle: uma_zone_t) -> Result<&'a CZone<P, S, CPUS>, Refusal> {
        // SAFETY: by the caller's promise.
        unsafe { handle.cast::<CZone<P, S, CPUS>>().as_ref() }
            .ok_or(Refusal::Invalid("the zone is NULL"))
    }

    /// A configuration for items of `size` bytes, called `name`, which is null or a C string.
    /// `names` is used with this heap alone.
    pub(super) unsafe fn config(
        self,
        names: &'static Names,
        name: *const c_char,
        size: c_int,
    ) -> Result<ZoneConfig, Refusal> {
        if name.is_null() {
            return Err(Refusal::Invalid("the name is NULL"));
        }
        let size = usize::try_from(size).map_err(|_| Refusal::Invalid("the size is negative"))?;
        // SAFETY: by the caller's promise.
        let name = unsafe { CStr::from_ptr(name) };
        let name = names.keep(name, self.heap.core());
        let name = name.ok_or(Refusal::Zone(ZoneError::OutOfMemory))?;
        Ok(ZoneConfig::new(name, size))
    }

    /// Puts the zone that `make` gives in a block of its own, and starts it there, on the keg of a
    /// live `primary` if any. A zone is large, so no copy of it is on the stack while memory is being found.
    #[inline(always)]
    pub(super) fn handle(
        self,
        primary: Option<NonNull<Record>>,
        make: impl FnOnce() -> Result<CZone<P, S, CPUS>, ZoneError>,
    ) -> Result<uma_zone_t, Refusal> {
        /// Runs `work` in a frame of its own.
        #[inline(never)]
        fn apart<R>(work: impl FnOnce() -> R) -> R {
            work()
        }

        let core = self.heap.core();
        let layout = Layout::from_size_align(padded(Self::HANDLE.size()), Self::HANDLE.align());
        let block =
            (layout.ok()).and_then(|layout| core.alloc_metadata(layout, AllocFlags::empty()));
        let zone = block.ok_or(Refusal::Zone(ZoneError::OutOfMemory))?.cast();
        // SAFETY: the block is fresh, and has a zone's layout. It is read only once it is written.
        unsafe {
            if let Err(error) = apart(|| make().map(|made| zone.write(made))) {
                core.extents()
                    .free_metadata::<P>(zone.cast(), Self::HANDLE.size());
                return Err(Refusal::Zone(error));
            }
            if let Err(error) = zone.as_ref().start(primary, AllocFlags::empty()) {
                self.drop_handle(zone.as_ptr().cast());
                return Err(Refusal::Zone(error));
            }
        }
        Ok(zone.as_ptr().cast())
    }

    /// Drops the zone behind `handle`, which is from [`Library::handle`] and is not used again.
    #[inline(never)]
    pub(super) unsafe fn drop_handle(self, handle: uma_zone_t) {
        // SAFETY: by the caller's promise.
        unsafe {
            let zone = NonNull::new_unchecked(handle.cast::<CZone<P, S, CPUS>>());
            zone.drop_in_place();
            let extents = self.heap.core().extents();
            extents.free_metadata::<P>(zone.cast(), Self::HANDLE.size());
        }
    }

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
            let ours = zone_flags(flags, UMA_ZONE_ZINIT | UMA_ZONE_NOFREE | UMA_ZONE_SMR)?;
            // The hooks take the size as an `int`.
            let size = c_int::try_from(size).map_err(|_| Refusal::Zone(ZoneError::SizeTooLarge))?;
            let (ours, align) = match usize::try_from(mask) {
                _ if mask == UMA_ALIGN_CACHE => (ours | ZoneFlags::CACHE_ALIGN, 1),
                Ok(mask) if (mask + 1).is_power_of_two() => (ours, mask + 1),
                _ => {
                    let reason = "the alignment is not a mask, one less than a power of two";
                    return Err(Refusal::Invalid(reason));
                }
            };
            // SAFETY: by the caller's promise.
            let config = unsafe { self.config(names, name, size) }?
                .flags(ours)
                .align(align);
            let hooks = Callbacks {
                size,
                zero_first: flags & UMA_ZONE_ZINIT != 0,
                life,
                store: NO_STORE,
                deferral: None,
            };
            config.check().map_err(Refusal::Zone)?;
            let handle = self.handle(None, || Ok(Zone::with_hooks(self.heap, config, hooks)))?;
            if flags & UMA_ZONE_SMR == 0 {
                return Ok(handle);
            }
            // SAFETY: the zone is new, and nobody else has seen it.
            unsafe { self.with_own_context(handle, config.name) }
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
        // SAFETY: by the caller's promise.
        let create = || unsafe {
            let primary = Self::zone(primary)?;
            let hooks = Callbacks {
                zero_first: false,
                life,
                deferral: None,
                ..*primary.hooks()
            };
            let config = self.config(names, name, hooks.size)?.align(1);
            let owner = primary.keg_owner_for(&config).map_err(Refusal::Zone)?;
            self.handle(Some(owner), || {
                Ok(Zone::with_hooks(self.heap, config, hooks))
            })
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
            let flags = zone_flags(flags as u32, 0)?;
            let (Some(_), Some(_), _) = store else {
                return Err(Refusal::Invalid("zimport or zrelease is NULL"));
            };
            // SAFETY: by the caller's promise.
            let config = unsafe { self.config(names, name, size) }?.flags(flags);
            let hooks = Callbacks {
                size,
                zero_first: false,
                life,
                store,
                deferral: None,
            };
            config.check_without_keg().map_err(Refusal::Zone)?;
            self.handle(None, || Ok(Zone::cache(self.heap, config, hooks)))
        };
        self.answer("uma_zcache_create", create(), ptr::null_mut())
    }

    /// `uma_zdestroy`.
    pub unsafe fn zdestroy(self, handle: uma_zone_t) {
        let Some(mut zone) = NonNull::new(handle.cast::<CZone<P, S, CPUS>>()) else {
            return;
        };
        // SAFETY: the caller has the zone alone, and `Library::handle` made its block.
        unsafe {
            if let Ok(deferred) = Deferred::of(zone.as_ref()) {
                deferred.finish();
            }
            let live = zone.as_mut().retire();
            if live > 0 {
                return Refusal::InUse(live).explain("uma_zdestroy", self.complain);
            }
            if let Some(parts) = zone.as_ref().hooks().deferral {
                self.release(parts);
            }
            self.drop_handle(handle);
        }
    }

    /// An item of `zone`, served as `ours` say. Its `ctor` is given `flags`, and `arg`, which
    /// suits it.
    #[inline(always)]
    pub(super) unsafe fn take(
        zone: &CZone<P, S, CPUS>,
        arg: *mut c_void,
        flags: c_int,
        ours: AllocFlags,
    ) -> Result<*mut c_void, AllocError> {
        let mut request = Request { arg, flags };
        // SAFETY: the hooks take a request, and an item has their size.
        unsafe {
            let item = uma_zalloc_arg(zone, (&raw mut request).cast(), ours)?;
            if flags & M_ZERO != 0 {
                item.write_bytes(0, zone.hooks().size as usize);
            }
            Ok(item.as_ptr().cast())
        }
    }

    /// `uma_zalloc_arg`.
    #[inline(always)]
    pub unsafe fn zalloc(self, zone: uma_zone_t, arg: *mut c_void, flags: c_int) -> *mut c_void {
        // SAFETY: the handle is null or a live zone, and the argument suits its `ctor`.
        let alloc = || unsafe {
            let zone = Self::zone(zone)?;
            let ours = request_flags(flags, M_NOVM | M_USE_RESERVE)?;
            Self::take(zone, arg, flags, ours).map_err(|_| Refusal::Unserved)
        };
        self.answer("uma_zalloc", alloc(), ptr::null_mut())
    }

    /// `uma_zfree_arg`.
    #[inline(always)]
    pub unsafe fn zfree(self, zone: uma_zone_t, item: *mut c_void, arg: *mut c_void) {
        if let Some(item) = NonNull::new(item) {
            // SAFETY: by the caller's promise.
            let freed = unsafe {
                Self::zone(zone).map(|zone| uma_zfree_arg(zone, item.cast(), arg.cast()))
            };
            self.answer("uma_zfree", freed, ());
        }
    }

    /// Runs `work` on the zone behind `handle`, as for [`Library::zone`], for the C function `call`.
    unsafe fn control<T: Default>(
        self,
        call: &'static str,
        handle: uma_zone_t,
        work: impl FnOnce(&CZone<P, S, CPUS>) -> Result<T, Refusal>,
    ) -> T {
        // SAFETY: by the caller's promise.
        let zone = unsafe { Self::zone(handle) };
        self.answer(call, zone.and_then(work), T::default())
    }

    /// `uma_zone_set_max`.
    pub unsafe fn set_max(self, zone: uma_zone_t, items: c_int) -> c_int {
        let limit = count(items).ok().filter(|&limit| limit > 0);
        // SAFETY: by the caller's promise.
        unsafe {
            self.control("uma_zone_set_max", zone, |zone| {
                zone.set_limit(limit).map_err(Refusal::Failed)?;
                Ok(items.max(0))
            })
        }
    }

    /// `uma_zone_get_max`.
    pub unsafe fn get_max(self, zone: uma_zone_t) -> c_int {
        let limit = |zone: &CZone<P, S, CPUS>| Ok(zone.stats().limit.map_or(0, saturated));
        // SAFETY: by the caller's promise.
        unsafe { self.control("uma_zone_get_max", zone, limit) }
    }

    /// `uma_zone_set_maxcache`.
    pub unsafe fn set_maxcache(self, zone: uma_zone_t, items: c_int) {
        // SAFETY: by the caller's promise.
        unsafe {
            self.control("uma_zone_set_maxcache", zone, |zone| {
                (zone.set_max_cached(count(items).ok())).map_err(Refusal::Failed)
            });
        }
    }

    /// `uma_zone_get_cur`.
    pub unsafe fn get_cur(self, zone: uma_zone_t) -> c_int {
        let used = |zone: &CZone<P, S, CPUS>| {
            let pending = Deferred::of(zone).map_or(0, |deferred| deferred.pending());
            // The two are read at different times.
            Ok(saturated(zone.stats().used.saturating_sub(pending)))
        };
        // SAFETY: by the caller's promise.
        unsafe { self.control("uma_zone_get_cur", zone, used) }
    }

    /// `uma_zone_reserve`.
    pub unsafe fn reserve(self, zone: uma_zone_t, items: c_int) {
        // SAFETY: by the caller's promise.
        unsafe {
            self.control("uma_zone_reserve", zone, |zone| {
                zone.reserve(count(items)?).map_err(Refusal::Failed)
            });
        }
    }

    /// `uma_prealloc`.
    pub unsafe fn prealloc(self, zone: uma_zone_t, items: c_int) {
        // SAFETY: by the caller's promise.
        unsafe {
            self.control("uma_prealloc", zone, |zone| {
                zone.prealloc(count(items)?).map_err(Refusal::Failed)
            });
        }
    }

    /// `uma_zone_reclaim`.
    pub unsafe fn zone_reclaim(self, zone: uma_zone_t, request: c_int) {
        // SAFETY: by the caller's promise.
        unsafe {
            self.control("uma_zone_reclaim", zone, |zone| {
                let level = level(request)?;
                if let Ok(deferred) = Deferred::of(zone) {
                    deferred.collect();
                }
                zone.reclaim(level);
                Ok(())
            });
        }
    }

    /// `uma_reclaim`.
    pub fn reclaim(self, request: c_int) {
        let done = level(request).map(|level| self.heap.reclaim(level));
        self.answer("uma_reclaim", done, ());
    }
}
