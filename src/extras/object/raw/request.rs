//! Requests to a zone: `uma_zalloc`, `uma_zfree` and their kin.

use core::alloc::Layout;
use core::mem::MaybeUninit;
use core::ptr::{self, NonNull};
use core::slice;

use super::Zone;
use crate::core::debug::{self, Caller, Site};
use crate::core::source::Source;
use crate::core::{
    AllocError, AllocFlags, HeapRef, Hooks, NamedZone, Record, SlotAt, ZoneFlags, pop, push,
    until_served, wait, widened,
};
use crate::platform::sync::Ordering;
use crate::platform::{CACHE_LINE, Fault, FaultKind, Platform, asan};

/// Allocates an item from `zone`.
///
/// # Errors
///
/// Names the cause: no memory, the zone's limit, a failing hook, or zeroing that is refused.
#[inline]
#[cfg_attr(feature = "debug", track_caller)]
pub fn uma_zalloc<H: HeapRef, L: Hooks>(
    zone: &Zone<H, L>,
    flags: AllocFlags,
) -> Result<NonNull<u8>, AllocError> {
    zone.alloc_from(flags, Site::here())
}

/// [`uma_zalloc`], passing `arg` to the zone's `ctor`.
///
/// # Safety
///
/// `arg` is null, or what the zone's hooks document.
#[inline]
#[cfg_attr(feature = "debug", track_caller)]
pub unsafe fn uma_zalloc_arg<H: HeapRef, L: Hooks>(
    zone: &Zone<H, L>,
    arg: *mut (),
    flags: AllocFlags,
) -> Result<NonNull<u8>, AllocError> {
    // SAFETY: the caller promises that `arg` suits the hooks.
    unsafe { zone.alloc_at(arg, flags, Site::here()) }
}

/// Frees an item to `zone`, on any CPU. It never fails and needs no memory.
///
/// # Safety
///
/// `item` is a live item of this zone, and is not used again. If the zone's items keep state, it
/// is in the state that `init` leaves, once `dtor` has run.
#[inline]
pub unsafe fn uma_zfree<H: HeapRef, L: Hooks>(zone: &Zone<H, L>, item: NonNull<u8>) {
    // SAFETY: the caller gives up a live item of this zone, and all hooks accept a null argument.
    unsafe { uma_zfree_arg(zone, item, ptr::null_mut()) }
}

/// Frees an item to `zone`, and passes `arg` to its `dtor`.
///
/// # Safety
///
/// As for [`uma_zfree`]; `arg` is null, or what the zone's hooks document.
#[inline]
pub unsafe fn uma_zfree_arg<H: HeapRef, L: Hooks>(
    zone: &Zone<H, L>,
    item: NonNull<u8>,
    arg: *mut (),
) {
    let item = widened(item);
    if debug::ON {
        zone.heap.core().verify_framed(&zone.named_for(item), item);
    }
    // SAFETY: the caller gives up a live item of this zone, and promises that `arg` suits its `dtor`.
    unsafe {
        zone.hooks.dtor(item, arg);
        zone.put(item);
    }
}

/// The result of a miss. It is not a `Result`, whose tag the inlined hit would have to set and test
/// too. Here the caller tests only the pointer.
struct Taken {
    item: Option<NonNull<u8>>,
    /// Why there is no item, if there is none.
    error: AllocError,
}

impl<H: HeapRef, L: Hooks> Zone<H, L> {
    /// Where the zone's slot is.
    #[inline(always)]
    fn slot(&self) -> SlotAt {
        // Acquire: pairs with the store that publishes it.
        SlotAt::Named(self.offset.load(Ordering::Acquire))
    }

    /// [`uma_zalloc`], for a request from `site`.
    #[inline]
    pub(crate) fn alloc_from(
        &self,
        flags: AllocFlags,
        site: Site,
    ) -> Result<NonNull<u8>, AllocError> {
        // SAFETY: all hooks accept a null argument.
        unsafe { self.alloc_at(ptr::null_mut(), flags, site) }
    }

    /// [`uma_zalloc_arg`], for a request from `site`.
    ///
    /// # Safety
    ///
    /// `arg` is null, or what the zone's hooks document.
    #[inline(always)]
    pub(crate) unsafe fn alloc_at(
        &self,
        arg: *mut (),
        flags: AllocFlags,
        site: Site,
    ) -> Result<NonNull<u8>, AllocError> {
        let item = if flags.contains(AllocFlags::ZERO) {
            self.take_zeroed(flags, site)
        } else {
            self.take(flags, site)
        }?;
        // SAFETY: the item is free and prepared, and the caller vouches for `arg`.
        if unsafe { self.hooks.ctor(item, arg) }.is_err() {
            // SAFETY: nobody else has seen the item.
            return Err(unsafe { self.ctor_failed(item) });
        }
        Ok(item)
    }

    /// Takes a free item, for a request from `site`.
    #[inline(always)]
    fn take(&self, flags: AllocFlags, site: Site) -> Result<NonNull<u8>, AllocError> {
        if debug::ON {
            let caller = Caller::new::<H::Platform>(site);
            return self.serve(flags, |zone| {
                self.heap.core().take_framed(zone, flags, &caller)
            });
        }
        // SAFETY: the offset is this zone's, in its own heap.
        let item = match unsafe { pop::<H::Platform>(self.heap.cpus(), self.slot(), |_| true) } {
            Some(item) => item,
            None => {
                let Taken { item, error } = self.take_after_miss(flags);
                item.ok_or(error)?
            }
        };
        self.tell_sanitizer(item, asan::unpoison);
        Ok(item)
    }

    /// Calls `mark` on `item` under AddressSanitizer, if the zone's free items may be poisoned.
    #[inline(always)]
    fn tell_sanitizer(&self, item: NonNull<u8>, mark: fn(usize, usize)) {
        // SAFETY: the zone holds its record.
        let is_poisoned = |record: NonNull<Record>| unsafe { record.as_ref() }.is_poisoned();
        if asan::ON && self.record().is_some_and(is_poisoned) {
            mark(item.addr().get(), self.config.size);
        }
    }

    /// Takes a free item after a miss, in a form that keeps its result off the hit path.
    #[cold]
    #[inline(never)]
    fn take_after_miss(&self, flags: AllocFlags) -> Taken {
        let result = self.serve(flags, |zone| self.heap.core().take_item(zone, flags));
        Taken {
            item: result.ok(),
            error: result.err().unwrap_or(AllocError::OutOfMemory),
        }
    }

    /// Has `take` serve a request with `flags`, once the zone is set up, and again after waiting if
    /// they ask for that.
    #[inline(always)]
    pub(super) fn serve(
        &self,
        flags: AllocFlags,
        take: impl Fn(&NamedZone<H::Platform>) -> Result<NonNull<u8>, AllocError>,
    ) -> Result<NonNull<u8>, AllocError> {
        let attempt = |_| {
            let zone = self.named_or_start(flags)?;
            if !self.heap.core().may_miss(flags, Some(zone.record)) {
                return Err(AllocError::OutOfMemory);
            }
            take(&zone)
        };
        let result = self.until_served(1, flags, attempt);
        if cfg!(feature = "count-requests") {
            self.named().iter().for_each(NamedZone::count_request);
        }
        result.inspect_err(|_| self.named().iter().for_each(NamedZone::count_failure))
    }

    /// [`until_served`], for `attempt`s at so many `items` of this zone.
    #[inline(always)]
    pub(crate) fn until_served<R>(
        &self,
        items: usize,
        flags: AllocFlags,
        attempt: impl FnMut(AllocFlags) -> Result<R, AllocError>,
    ) -> Result<R, AllocError> {
        until_served(
            flags,
            |is_first| self.wait_for(items, flags, is_first),
            attempt,
        )
    }

    /// [`wait`], for such a request.
    #[cold]
    #[inline(never)]
    fn wait_for(&self, items: usize, flags: AllocFlags, is_first: bool) -> bool {
        let (heaps, name) = ([self.heap.core()], self.config.name);
        wait(heaps, flags, name, &|| self.could_have(items), is_first)
    }

    /// Whether it has a limit.
    pub(crate) fn has_limit(&self) -> bool {
        (self.named()).map_or(self.config.max_items, |zone| zone.record.limit.get()) != usize::MAX
    }

    /// Whether its limit and its memory would allow so many `items`, if all else were freed.
    #[cold]
    pub(crate) fn could_have(&self, items: usize) -> bool {
        let core = self.heap.core();
        let Some(NamedZone { record, .. }) = self.named() else {
            // Its record is the first thing that it lacks.
            return core.could_ever_serve(Layout::new::<Record>());
        };
        let (arena, source, records) = match record.own_memory() {
            Some((arena, source)) => (arena, source, 0),
            None => (core.arena(), &core.supply.source as &dyn Source, record.len),
        };
        let others =
            (record.stride.saturating_mul(items.saturating_sub(1))).saturating_add(records);
        let holds = |item| arena.could_ever_hold::<H::Platform>(item, others, source);
        // A limit of 0 only makes the zone wait until that is raised.
        items <= record.limit.get().max(1) && record.item_layout().is_none_or(holds)
    }

    /// The slow path of a zone that `item` is being freed to. If the zone has never been used, the
    /// item cannot be its own, and that is fatal.
    pub(super) fn named_for(&self, item: NonNull<u8>) -> NamedZone<'_, H::Platform> {
        self.named().unwrap_or_else(|| {
            H::Platform::fatal(
                &Fault::new(FaultKind::WrongZone, item.addr().get()).in_zone(self.config.name),
            )
        })
    }

    /// Takes a free item and zeroes it.
    fn take_zeroed(&self, flags: AllocFlags, site: Site) -> Result<NonNull<u8>, AllocError> {
        if self.keeps_state() {
            return Err(AllocError::ZeroingRefused);
        }
        let item = self.take(flags, site)?;
        // SAFETY: the item is ours, is from a keg, and has this size.
        unsafe { item.write_bytes(0, self.config.size) };
        Ok(item)
    }

    /// Puts back a free item.
    ///
    /// # Safety
    ///
    /// It is this zone's, and is not used again.
    #[inline(always)]
    unsafe fn put(&self, item: NonNull<u8>) {
        // SAFETY: the caller gives up a free item of this zone. The slot is this zone's, in its own heap.
        unsafe {
            if debug::ON {
                return self.put_slowly(item);
            }
            self.tell_sanitizer(item, asan::poison);
            if !push::<H::Platform>(self.heap.cpus(), self.slot(), item) {
                self.put_slowly(item);
            }
        }
    }

    /// Puts back a free item after a miss.
    ///
    /// # Safety
    ///
    /// As for [`Zone::put`].
    #[cold]
    #[inline(never)]
    unsafe fn put_slowly(&self, item: NonNull<u8>) {
        let (core, zone) = (self.heap.core(), self.named_for(item));
        // SAFETY: the caller gives up a live item of this zone.
        unsafe {
            if core.defers(item, Some(zone.record)) {
                return;
            }
            if debug::ON {
                core.put_framed(&zone, item);
            } else {
                core.put_item(&zone, item);
            }
        }
    }

    /// Keeps an item whose `ctor` failed.
    ///
    /// # Safety
    ///
    /// As for [`Zone::put`].
    #[cold]
    unsafe fn ctor_failed(&self, item: NonNull<u8>) -> AllocError {
        // SAFETY: the caller gives up a free item of this zone.
        unsafe { self.put(item) };
        self.named_for(item).count_failure();
        AllocError::CtorFailed
    }

    /// Whether an item can hold `layout`.
    #[inline]
    pub(crate) fn fits(&self, layout: Layout) -> bool {
        let on_lines = self.config.flags.contains(ZoneFlags::CACHE_ALIGN);
        layout.size() <= self.config.size
            && (layout.align() <= self.config.align || (on_lines && layout.align() <= CACHE_LINE))
    }

    /// [`uma_zalloc`], for a caller that needs the item to hold `layout`.
    ///
    /// With one of the `Allocator` features, a zone without hooks serves `Box::new_in` this way.
    ///
    /// # Errors
    ///
    /// [`AllocError::DoesNotFit`] if the layout exceeds the size or the alignment in the zone's
    /// configuration; otherwise as for [`uma_zalloc`].
    #[inline]
    #[cfg_attr(feature = "debug", track_caller)]
    pub fn try_alloc(&self, layout: Layout, flags: AllocFlags) -> Result<NonNull<u8>, AllocError> {
        if !self.fits(layout) {
            return Err(AllocError::DoesNotFit);
        }
        uma_zalloc(self, flags)
    }

    /// Fills `places` with items, all or none, and returns them. With [`WAIT`](AllocFlags::WAIT) it
    /// holds none while it sleeps, and does not wait for more than the limit or the memory allows.
    ///
    /// # Errors
    ///
    /// As for [`uma_zalloc`]. The items allocated so far are freed again.
    #[cfg_attr(feature = "debug", track_caller)]
    pub fn alloc_bulk<'a>(
        &self,
        places: &'a mut [MaybeUninit<NonNull<u8>>],
        flags: AllocFlags,
    ) -> Result<&'a mut [NonNull<u8>], AllocError> {
        let site = Site::here();
        self.until_served(places.len(), flags, |flags| {
            for done in 0..places.len() {
                let item = self.alloc_from(flags, site).inspect_err(|_| {
                    // SAFETY: these places hold items that nobody else has seen.
                    unsafe { self.free_bulk(slice::from_raw_parts(places.as_ptr().cast(), done)) }
                })?;
                places[done].write(item);
            }
            Ok(())
        })?;
        // SAFETY: every place was written.
        Ok(unsafe { slice::from_raw_parts_mut(places.as_mut_ptr().cast(), places.len()) })
    }

    /// Frees `items`.
    ///
    /// # Safety
    ///
    /// As for [`uma_zfree`], for each.
    pub unsafe fn free_bulk(&self, items: &[NonNull<u8>]) {
        for &item in items.iter().rev() {
            // SAFETY: the caller gives up each item, and promises that it is a live one of this zone.
            unsafe { uma_zfree(self, item) };
        }
    }
}
