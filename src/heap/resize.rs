//! Resizing a block: where it is if that can be done, and otherwise by moving it.

use core::alloc::Layout;
use core::ptr::NonNull;

use super::Core;
use super::route::Route;
use crate::extent::{self, Purpose, Ranges, Source};
use crate::platform::fault::BadFree;
use crate::platform::{Fault, FaultKind, Platform};
use crate::policy;
use crate::reclaim::Effort;
use crate::zone::AllocFlags;

/// A live block, and what it is to become.
#[derive(Clone, Copy)]
pub(super) struct Resize {
    /// The block.
    block: NonNull<u8>,
    /// Its route.
    old: Route,
    /// The route that it is to have.
    new: Route,
    /// The alignment that it was asked to have.
    align: usize,
    /// What may be done to find room.
    flags: AllocFlags,
}

impl Resize {
    /// The request to resize `block` from `old` to `new`.
    #[inline]
    pub(super) fn new(block: NonNull<u8>, old: Layout, new: Layout, flags: AllocFlags) -> Self {
        Self {
            block,
            old: Route::of(old),
            new: Route::of(new),
            align: new.align(),
            flags,
        }
    }
}

/// Where a block is after a resize.
pub(super) enum Resized {
    /// It is here, with its contents.
    Done(NonNull<u8>),
    /// This is a new block. The caller copies the contents, and frees the old one.
    MoveTo(NonNull<u8>),
}

/// The safety contract of each method: the request's block is live, and is the caller's. What is
/// cut off is not used again, and neither is the old place of a block that is `Done` elsewhere.
#[allow(clippy::missing_safety_doc, reason = "see above")]
impl<P: Platform, S: Source> Core<P, S> {
    /// Finds room for a block's new size. That cannot fail if it is smaller. It first corrects the
    /// request's old size, since a block from a shelf may be longer than its layout.
    #[inline]
    pub(super) unsafe fn resize(&self, request: &mut Resize) -> Option<Resized> {
        if let Route::Large(size) = &mut request.old {
            // SAFETY: the caller promises that the block is live.
            *size = unsafe { self.true_len(request.block, *size) }.unwrap_or(*size);
        }
        let Resize {
            block,
            old,
            new,
            align,
            flags,
        } = *request;
        let grows = new.size() > old.size();
        // SAFETY: the caller promises that the request's block is live and its own, and gives up
        // whatever is cut off or moved from.
        unsafe {
            if old == new || self.resize_in_place(request, Effort::Usual) {
                Some(Resized::Done(block))
            } else if policy::grows_in_ranges(old.size(), new.size())
                && let Some(moved) = self.take_large(new, new.usual_align(align), true)
            {
                Some(Resized::MoveTo(moved.start))
            } else if let Some(moved) = self.take(new, align, flags) {
                Some(Resized::MoveTo(moved.start))
            } else if grows {
                self.grow_in_shortage(request)
            } else {
                self.shrink_where_it_is(request);
                Some(Resized::Done(block))
            }
        }
    }

    /// Resizes a block in place, if it is in no slab, and has room. Unless the `effort` is the
    /// utmost, it must also have its new class's alignment.
    #[inline(never)]
    unsafe fn resize_in_place(&self, request: &Resize, effort: Effort) -> bool {
        let (address, old, new) = (
            request.block.addr().get(),
            request.old.size(),
            request.new.size(),
        );
        let aligned = effort == Effort::Utmost || address & (request.new.usual_align(1) - 1) == 0;
        // SAFETY: the block is live, and the caller gives up what is cut off.
        unsafe {
            if !(aligned && self.extents().may_resize(address, old, new > old)) {
                return false;
            }
            let mut ranges = self.extents().lock::<P>();
            let resized = ranges.resize(address, old, new);
            if resized {
                self.recount(&ranges, request);
                drop(ranges);
                // A block that has shrunk may no longer deserve a chunk to itself.
                self.keep_alone(request.block, old.max(new), new);
            }
            resized
        }
    }

    /// Moves a block that was resized in place from its old route's counter to its new one's.
    #[inline(never)]
    fn recount(&self, ranges: &Ranges, request: &Resize) {
        let ((from, less), (to, more)) = (self.tally(request.old), self.tally(request.new));
        from.sub(ranges, less);
        to.add(ranges, more);
    }

    /// Shrinks a block for which there is no other place.
    ///
    /// A slab's item cannot be cut, so it stays as it is. It will be freed to the smaller class, and
    /// the address map then names its true one.
    #[cold]
    unsafe fn shrink_where_it_is(&self, request: &Resize) {
        // SAFETY: the caller promises that the request's block is live and its own, and gives up
        // whatever is cut off or moved from.
        let actual = unsafe {
            if self.resize_in_place(request, Effort::Utmost) {
                return;
            }
            self.route_of(request.block)
        };
        match (actual, request.old, request.new) {
            (Route::Class(actual), Route::Class(old), Route::Class(new)) if actual >= old => {
                if !request.flags.contains(AllocFlags::SIZELESS) {
                    self.zones.class(new).expect_shrunk_item();
                }
                if actual > old {
                    self.zones.class(old).forget_shrunk_item();
                }
            }
            _ => BadFree(FaultKind::WrongSize, request.block.addr().get()).report::<P>(Fault::HEAP),
        }
    }

    /// Goes on with a block that has found no room to grow.
    #[cold]
    unsafe fn grow_in_shortage(&self, request: &Resize) -> Option<Resized> {
        let Resize {
            block,
            old,
            new,
            align,
            flags,
        } = *request;
        let place = block.addr().get()..block.addr().get() + extent::padded(old.size());
        let need = new.need(align, Purpose::Growing(place));
        // SAFETY: the caller promises that the request's block is live and its own, and gives up
        // whatever is cut off or moved from.
        let resized = self
            .shortage(self.memory(), need.as_ref()?, flags)
            .find_map(|effort| unsafe {
                if self.resize_in_place(request, effort) {
                    Some(Resized::Done(block))
                } else if let Some(moved) = self.take_again(new, align, effort, true) {
                    Some(Resized::MoveTo(moved.start))
                } else if effort == Effort::Utmost {
                    self.slide_down(request).map(Resized::Done)
                } else {
                    None
                }
            });
        if resized.is_none() {
            self.count_failure(new);
        }
        resized
    }

    /// Grows a block into the free ranges on both sides of it, if they are enough.
    #[inline(never)]
    unsafe fn slide_down(&self, request: &Resize) -> Option<NonNull<u8>> {
        let (block, old, new) = (request.block, request.old.size(), request.new.size());
        // SAFETY: the block is the caller's. Once grown it covers both places, so the copy needs no
        // lock, and what is cut off afterwards has been copied from.
        unsafe {
            let (start, len) = self.extents().lock::<P>().grow_downwards(
                (block.addr().get(), old),
                new,
                request.align,
            )?;
            let moved = extent::pointer(start);
            moved.copy_from(block, old);
            let mut ranges = self.extents().lock::<P>();
            let cut = ranges.resize(start, len, new);
            debug_assert!(cut);
            self.recount(&ranges, request);
            Some(moved)
        }
    }
}
