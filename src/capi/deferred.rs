//! C's SMR zones, whose freed items wait for readers. Their contracts are those in the header.
//!
//! Readers may look at every byte that C knows of, so each item has a word after those, by which
//! it waits in the limbo.

#![allow(
    clippy::missing_safety_doc,
    reason = "each has the contract of the C function that calls it"
)]

use core::ffi::{c_int, c_void};
use core::ptr::{self, NonNull};

use super::abi::{M_NOVM, M_USE_RESERVE, smr_t, uma_zone_t};
use super::refusal::request_flags;
use super::smr::{Context, PLACES};
use super::zones::CZone;
use super::{Library, Refusal};
use crate::extent::Source;
use crate::object::retry::until_served;
use crate::object::smr::clock::Clock;
use crate::object::smr::limbo::{Batch, Limbo, Link};
use crate::object::smr::should_collect;
use crate::object::{Zone, uma_zfree};
use crate::platform::Platform;
use crate::zone::{ZoneError, ZoneKind};

/// The parts that an SMR zone has beyond any other. They last as long as the zone.
#[derive(Clone, Copy)]
pub(super) struct Deferral {
    /// Its context, which it holds.
    context: NonNull<Context>,
    /// Its freed items, in a block that it owns.
    limbo: NonNull<Limbo<PLACES>>,
}

/// Bytes from the start of an item of `size` to its link.
fn link_offset(size: c_int) -> usize {
    (size as usize).next_multiple_of(align_of::<Link>())
}

/// An SMR zone, with its parts at hand.
pub(super) struct Deferred<'a, P: Platform, S: Source + 'static, const CPUS: usize> {
    /// The zone.
    zone: &'a CZone<P, S, CPUS>,
    /// Its readers.
    clock: &'a Clock<PLACES>,
    /// Its freed items.
    limbo: &'a Limbo<PLACES>,
}

impl<'a, P: Platform, S: Source, const CPUS: usize> Deferred<'a, P, S, CPUS> {
    /// `zone`, if it is an SMR zone.
    #[inline]
    pub(super) fn of(zone: &'a CZone<P, S, CPUS>) -> Result<Self, Refusal> {
        let parts = (zone.hooks().deferral).ok_or(Refusal::Invalid("the zone is no SMR zone"))?;
        // SAFETY: the parts last as long as the zone.
        let (clock, limbo) = unsafe { (&parts.context.as_ref().clock, parts.limbo.as_ref()) };
        Ok(Self { zone, clock, limbo })
    }

    /// How many freed items are waiting.
    pub(super) fn pending(&self) -> usize {
        self.limbo.len::<P>()
    }

    /// Frees every item that no reader holds back.
    pub(super) fn collect(&self) {
        // SAFETY: the limbo returns items whose readers have left.
        (self.limbo).collect::<P>(self.clock, |ready| unsafe { self.free(ready) });
    }

    /// Waits for readers until no item is left waiting, not even one that a `dtor` has freed.
    pub(super) fn finish(&self) {
        self.collect();
        while self.pending() > 0 {
            self.clock.synchronize::<P>();
            self.collect();
        }
    }

    /// Frees the items of `batch`, which is from this zone's limbo and has no readers.
    unsafe fn free(&self, batch: Batch) {
        let offset = link_offset(self.zone.hooks().size);
        for link in batch {
            // SAFETY: a link lies that far into a live item of this zone, which is ours now.
            unsafe { uma_zfree(self.zone, link.cast().sub(offset)) };
        }
    }
}

impl<P: Platform, S: Source, const CPUS: usize> Library<P, S, CPUS> {
    /// Checks that `zone` could become an SMR zone.
    #[inline(never)]
    fn check_deferrable(zone: &CZone<P, S, CPUS>) -> Result<(), Refusal> {
        let stats = zone.stats();
        if zone.hooks().deferral.is_some() {
            Err(Refusal::Invalid("the zone already has a context"))
        } else if stats.kind != ZoneKind::Primary {
            Err(Refusal::Invalid("the zone has no keg of its own"))
        } else if stats.used > 0 || stats.bytes > 0 {
            Err(Refusal::Invalid("the zone already has items"))
        } else {
            Ok(())
        }
    }

    /// A zone like `old`, but with `deferral`, that has taken no memory yet.
    fn deferred_twin(
        self,
        old: &CZone<P, S, CPUS>,
        deferral: Deferral,
    ) -> Result<CZone<P, S, CPUS>, ZoneError> {
        let (mut config, mut hooks) = (old.current_config(), *old.hooks());
        config.size = link_offset(hooks.size) + size_of::<Link>();
        let config = config.fitting::<Link>();
        hooks.deferral = Some(deferral);
        config.check()?;
        Ok(Zone::with_hooks(self.heap, config, hooks))
    }

    /// Makes the new zone behind `handle`, which the caller has alone, an SMR zone of the live
    /// `context`, and adds a hold on that. Its items are to be larger, so another zone takes its place.
    #[inline(always)]
    unsafe fn defer(self, handle: uma_zone_t, context: NonNull<Context>) -> Result<(), Refusal> {
        // SAFETY: the handle is null or a live zone.
        let old = unsafe { Self::zone(handle) }?;
        Self::check_deferrable(old)?;
        let limbo = self.boxed(|| const { Limbo::new() })?;
        let twin = self.handle(None, || {
            self.deferred_twin(old, Deferral { context, limbo })
        });
        // SAFETY: the context is live, and nobody else is using either zone. Without the twin
        // nothing leads to the limbo.
        unsafe {
            let twin = twin.inspect_err(|_| self.unbox(limbo))?;
            context.as_ref().hold::<P>();
            core::ptr::swap_nonoverlapping::<CZone<P, S, CPUS>>(handle.cast(), twin.cast(), 1);
            self.drop_handle(twin);
        }
        Ok(())
    }

    /// [`Library::defer`] with a new context, for `UMA_ZONE_SMR`. A failure destroys the zone.
    #[inline(always)]
    pub(super) unsafe fn with_own_context(
        self,
        handle: uma_zone_t,
        name: &'static str,
    ) -> Result<uma_zone_t, Refusal> {
        // SAFETY: the caller has the zone alone, and we hold the context until the zone does.
        unsafe {
            let deferred = self.new_context(name, false).and_then(|context| {
                let deferred = self.defer(handle, context);
                self.let_go(context);
                deferred
            });
            if deferred.is_err() {
                self.zdestroy(handle);
            }
            deferred.map(|()| handle)
        }
    }

    /// Gives up the `parts` of a zone that is gone.
    pub(super) unsafe fn release(self, parts: Deferral) {
        // SAFETY: the zone owned the one and held the other.
        unsafe {
            self.unbox(parts.limbo);
            self.let_go(parts.context);
        }
    }

    /// `uma_zone_set_smr`.
    pub unsafe fn set_smr(self, zone: uma_zone_t, context: smr_t) {
        // SAFETY: each handle is null or live, and the caller has the zone alone.
        let set = || unsafe {
            Context::of(context)?;
            self.defer(zone, NonNull::new_unchecked(context.cast()))
        };
        self.answer("uma_zone_set_smr", set(), ());
    }

    /// `uma_zone_get_smr`.
    pub unsafe fn get_smr(self, zone: uma_zone_t) -> smr_t {
        // SAFETY: the handle is null or a live zone.
        let parts = unsafe { Self::zone(zone) }.map(|zone| zone.hooks().deferral);
        let parts = self.answer("uma_zone_get_smr", parts, None);
        parts.map_or(ptr::null_mut(), |parts| parts.context.as_ptr().cast())
    }

    /// `uma_zalloc_smr`.
    pub unsafe fn zalloc_smr(self, zone: uma_zone_t, flags: c_int) -> *mut c_void {
        let alloc = || {
            // SAFETY: the handle is null or a live zone.
            let deferred = Deferred::of(unsafe { Self::zone(zone) }?)?;
            let (zone, ours) = (deferred.zone, request_flags(flags, M_NOVM | M_USE_RESERVE)?);
            // SAFETY: every `ctor` accepts a null argument.
            let take = |ours| unsafe { Self::take(zone, ptr::null_mut(), flags, ours) };
            let (heap, name) = (self.heap.core(), zone.config.name);
            let item = until_served([heap], ours, name, |ours| match take(ours) {
                Err(error) if should_collect(error, ours) && deferred.pending() > 0 => {
                    deferred.collect();
                    take(ours)
                }
                result => result,
            });
            item.map_err(|_| Refusal::Unserved)
        };
        self.answer("uma_zalloc_smr", alloc(), ptr::null_mut())
    }

    /// `uma_zfree_smr`.
    pub unsafe fn zfree_smr(self, zone: uma_zone_t, item: *mut c_void) {
        let Some(item) = NonNull::new(item) else {
            return;
        };
        // SAFETY: the handle is null or a live zone, and the item is a live one of it, so it has a
        // link that nobody uses. The limbo returns items whose readers have left.
        let free = || unsafe {
            let deferred = Deferred::of(Self::zone(zone)?)?;
            let link = item.byte_add(link_offset(deferred.zone.hooks().size));
            (deferred.limbo).retire::<P>(link.cast(), deferred.clock, |ready| deferred.free(ready));
            Ok(())
        };
        self.answer("uma_zfree_smr", free(), ());
    }
}
