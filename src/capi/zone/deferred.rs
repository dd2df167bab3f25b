//! SMR zones, whose freed items wait until their readers have left.
//!
//! Readers may still look at every byte of a freed item. So each item is a word longer than C asked
//! for, and that word links it into the zone's limbo.

use core::alloc::Layout;
use core::ffi::{c_int, c_void};
use core::mem::transmute;
use core::ptr::{self, NonNull};

use super::handle::CZone;
use crate::capi::abi::{M_NOVM, smr_t, uma_zone_t};
use crate::capi::refusal::request_flags;
use crate::capi::smr::{Context, PLACES};
use crate::capi::{Library, Refusal};
use crate::core::until_served;
use crate::core::{AllocError, AllocFlags, ZoneConfig};
use crate::object::smr::clock::Clock;
use crate::object::smr::limbo::{Batch, Limbo, Link};
use crate::object::smr::should_collect;
use crate::object::uma_zfree;
use crate::platform::Platform;
use crate::platform::sync::{AtomicPtr, Ordering};
use crate::source::Source;

/// The parts that an SMR zone has beyond any other. They last as long as the zone.
#[derive(Clone, Copy)]
pub(super) struct Deferral {
    /// Its context, which it holds.
    context: NonNull<Context>,
    /// Its freed items, in a block that it owns.
    waiting: NonNull<Waiting>,
}

/// The type of [`Deferred::finish`].
type Finish<P, S, const CPUS: usize> = fn(&Deferred<P, S, CPUS>);

/// An SMR zone's freed items.
struct Waiting {
    /// The items.
    limbo: Limbo<PLACES>,
    /// Null, or the zone's [`Finish`]. The first `uma_zfree_smr` sets it, so that a kernel which never
    /// calls that links none of the code. Relaxed: only `uma_zdestroy` calls it, and the header
    /// requires every free to have happened before that.
    finish: AtomicPtr<()>,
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

/// An SMR zone, with its parts at hand.
pub(super) struct Deferred<'a, P: Platform, S: Source + 'static, const CPUS: usize> {
    /// The zone.
    zone: &'a CZone<P, S, CPUS>,
    /// Its readers.
    clock: &'a Clock<PLACES>,
    /// Its freed items.
    waiting: &'a Waiting,
}

impl<'a, P: Platform, S: Source, const CPUS: usize> Deferred<'a, P, S, CPUS> {
    /// `zone`, if it is an SMR zone.
    #[inline]
    pub(super) fn of(zone: &'a CZone<P, S, CPUS>) -> Result<Self, Refusal> {
        let parts = (zone.hooks().deferral).ok_or(Refusal::Invalid("the zone is no SMR zone"))?;
        // SAFETY: a deferral's parts last as long as its zone, which is borrowed.
        let (clock, waiting) = unsafe { (&parts.context.as_ref().clock, parts.waiting.as_ref()) };
        Ok(Self {
            zone,
            clock,
            waiting,
        })
    }

    /// How many freed items are waiting.
    pub(super) fn pending(&self) -> usize {
        self.waiting.limbo.len::<P>()
    }

    /// Frees every item that no reader holds back.
    pub(super) fn collect(&self) {
        // SAFETY: the limbo returns only items whose readers have left.
        (self.waiting.limbo).collect::<P>(self.clock, |ready| unsafe { self.free(ready) });
    }

    /// Prepares for an item to be freed, by letting [`Deferred::finish_if_used`] know.
    #[inline(always)]
    fn note_use(&self) {
        if self.waiting.finish.load(Ordering::Relaxed).is_null() {
            let finish: Finish<P, S, CPUS> = |deferred| deferred.finish();
            (self.waiting.finish).store(finish as *mut (), Ordering::Relaxed);
        }
    }

    /// [`Deferred::finish`], unless no item has ever been freed.
    pub(super) fn finish_if_used(&self) {
        let finish = self.waiting.finish.load(Ordering::Relaxed);
        // SAFETY: it is null, which is `None`, or what `note_use` stored for this very type.
        if let Some(finish) = unsafe { transmute::<*mut (), Option<Finish<P, S, CPUS>>>(finish) } {
            finish(self);
        }
    }

    /// Waits for readers until no item is left waiting, not even one that a `dtor` has freed.
    fn finish(&self) {
        self.collect();
        while self.pending() > 0 {
            self.clock.synchronize::<P>();
            self.collect();
        }
    }

    /// Makes an `attempt` on the zone until it succeeds or `flags` say to give up. Whenever the zone
    /// is short, the items whose readers have left are freed first.
    #[inline(always)]
    pub(super) fn serve<T>(
        &self,
        library: Library<P, S, CPUS>,
        flags: AllocFlags,
        attempt: impl Fn(AllocFlags) -> Result<T, AllocError>,
    ) -> Result<T, AllocError> {
        let (heap, need) = (library.heap.core(), self.zone.awaited());
        until_served([heap], flags, need, |flags| match attempt(flags) {
            Err(error) if should_collect(error, flags) && self.pending() > 0 => {
                self.collect();
                attempt(flags)
            }
            result => result,
        })
    }

    /// Bytes from the start of each item to its link.
    fn link_offset(&self) -> usize {
        link_offset(self.zone.hooks().size as usize)
    }

    /// Frees the items of `batch`.
    ///
    /// # Safety
    ///
    /// It is from this zone's limbo, and its readers have left.
    unsafe fn free(&self, batch: Batch) {
        for link in batch {
            // SAFETY: each link lies that far into a live item of this zone, and the caller promises
            // that no reader is left.
            unsafe { uma_zfree(self.zone, link.cast().sub(self.link_offset())) };
        }
    }
}

impl<P: Platform, S: Source, const CPUS: usize> Library<P, S, CPUS> {
    /// An empty limbo, together with the caller's hold on `context`. If there is no memory, that
    /// hold is given up.
    ///
    /// # Safety
    ///
    /// The caller has a hold on `context`, and passes it on.
    #[inline(always)]
    unsafe fn new_deferral(self, context: NonNull<Context>) -> Result<Deferral, Refusal> {
        let Some(block) = self.alloc_part(Layout::new::<Waiting>()) else {
            // SAFETY: the caller has passed on its hold.
            unsafe { self.let_go(context) };
            return Err(Refusal::Failed(AllocError::OutOfMemory));
        };
        let waiting = block.cast::<Waiting>();
        // SAFETY: the block is fresh, and has that layout. Both fields are written.
        unsafe {
            (&raw mut (*waiting.as_ptr()).limbo).write(const { Limbo::new() });
            (&raw mut (*waiting.as_ptr()).finish).write(AtomicPtr::new(ptr::null_mut()));
        }
        Ok(Deferral { context, waiting })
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
            self.free_part(parts.waiting);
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
            let deferred = Deferred::of(unsafe { Self::zone(zone) }?)?;
            // SAFETY: as with `uma_zalloc`, the zone's `ctor` must accept a null argument.
            let take = |ours| unsafe { Self::take(deferred.zone, ptr::null_mut(), flags, ours) };
            let item = deferred.serve(self, request_flags(flags, M_NOVM)?, take);
            item.map_err(|_| Refusal::Unserved)
        };
        self.answer("uma_zalloc_smr", alloc(), ptr::null_mut())
    }

    /// `uma_zfree_smr`.
    pub unsafe fn zfree_smr(self, zone: uma_zone_t, item: *mut c_void) {
        let Some(item) = NonNull::new(item) else {
            return;
        };
        // SAFETY: the header requires a null or live zone, and a live item of it, whose link nobody
        // is using. The limbo returns only items whose readers have left.
        let free = || unsafe {
            let deferred = Deferred::of(Self::zone(zone)?)?;
            deferred.note_use();
            let link = item.byte_add(deferred.link_offset());
            (deferred.waiting.limbo)
                .retire::<P>(link.cast(), deferred.clock, |ready| deferred.free(ready));
            Ok(())
        };
        self.answer("uma_zfree_smr", free(), ());
    }
}
