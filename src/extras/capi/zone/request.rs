//! Allocating and freeing a zone's items.

use core::ffi::{c_int, c_void};
use core::ptr::{self, NonNull};

use super::handle::CZone;
use super::hooks::Request;
use crate::core::debug::Site;
use crate::core::source::Source;
use crate::core::{AllocError, AllocFlags};
use crate::extras::capi::abi::{M_NOVM, M_ZERO, uma_zone_t};
use crate::extras::capi::refusal::request_flags;
use crate::extras::capi::{Library, Refusal};
use crate::extras::object::uma_zfree_arg;
use crate::platform::Platform;

impl<P: Platform, S: Source, const CPUS: usize> Library<P, S, CPUS> {
    /// An item of `zone`, served as `ours` say. Its `ctor` is given `arg` and C's own `flags`.
    ///
    /// # Safety
    ///
    /// `arg` is what the zone's `ctor` expects.
    #[inline(always)]
    pub(super) unsafe fn take(
        zone: &CZone<P, S, CPUS>,
        arg: *mut c_void,
        flags: c_int,
        ours: AllocFlags,
    ) -> Result<*mut c_void, AllocError> {
        let mut request = Request { arg, flags };
        // SAFETY: `Callbacks::ctor` takes a `Request`, and the caller promises that the `arg` in it
        // suits C's hook. The item is ours, and has the size that the hooks record.
        unsafe {
            let item = zone.alloc_at((&raw mut request).cast(), ours, Site::here())?;
            if flags & M_ZERO != 0 {
                item.write_bytes(0, zone.hooks().size as usize);
            }
            Ok(item.as_ptr().cast())
        }
    }

    /// `uma_zalloc_arg`.
    #[inline(always)]
    pub unsafe fn zalloc(self, zone: uma_zone_t, arg: *mut c_void, flags: c_int) -> *mut c_void {
        // SAFETY: the header requires a null or live zone, and an argument that suits its `ctor`.
        let alloc = || unsafe {
            let zone = Self::zone(zone)?;
            let ours = request_flags(flags, M_NOVM)?;
            Self::take(zone, arg, flags, ours).map_err(|_| Refusal::Unserved)
        };
        self.answer("uma_zalloc", alloc(), ptr::null_mut())
    }

    /// `uma_zfree_arg`.
    #[inline(always)]
    pub unsafe fn zfree(self, zone: uma_zone_t, item: *mut c_void, arg: *mut c_void) {
        if let Some(item) = NonNull::new(item) {
            // SAFETY: the header requires a null or live zone, a live item of it that is not used
            // again, and an argument that suits its `dtor`.
            let freed = unsafe {
                Self::zone(zone).map(|zone| uma_zfree_arg(zone, item.cast(), arg.cast()))
            };
            self.answer("uma_zfree", freed, ());
        }
    }

    /// `uma_zwait`.
    pub unsafe fn zwait(self, zone: uma_zone_t) {
        // SAFETY: the header requires the handle to be null or a live zone.
        let waited = unsafe { Self::zone(zone) }.and_then(|zone| {
            let result = match Self::writer(zone) {
                Ok(deferred) => deferred.serve(AllocFlags::WAIT, |ours| zone.probe(ours)),
                Err(_) => zone.probe(AllocFlags::WAIT),
            };
            result.map_err(Refusal::Failed)
        });
        self.answer("uma_zwait", waited, ());
    }
}
