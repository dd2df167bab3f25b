//! Single frames: the hits, and the misses that fill and empty a CPU's buckets.

use core::cell::Cell;
use core::iter;
use core::ops::Range;

use super::atomic::{clear_bits, set_bits};
use super::buckets::{Kind, OwnBuckets};
use super::pressure::LastResort;
use super::request::Shape;
use super::span::{State, bit, overlap};
use super::spans::Among;
use super::state::{Allocator, Books};
use super::{FrameError, Request};
use crate::core::pinned;
use crate::platform::Platform;
use crate::platform::lock::Locked;
use crate::platform::sync::{AtomicUsize, Gauge};

/// The freed frames that the buckets of one kind take: those that a search for that kind had passed
/// when it last chose a block. Any other would be a worse place than the tree has, or lie among
/// frames of the other kind, so it is not handed out again at once.
///
/// It is written under the lock. A stale value only affects which frame is handed out next.
pub(super) struct Reusable {
    /// The first frame.
    start: Gauge,
    /// How many there are.
    len: Gauge,
}

impl Reusable {
    /// No frames.
    pub(super) const fn new() -> Self {
        Self {
            start: Gauge::new(0),
            len: Gauge::new(0),
        }
    }

    /// Whether it has `frame`.
    #[inline(always)]
    fn contains(&self, frame: u64) -> bool {
        frame.wrapping_sub(self.start.get() as u64) < self.len.get() as u64
    }

    /// The frames.
    fn get(&self) -> Range<u64> {
        let start = self.start.get() as u64;
        start..start + self.len.get() as u64
    }

    /// Changes the frames. Every free reads them, so a store that changes nothing is skipped: it
    /// would take the cache line from the other CPUs.
    fn set(&self, frames: Range<u64>) {
        if self.get() != frames {
            let [start, end] =
                [frames.start, frames.end].map(|n| n.try_into().unwrap_or(usize::MAX));
            self.start.set(start);
            self.len.set(end - start);
        }
    }
}

impl<P: Platform> Allocator<P> {
    /// Allocates a frame from the ordinary or the lasting bucket, and returns its number.
    #[inline(always)]
    pub(super) fn alloc_one(&self, kind: Kind, last_resort: LastResort) -> Result<u64, FrameError> {
        let entry = self.pop(kind);
        // This is `take_one`, written out. Only so does x86 get a `btr`, and not a loop of exchanges.
        if let Some(frame) = entry
            && let Some((_, word)) = self.spans.find_word(frame)
            && clear_bits::<P>(word, bit(frame)) & bit(frame) != 0
        {
            return Ok(frame);
        }
        (self.alloc_miss(kind, entry, last_resort)).ok_or(FrameError::OutOfFrames)
    }

    /// Takes `frame`, if it is free and its span is found.
    fn take_one(&self, frame: u64) -> bool {
        let word = self.spans.find_word(frame);
        word.is_some_and(|(_, word)| clear_bits::<P>(word, bit(frame)) & bit(frame) != 0)
    }

    /// Allocates a frame after a hit has failed. Either the bucket was empty or out of reach, or
    /// the hit popped `entry` and could not take its frame.
    #[cold]
    #[inline(never)]
    fn alloc_miss(&self, kind: Kind, entry: Option<u64>, last_resort: LastResort) -> Option<u64> {
        if let Some(frame) = self.alloc_from_bucket(kind, entry) {
            return Some(frame);
        }
        let run = self.alloc_from_tree(Request::single(kind), last_resort);
        Some(run.ok()?.start)
    }

    /// Takes `entry` or a frame of this CPU's bucket, which it fills if that is empty.
    #[inline(never)] // Its stack and that of a shortage then do not add up.
    fn alloc_from_bucket(&self, kind: Kind, entry: Option<u64>) -> Option<u64> {
        let (frame, due) = pinned::<P, _>(|| {
            let mut books = self.lock();
            // SAFETY: this closure is pinned, and the books are ours.
            let own = unsafe { self.own_buckets(&books) };
            let entries = iter::from_fn(|| own.as_ref()?.pop(kind));
            let mut frame = entry.into_iter().chain(entries).find(|&frame| {
                let taken = self.take_one(frame);
                // A stale entry leaves its bucket, and no frame is taken.
                books.spare += i64::from(!taken);
                taken
            });
            if let (None, Some(own)) = (frame, own) {
                self.drain(&mut books, &own);
                (books, frame) = self.refill(books, &own, kind);
            }
            (frame, self.publish(&mut books))
        });
        due.run();
        frame
    }

    /// Takes a frame for the caller, and fills the empty bucket with those after it. They come from
    /// the block that this CPU holds, while that is [`Reusable`], and else from the best one.
    fn refill<'a>(
        &'a self,
        mut books: Locked<'a, Books, P>,
        own: &OwnBuckets<P>,
        kind: Kind,
    ) -> (Locked<'a, Books, P>, Option<u64>) {
        let (held, reusable) = (
            &own.buckets.held[kind as usize],
            &self.reusable[kind as usize],
        );
        let (mut within, shape) = (reusable.get(), Shape::single(kind));
        loop {
            if let Some((span, first)) = held.get() {
                let frames = overlap(&span.block(first), &within);
                while let Some(frame) = span.lowest(State::Free, frames.clone()) {
                    if self.take_one(frame) {
                        books.spare -= 1 + own.fill(kind, span, frame..frames.end) as i64;
                        return (books, Some(frame));
                    }
                }
                span.set_held(first, false);
            }
            held.set(None);
            let first;
            (books, first) = self.place(books, &shape, Among::Free);
            let Some((first, span)) = first.and_then(|at| Some((at, self.spans.find(at)?))) else {
                return (books, None);
            };
            let block = span.block(first);
            span.set_held(first, true);
            held.set(Some((span, first)));
            within = (self.tiers().find(|tier| tier.start <= first)).unwrap_or_default();
            match kind {
                Kind::Lasting => within.start = within.start.max(block.start),
                _ => within.end = within.end.min(block.end),
            }
            reusable.set(within.clone());
        }
    }

    /// Shows the tree the frames in all CPUs' buckets, so that a search finds every free frame. It
    /// waits for no other CPU, and takes nothing from its buckets.
    #[inline(never)] // Its stack and that of the next search then do not add up.
    pub(super) fn reveal_cached(&self) {
        let buckets = self.lock().buckets;
        for cpu in buckets.iter().filter(|cpu| cpu.len() > 0) {
            self.show_each(&mut self.lock(), cpu.frames());
        }
    }

    /// Takes from every CPU the blocks that it holds, and returns whether there were any.
    #[cold]
    pub(super) fn release_blocks(books: &Books) -> bool {
        let held = (books.buckets.iter().flat_map(|cpu| &cpu.held)).filter_map(Cell::take);
        let mut were_any = false;
        for (span, frame) in held {
            span.set_held(frame, false);
            were_any = true;
        }
        were_any
    }

    /// Empties the outgoing bucket into the tree.
    fn drain(&self, books: &mut Books, own: &OwnBuckets<P>) {
        let frames = own.drain();
        books.spare += frames.len() as i64;
        self.show_each(books, frames);
    }

    /// Shows the tree each of `frames` that is free.
    #[inline]
    fn show_each(&self, _locked: &mut Books, frames: impl Iterator<Item = u64>) {
        let mut shown = 0..0;
        for frame in frames {
            if !shown.contains(&frame)
                && let Some(span) = self.spans.find(frame)
                && span.is_free(frame)
            {
                shown = span.show_free(frame..frame + 1);
            }
        }
    }

    /// Notes that frames are reaching the tree which may be better than the held blocks. Frees then
    /// follow them there, until a refill has searched again.
    pub(super) fn search_again(&self, _locked: &mut Books) {
        self.reusable.iter().for_each(|it| it.set(0..0));
    }

    /// Fills `out` with the numbers of frames from anywhere, or else takes none.
    pub(super) fn alloc_many(&self, out: &mut [u64]) -> Result<(), FrameError> {
        let (request, mut taken) = (Request::frames(out.len() as u64), 0);
        let mut attempt = || {
            // Check the total first, or a hopeless request would take every frame for a moment, and
            // make other CPUs' requests fail.
            if (out.len() - taken) as u64 > self.lock().free() {
                return None;
            }
            while taken < out.len() {
                out[taken] = self.alloc_one(Kind::Ordinary, LastResort::None).ok()?;
                taken += 1;
            }
            Some(())
        };
        if attempt().is_some() || self.persist(&request, LastResort::Hook, attempt).is_some() {
            return Ok(());
        }
        for &frame in &out[..taken] {
            // SAFETY: each of these frames was taken for this call, which fails, so the caller does
            // not get them.
            unsafe { self.free_owned(frame, 1) };
        }
        Err(self.refuse(&request, FrameError::OutOfFrames))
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
            match self.spans.find_word(frame) {
                Some((span, word)) if span.counts.is_none() => self.free_unshared(word, frame),
                _ => self.free_counted(address),
            }
        }
    }

    /// [`free_one`](Self::free_one), for a frame that has a count, or whose span was not found.
    ///
    /// # Safety
    ///
    /// As for `free_one`.
    #[inline(never)]
    unsafe fn free_counted(&self, address: u64) -> Result<(), FrameError> {
        let frame = self.frame(address)?;
        let span = self.span_of(frame)?;
        if let Some(counts) = &span.counts
            && !counts.leave::<P>(frame)
        {
            return Ok(());
        }
        // SAFETY: the caller promises to own the frame if it is in use. Either the span has no
        // counts, or `leave` found no other owner.
        unsafe { self.free_unshared(span.word(frame), frame) }
    }

    /// Frees `frame`, whose bit is in `word`.
    ///
    /// # Safety
    ///
    /// If the frame is in use, the caller is its only owner, and gives it up.
    #[inline(always)]
    unsafe fn free_unshared(&self, word: &AtomicUsize, frame: u64) -> Result<(), FrameError> {
        if set_bits::<P>(word, bit(frame)) & bit(frame) != 0 {
            return Err(FrameError::NotAllocated(self.address(frame)));
        }
        // Three calls with constant kinds, and not one with a computed kind. The CPU predicts the
        // branch, so the next request need not wait for the comparison to know which bucket changed.
        if self.reusable[Kind::Ordinary as usize].contains(frame) {
            self.cache(Kind::Ordinary, frame);
        } else if self.reusable[Kind::Lasting as usize].contains(frame) {
            self.cache(Kind::Lasting, frame);
        } else {
            self.cache(Kind::Outgoing, frame);
        }
        Ok(())
    }

    /// Puts the freed `frame` in this CPU's bucket of this `kind`, or else takes the slow path.
    #[inline(always)]
    fn cache(&self, kind: Kind, frame: u64) {
        if !self.push(kind, frame) {
            self.free_miss(kind, frame);
        }
    }

    /// Finds a place for the freed `frame`, which a hit could not put in the bucket of this `kind`.
    #[cold]
    #[inline(never)]
    fn free_miss(&self, kind: Kind, frame: u64) {
        let due = pinned::<P, _>(|| {
            let mut books = self.lock();
            // SAFETY: this closure is pinned, and the books are ours.
            let own = unsafe { self.own_buckets(&books) };
            if !own.as_ref().is_some_and(|own| own.push(kind, frame)) {
                if let Some(own) = own {
                    self.search_again(&mut books);
                    self.drain(&mut books, &own);
                }
                books.spare += 1;
                self.show_each(&mut books, iter::once(frame));
            }
            self.publish(&mut books)
        });
        due.run();
    }
}
