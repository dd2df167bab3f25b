//! The heap's blocks, with the `debug` feature. A block has exactly the size that was asked for.

use core::alloc::Layout;
use core::ptr::NonNull;

use super::Core;
use super::route::Route;
use crate::debug::{self, Clerk, Facts, Frame, Home, Queue, State};
use crate::extent::Source;
use crate::platform::{Fault, Platform};
use crate::policy::QUARANTINE;
use crate::zone::{AllocFlags, AnyZone};

impl<P: Platform, S: Source> Core<P, S> {
    /// The clerk of the heap's blocks.
    pub(super) fn clerk(&self) -> Clerk<'_, P> {
        self.ledger.of_heap(self.extents())
    }

    /// Allocates a framed block of `layout`.
    pub(super) fn alloc_framed(&self, layout: Layout, flags: AllocFlags) -> Option<NonNull<u8>> {
        let (size, align, clerk) = (layout.size(), layout.align().max(8), self.clerk());
        let Frame { front, len } = Frame::new(size, align, 8);
        let route = Route::of(Layout::from_size_align(len, align).ok()?);
        let frame = Layout::from_size_align(route.size(), align).ok()?;
        let class = match route {
            Route::Class(class) => Some(class),
            Route::Large(_) => None,
        };
        if !flags.contains(AllocFlags::WAIT) && clerk.is_doomed(Fault::HEAP) {
            self.count_failure(route);
            return None;
        }
        // SAFETY: the frame is ours and has its route's size, and a class's free items are poisoned.
        unsafe {
            let start = if class.is_some() {
                let start = self.alloc_by_route(frame, flags - AllocFlags::ZERO)?;
                clerk.or_fatal(
                    Frame {
                        front,
                        len: frame.size(),
                    }
                    .check_poison(start),
                );
                if flags.contains(AllocFlags::ZERO) {
                    start.add(front).write_bytes(0, size);
                }
                start
            } else {
                self.alloc_by_route(frame, flags)?
            };
            let facts = Facts {
                item: start.add(front),
                home: class.map_or(Home::Large, Home::Class),
                size,
                len: frame.size(),
                poisoned: true,
            };
            Some(clerk.enter(start, facts))
        }
    }

    /// The size of `block`, which is checked as if it were being freed with `size`.
    pub(super) fn framed_size(&self, block: NonNull<u8>, size: Option<usize>) -> usize {
        self.clerk().verify(block, size, State::Live).1
    }

    /// Frees `block`, of `size` bytes if that is given.
    ///
    /// # Safety
    ///
    /// If it is a live block of this heap, it is not used again.
    pub(super) unsafe fn free_framed(&self, block: NonNull<u8>, size: Option<usize>) {
        // SAFETY: the caller gives the block up.
        unsafe { self.clerk().hold(block, size) };
        let room = self.extents().room();
        while self.discharge_block(&|queue| queue.is_over(room), true) {}
    }

    /// Moves `block` to a new one of `new`, so that stale pointers to it are caught. Only a block
    /// that shrinks when there is no memory stays where it is.
    ///
    /// # Safety
    ///
    /// If it is a live block of this heap and is moved, it is not used again, nor is what is cut off.
    pub(super) unsafe fn move_framed(
        &self,
        block: NonNull<u8>,
        size: usize,
        new: Layout,
        flags: AllocFlags,
    ) -> Option<NonNull<u8>> {
        let kept = self.framed_size(block, Some(size)).min(new.size());
        // SAFETY: both blocks are live and have `kept` bytes, and the caller gives up the old one.
        unsafe {
            match self.alloc_framed(new, flags) {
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

    /// Lets the oldest block out of quarantine if it is `due`, to a bucket if it may be `cached`.
    /// Says whether it did.
    fn discharge_block(&self, due: &dyn Fn(&Queue) -> bool, cached: bool) -> bool {
        let Some((start, Facts { home, len, .. })) = self.clerk().discharge(due, &|| ()) else {
            return false;
        };
        // SAFETY: the frame is ours, and goes back to where it came from.
        unsafe {
            match (home, cached) {
                (Home::Class(class), true) => self.free_by_route(start, Route::Class(class)),
                (Home::Class(class), false) => self.zones.class(class).put_uncached(start),
                (_, true) => self.free_by_route(start, Route::Large(len)),
                (_, false) => self.free_large(start, len),
            }
        }
        true
    }

    /// Empties the quarantines of the heap and of its managed zones, if the feature is on. Says
    /// whether they held anything.
    #[inline]
    pub(super) fn end_quarantines(&self) -> bool {
        let mut any = false;
        if debug::ON {
            let mut zones = self.zones.named_zones();
            while let Some(zone) = zones.advance() {
                any |= zone.record.is_managed() && self.end_quarantine(&zone);
            }
            // Bounded, since other CPUs may go on freeing.
            any |= (0..2 * QUARANTINE)
                .take_while(|_| self.discharge_block(&|_| true, false))
                .count()
                > 0;
        }
        any
    }
}
