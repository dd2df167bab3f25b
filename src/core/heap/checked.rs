//! The requests of a heap and its zones, with the `debug` feature. The layers below see whole frames.

use core::alloc::Layout;
use core::marker::PhantomData;

use super::{Core, block_len};
use crate::core::arena::Item;
use crate::core::debug::{self, Caller, Checker, ENTRY, Frame, QUARANTINE, Queue, Site};
use crate::core::size_class::{MAX_SIZE, SizeClass};
use crate::core::source::Source;
use crate::core::zone::{AllocError, AllocFlags, NamedZone};
use crate::platform::Platform;
use crate::platform::fault::no_unwind;

/// Has `free` take the frames that leave the quarantine of `checker` while they are `due`. `leaving`
/// runs under the ledger's lock as each does.
fn discharge<P: Platform>(
    checker: &Checker<P>,
    (is_due, leaving): (impl Fn(&Queue) -> bool, impl Fn()),
    free: impl Fn(Item, usize),
) {
    // Bounded, since other CPUs may go on freeing.
    let frames = core::iter::from_fn(|| checker.discharge(&is_due, &leaving)).take(2 * QUARANTINE);
    frames.for_each(|(start, len)| free(start, len));
}

impl<P: Platform, S: Source> Core<P, S> {
    /// The checker of the heap's blocks.
    pub(crate) fn checker(&self) -> Checker<'_, P> {
        Checker {
            ledger: &self.ledger,
            zone: None,
            arena: self.arena(),
            spares: None,
            platform: PhantomData,
        }
    }

    /// The checker of the items of `zone`.
    pub(crate) fn checker_of<'a>(&'a self, zone: &NamedZone<'a, P>) -> Checker<'a, P> {
        let keg = zone.record.keg_record();
        Checker {
            zone: Some(&zone.record.account),
            arena: zone.arena(),
            spares: keg.has_keg().then_some(&keg.account.spares),
            ..self.checker()
        }
    }

    /// Allocates a block of exactly `layout` in a frame, for a request from `site`.
    #[inline(always)] // So that few of the caller's return addresses are the allocator's own.
    pub(crate) fn alloc_framed(
        &self,
        layout: Layout,
        flags: AllocFlags,
        site: Site,
    ) -> Option<Item> {
        if !self.may_miss(flags, None) {
            return None;
        }
        let caller = Caller::new::<P>(site);
        no_unwind(|| self.frame_block(layout, flags, &caller))
    }

    /// The rest of [`Core::alloc_framed`].
    fn frame_block(&self, layout: Layout, flags: AllocFlags, caller: &Caller) -> Option<Item> {
        let (size, align, checker) = (layout.size(), layout.align().max(8), self.checker());
        let mut frame = Frame::new(size, align, 8);
        // A miss reuses a cached frame only if its length is a multiple of the alignment.
        let least = Layout::from_size_align(frame.len, align).ok()?;
        frame.len = block_len(least.pad_to_align().size());
        let whole = Layout::from_size_align(frame.len, align).ok()?;
        let refuse = || {
            self.count_failure(frame.len);
            None
        };
        // A request that waits never fails for want of memory, so its caller need not expect it.
        if !flags.contains(AllocFlags::WAIT) && checker.is_doomed() {
            return refuse();
        }
        let mut apart = None;
        if !frame.holds_entry() {
            apart = Some(self.alloc_metadata(ENTRY, flags).or_else(refuse)?);
        }
        let start = self.alloc_at_once(whole, flags);
        // SAFETY: the frame and any block for its entry are fresh, and the item has `size` bytes.
        unsafe {
            let Some(start) = start.or_else(|| self.persist(whole, flags)) else {
                checker.put_spare(apart?);
                return None;
            };
            let item = checker.enter((start, apart), (size, frame), caller);
            if flags.contains(AllocFlags::ZERO) {
                item.write_bytes(0, size);
            }
            Some(item)
        }
    }

    /// Frees `block`, of `size` bytes if that is given, by way of the quarantine.
    ///
    /// # Safety
    ///
    /// If it is a live block of this heap, it is not used again.
    pub(crate) unsafe fn free_framed(&self, block: Item, size: Option<usize>) {
        let (checker, room) = (self.checker(), self.arena().room());
        // SAFETY: the caller does not use the block again if it is live, which `hold` checks. A frame
        // that is discharged is ours, and was allocated with that length.
        unsafe {
            checker.hold(block, size);
            let is_due = |quarantine: &Queue| quarantine.is_over(room);
            discharge(&checker, (is_due, || ()), |at, len| self.free(at, len));
        }
    }

    /// Moves `block` to a new one of `new`, so that stale pointers to it are caught. Only a block
    /// that shrinks when there is no memory stays where it is.
    ///
    /// # Safety
    ///
    /// If it is a live block of this heap and is moved, it is not used again, nor is what is cut off.
    #[inline(always)] // As `alloc_framed`.
    pub(crate) unsafe fn move_framed(
        &self,
        block: Item,
        size: usize,
        new: Layout,
        flags: AllocFlags,
    ) -> Option<Item> {
        let kept = self.checker().size_of(block, Some(size)).min(new.size());
        // SAFETY: `size_of` found the old block live, and the new one is fresh, so they are distinct
        // and have `kept` bytes each. The caller gives up the old block, or its tail.
        unsafe {
            if let Some(moved) = self.alloc_framed(new, flags, Site::UNKNOWN) {
                moved.copy_from_nonoverlapping(block, kept);
                self.free_framed(block, Some(size));
                return Some(moved);
            } else if kept < new.size() {
                return None;
            }
            self.checker().shorten(block, size, kept);
        }
        Some(block)
    }

    /// Takes an item of `zone` and lists it, unless the request is to fail.
    pub(crate) fn take_framed(
        &self,
        zone: &NamedZone<P>,
        flags: AllocFlags,
        caller: &Caller,
    ) -> Result<Item, AllocError> {
        let (checker, frame) = (self.checker_of(zone), zone.record.account.frame);
        if !flags.contains(AllocFlags::WAIT) && checker.is_doomed() {
            return Err(AllocError::OutOfMemory);
        }
        let start = self.take_item(zone, flags)?;
        let apart = (!frame.holds_entry()).then(|| self.entry_for(zone, flags));
        // SAFETY: the zone has just handed out the frame, and nobody else has seen it or the entry.
        unsafe {
            if apart == Some(None) {
                zone.free(start);
                return Err(AllocError::OutOfMemory);
            }
            let size = zone.record.config.size;
            Ok(checker.enter((start, apart.flatten()), (size, frame), caller))
        }
    }

    /// A block for the entry of an item that `zone` has just handed out, as far as `flags` allow.
    fn entry_for(&self, zone: &NamedZone<P>, flags: AllocFlags) -> Option<Item> {
        let checker = self.checker_of(zone);
        if checker.spares.is_none() {
            return self.alloc_metadata(ENTRY, flags);
        }
        // The reserve keeps a spare for each of its items. If this item came from there, that leaves
        // one over.
        loop {
            if let Some(block) = checker.take_spare(|| zone.reserved()) {
                return Some(block);
            }
            match self.alloc_metadata(ENTRY, flags) {
                // SAFETY: the block is fresh metadata.
                Some(block) => unsafe { checker.put_spare(block) },
                None if flags.contains(AllocFlags::USE_RESERVE) => return checker.take_spare(|| 0),
                None => return None,
            }
        }
    }

    /// Gives the keg of `zone` a spare entry for each of its items, if their entries are apart.
    #[inline]
    pub(super) fn stock_spares(&self, zone: &NamedZone<P>) -> Result<(), AllocError> {
        let keg = zone.record.keg_record();
        if debug::ON && !keg.account.frame.holds_entry() {
            let checker = self.checker_of(zone);
            while checker.locked(|_, _| Ok(keg.account.spares.len() < keg.keg.lent.get())) {
                let block = self.alloc_metadata(ENTRY, AllocFlags::empty());
                // SAFETY: the block is fresh metadata.
                unsafe { checker.put_spare(block.ok_or(AllocError::OutOfMemory)?) };
            }
        }
        Ok(())
    }

    /// Frees the spare entries for which the keg of `zone` has no items.
    #[inline]
    pub(super) fn trim_spares(&self, zone: &NamedZone<P>) {
        // The items are counted under the ledger's lock. With an older count, this could free the
        // entries that a preallocation on another CPU has just stocked.
        let items = || zone.record.keg_record().keg.lent.get();
        while debug::ON
            && let Some(block) = self.checker_of(zone).take_spare(items)
        {
            // SAFETY: a spare entry is metadata of this size, and has just been given up.
            unsafe { self.arena().free_metadata::<P>(block, ENTRY.size()) };
        }
    }

    /// Checks that `item` may be freed to `zone`, before its `dtor` sees it.
    pub(crate) fn verify_framed(&self, zone: &NamedZone<P>, item: Item) {
        self.checker_of(zone).size_of(item, None);
    }

    /// Takes `item` back to `zone`, by way of its quarantine.
    ///
    /// # Safety
    ///
    /// If it is a live item of this zone, it is not used again.
    pub(crate) unsafe fn put_framed(&self, zone: &NamedZone<P>, item: Item) {
        // SAFETY: the caller does not use the item again if it is live, which `hold` checks.
        unsafe { self.checker_of(zone).hold(item, None) };
        // A wait would break a maximum of cached items, or keep items from a store or a short reserve.
        let may_wait = zone.record.max_cached.get() == usize::MAX
            && zone.record.has_keg()
            && zone.reserve_lack() == 0;
        let room = zone.arena().room();
        self.free_held(zone, |quarantine| !may_wait || quarantine.is_over(room));
    }

    /// Moves the oldest items in the quarantine of `zone` to its caches, while they are due.
    fn free_held(&self, zone: &NamedZone<P>, is_due: impl Fn(&Queue) -> bool) {
        // SAFETY: a frame that is discharged is ours, and is a live item to the zone.
        let free = |start, _| unsafe { zone.free(start) };
        discharge(&self.checker_of(zone), (is_due, || ()), free);
        self.trim_spares(zone);
    }

    /// Empties the quarantine of `zone` into its caches, for a request that it cannot serve with new
    /// items, as at its limit.
    #[inline]
    pub(super) fn lift_quarantine(&self, zone: &NamedZone<P>) {
        if debug::ON {
            self.free_held(zone, |_| true);
        }
    }

    /// Empties the quarantine of `zone` into its keg.
    #[inline]
    pub(crate) fn end_quarantine(&self, zone: &NamedZone<P>) {
        if debug::ON {
            // The zone stops counting each item under the ledger's lock. Otherwise a destroy on another
            // CPU could find it neither in quarantine nor free, and report it as in use.
            let all = (|_: &Queue| true, || zone.uncount(1));
            // SAFETY: a frame that is discharged is ours, and no lock is held by then.
            let release = |start, _| unsafe { zone.release(&[start]) };
            discharge(&self.checker_of(zone), all, release);
            self.trim_spares(zone);
        }
    }

    /// Empties the quarantines of the heap and of its managed zones. It leaves out zones with hooks
    /// unless it `runs_hooks`.
    #[inline]
    pub(super) fn end_quarantines(&self, runs_hooks: bool) {
        if !debug::ON {
            return;
        }
        let mut zones = self.zones.named_zones();
        while let Some(zone) = zones.advance() {
            if zone.record.is_managed() && (runs_hooks || !zone.record.has_hooks) {
                self.end_quarantine(&zone);
            }
        }
        // SAFETY: a frame that is discharged is ours, and was allocated with that length.
        let release = |start, len| unsafe {
            match SizeClass::of(len) {
                Some(class) => self.zones.release(class, &[start]),
                None => self.free(start, len),
            }
        };
        discharge(&self.checker(), (|_: &Queue| true, || ()), release);
    }

    /// The items in the quarantine of `zone`, or else of the size class of `size` bytes.
    pub(crate) fn quarantined(&self, zone: Option<&NamedZone<P>>, size: usize) -> usize {
        match zone {
            Some(zone) => self.checker_of(zone).locked(|_, held| Ok(held.len())),
            None => (self.checker())
                .locked(|_, held| Ok(held.frames().filter(|&len| len == size).count())),
        }
    }

    /// The bytes in quarantine whose frames are too large for a size class.
    pub(crate) fn quarantined_large(&self) -> usize {
        (self.checker()).locked(|_, held| Ok(held.frames().filter(|&len| len > MAX_SIZE).sum()))
    }
}

/// With the `debug` feature.
#[cfg(feature = "debug")]
impl<P: Platform, S: Source, const CPUS: usize> super::HeapOn<P, S, CPUS> {
    /// Now, for [`live_items`](Self::live_items).
    pub fn moment(&self) -> debug::Moment {
        self.core.ledger.moment::<P>()
    }

    /// The blocks and zones' items that were allocated `during` that time and are live now: `..`
    /// for all, `before..after` for what the code between two moments has left behind.
    pub fn live_items(
        &self,
        during: impl core::ops::RangeBounds<debug::Moment>,
    ) -> debug::LiveItems<'_, P> {
        self.core.ledger.live_items(during)
    }

    /// Fails the requests to this heap and its zones that `plan` picks, from now on. Returns how
    /// many the plan before it failed.
    pub fn inject_failures(&self, plan: debug::Failures) -> u64 {
        self.core.ledger.inject_failures::<P>(plan)
    }
}
