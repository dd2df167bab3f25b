//! SMR zones, whose freed items wait until their readers have left.
//!
//! Readers may still look at every byte of a freed item. So each item is a word longer than C asked
//! for, and that word links it into the zone's limbo.

use core::ffi::{c_int, c_void};
use core::ptr::{self, NonNull};

use super::handle::CZone;
use super::hooks::Callbacks;
use crate::HeapOn;
use crate::core::source::Source;
use crate::core::{AllocError, ZoneConfig};
use crate::extras::capi::abi::{M_NOVM, smr_t, uma_zone_t};
use crate::extras::capi::refusal::request_flags;
use crate::extras::capi::smr::{Context, PLACES};
use crate::extras::capi::{Library, Refusal};
use crate::extras::object::smr::limbo::{Limbo, Link};
use crate::extras::object::smr::writer::Writer;
use crate::extras::object::uma_zfree;
use crate::platform::Platform;

/// The parts that an SMR zone has beyond any other. They last as long as the zone.
#[derive(Clone, Copy)]
pub(super) struct Deferral {
    /// Its context, which it holds.
    context: NonNull<Context>,
    /// Its freed items, in a block that it owns.
    limbo: NonNull<Limbo>,
}

/// Bytes from the start of an item of `size` to its link.
fn link_offset(size: usize) -> usize {
    size.next_multiple_of(align_of::<Link>())
}

/// `config`, with room in each item for a link.
pub(super) fn with_link(mut config: ZoneConfig) -> ZoneConfig {
    config.size = link_offset(config.size) + size_of::<Link>();
    config.fitting::<Link>()
}

impl<P: Platform, S: Source, const CPUS: usize> Library<P, S, CPUS> {
    /// The parts of `zone`, if it is an SMR zone.
    #[inline]
    pub(super) fn writer(
        zone: &CZone<P, S, CPUS>,
    ) -> Result<Writer<'_, &'static HeapOn<P, S, CPUS>, Callbacks, PLACES>, Refusal> {
        let parts = (zone.hooks().deferral).ok_or(Refusal::Invalid("the zone is no SMR zone"))?;
        // SAFETY: a deferral's parts last as long as its zone, which is borrowed.
        let (clock, limbo) = unsafe { (&parts.context.as_ref().clock, parts.limbo.as_ref()) };
        Ok(Writer {
            zone,
            clock,
            limbo,
            // SAFETY: each link lies that far into a live item of this zone, and `Writer` calls this
            // once no reader is left.
            free: |zone, link| unsafe {
                uma_zfree(
                    zone,
                    link.cast().sub(link_offset(zone.hooks().size as usize)),
                );
            },
        })
    }

    /// An empty limbo, together with the caller's hold on `context`. If there is no memory, that
    /// hold is given up.
    ///
    /// # Safety
    ///
    /// The caller has a hold on `context`, and passes it on.
    #[inline(always)]
    unsafe fn new_deferral(self, context: NonNull<Context>) -> Result<Deferral, Refusal> {
        let Some(limbo) = self.new_part(Limbo::new) else {
            // SAFETY: the caller has passed on its hold.
            unsafe { self.let_go(context) };
            return Err(Refusal::Failed(AllocError::OutOfMemory));
        };
        Ok(Deferral { context, limbo })
    }

    /// The parts for a zone called `name` that has a context of its own.
    #[inline(never)]
    pub(super) fn own_deferral(self, name: &'static str) -> Result<Deferral, Refusal> {
        // SAFETY: a new context has one hold, which is ours.
        unsafe { self.new_deferral(self.new_context(name, false)?) }
    }

    /// Frees the limbo of `parts`, and gives up their hold on the context.
    ///
    /// # Safety
    ///
    /// No zone has these parts, and the limbo is empty.
    #[inline(never)]
    pub(super) unsafe fn end_deferral(self, parts: Deferral) {
        // SAFETY: the caller gives up the parts, which own the limbo and hold the context.
        unsafe {
            self.free_part(parts.limbo);
            self.let_go(parts.context);
        }
    }

    /// `uma_zone_set_smr`. The items are to be larger, so a new zone takes the old one's place.
    pub unsafe fn set_smr(self, handle: uma_zone_t, context: smr_t) {
        // SAFETY: the header requires both handles to be null or live, and that nobody else is using
        // the zone. The hold that is taken here goes to the deferral, which ends if no zone gets it.
        let set = || unsafe {
            let (shared, zone) = (Context::of(context)?, Self::zone(handle)?);
            if zone.hooks().deferral.is_some() {
                return Err(Refusal::Invalid("the zone already has a context"));
            }
            Self::check_unused(zone)?;
            shared.hold::<P>();
            let deferral = self.new_deferral(NonNull::new_unchecked(context.cast()))?;
            let replaced = self.replace_zone(handle, |config, hooks| {
                (*config, hooks.deferral) = (with_link(*config), Some(deferral));
            });
            if replaced.is_err() {
                self.end_deferral(deferral);
            }
            replaced
        };
        self.answer("uma_zone_set_smr", set(), ());
    }

    /// `uma_zone_get_smr`.
    pub unsafe fn get_smr(self, zone: uma_zone_t) -> smr_t {
        // SAFETY: the header requires the handle to be null or a live zone.
        let parts = unsafe { Self::zone(zone) }.map(|zone| zone.hooks().deferral);
        let parts = self.answer("uma_zone_get_smr", parts, None);
        parts.map_or(ptr::null_mut(), |parts| parts.context.as_ptr().cast())
    }

    /// `uma_zalloc_smr`.
    pub unsafe fn zalloc_smr(self, zone: uma_zone_t, flags: c_int) -> *mut c_void {
        let alloc = || {
            // SAFETY: the header requires the handle to be null or a live zone.
            let deferred = Self::writer(unsafe { Self::zone(zone) }?)?;
            // SAFETY: as with `uma_zalloc`, the zone's `ctor` must accept a null argument.
            let take = |ours| unsafe { Self::take(deferred.zone, ptr::null_mut(), flags, ours) };
            match deferred.serve(request_flags(flags, M_NOVM)?, take) {
                Ok(item) => Ok(item),
                // Its caller expects a shortage, but could not guess this cause.
                Err(error @ AllocError::HeldByReaders) => Err(Refusal::Failed(error)),
                Err(_) => Err(Refusal::Unserved),
            }
        };
        self.answer("uma_zalloc_smr", alloc(), ptr::null_mut())
    }

    /// `uma_zfree_smr`.
    pub unsafe fn zfree_smr(self, zone: uma_zone_t, item: *mut c_void) {
        let Some(item) = NonNull::new(item) else {
            return;
        };
        // SAFETY: the header requires a null or live zone, and a live item of it that new readers
        // cannot find. An SMR zone's items have their link at that offset.
        let free = || unsafe {
            let deferred = Self::writer(Self::zone(zone)?)?;
            let offset = link_offset(deferred.zone.hooks().size as usize);
            deferred.retire(item.byte_add(offset).cast());
            Ok(())
        };
        self.answer("uma_zfree_smr", free(), ());
    }
}
