//! The heap's slow path: blocks by route, and a block's route from its address.

use core::alloc::Layout;
use core::ptr::NonNull;

use super::Core;
use super::route::Route;
use crate::debug;
use crate::extent::{Block, Owner, Policy, Purpose, Release, Source, Tally};
use crate::keg::Item;
use crate::platform::fault::BadFree;
use crate::platform::{Fault, FaultKind, Platform, asan};
use crate::policy;
use crate::reclaim::{Effort, Need};
use crate::size_class::{MAX_SIZE, SizeClass};
use crate::zone::{AllocFlags, AnyZone};

impl Route {
    /// What a block of this route needs of the free ranges, if the caller has `asked` for this
    /// alignment.
    pub(super) fn need(self, asked: usize, purpose: Purpose) -> Option<Need> {
        Some(Need {
            layout: Layout::from_size_align(self.size(), self.usual_align(asked)).ok()?,
            least_align: asked,
            purpose,
        })
    }
}

impl<P: Platform, S: Source> Core<P, S> {
    /// Allocates a block of `layout` after a miss.
    #[inline(always)]
    pub(super) fn alloc(&self, layout: Layout, flags: AllocFlags) -> Option<NonNull<u8>> {
        if let Route::Class(class) = Route::of_inline(layout)
            && !flags.contains(AllocFlags::ZERO)
            && let Some(item) = self.carve_straight(class, layout.align())
        {
            return Some(item);
        }
        self.alloc_by_route(layout, flags)
    }

    /// Carves an item of `class`, aligned to `align`, straight from the free ranges under one lock.
    /// It does so only while the class rests, and has no slab and nothing in its depot.
    #[inline(always)]
    fn carve_straight(&self, class: SizeClass, align: usize) -> Option<Item> {
        let zone = self.zones.class(class);
        if zone.line().depot.len() > 0 || !zone.goes_straight() {
            return None;
        }
        let mut ranges = self.extents().lock_inline::<P>();
        let usual = if policy::keeps_alignment(class.size(), self.extents().is_strained()) {
            class.align()
        } else {
            1
        };
        let block = ranges.alloc(class.size(), usual.max(align))?;
        zone.singles().add(&ranges, 1);
        ranges.note_request(class.size());
        drop(ranges);
        zone.count_request();
        Some(block.start)
    }

    /// Allocates a block of `layout`, by every means that `flags` allow.
    #[inline(never)]
    pub(super) fn alloc_by_route(&self, layout: Layout, flags: AllocFlags) -> Option<NonNull<u8>> {
        let route = Route::of(layout);
        let block = match self.take(route, layout.align(), flags) {
            Some(block) => block,
            None => self.persist(route, layout.align(), flags)?,
        };
        if flags.contains(AllocFlags::ZERO) {
            let size = if route.size() > MAX_SIZE {
                route.size()
            } else {
                layout.size()
            };
            // SAFETY: the block is fresh, and has at least `size` bytes. Only a large block can be
            // known to be zero already, and for that `size` is its whole length.
            unsafe { block.zero(size) };
        }
        Some(block.start)
    }

    /// The first try for a block of `route` aligned to `align`.
    #[inline(never)]
    pub(super) fn take(&self, route: Route, align: usize, flags: AllocFlags) -> Option<Block> {
        let Route::Class(class) = route else {
            // `debug` has a quarantine instead of shelves.
            let shelved = if debug::ON {
                None
            } else {
                self.zones
                    .caches
                    .unshelve(route.size(), align)
                    .map(Block::dirty)
            };
            return shelved.or_else(|| self.take_large(route, align, false));
        };
        let zone = self.zones.class(class);
        zone.count_request();
        let cached = if align <= class.align() {
            Some(zone.take(flags).ok()?)
        } else {
            None
        };
        self.fit(cached, class, (align, align.max(class.align())))
            .map(Block::dirty)
    }

    /// A later try for a block of `route`, during a shortage. It spends no memory on buckets.
    #[inline(always)]
    pub(super) fn take_again(
        &self,
        route: Route,
        align: usize,
        effort: Effort,
        growing: bool,
    ) -> Option<Block> {
        match route {
            Route::Class(class) => self.take_one(class, align, effort).map(Block::dirty),
            Route::Large(_) => self.take_large(route, align, growing),
        }
    }

    /// Carves a block for `route`, aligned to `align`, straight from the free ranges. If it is for
    /// a block that is `growing`, it is placed with room to grow further.
    #[inline(never)]
    pub(super) fn take_large(&self, route: Route, align: usize, growing: bool) -> Option<Block> {
        let (mut ranges, size) = (self.extents().lock::<P>(), route.size());
        let block = ranges.alloc_large(size, align, growing);
        if block.is_some() {
            let (tally, count) = self.tally(route);
            tally.add(&ranges, count);
        }
        ranges.note_request(size);
        drop(ranges);
        self.keep_alone(block.as_ref()?.start, size, size);
        block
    }

    /// The counter for blocks of `route` that are in no slab, and what one block adds to it: 1 for
    /// a class's single, or the bytes of a large block.
    #[inline(never)]
    pub(super) fn tally(&self, route: Route) -> (&Tally, usize) {
        match route {
            Route::Class(class) => (self.zones.class(class).singles(), 1),
            Route::Large(size) => (self.large(), size),
        }
    }

    /// One item of `class` aligned to `align`, bypassing this CPU's cache.
    #[inline(never)]
    fn take_one(&self, class: SizeClass, align: usize, effort: Effort) -> Option<Item> {
        let carved = if effort == Effort::Usual {
            align.max(class.align())
        } else {
            align
        };
        let zone = self.zones.class(class).aligning_to(carved);
        let cached = if align <= class.align() {
            Some(zone.take_uncached(AllocFlags::empty()).ok()?)
        } else {
            None
        };
        self.fit(cached, class, (align, carved))
    }

    /// Returns the `cached` item of `class` if it has the alignment `asked` for. Otherwise it
    /// carves a new single with the alignment `carved`. A misaligned item goes back to its slab or
    /// the free ranges, so that the next request does not find it in the bucket again.
    #[inline(never)]
    fn fit(
        &self,
        cached: Option<Item>,
        class: SizeClass,
        (asked, carved): (usize, usize),
    ) -> Option<Item> {
        let zone = self.zones.class(class).aligning_to(carved);
        let item = match cached {
            Some(item) if item.addr().get() & (asked - 1) == 0 => item,
            _ => {
                if let Some(item) = cached {
                    // SAFETY: the item has just been taken, and nobody else has seen it.
                    unsafe { zone.put_uncached(item) };
                }
                zone.carve().ok()?
            }
        };
        asan::unpoison(item.addr().get(), class.size());
        Some(item)
    }

    /// Goes on with a request whose first try found no memory.
    #[inline]
    fn persist(&self, route: Route, align: usize, flags: AllocFlags) -> Option<Block> {
        let zeroed = flags.contains(AllocFlags::ZERO) && route.size() > MAX_SIZE;
        let need = route.need(
            align,
            if zeroed {
                Purpose::Zeroed
            } else {
                Purpose::New
            },
        );
        let mut shortage = self.shortage(self.memory(), need.as_ref()?, flags);
        let block = shortage.find_map(|effort| self.take_again(route, align, effort, false));
        if block.is_none() {
            self.count_failure(route);
        }
        block
    }

    /// Decides whether `block`, just placed or resized to `size` bytes, should have its chunk to
    /// itself. `most` is the larger of its old and new sizes.
    #[inline(always)]
    pub(super) fn keep_alone(&self, block: NonNull<u8>, most: usize, size: usize) {
        // Without a source this is a constant, and nothing of it is linked.
        if policy::may_want_chunk_alone(most) && Policy::of(&self.source).lends {
            self.extents().keep_alone::<P>(block.addr().get(), size);
        }
    }

    /// Counts a request of `route` that failed.
    pub(super) fn count_failure(&self, route: Route) {
        if let Route::Class(class) = route {
            self.zones.class(class).count_failure();
        }
    }

    /// Allocates metadata of `layout`, whose size is a multiple of the quantum and not 0, by every
    /// means that `flags` allow.
    pub(crate) fn alloc_metadata(&self, layout: Layout, flags: AllocFlags) -> Option<NonNull<u8>> {
        let attempt = |_| {
            self.extents()
                .alloc_metadata::<P>(layout.size(), layout.align())
        };
        attempt(Effort::Usual).or_else(|| {
            self.shortage(self.memory(), &layout.into(), flags)
                .find_map(attempt)
        })
    }

    /// Frees `block` after a miss.
    ///
    /// # Safety
    ///
    /// It is a live block of this heap with this route, and is not used again.
    #[inline(always)]
    pub(super) unsafe fn free(&self, block: NonNull<u8>, route: Route) {
        if let Route::Class(class) = route
            && let zone = self.zones.class(class)
            && zone.goes_straight()
        {
            let mut ranges = self.extents().lock_inline::<P>();
            // SAFETY: the caller gives the block up.
            if unsafe { ranges.free(block.addr().get(), class.size()) } {
                return zone.singles().sub(&ranges, 1);
            }
        }
        // SAFETY: the caller gives up a live block of this route, and it was not freed above.
        unsafe { self.free_by_route(block, route) }
    }

    /// [`Core::free`] without its short cut to the free ranges.
    ///
    /// # Safety
    ///
    /// As for [`Core::free`].
    #[inline(never)]
    pub(super) unsafe fn free_by_route(&self, block: NonNull<u8>, route: Route) {
        // SAFETY: the caller gives the block up.
        unsafe {
            match route {
                Route::Class(class) => self.zones.class(class).put(block),
                Route::Large(size) => {
                    let len = self.true_len(block, size);
                    // Without a source this is a constant, and the release is not linked.
                    let policy = Policy::of(&self.source);
                    let is_huge = policy.lends && size >= policy.huge;
                    if is_huge
                        || len.is_none_or(|len| self.zones.caches.shelve(block, len).is_none())
                    {
                        self.free_large(block, len.unwrap_or(size));
                    }
                    if is_huge {
                        // Shelves, or blocks on them, may be all that is left in the block's chunk.
                        self.zones.caches.clear_own_shelves();
                        self.extents()
                            .release_to::<P, S>(&self.source, Release::ALL);
                    }
                }
            }
        }
    }

    /// The real length of the large `block`, whose layout says `size` bytes. A block from a shelf
    /// may be up to twice as long.
    ///
    /// It is `None` if no request so large has used the shelves, or if the address map has no block
    /// that fits `size`. The caller then goes on with `size`, and the free ranges report any fault.
    ///
    /// # Safety
    ///
    /// It is a live block of this heap.
    #[inline(never)]
    pub(super) unsafe fn true_len(&self, block: NonNull<u8>, size: usize) -> Option<usize> {
        if !self.zones.caches.may_be_shelved(size) {
            return None;
        }
        // SAFETY: a live block keeps its region from being wholly free.
        match unsafe { self.extents().owner::<P>(block.addr().get()) } {
            Ok(Owner::Block(len)) if policy::stands_in(len, size) => Some(len),
            _ => None,
        }
    }

    /// Frees the large `block` of `size` bytes.
    ///
    /// # Safety
    ///
    /// If the address map has such a block, it is the caller's, and is not used again.
    pub(super) unsafe fn free_large(&self, block: NonNull<u8>, size: usize) {
        // SAFETY: the caller gives the block up.
        if unsafe { self.zones.caches.free_large(block, size) } {
            return;
        }
        let address = block.addr().get();
        let kind = self.extents().owner_under_lock::<P>(address).err();
        BadFree(kind.unwrap_or(FaultKind::WrongSize), address).report::<P>(Fault::HEAP);
    }

    /// The route of `block`, from the address map.
    ///
    /// # Safety
    ///
    /// It is a live block of this heap.
    #[inline]
    pub(super) unsafe fn route_of(&self, block: NonNull<u8>) -> Route {
        let address = block.addr().get();
        // SAFETY: a live block keeps its region from being wholly free.
        let route = unsafe { self.extents().owner::<P>(address) }.and_then(|owner| match owner {
            Owner::Block(size) if size > MAX_SIZE => Ok(Route::Large(size)),
            _ => owner.class().map(Route::Class).ok_or(FaultKind::WrongZone),
        });
        route.unwrap_or_else(|kind| BadFree(kind, address).report::<P>(Fault::HEAP))
    }
}
