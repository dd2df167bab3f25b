//! What a `uma_zone_t` points to: making one, replacing its zone, and freeing it.

use core::alloc::Layout;
use core::ptr::{self, NonNull};

use super::alarm::Alarm;
use super::hooks::Callbacks;
use crate::HeapOn;
use crate::core::source::Source;
use crate::core::{AllocFlags, Record, ZoneConfig, ZoneError, ZoneKind};
use crate::extras::capi::abi::{uma_free, uma_zone_t};
use crate::extras::capi::{Library, Refusal};
use crate::extras::object::Zone;
use crate::platform::Platform;
use crate::platform::lock::Lock;

/// A zone with C's hooks.
pub(super) type CZone<P, S, const CPUS: usize> = Zone<&'static HeapOn<P, S, CPUS>, Callbacks>;

/// What a `uma_zone_t` points to. It lies in a block of the heap's metadata.
struct Handle<P: Platform, S: Source + 'static, const CPUS: usize> {
    /// The zone.
    zone: CZone<P, S, CPUS>,
    /// What happens when the zone meets its limit.
    alarm: Alarm<P>,
    /// A `freef` that came before its `allocf`.
    early_free: Lock<uma_free>,
}

impl<P: Platform, S: Source, const CPUS: usize> Library<P, S, CPUS> {
    /// The zone behind `handle`.
    ///
    /// # Safety
    ///
    /// `handle` is null, or a zone of this library that lives for `'a`.
    #[inline(always)]
    pub(super) unsafe fn zone<'a>(handle: uma_zone_t) -> Result<&'a CZone<P, S, CPUS>, Refusal> {
        // SAFETY: the caller promises that the handle is null or live.
        let handle = unsafe { handle.cast::<Handle<P, S, CPUS>>().as_ref() };
        Ok(&handle.ok_or(Refusal::Invalid("the zone is NULL"))?.zone)
    }

    /// The zone behind `handle`, to change.
    ///
    /// # Safety
    ///
    /// `handle` is a live zone of this library, which nobody else uses for `'a`.
    pub(super) unsafe fn zone_mut<'a>(handle: uma_zone_t) -> &'a mut CZone<P, S, CPUS> {
        // SAFETY: the caller promises that the handle is live, and that it has it alone.
        unsafe { &mut (*handle.cast::<Handle<P, S, CPUS>>()).zone }
    }

    /// The alarm of the zone behind `handle`.
    ///
    /// # Safety
    ///
    /// `handle` is a zone of this library that lives for `'a`.
    pub(super) unsafe fn alarm<'a>(handle: uma_zone_t) -> &'a Alarm<P> {
        // SAFETY: the caller promises that the handle is live.
        unsafe { &(*handle.cast::<Handle<P, S, CPUS>>()).alarm }
    }

    /// Where the zone behind `handle` keeps a `freef` until it has an `allocf`.
    ///
    /// # Safety
    ///
    /// `handle` is a zone of this library that lives for `'a`.
    pub(super) unsafe fn early_free<'a>(handle: uma_zone_t) -> &'a Lock<uma_free> {
        // SAFETY: the caller promises that the handle is live.
        unsafe { &(*handle.cast::<Handle<P, S, CPUS>>()).early_free }
    }

    /// A handle for the zone that `make` gives, started on the keg of `primary` if there is one.
    ///
    /// A zone is a large value. It is made in a frame of its own and moved straight to its block, so
    /// that no copy of it is on the stack while the heap looks for memory.
    ///
    /// # Safety
    ///
    /// `primary` is the record of a live zone of this library.
    #[inline(always)]
    pub(super) unsafe fn new_handle(
        self,
        primary: Option<NonNull<Record>>,
        make: impl FnOnce() -> Result<CZone<P, S, CPUS>, ZoneError>,
    ) -> Result<uma_zone_t, Refusal> {
        /// Runs `work` in a frame of its own.
        #[inline(never)]
        fn apart<R>(work: impl FnOnce() -> R) -> R {
            work()
        }

        let block = self.alloc_part(Layout::new::<Handle<P, S, CPUS>>());
        let handle = block.ok_or(ZoneError::OutOfMemory)?.cast();
        // SAFETY: the block is fresh, and has a handle's layout. It is read only once it has been
        // written, and nobody else has seen it if it is freed.
        unsafe {
            let write = |zone| {
                handle.write(Handle {
                    zone,
                    alarm: Alarm::new(),
                    early_free: Lock::new(None),
                })
            };
            if let Err(error) = apart(|| make().map(write)) {
                self.free_part(handle);
                return Err(error.into());
            }
            if let Err(error) = handle.as_ref().zone.start(primary, AllocFlags::empty()) {
                self.drop_handle(handle.as_ptr().cast());
                return Err(error.into());
            }
        }
        Ok(handle.as_ptr().cast())
    }

    /// Drops the zone behind `handle`, and frees the handle.
    ///
    /// # Safety
    ///
    /// `handle` is from [`Library::new_handle`], and is not used again.
    #[inline(never)]
    pub(super) unsafe fn drop_handle(self, handle: uma_zone_t) {
        // SAFETY: the caller gives up a handle, which `new_handle` wrote to a block of this size.
        unsafe {
            let handle = NonNull::new_unchecked(handle.cast::<Handle<P, S, CPUS>>());
            handle.drop_in_place();
            self.free_part(handle);
        }
    }

    /// Checks that `zone` has a keg to itself, and no items but those set aside, so that it may be
    /// [replaced](Library::replace_zone).
    #[inline(never)]
    pub(super) fn check_unused(zone: &CZone<P, S, CPUS>) -> Result<(), Refusal> {
        let stats = zone.stats();
        if stats.kind != ZoneKind::Primary {
            Err(Refusal::Invalid("the zone has no keg of its own"))
        } else if stats.used > 0 || stats.cached > 0 {
            Err(Refusal::Invalid("the zone already has items"))
        } else if zone.has_secondaries() {
            Err(Refusal::Invalid("the zone already has a secondary zone"))
        } else {
            Ok(())
        }
    }

    /// Puts a new zone behind `handle`, like the old one but for a `change` to what a zone is made
    /// with. It keeps the limits and the alarm, and sets as many items aside. If that fails, the old
    /// one stays.
    ///
    /// # Safety
    ///
    /// `handle` is a live zone that has passed [`Library::check_unused`], and that nobody else is
    /// using.
    #[inline(always)]
    pub(super) unsafe fn replace_zone(
        self,
        handle: uma_zone_t,
        change: impl FnOnce(&mut ZoneConfig, &mut Callbacks),
    ) -> Result<(), Refusal> {
        // SAFETY: the caller promises that it has the zone alone, and nobody else has seen the new
        // one. A zone may move, since its record does not point back at it. The watcher is this
        // handle's alarm, which stays where it is.
        unsafe {
            let old = Self::zone(handle)?;
            let new = self.new_handle(None, || {
                let (mut config, mut hooks) = (old.current_config(), *old.hooks());
                change(&mut config, &mut hooks);
                config.check()?;
                Ok(Zone::with_hooks(self.heap, config, hooks))
            })?;
            Self::zone_mut(new).set_watcher(old.watcher());
            let (reserve, others) = old.set_aside();
            let stocked = (Self::zone_mut(new).reserve(reserve))
                .and_then(|()| Self::zone_mut(new).prealloc(others));
            if stocked.is_ok() {
                ptr::swap_nonoverlapping(Self::zone_mut(handle), Self::zone_mut(new), 1);
            }
            // A reclaim that is still at the zone which goes runs its hooks and uses its supplier, and
            // `uma_zdestroy` would not wait for that one.
            Self::zone_mut(new).retire();
            self.drop_handle(new);
            stocked.map_err(Refusal::Failed)
        }
    }
}
