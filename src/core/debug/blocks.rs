//! The heap's blocks, with the `debug` feature. A block has exactly the size that was asked for.

use core::alloc::Layout;
use core::ptr::NonNull;

use super::quarantine::QUARANTINE;
use crate::core::debug::{self, Caller, Clerk, Discharged, ENTRY_LAYOUT, ENTRY_SIZE};
use crate::core::debug::{Facts, Frame, Home, Queue, Site, State};
use crate::core::size_class::SizeClass;
use crate::core::source::Source;
use crate::core::{AllocFlags, Core, block_len};
use crate::platform::fault::no_unwind;
use crate::platform::{Fault, Platform};

impl<P: Platform, S: Source> Core<P, S> {
    /// The clerk of the heap's blocks.
    pub(crate) fn clerk(&self) -> Clerk<'_, P> {
        self.ledger.of_heap(self.arena())
    }

    /// Allocates a framed block of `layout`, for a request from `site`.
    #[inline(always)]
    pub(crate) fn alloc_framed(
        &self,
        layout: Layout,
        flags: AllocFlags,
        site: Site,
    ) -> Option<NonNull<u8>> {
        if !self.may_miss(flags, None) {
            return None;
        }
        let caller = Caller::new::<P>(site);
        no_unwind(|| self.frame_block(layout, flags, &caller))
    }

    /// Allocates a frame for a block of `layout` and lists it, unless the request is to fail.
    #[inline(never)]
    fn frame_block(
        &self,
        layout: Layout,
        flags: AllocFlags,
        caller: &Caller,
    ) -> Option<NonNull<u8>> {
        let (size, align, clerk) = (layout.size(), layout.align().max(8), self.clerk());
        let mut frame = Frame::new(size, align, 8);
        // A miss reuses a cached frame only if its length is a multiple of the alignment.
        let padded = Layout::from_size_align(frame.len, align)
            .ok()?
            .pad_to_align();
        frame.len = block_len(padded.size());
        let whole = Layout::from_size_align(frame.len, align).ok()?;
        let refuse = || {
            self.count_failure(frame.len);
            None
        };
        if !flags.contains(AllocFlags::WAIT) && clerk.is_doomed(Fault::HEAP) {
            return refuse();
        }
        let apart = if frame.holds_entry() {
            None
        } else {
            Some(self.alloc_metadata(ENTRY_LAYOUT, flags).or_else(refuse)?)
        };
        let home = SizeClass::of(frame.len).map_or(Home::Large, Home::Class);
        let Some(start) = self
            .alloc_at_once(whole, flags)
            .or_else(|| self.persist(whole, flags))
        else {
            if let Some(entry) = apart {
                // SAFETY: the block was allocated above with this size, and nobody has seen it.
                unsafe { self.arena().free_metadata::<P>(entry, ENTRY_SIZE) };
            }
            return None;
        };
        // SAFETY: the frame and any block for its entry are fresh, and the item lies within the
        // frame. A size class keeps its free frames poisoned, by `debug::class_life`.
        unsafe {
            let item = start.add(frame.front);
            if home != Home::Large {
                clerk.or_fatal(frame.check_poison(start));
            }
            if flags.contains(AllocFlags::ZERO) {
                item.write_bytes(0, size);
            }
            let facts = Facts {
                item,
                home,
                size,
                frame,
                poisoned: true,
            };
            Some(clerk.enter(apart.unwrap_or(start), facts, caller))
        }
    }

    /// The size of `block`, which is checked as if it were being freed with `size`.
    pub(crate) fn framed_size(&self, block: NonNull<u8>, size: Option<usize>) -> usize {
        self.clerk().verify(block, size, State::Live).1
    }

    /// Frees `block`, of `size` bytes if that is given.
    ///
    /// # Safety
    ///
    /// If it is a live block of this heap, it is not used again.
    pub(crate) unsafe fn free_framed(&self, block: NonNull<u8>, size: Option<usize>) {
        // SAFETY: the caller does not use the block again if it is live, which `hold` checks.
        unsafe { self.clerk().hold(block, size) };
        let room = self.arena().room();
        while self.discharge_block(&|queue| queue.is_over(room), true) {}
    }

    /// Moves `block` to a new one of `new`, so that stale pointers to it are caught. Only a block
    /// that shrinks when there is no memory stays where it is.
    ///
    /// # Safety
    ///
    /// If it is a live block of this heap and is moved, it is not used again, nor is what is cut off.
    #[inline(always)]
    pub(crate) unsafe fn move_framed(
        &self,
        block: NonNull<u8>,
        size: usize,
        new: Layout,
        flags: AllocFlags,
    ) -> Option<NonNull<u8>> {
        let kept = self.framed_size(block, Some(size)).min(new.size());
        // SAFETY: `framed_size` found the old block live, and the new one is fresh, so they are
        // distinct and have `kept` bytes each. The caller gives up the old block, or its tail.
        unsafe {
            match self.alloc_framed(new, flags, Site::UNKNOWN) {
                Some(moved) => {
                    moved.copy_from_nonoverlapping(block, kept);
                    self.free_framed(block, Some(size));
                    Some(moved)
                }
                None if kept == new.size() => {
                    self.clerk().shorten(block, size, kept);
                    Some(block)
                }
                None => None,
            }
        }
    }

    /// Frees the oldest block in quarantine if it is `due`, and says whether it did. The block goes
    /// to a bucket if it may be `cached`, and otherwise straight to its slab or the free ranges.
    fn discharge_block(&self, due: &dyn Fn(&Queue) -> bool, cached: bool) -> bool {
        let Some(Discharged {
            start,
            entry,
            home,
            len,
        }) = self.clerk().discharge(due, &|| ())
        else {
            return false;
        };
        // SAFETY: `discharge` hands over the frame and any block of its entry. `home` and `len` are
        // what `frame_block` allocated the frame as.
        unsafe {
            if let Some(entry) = entry {
                self.arena().free_metadata::<P>(entry, ENTRY_SIZE);
            }
            match (home, cached) {
                (Home::Class(class), false) => self.zones.release(class, &[start]),
                _ => self.free(start, len),
            }
        }
        true
    }

    /// Empties the quarantines of the heap and of its managed zones, if the feature is on. It
    /// leaves out zones with hooks unless it `runs_hooks`.
    #[inline]
    pub(crate) fn end_quarantines(&self, runs_hooks: bool) {
        if debug::ON {
            let mut zones = self.zones.named_zones();
            while let Some(zone) = zones.advance() {
                if zone.record.is_managed() && (runs_hooks || !zone.record.has_hooks) {
                    self.end_quarantine(&zone);
                }
            }
            // Bounded, since other CPUs may go on freeing.
            (0..2 * QUARANTINE).find(|_| !self.discharge_block(&|_| true, false));
        }
    }
}
