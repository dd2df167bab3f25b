//! The heap's blocks beyond a hit: through a size class's miss, straight from the arena, or after a
//! shortage.

use core::alloc::Layout;

use super::Core;
use crate::core::arena::{Found, Item, Need};
use crate::core::debug::{self, Frame};
use crate::core::region::{padded, pointer};
use crate::core::size_class::{MAX_SIZE, SizeClass};
use crate::core::source::{PAGE, Policy, Source};
use crate::core::zone::AllocFlags;
use crate::platform::sync::{self, Gauge};
use crate::platform::{Platform, asan};

/// The length of the block that serves `size` bytes.
#[inline(always)]
pub(crate) fn block_len(size: usize) -> usize {
    SizeClass::of(size).map_or(padded(size), SizeClass::size)
}

/// The length of the block that a request for `layout` takes, with any red zones.
pub(crate) fn needed_len(layout: Layout) -> usize {
    let framed = || Frame::new(layout.size(), layout.align().max(8), 8).len;
    block_len(if debug::ON {
        framed().min(isize::MAX as usize)
    } else {
        layout.size()
    })
}

/// How a resize has found room.
pub(super) enum Resized {
    /// The block has its new size, and is now here.
    Done(Item),
    /// This is a new block, for the caller to move to.
    Elsewhere(Item),
}

impl<P: Platform, S: Source> Core<P, S> {
    /// The counter of blocks of `len` bytes that have left the arena, and what one adds to it.
    #[inline(always)]
    fn counter(&self, len: usize) -> (&Gauge, usize) {
        self.len_and_counter(SizeClass::of(len), len).1
    }

    /// The length of the block for `size` bytes, whose `class` is known, and its [counter](Self::counter).
    #[inline(always)]
    fn len_and_counter(&self, class: Option<SizeClass>, size: usize) -> (usize, (&Gauge, usize)) {
        match class {
            Some(class) => (class.size(), (&self.zones.keg(class).lent, 1)),
            None => (padded(size), (&self.zones.large, padded(size))),
        }
    }

    /// Whether blocks of `size` bytes have buckets now.
    #[inline(always)]
    fn has_buckets(&self, size: usize) -> bool {
        size <= self.zones.caches.share.largest.get()
    }

    /// Allocates a zeroed block of `layout`, which is large, from a heap whose source zeroes its chunks.
    #[inline(never)]
    pub(super) fn alloc_untouched(&self, layout: Layout, flags: AllocFlags) -> Option<Item> {
        let need = Layout::from_size_align(padded(layout.size()), layout.align()).ok()?;
        if !self.may_miss(flags, None) {
            return None;
        }
        let search = move || {
            (self.arena()).search::<P>(need, Some(self.counter(need.size())), flags.may_reclaim())
        };
        self.despite_shortage(need, flags, search)
            .map(Found::zeroed)
    }

    /// Allocates a block of `layout` from what is cached or free at once.
    #[inline(always)]
    pub(crate) fn alloc_at_once(&self, layout: Layout, flags: AllocFlags) -> Option<Item> {
        self.zones.follow_share(flags);
        let (class, align) = (SizeClass::of(layout.size()), layout.align());
        let (len, (counter, amount)) = self.len_and_counter(class, layout.size());
        if let Some(class) = class {
            self.zones.count_request(class);
            if self.has_buckets(len) {
                if let Some(item) = self.zones.alloc_missed(class, align) {
                    asan::unpoison(item.addr().get(), len);
                    return Some(item);
                } else if self.supply.source.pages().is_some() && flags.may_reclaim() {
                    self.borrow_for_buckets();
                }
            }
        }
        let at = self.arena().locked::<P, _>(
            #[inline(always)]
            |ranges| ranges.alloc(len, align).inspect(|_| counter.add(amount)),
        )?;
        // SAFETY: the address is that of a block, which has just left the arena.
        unsafe {
            class.inspect(|&class| self.zones.prepare(class, &[pointer(at)]));
            Some(pointer(at))
        }
    }

    /// Borrows pages, if the share counts on free frames and no free range holds a bucket. A few small
    /// blocks could otherwise come and go in what is left, and miss for ever.
    #[cold]
    #[inline(never)]
    fn borrow_for_buckets(&self) {
        let (arena, room) = (self.arena(), Layout::new::<[u8; PAGE]>());
        if arena.credit.get() > 0
            && self.may_lock_any(AllocFlags::empty())
            && !arena.has_range_for::<P>(PAGE)
        {
            // The request goes on either way.
            _ = arena.borrow::<P, S>(&self.supply.source, &room.into());
        }
    }

    /// Goes on with a request that could not be served at once. This is where a heap grows, since the
    /// shortage borrows from the source.
    #[inline(always)]
    pub(crate) fn persist(&self, layout: Layout, flags: AllocFlags) -> Option<Item> {
        if flags.contains(AllocFlags::AT_ONCE) {
            return None;
        }
        let need = Layout::from_size_align(block_len(layout.size()), layout.align()).ok()?;
        let block = self.despite_shortage(need, flags, move || self.search(need, flags));
        if block.is_none() {
            self.count_failure(layout.size());
        }
        block
    }

    /// Looks for a block of `need` in its class's depot and slabs, and then in every free range if
    /// `flags` allow the time for that.
    #[inline(never)]
    fn search(&self, need: Layout, flags: AllocFlags) -> Option<Item> {
        let class = SizeClass::of(need.size());
        if let Some(item) = class.and_then(|class| self.zones.take_uncached(class, need.align())) {
            asan::unpoison(item.addr().get(), need.size());
            return Some(item);
        }
        let block = self
            .arena()
            .search::<P>(need, Some(self.counter(need.size())), flags.may_reclaim())?
            .block;
        // SAFETY: the block has just left the arena.
        class.inspect(|&class| unsafe { self.zones.prepare(class, &[block]) });
        Some(block)
    }

    /// Counts a request of `size` bytes that failed.
    pub(crate) fn count_failure(&self, size: usize) {
        self.note_refusal(size);
        if let Some(class) = SizeClass::of(size) {
            sync::add::<P>(&self.zones.classes[class.index()].failures, 1);
        }
    }

    /// Allocates a block for the heap's own use, by every means that `flags` allow. Its `layout` is
    /// whole quanta, and not empty.
    pub(crate) fn alloc_metadata(&self, layout: Layout, flags: AllocFlags) -> Option<Item> {
        let search = move || self.arena().search::<P>(layout, None, flags.may_reclaim());
        self.despite_shortage(layout, flags, move || Some(search()?.block))
    }

    /// Frees `block` after a miss.
    ///
    /// # Safety
    ///
    /// It is a live block of this heap with this `size`, and is not used again.
    #[inline(always)]
    pub(crate) unsafe fn free(&self, block: Item, size: usize) {
        let (class, at) = (SizeClass::of(size), block.addr().get());
        self.note_available();
        // SAFETY: the caller gives the block up.
        unsafe {
            if let Some(class) = class
                && (debug::ON || self.has_buckets(size))
            {
                self.zones.follow_share(AllocFlags::empty());
                asan::poison(at, if debug::ON { 0 } else { class.size() });
                return self.zones.free_missed(class, block);
            }
            let (len, (counter, amount)) = self.len_and_counter(class, size);
            let is_freed = self.arena().locked::<P, _>(
                #[inline(always)]
                |ranges| ranges.free(at, len).then(|| counter.sub(amount)).is_some(),
            );
            if !is_freed {
                self.release(block, len);
            }
            let policy = Policy::of(&self.supply.source);
            if policy.lends && len > MAX_SIZE && len >= policy.huge {
                self.give_back_at_once();
            }
        }
        self.zones.follow_share(AllocFlags::empty());
    }

    /// Frees `block`, whose length is `len`, to its slab or the free ranges, or else reports it.
    ///
    /// # Safety
    ///
    /// As for [`Core::free`].
    #[inline(never)]
    pub(super) unsafe fn release(&self, block: Item, len: usize) {
        // SAFETY: the caller gives the block up.
        unsafe {
            if let Some(class) = SizeClass::of(len) {
                return self.zones.release(class, &[block]);
            }
            let (mut held, at) = (self.arena().lock::<P>(), block.addr().get());
            if !held.try_release(at, len) {
                held.report_bad_free(at);
            }
            self.zones.large.sub(len);
        }
    }

    /// Gives wholly free chunks back after a large free, for a source that wants that.
    #[cold]
    fn give_back_at_once(&self) {
        if self.may_lock_any(AllocFlags::NO_RECLAIM) {
            self.arena().give_back::<P, S>(&self.supply.source, false);
        }
    }

    /// Changes the length of `block` from `old` to `new` where it lies, and says whether it could.
    ///
    /// # Safety
    ///
    /// It is the caller's, and both lengths are from [`block_len`].
    #[inline(never)]
    pub(super) unsafe fn resize_in_place(&self, block: Item, old: usize, new: usize) -> bool {
        self.note_available();
        let mut held = self.arena().lock::<P>();
        // SAFETY: the caller owns the block, and the lengths are whole quanta.
        let is_resized = unsafe { held.resize(block.addr().get(), old, new) } == Some(true);
        if is_resized {
            self.recount(old, new);
        }
        is_resized
    }

    /// Counts a block of `old` bytes as one of `new`. The arena's lock is held.
    fn recount(&self, old: usize, new: usize) {
        let ((from, less), (to, more)) = (self.counter(old), self.counter(new));
        from.sub(less);
        to.add(more);
    }

    /// Goes on with a resize of `block`, of `old` bytes, for which nothing was free at once. A shrink
    /// never fails.
    ///
    /// # Safety
    ///
    /// It is the caller's, has the alignment of `new`, and `old` is from [`block_len`].
    #[cold]
    #[inline(never)]
    pub(super) unsafe fn resize_in_shortage(
        &self,
        block: Item,
        old: usize,
        new: Layout,
        flags: AllocFlags,
    ) -> Option<Resized> {
        let need = Layout::from_size_align(block_len(new.size()), new.align()).ok()?;
        // SAFETY: the caller owns the block, so any slab that it is in is its class's. It uses only
        // the result.
        let attempt = move || unsafe {
            let (arena, at, len) = (self.arena(), block.addr().get(), need.size());
            if let Some(class) = SizeClass::of(old) {
                self.zones.keg(class).dissolve(&mut arena.lock::<P>(), at);
            }
            if self.resize_in_place(block, old, len) {
                return Some(Resized::Done(block));
            }
            self.search(need, flags)
                .map(Resized::Elsewhere)
                .or_else(|| {
                    let to = arena.slide::<P>(at, old, len, need.align())?;
                    let _held = arena.lock::<P>();
                    self.recount(old, len);
                    Some(Resized::Done(pointer(to)))
                })
        };
        let (block, grows_from) = (need, old);
        let resized = self.despite_shortage(Need { block, grows_from }, flags, attempt);
        if resized.is_none() {
            self.count_failure(new.size());
        }
        resized
    }
}
