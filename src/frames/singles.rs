//! Single frames: the hits, and the misses that fill and empty a CPU's buckets.

use core::{iter, ptr};

use super::FrameError;
use super::buckets::{DEPTH, Guarded, Side, entry_of, frame_of};
use super::span::Span;
use super::state::{Allocator, Books};
use crate::core::{pinned, pop, push};
use crate::platform::Platform;
use crate::platform::guard::Access;
use crate::platform::sync::Ordering;

impl<P: Platform> Allocator<P> {
    /// Takes the newest entry of this CPU's bucket.
    #[inline(always)]
    fn pop(&self) -> Option<u64> {
        // SAFETY: the allocator is invariant in `P`, so its ports are used with no other platform.
        // By its invariant, a port that can be entered leads to a `Buckets`, which has a slot at
        // this offset.
        unsafe { pop::<P>(&self.ports, Side::Reuse.slot(), |_| true) }
            .map(|entry| frame_of(entry.as_ptr()))
    }

    /// Allocates a frame, and returns its number.
    #[inline(always)]
    pub(super) fn alloc_one(&self) -> Result<u64, FrameError> {
        let entry = self.pop();
        if let Some(frame) = entry
            && let Some(span) = self.spans.try_find(frame)
            && span.take_one::<P>(frame)
        {
            return Ok(frame);
        }
        self.alloc_miss(entry).ok_or(FrameError::OutOfFrames)
    }

    /// Allocates a frame after a hit has failed. Either the bucket was empty or out of reach, or
    /// the hit popped `entry` and could not take its frame.
    #[cold]
    #[inline(never)]
    fn alloc_miss(&self, entry: Option<u64>) -> Option<u64> {
        let refilled = self.with_own_buckets(|books, buckets| {
            let mut change = 0;
            let entries = iter::from_fn(|| buckets?.pop(Side::Reuse));
            let mut frame = entry.into_iter().chain(entries).find(|&frame| {
                let taken = (self.spans.find(frame)).is_some_and(|span| span.take_one::<P>(frame));
                // `spare` is free frames minus entries. A stale entry leaves its bucket and no
                // frame is taken, so `spare` rises by one.
                change += i64::from(!taken);
                taken
            });
            if let (None, Some(buckets)) = (frame, buckets) {
                change += self.relist_each(books, buckets.drain(Side::Outgoing, DEPTH));
                frame = self.refill(books, buckets, &mut change);
            }
            (frame, change)
        });
        refilled.or_else(|| {
            let mut frame = [0];
            self.alloc_scattered(&mut frame).then_some(frame[0])
        })
    }

    /// Takes a frame for the caller, and fills the empty bucket with free frames near it. Adds the
    /// resulting change of [`Books::spare`] to `change`.
    fn refill(&self, books: &mut Books, buckets: &Guarded, change: &mut i64) -> Option<u64> {
        let mut frames = [0; DEPTH];
        let held = buckets.held().take();
        let (last, found) = self.gather_for_cpu(books, held, &mut frames)?;
        let mut frames = frames[..found].iter();
        let own = (frames.by_ref().copied()).find(|&frame| last.span.take_one::<P>(frame));
        *change -= i64::from(own.is_some());
        if buckets.fill(frames.as_slice()) {
            *change -= frames.len() as i64;
        } else {
            self.relist_each(books, frames.copied());
        }
        self.relist_as(books, last, true);
        self.set_frontier(books, last);
        buckets.held().set(Some(last));
        own
    }

    /// Frees the frame at `address`, or takes one owner from it if it is shared.
    ///
    /// # Safety
    ///
    /// If the frame is in use, the caller owns it, and gives it up.
    #[inline(always)]
    pub(super) unsafe fn free_one(&self, address: u64) -> Result<(), FrameError> {
        // Rotating moves the low bits of a misaligned address to the top, which gives a number that
        // no span has. So the fast path needs no separate test of alignment.
        let frame = address.rotate_right(self.config.size.shift());
        // SAFETY: the caller promises to own the frame if it is in use. In a span without counts a
        // frame has only one owner, as `free_unshared` requires.
        unsafe {
            match self.spans.try_find(frame) {
                Some(span) if span.counts.is_none() => self.free_unshared(span, frame),
                _ => self.free_counted(address),
            }
        }
    }

    /// [`free_one`](Self::free_one), for a frame that has a count, or that the tree did not find.
    ///
    /// # Safety
    ///
    /// As for `free_one`.
    #[inline(never)]
    unsafe fn free_counted(&self, address: u64) -> Result<(), FrameError> {
        let frame = self.frame(address)?;
        let span = self
            .spans
            .find(frame)
            .ok_or(FrameError::Unmanaged(address))?;
        if let Some(counts) = &span.counts
            && !counts.leave::<P>(frame)
        {
            return Ok(());
        }
        // SAFETY: the caller promises to own the frame if it is in use. Either the span has no
        // counts, or `leave` found no other owner.
        unsafe { self.free_unshared(span, frame) }
    }

    /// Frees `frame`, which is of `span`.
    ///
    /// # Safety
    ///
    /// If the frame is in use, the caller is its only owner, and gives it up.
    #[inline(always)]
    unsafe fn free_unshared(&self, span: &Span, frame: u64) -> Result<(), FrameError> {
        if !span.free_one::<P>(frame) {
            return Err(FrameError::NotAllocated(self.address(frame)));
        }
        // Two calls with constant sides, and not one with a computed side. The CPU predicts the
        // branch, so the next request need not wait for the comparison to know which slot changed.
        if frame >= self.frontier() {
            self.push(Side::Reuse, frame);
        } else {
            self.push(Side::Outgoing, frame);
        }
        Ok(())
    }

    /// Puts the freed `frame` in this CPU's bucket on the given `side`, or else takes the slow
    /// path.
    #[inline(always)]
    fn push(&self, side: Side, frame: u64) {
        // SAFETY: the allocator is invariant in `P`, so its ports are used with no other platform.
        // By its invariant, a port that can be entered leads to a `Buckets`, which has a slot at
        // this offset. An entry is not a real item, but nothing dereferences it.
        let push = |entry| unsafe { push::<P>(&self.ports, side.slot(), entry) };
        if !entry_of(frame).is_some_and(push) {
            self.free_miss(frame, side);
        }
    }

    /// Makes room in the bucket on the given `side`, and puts the freed `frame` there. If it cannot
    /// go in a bucket, its block is relisted instead.
    #[cold]
    #[inline(never)]
    fn free_miss(&self, frame: u64, side: Side) {
        // Half of the bucket for reuse is kept, in case the next call is an allocation.
        let most = match side {
            Side::Reuse => DEPTH / 2,
            Side::Outgoing => DEPTH,
        };
        self.with_own_buckets(|books, buckets| {
            let drained = buckets.map_or(0, |it| self.relist_each(books, it.drain(side, most)));
            if buckets.is_some_and(|it| it.push(side, frame)) {
                return ((), drained);
            }
            ((), drained + self.relist_each(books, iter::once(frame)))
        });
    }

    /// Runs `work` under the lock. It gets this CPU's buckets, unless the CPU has none or a hit is
    /// using them. `work` returns its result and the change of [`Books::spare`].
    fn with_own_buckets<R>(
        &self,
        work: impl FnOnce(&mut Books, Option<&Guarded>) -> (R, i64),
    ) -> R {
        let (result, due) = pinned::<P, _>(|| {
            let port = P::Guard::attach::<P>(&self.ports);
            let books = &mut *self.slow.books.lock::<P>();
            let own = port.and_then(|port| {
                let offset = ptr::from_ref(port).addr() - self.ports.by_cpu.as_ptr().addr();
                let buckets = books.buckets.get(offset / size_of_val(port))?;
                if !port.try_enter_locked::<P>() {
                    P::Guard::collided::<P>(&self.ports);
                    return None;
                }
                // INVARIANT: these buckets have the port's number. Relaxed: hits read these under
                // the guard, and the lock orders this after the buckets were made.
                (port.gate).store(ptr::from_ref(buckets).cast_mut().cast(), Ordering::Relaxed);
                // SAFETY: `buckets` has the port's number. The port's guard and the allocator's
                // lock were both taken above, and are held until `work` has returned.
                Some((port, unsafe { Guarded::new(buckets) }))
            });
            let (result, change) = work(books, own.as_ref().map(|(_, buckets)| buckets));
            if let Some((port, _)) = own {
                // SAFETY: `own` is `Some` only if `try_enter_locked` took this port's guard.
                unsafe { P::Guard::leave(port) };
            }
            (result, self.account(books, change))
        });
        due.run();
        result
    }
}
