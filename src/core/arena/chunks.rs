//! Borrowing from a source, mostly in chunks, and giving back. The source is called with no lock
//! held.

use core::alloc::Layout;
use core::ptr::NonNull;

use super::ranges::Free;
use super::walk::Cursor;
use super::{Answer, Arena};
use crate::core::region::map::LEAF;
use crate::core::region::{Origin, Region, Window, pointer};
use crate::core::size_class::{self, QUANTUM};
use crate::core::source::{Mask, PAGE, Policy, Source, SourceError};
use crate::platform::Platform;
use crate::platform::fault::no_unwind;

/// Shorter free ranges are not worth a call of [`Source::discard`].
const SMALLEST_DISCARD: usize = 64 << 10;

/// What a request lacks.
#[derive(Clone, Copy)]
pub(crate) struct Need {
    /// Its block.
    pub(crate) block: Layout,
    /// The length that the block has now, if it is growing, and otherwise 0.
    pub(crate) grows_from: usize,
}

impl From<Layout> for Need {
    fn from(block: Layout) -> Self {
        Self {
            block,
            grows_from: 0,
        }
    }
}

/// The layout of a chunk of `size` bytes.
fn chunk_layout(size: usize) -> Result<Layout, SourceError> {
    let layout = size
        .checked_next_multiple_of(PAGE)
        .map(|size| Layout::from_size_align(size, QUANTUM));
    layout.and_then(Result::ok).ok_or(SourceError::TooLarge)
}

/// The layout of the smallest chunk that is sure to hold a block of `need`.
pub(crate) fn chunk_for(need: Layout) -> Result<Layout, SourceError> {
    let bytes = need.size() + need.align().max(QUANTUM);
    chunk_layout(Region::len_for(bytes).ok_or(SourceError::TooLarge)?)
}

impl Arena {
    /// Whether it has borrowed anything.
    pub(crate) fn has_chunks(&self) -> bool {
        self.on_loan.get() > 0
    }

    /// Whether so little is free that the caches would soon hold it all again.
    pub(crate) fn is_nearly_spent(&self) -> bool {
        self.free.get() < self.on_loan.get() / 8
    }

    /// Whether a block of `layout`, whose size is whole quanta, could be had if everything were freed,
    /// and `others` bytes besides.
    #[inline(never)] // Its frame would lie on the stack under every step of a shortage.
    pub(crate) fn could_ever_hold<P: Platform>(
        &self,
        layout: Layout,
        others: usize,
        source: &(impl Source + ?Sized),
    ) -> bool {
        /// No source lends more: half of what most 64-bit CPUs can address, or else half of all
        /// addresses.
        const ADDRESSABLE: usize = usize::MAX >> if usize::BITS >= 64 { 17 } else { 1 };
        let (mut fits, mut room) = match source.pages() {
            Some(pages) => (
                pages.could_lend(layout),
                Window::room_in(pages.total(), pages.page_size()),
            ),
            None if Policy::of(source).lends => (
                chunk_for(layout).is_ok_and(|chunk| chunk.size() <= ADDRESSABLE),
                ADDRESSABLE,
            ),
            None => (false, 0),
        };
        self.for_each_region::<P>(&mut |_, region| {
            if region.window().is_none() {
                let (start, len) = (region.first, region.top.get() - region.first);
                fits |= Free { start, len }
                    .place(layout.size(), layout.align())
                    .is_some();
                room = room.saturating_add(len);
            }
        });
        fits && layout.size().saturating_add(others) <= room
    }

    /// Borrows memory in which the block of `need` fits.
    #[inline(never)]
    pub(crate) fn borrow<P: Platform, S: Source + ?Sized>(
        &self,
        source: &S,
        need: &Need,
    ) -> Result<(), SourceError> {
        let policy = Policy::of(source);
        if !policy.lends {
            return Err(SourceError::Exhausted);
        }
        size_class::check_cpu::<P>();
        let result = match source.pages() {
            Some(pages) => {
                let size = need.block.size().saturating_add(need.grows_from);
                self.borrow_pages::<P>(pages, need.block, self.step(&policy).max(size))
            }
            None => self.borrow_chunk::<P, S>(source, &policy, need),
        };
        // That says nothing about the source.
        if result == Err(SourceError::Nested) {
            return result;
        }
        let mut held = self.lock::<P>();
        held.state.answer = result.err().map_or(Answer::Lent, Answer::Refused);
        // A source of chunks that has just lent is taken to have as much again.
        let credit = match source.pages() {
            Some(_) => policy.plenty,
            None => policy.plenty.max(self.on_loan.get()),
        };
        self.credit.set(result.map_or(0, |()| credit));
        result
    }

    /// How much it borrows at once from a source with this `policy`.
    fn step(&self, policy: &Policy) -> usize {
        policy.bounded(self.on_loan.get() / 2)
    }

    /// Borrows a chunk for `need`. From a contiguous source it borrows only what the last free range
    /// lacks for the block, or what the block itself lacks if that can grow where it lies.
    #[inline(never)]
    fn borrow_chunk<P: Platform, S: Source + ?Sized>(
        &self,
        source: &S,
        policy: &Policy,
        need: &Need,
    ) -> Result<(), SourceError> {
        let mut least = chunk_for(need.block)?.size();
        let mut size = if policy.contiguous {
            let (mut held, mut tail) = (self.lock::<P>(), 0);
            if let [Some(region), _] = held.regions.around(held.state.joined) {
                let before = held.tail(region).len;
                held.rejoin(region);
                tail = held.tail(region).len;
                if tail > before
                    && held
                        .tail(region)
                        .place(need.block.size(), need.block.align())
                        .is_some()
                {
                    return Ok(());
                }
            }
            least = least.saturating_sub(tail).saturating_sub(need.grows_from) + LEAF;
            policy.bounded(self.on_loan.get() / 8)
        } else {
            // A block that keeps growing would otherwise move to a new chunk at every step.
            self.step(policy).max(least.saturating_add(need.grows_from))
        };
        loop {
            let layout = chunk_layout(size.min(isize::MAX as usize / 2).max(least));
            match layout.and_then(|layout| self.acquire::<P, S>(source, policy, layout)) {
                Err(SourceError::Exhausted) if size > least => size /= 2,
                result => return result,
            }
        }
    }

    /// Asks `source` for a chunk of `layout`, and adds it or else gives it back.
    fn acquire<P: Platform, S: Source + ?Sized>(
        &self,
        source: &S,
        policy: &Policy,
        layout: Layout,
    ) -> Result<(), SourceError> {
        let mut result = Err(SourceError::Nested);
        self.source_calls.run_if::<P>(policy.reenters, || {
            if !source.adopt_mask(Mask::of::<P>()) {
                return;
            }
            result = Err(SourceError::Exhausted);
            if let Some(chunk) = source.acquire(layout) {
                // SAFETY: the source has lent the chunk, and gets it back only if it was refused.
                unsafe {
                    result = self.add_chunk::<P>(chunk, layout.size(), policy);
                    if result.is_err() {
                        source.release(chunk, layout);
                    }
                }
            }
        });
        result
    }

    /// Adds `chunk`, which came in answer to a request for `asked` bytes.
    ///
    /// # Safety
    ///
    /// A source with this `policy` has lent it.
    unsafe fn add_chunk<P: Platform>(
        &self,
        chunk: NonNull<[u8]>,
        asked: usize,
        policy: &Policy,
    ) -> Result<(), SourceError> {
        let (start, len) = (chunk.cast::<u8>().as_ptr(), chunk.len());
        if !start.addr().is_multiple_of(QUANTUM) {
            return Err(SourceError::Misaligned);
        } else if len < asked {
            return Err(SourceError::Short);
        }
        let mut held = self.lock::<P>();
        if policy.contiguous
            && let [Some(region), _] = held.regions.around(start.expose_provenance() - 1)
            && region.origin == Origin::Joined
            && region.last() == start.addr() - 1
        {
            held.lengthen(region, len).map_err(SourceError::Region)?;
            while held.raise(region) {}
        } else {
            let origin = if policy.contiguous {
                Origin::Joined
            } else {
                Origin::Chunk(asked)
            };
            // SAFETY: the chunk is the arena's until it is released.
            let region = unsafe { held.add(start, len, origin) }.map_err(SourceError::Region)?;
            held.state.joined = region.start;
            if policy.zeroed {
                held.zeroed = (region.first, region.top.get());
            }
        }
        self.on_loan.add(len);
        Ok(())
    }

    /// Gives wholly free chunks back to `source`: all of them, or `only_idle` those that have been
    /// so since the last such call. Of pages it gives all that are wholly free, or `only_idle` the runs
    /// that are about as long as those that it borrows.
    #[inline(never)]
    pub(crate) fn give_back<P: Platform, S: Source + ?Sized>(&self, source: &S, only_idle: bool) {
        match source.pages() {
            _ if !self.has_chunks() => {}
            Some(pages) if only_idle => self.give_back_pages::<P>(pages, self.idle_len(source)),
            Some(pages) => self.give_back_pages::<P>(pages, 0),
            None => self.give_back_chunks::<P, S>(source, only_idle),
        }
    }

    /// The shortest run of pages that a trim gives back to `source`.
    #[inline(never)] // With a policy on its stack, `give_back` would make no tail calls.
    fn idle_len(&self, source: &(impl Source + ?Sized)) -> usize {
        self.step(&Policy::of(source)) / 2
    }

    /// [`Arena::give_back`], for a source of chunks.
    #[inline(never)] // Its frame would lie on the stack under the giving back of pages too.
    fn give_back_chunks<P: Platform, S: Source + ?Sized>(&self, source: &S, only_idle: bool) {
        let Policy {
            lends: true,
            reenters,
            ..
        } = Policy::of(source)
        else {
            return;
        };
        // Not `for_each_region`, whose reference would outlive a chunk.
        let mut from = Some(0);
        self.source_calls.run_if::<P>(reenters, || {
            while let Some(address) = from
                && let mut held = self.lock::<P>()
                && let Some(region) = held.regions.from(address)
            {
                from = region.last().checked_add(1);
                let Origin::Chunk(asked) = region.origin else {
                    continue;
                };
                // The next block that is cut from the region looks it up, which clears the flag.
                held.forget_recent();
                let is_free = held.tail(region).start == region.first;
                let was_idle = region.idle.replace(is_free);
                if !is_free || (only_idle && !was_idle) {
                    continue;
                }
                // SAFETY: a chunk has no extension, and this one is wholly free. Once it is removed
                // it is unused, and is exactly what the source lent for that size.
                unsafe {
                    let chunk =
                        NonNull::slice_from_raw_parts(pointer(region.start), held.remove(region));
                    self.on_loan.sub(chunk.len());
                    held.state.answer = Answer::Lent;
                    drop(held);
                    source.release(chunk, Layout::from_size_align_unchecked(asked, QUANTUM));
                }
            }
        });
    }

    /// Tells `source` of the long free ranges in its chunks, if its policy asks for that.
    #[inline(never)]
    pub(crate) fn discard<P: Platform, S: Source + ?Sized>(&self, source: &S) {
        let policy = Policy::of(source);
        if !policy.discards {
            return;
        }
        let mut cursor = Cursor::new(SMALLEST_DISCARD);
        let mut next = || {
            let held = self.lock::<P>();
            cursor.resume(&held);
            // SAFETY: the cursor has just been resumed.
            unsafe { cursor.advance(&held) }
        };
        // Bounded, since a range that others keep changing may be met again.
        let most = self.free.get() / SMALLEST_DISCARD;
        self.source_calls.run_if::<P>(policy.reenters, || {
            for range in core::iter::from_fn(&mut next).take(most) {
                let mut done = 0;
                while let Some(piece) = self.take_piece::<P>(range.start, done) {
                    // SAFETY: the piece is a block in a chunk, which is ours until it is freed.
                    unsafe {
                        let unused = NonNull::slice_from_raw_parts(pointer(piece.start), piece.len);
                        no_unwind(|| source.discard(unused));
                        self.lock::<P>().release(piece.start, piece.len);
                    }
                    done += piece.len;
                }
            }
        });
    }

    /// Allocates the next piece to discard of the free range at `start`, after its first `done`
    /// bytes, if that range is still there and is in a chunk. A piece is an eighth of what is
    /// free at most, so that requests can go on meanwhile.
    fn take_piece<P: Platform>(&self, start: usize, done: usize) -> Option<Free> {
        let mut held = self.lock::<P>();
        let range = held.range_at(start).filter(|range| range.len > done)?;
        if let Origin::Added(_) = held.regions.holding(start)?.origin {
            return None;
        }
        let most = (held.free / 8).max(SMALLEST_DISCARD);
        let at = start + done;
        let limit = at.checked_add(most);
        let end = (range.end()).min(limit.map_or(usize::MAX, |it| it & !(SMALLEST_DISCARD - 1)));
        let piece = Free {
            start: at,
            len: end - at,
        };
        // SAFETY: the piece is whole quanta of that range, and not empty.
        unsafe { held.take(range, at, piece.len) };
        Some(piece)
    }
}
