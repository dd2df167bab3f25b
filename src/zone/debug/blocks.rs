//! The heap's blocks, with the feature on. A block has exactly the size that was asked for.

use core::alloc::Layout;
use core::ptr::NonNull;

use super::entry::{Facts, Home, State};
use super::frame::Frame;
use super::ledger::Clerk;
use super::quarantine::{MOST_ITEMS, Queue};
use crate::extent::{QUANTUM, Release};
use crate::platform::{Fault, Platform};
use crate::size_class::{self, SizeClass};
use crate::zone::{AllocFlags, HeapView};

impl<'a, P: Platform> HeapView<'a, P> {
    /// The clerk of the heap's blocks.
    pub(super) fn clerk(&self) -> Clerk<'a, P> {
        Clerk {
            view: *self,
            home: Home::Large,
            name: Fault::HEAP,
            extents: &self.shared.extents,
            quarantine: None,
        }
    }

    /// Allocates a framed block of `layout`.
    pub(crate) fn alloc_framed(&self, layout: Layout, zeroed: bool) -> Option<NonNull<u8>> {
        size_class::check_cpu::<P>();
        let (size, align) = (layout.size(), layout.align().max(8));
        let class = SizeClass::of(Frame::new(size, align, align).len)
            .filter(|class| class.align() >= align);
        let Frame { front, len } = Frame::new(size, align, QUANTUM);
        let len = class.map_or(len, SizeClass::size);
        if self.is_doomed(Fault::HEAP) {
            class.inspect(|&class| self.class(class).count_failure());
            return None;
        }
        // SAFETY: the frame is ours and has `len` bytes, and a class's free items are poisoned.
        unsafe {
            let start = if let Some(class) = class {
                let start = self.class(class).alloc(AllocFlags::empty()).ok()?;
                self.clerk()
                    .or_fatal(Frame { front, len }.check_poison(start));
                start
                    .add(front)
                    .write_bytes(0, if zeroed { size } else { 0 });
                start
            } else {
                let block = self.alloc_block(Layout::from_size_align(len, align).ok()?, true)?;
                if zeroed {
                    block.zero(len);
                }
                block.start
            };
            let facts = Facts {
                item: start.add(front),
                home: class.map_or(Home::Large, Home::Class),
                size,
                len,
                poisoned: true,
            };
            Some(self.clerk().enter(start, facts))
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
        // SAFETY: by the caller's promise.
        unsafe { self.clerk().hold(block, size) };
        let room = self.memory().room();
        while self.discharge_block(&|queue| queue.is_over(room), true) {}
    }

    /// Moves `block` to a new one of `new`, always, so that stale pointers to it are caught.
    ///
    /// # Safety
    ///
    /// If it is a live block of this heap and is moved, it is not used again.
    pub(crate) unsafe fn move_framed(
        &self,
        block: NonNull<u8>,
        size: usize,
        new: Layout,
    ) -> Option<NonNull<u8>> {
        let kept = self.framed_size(block, Some(size)).min(new.size());
        let moved = self.alloc_framed(new, false)?;
        // SAFETY: both blocks are live and have `kept` bytes, and by the caller's promise.
        unsafe {
            moved.copy_from_nonoverlapping(block, kept);
            self.free_framed(block, Some(size));
        }
        Some(moved)
    }

    /// Lets the oldest block out of quarantine if it is `due`, to a bucket if it may be `cached`.
    /// Says whether it did.
    fn discharge_block(&self, due: &dyn Fn(&Queue) -> bool, cached: bool) -> bool {
        let Some((start, Facts { home, len, .. })) = self.clerk().discharge(due, &|| ()) else {
            return false;
        };
        // SAFETY: the frame is ours, and goes back to where it came from.
        unsafe {
            match home {
                Home::Class(class) if cached => self.class(class).free(start),
                Home::Class(class) => self.class(class).free_uncached(start),
                _ => {
                    let mut ranges = self.shared.extents.lock::<P>();
                    ranges.large -= len;
                    let freed = ranges.free(start.addr().get(), len);
                    drop(ranges);
                    self.clerk().or_fatal(freed);
                    if cached && len >= self.memory().policy().huge {
                        self.memory().shrink(Release::ALL);
                    }
                }
            }
        }
        true
    }

    /// Empties the heap's quarantine, for a reclaim.
    pub(in crate::zone) fn end_quarantine(&self) {
        // Bounded, since other CPUs may go on freeing.
        (0..2 * MOST_ITEMS).all(|_| self.discharge_block(&|_| true, false));
    }

    /// The bytes in quarantine that are in no size class.
    pub(crate) fn large_in_quarantine(&self) -> usize {
        self.with_book(|book| book.quarantine.tally(Home::Large).1)
    }
}
