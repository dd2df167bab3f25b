//! A zone's limits, reserve, figures and reclaim.

use core::ffi::c_int;

use super::handle::CZone;
use crate::core::Reclaim;
use crate::core::source::Source;
use crate::extras::capi::abi::{
    UMA_RECLAIM_DRAIN, UMA_RECLAIM_DRAIN_CPU, UMA_RECLAIM_TRIM, uma_zone_t,
};
use crate::extras::capi::{Library, Refusal};
use crate::platform::Platform;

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
    /// Runs `work` on the zone behind `handle`, for the C function `call`. A refusal is explained,
    /// and gives 0.
    ///
    /// # Safety
    ///
    /// `handle` is null or a live zone of this library.
    pub(super) unsafe fn control<T: Default>(
        self,
        call: &'static str,
        handle: uma_zone_t,
        work: impl FnOnce(&CZone<P, S, CPUS>) -> Result<T, Refusal>,
    ) -> T {
        // SAFETY: the caller promises that the handle is null or live.
        let zone = unsafe { Self::zone(handle) };
        self.answer(call, zone.and_then(work), T::default())
    }

    /// `uma_zone_set_max`.
    pub unsafe fn set_max(self, zone: uma_zone_t, items: c_int) -> c_int {
        let limit = count(items).ok().filter(|&limit| limit > 0);
        // SAFETY: the header requires the handle to be null or a live zone.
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
        // SAFETY: the header requires the handle to be null or a live zone.
        unsafe { self.control("uma_zone_get_max", zone, limit) }
    }

    /// `uma_zone_set_maxcache`.
    pub unsafe fn set_maxcache(self, zone: uma_zone_t, items: c_int) {
        // SAFETY: the header requires the handle to be null or a live zone.
        unsafe {
            self.control("uma_zone_set_maxcache", zone, |zone| {
                (zone.set_max_cached(count(items).ok())).map_err(Refusal::Failed)
            });
        }
    }

    /// `uma_zone_get_cur`.
    pub unsafe fn get_cur(self, zone: uma_zone_t) -> c_int {
        let used = |zone: &CZone<P, S, CPUS>| {
            let pending = Self::writer(zone).map_or(0, |deferred| deferred.limbo.len());
            // Other CPUs may free items between the two counts, so the second may be the larger.
            Ok(saturated(zone.stats().used.saturating_sub(pending)))
        };
        // SAFETY: the header requires the handle to be null or a live zone.
        unsafe { self.control("uma_zone_get_cur", zone, used) }
    }

    /// `uma_zone_exhausted`.
    pub unsafe fn exhausted(self, zone: uma_zone_t) -> c_int {
        let is_full = |zone: &CZone<P, S, CPUS>| {
            let stats = zone.stats();
            Ok(stats.limit.is_some_and(|limit| stats.used >= limit))
        };
        // SAFETY: the header requires the handle to be null or a live zone.
        unsafe { self.control("uma_zone_exhausted", zone, is_full) }.into()
    }

    /// `uma_zone_memory`.
    pub unsafe fn memory(self, zone: uma_zone_t) -> usize {
        let bytes = |zone: &CZone<P, S, CPUS>| {
            let cached = || zone.stats().cached.saturating_mul(zone.config.size);
            Ok(zone.keg_bytes().unwrap_or_else(cached))
        };
        // SAFETY: the header requires the handle to be null or a live zone.
        unsafe { self.control("uma_zone_memory", zone, bytes) }
    }

    /// `uma_zone_reserve`.
    pub unsafe fn reserve(self, zone: uma_zone_t, items: c_int) {
        // SAFETY: the header requires the handle to be null or a live zone.
        unsafe {
            self.control("uma_zone_reserve", zone, |zone| {
                zone.reserve(count(items)?).map_err(Refusal::Failed)
            });
        }
    }

    /// `uma_prealloc`.
    pub unsafe fn prealloc(self, zone: uma_zone_t, items: c_int) {
        // SAFETY: the header requires the handle to be null or a live zone.
        unsafe {
            self.control("uma_prealloc", zone, |zone| {
                zone.prealloc(count(items)?).map_err(Refusal::Failed)
            });
        }
    }

    /// `uma_zone_reclaim`.
    pub unsafe fn zone_reclaim(self, zone: uma_zone_t, request: c_int) {
        // SAFETY: the header requires the handle to be null or a live zone.
        unsafe {
            self.control("uma_zone_reclaim", zone, |zone| {
                let level = level(request)?;
                if let Ok(deferred) = Self::writer(zone) {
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
