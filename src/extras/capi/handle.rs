//! What a `uma_zone_t` points to: making one, replacing its zone, and freeing it.

use core::marker::PhantomData;
use core::ptr::{self, NonNull};

use super::abi::uma_zone_t;
use super::hooks::{Alarm, AtLimit, Callbacks};
use super::smr::{Context, LINES};
use super::supplier::{Supplier, SupplierRef};
use super::{Answer, Argument, Library, Refusal};
use crate::core::source::Source;
use crate::core::{AllocFlags, HeapOn, Record, ZoneConfig, ZoneError, ZoneKind};
use crate::extras::object::smr::limbo::{Limbo, Link};
use crate::extras::object::smr::writer::Writer;
use crate::extras::object::{Zone, uma_zfree};
use crate::platform::Platform;
use crate::platform::lock::Lock;

/// C's hooks.
type CHooks<P> = Callbacks<SupplierRef<P>>;

/// A zone with those.
type CZone<P, S, const CPUS: usize> = Zone<&'static HeapOn<P, S, CPUS>, CHooks<P>>;

/// What a `uma_zone_t` points to. It lies in a block of the heap's metadata, and never moves.
pub struct Handle<P: Platform, S: Source + 'static, const CPUS: usize> {
    pub(super) zone: CZone<P, S, CPUS>,
    pub(super) alarm: Alarm<P>,
    /// An SMR zone's context, which it holds.
    pub(super) context: Option<NonNull<Context>>,
    /// An SMR zone's freed items.
    limbo: Limbo,
}

impl<P: Platform, S: Source, const CPUS: usize> Argument<uma_zone_t> for &Handle<P, S, CPUS> {
    #[inline]
    unsafe fn from_c(zone: uma_zone_t) -> Answer<Self> {
        // SAFETY: the caller promises that the handle is null or live.
        let handle = unsafe { zone.cast::<Handle<P, S, CPUS>>().as_ref() };
        handle.ok_or(Refusal::Invalid("the zone is NULL"))
    }
}

/// Bytes from the start of an SMR zone's item of `size` to its link. Readers may still look at every
/// byte of a freed item, so the word that links it into the limbo comes after those.
pub(super) fn link_offset(size: usize) -> usize {
    size.next_multiple_of(align_of::<Link>())
}

/// `config`, with room in each item for that link.
pub(super) fn with_link(mut config: ZoneConfig) -> ZoneConfig {
    config.size = link_offset(config.size) + size_of::<Link>();
    config.fitting::<Link>()
}

impl<P: Platform, S: Source, const CPUS: usize> Handle<P, S, CPUS> {
    /// The page supplier of its keg.
    pub(super) fn supplier(&self) -> &Supplier<P> {
        // SAFETY: the zone's own reference lasts while the handle is borrowed.
        unsafe { self.zone.hooks().supplier.get() }
    }

    /// The parts of an SMR zone, if it is one.
    #[inline]
    pub(super) fn writer(
        &self,
    ) -> Answer<Writer<'_, &'static HeapOn<P, S, CPUS>, CHooks<P>, LINES>> {
        let context = (self.context).ok_or(Refusal::Invalid("the zone is no SMR zone"))?;
        Ok(Writer {
            zone: &self.zone,
            // SAFETY: the handle holds its context.
            clock: unsafe { &context.as_ref().clock },
            limbo: &self.limbo,
            // SAFETY: each link lies that far into a live item of this zone, and `Writer` calls this
            // once no reader is left.
            free: |zone, link| unsafe {
                let offset = link_offset(zone.hooks().size as usize);
                uma_zfree(zone, link.cast().sub(offset));
            },
        })
    }

    /// Checks that the zone has a keg to itself, and no items but those set aside, so that it may be
    /// [replaced](Library::replace_zone).
    #[inline(never)] // The statistics must not lie on the stack under a shortage.
    pub(super) fn check_unused(&self) -> Answer {
        let stats = self.zone.stats();
        if stats.kind != ZoneKind::Primary {
            Err(Refusal::Invalid("the zone has no keg of its own"))
        } else if stats.used > 0 || stats.cached > 0 {
            Err(Refusal::Invalid("the zone already has items"))
        } else if self.zone.has_secondaries() {
            Err(Refusal::Invalid("the zone already has a secondary zone"))
        } else {
            Ok(())
        }
    }
}

/// Runs `work` in a stack frame of its own.
#[inline(never)]
fn apart<R>(work: impl FnOnce() -> R) -> R {
    work()
}

impl<P: Platform, S: Source, const CPUS: usize> Library<P, S, CPUS> {
    /// A handle for the zone that `make` gives, started on the keg of `primary` if there is one.
    ///
    /// A zone is a large value. It is made in a frame of its own and moved straight to its block, so
    /// that no copy of it is on the stack while the heap looks for memory.
    ///
    /// # Safety
    ///
    /// `primary` is the record of a live zone of this library.
    #[inline(always)] // One frame fewer under a shortage.
    pub(super) unsafe fn new_handle(
        self,
        primary: Option<NonNull<Record>>,
        make: impl FnOnce() -> Result<CZone<P, S, CPUS>, ZoneError>,
    ) -> Answer<NonNull<Handle<P, S, CPUS>>> {
        let handle = self.alloc_part::<Handle<P, S, CPUS>>()?;
        let around = move |zone| Handle {
            zone,
            alarm: Alarm(
                Lock::new(AtLimit {
                    zone: handle.as_ptr().cast(),
                    action: None,
                    warning: ptr::null(),
                    complain: self.complain,
                    requests: 0,
                }),
                PhantomData,
            ),
            context: None,
            limbo: Limbo::new(),
        };
        // SAFETY: the block is fresh, and has a handle's layout. It is read only once it has been
        // written, and nobody else has seen it if it is freed.
        unsafe {
            if let Err(error) = apart(move || make().map(|zone| handle.write(around(zone)))) {
                self.free_part(handle);
                return Err(error.into());
            }
            if let Err(error) = handle.as_ref().zone.start(primary, AllocFlags::empty()) {
                self.drop_handle(handle);
                return Err(error.into());
            }
        }
        Ok(handle)
    }

    /// Drops the zone behind `handle`, and frees the handle.
    ///
    /// # Safety
    ///
    /// `handle` is live and is not used again. Its limbo is empty.
    #[inline(never)] // One copy for the whole archive.
    pub(super) unsafe fn drop_handle(self, handle: NonNull<Handle<P, S, CPUS>>) {
        // SAFETY: the caller gives up the handle, and with it the hold on any context.
        unsafe {
            let context = handle.as_ref().context;
            handle.as_ref().supplier().forget(handle.as_ptr().cast());
            handle.drop_in_place();
            self.free_part(handle);
            context.inspect(|&context| self.let_go(context));
        }
    }

    /// Puts a new zone behind `handle`, like the old one but for a `change` to its configuration. It
    /// keeps the limits and the alarm, and sets as many items aside. If that fails, the old one stays.
    ///
    /// # Safety
    ///
    /// `handle` is live, has passed [`Handle::check_unused`], and nobody else is using it.
    #[inline(always)] // One frame fewer under a shortage.
    pub(super) unsafe fn replace_zone(
        self,
        handle: *mut Handle<P, S, CPUS>,
        change: impl FnOnce(ZoneConfig) -> ZoneConfig,
    ) -> Answer {
        // SAFETY: the caller promises that it has the zone alone, and nobody else has seen the new
        // one. A zone may move, since its record does not point back at it. The watcher is this
        // handle's alarm, which stays where it is.
        unsafe {
            let old = &(*handle).zone;
            let spare = self.new_handle(None, || {
                let config = change(old.current_config());
                config.check()?;
                Ok(Zone::with_hooks(self.heap, config, old.hooks().clone()))
            })?;
            let new = &mut (*spare.as_ptr()).zone;
            new.set_watcher(old.watcher());
            let (reserve, others) = old.set_aside();
            let stocked = new.reserve(reserve).and_then(|()| new.prealloc(others));
            if stocked.is_ok() {
                ptr::swap_nonoverlapping(&raw mut (*handle).zone, new, 1);
            }
            // A reclaim that is still at the zone which goes runs its hooks, and
            // `uma_zdestroy` would not wait for that one.
            new.retire();
            self.drop_handle(spare);
            Ok(stocked?)
        }
    }
}
