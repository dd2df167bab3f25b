//! Using a zone: its requests, limits, reserve, figures and reclaim.

use core::ffi::{c_char, c_int, c_void};
use core::ptr::{self, NonNull};

use super::abi::{M_ZERO, smr_t, uma_maxaction_t, uma_zone_t};
use super::abi::{UMA_RECLAIM_DRAIN, UMA_RECLAIM_DRAIN_CPU, UMA_RECLAIM_TRIM};
use super::handle::{Handle, link_offset};
use super::hooks::{AtLimit, Request};
use super::{Answer, Argument, Library, Refusal, request_flags};
use crate::core::debug::Site;
use crate::core::source::Source;
use crate::core::{AllocError, AllocFlags, Reclaim};
use crate::extras::object::uma_zfree_arg;
use crate::platform::Platform;

/// An item, or an argument for a hook.
type Void = *mut c_void;

/// The level that `UMA_RECLAIM_*` names.
fn level(request: c_int) -> Answer<Reclaim> {
    match request {
        UMA_RECLAIM_DRAIN => Ok(Reclaim::Drain),
        UMA_RECLAIM_DRAIN_CPU => Ok(Reclaim::DrainCpu),
        UMA_RECLAIM_TRIM => Ok(Reclaim::Trim),
        _ => Err(Refusal::Invalid("the request is no UMA_RECLAIM_* value")),
    }
}

/// `items` as a count.
fn count(items: c_int) -> Answer<usize> {
    usize::try_from(items).or(Err(Refusal::Invalid("the number of items is negative")))
}

/// `figure`, or the largest `int` if it is more.
fn saturated(figure: usize) -> c_int {
    figure.try_into().unwrap_or(c_int::MAX)
}

impl<P: Platform, S: Source, const CPUS: usize> Handle<P, S, CPUS> {
    /// An item, served as `flags` say. Its `ctor` is given C's own `request`.
    ///
    /// # Safety
    ///
    /// The argument in that is what the `ctor` expects.
    #[inline(always)] // A hit calls nothing but its hook.
    unsafe fn take(&self, mut request: Request, flags: AllocFlags) -> Result<Void, AllocError> {
        let is_zeroed = request.1 & M_ZERO != 0;
        // SAFETY: `Callbacks::ctor` takes a `Request`, and the caller vouches for the argument in it.
        // The item is ours, and has the size that the hooks record.
        unsafe {
            let item = (self.zone).alloc_at((&raw mut request).cast(), flags, Site::here())?;
            if is_zeroed {
                item.write_bytes(0, self.zone.hooks().size as usize);
            }
            Ok(item.as_ptr().cast())
        }
    }

    /// Makes a `change` to what the zone does at its limit.
    fn set_alarm(&self, change: impl FnOnce(&mut AtLimit)) -> Answer {
        change(&mut self.alarm.0.lock::<P>());
        // SAFETY: the alarm lies in the handle, which outlasts every request to the zone.
        unsafe { self.zone.set_watcher(Some(NonNull::from(&self.alarm))) };
        Ok(())
    }
}

impl<P: Platform, S: Source, const CPUS: usize> Library<P, S, CPUS> {
    #[inline(always)] // As `take`.
    pub unsafe fn uma_zalloc(self, handle: &Handle<P, S, CPUS>, flags: c_int) -> Answer<Void> {
        // SAFETY: the header requires the `ctor` to accept a null argument here.
        unsafe { self.uma_zalloc_arg(handle, ptr::null_mut(), flags) }
    }

    #[inline(always)] // As `take`.
    pub unsafe fn uma_zalloc_arg(
        self,
        handle: &Handle<P, S, CPUS>,
        arg: Void,
        flags: c_int,
    ) -> Answer<Void> {
        // SAFETY: the header requires an argument that suits the `ctor`.
        unsafe { handle.take((arg, flags), request_flags(flags, true)?) }.or(Err(Refusal::Unserved))
    }

    pub unsafe fn uma_zalloc_smr(self, handle: &Handle<P, S, CPUS>, flags: c_int) -> Answer<Void> {
        // SAFETY: as in `uma_zalloc`.
        let take = |ours| unsafe { handle.take((ptr::null_mut(), flags), ours) };
        match handle.writer()?.serve(request_flags(flags, true)?, take) {
            Ok(item) => Ok(item),
            // Its caller expects a shortage, but could not guess this cause.
            Err(error @ AllocError::HeldByReaders) => Err(error.into()),
            Err(_) => Err(Refusal::Unserved),
        }
    }

    #[inline(always)] // As `take`.
    pub unsafe fn uma_zfree(self, zone: uma_zone_t, item: Void) -> Answer {
        // SAFETY: the header requires the same of both, and a `dtor` that accepts a null argument.
        unsafe { self.uma_zfree_arg(zone, item, ptr::null_mut()) }
    }

    #[inline(always)] // As `take`.
    pub unsafe fn uma_zfree_arg(self, zone: uma_zone_t, item: Void, arg: Void) -> Answer {
        if let Some(item) = NonNull::new(item) {
            // SAFETY: the header requires a null or live zone, a live item of it that is not used
            // again, and an argument that suits its `dtor`.
            unsafe {
                let handle = <&Handle<P, S, CPUS>>::from_c(zone)?;
                uma_zfree_arg(&handle.zone, item.cast(), arg.cast());
            }
        }
        Ok(())
    }

    pub unsafe fn uma_zfree_smr(self, zone: uma_zone_t, item: Void) -> Answer {
        if let Some(item) = NonNull::new(item) {
            // SAFETY: the header requires a null or live zone, and a live item of it that new readers
            // cannot find. An SMR zone's items have their link at that offset.
            unsafe {
                let handle = <&Handle<P, S, CPUS>>::from_c(zone)?;
                let offset = link_offset(handle.zone.hooks().size as usize);
                handle.writer()?.retire(item.byte_add(offset).cast());
            }
        }
        Ok(())
    }

    pub fn uma_zwait(self, handle: &Handle<P, S, CPUS>) -> Answer {
        let probe = |flags| handle.zone.probe(flags);
        match handle.writer() {
            Ok(writer) => Ok(writer.serve(AllocFlags::WAIT, probe)?),
            Err(_) => Ok(probe(AllocFlags::WAIT)?),
        }
    }

    pub fn uma_zone_set_max(self, handle: &Handle<P, S, CPUS>, items: c_int) -> Answer<c_int> {
        let limit = count(items).ok().filter(|&limit| limit > 0);
        handle.zone.set_limit(limit)?;
        Ok(items.max(0))
    }

    pub fn uma_zone_get_max(self, handle: &Handle<P, S, CPUS>) -> Answer<c_int> {
        Ok(handle.zone.stats().limit.map_or(0, saturated))
    }

    pub fn uma_zone_set_maxcache(self, handle: &Handle<P, S, CPUS>, items: c_int) -> Answer {
        Ok(handle.zone.set_max_cached(count(items).ok())?)
    }

    pub fn uma_zone_get_cur(self, handle: &Handle<P, S, CPUS>) -> Answer<c_int> {
        let retired = handle.writer().map_or(0, |writer| writer.limbo.len());
        // Other CPUs may free items between the two counts, so the first may be the larger.
        Ok(saturated(handle.zone.stats().used.saturating_sub(retired)))
    }

    pub fn uma_zone_exhausted(self, handle: &Handle<P, S, CPUS>) -> Answer<c_int> {
        let stats = handle.zone.stats();
        Ok(stats.limit.is_some_and(|limit| stats.used >= limit).into())
    }

    pub fn uma_zone_memory(self, handle: &Handle<P, S, CPUS>) -> Answer<usize> {
        let zone = &handle.zone;
        let cached = || zone.stats().cached.saturating_mul(zone.config.size);
        Ok(zone.keg_bytes().unwrap_or_else(cached))
    }

    pub fn uma_zone_get_smr(self, handle: &Handle<P, S, CPUS>) -> Answer<smr_t> {
        let context = handle.context.map(NonNull::as_ptr);
        Ok(context.unwrap_or_default().cast())
    }

    pub unsafe fn uma_zone_set_warning(
        self,
        handle: &Handle<P, S, CPUS>,
        text: *const c_char,
    ) -> Answer {
        handle.set_alarm(|at_limit| (at_limit.warning, at_limit.requests) = (text, 0))
    }

    pub unsafe fn uma_zone_set_maxaction(
        self,
        handle: &Handle<P, S, CPUS>,
        action: uma_maxaction_t,
    ) -> Answer {
        handle.set_alarm(|at_limit| at_limit.action = action)
    }

    pub fn uma_zone_reserve(self, handle: &Handle<P, S, CPUS>, items: c_int) -> Answer {
        Ok(handle.zone.reserve(count(items)?)?)
    }

    pub fn uma_prealloc(self, handle: &Handle<P, S, CPUS>, items: c_int) -> Answer {
        Ok(handle.zone.prealloc(count(items)?)?)
    }

    pub fn uma_zone_reclaim(self, handle: &Handle<P, S, CPUS>, request: c_int) -> Answer {
        let level = level(request)?;
        if let Ok(writer) = handle.writer() {
            writer.collect();
        }
        handle.zone.reclaim(level);
        Ok(())
    }

    pub fn uma_reclaim(self, request: c_int) -> Answer {
        level(request).map(|level| self.heap.reclaim(level))
    }
}
