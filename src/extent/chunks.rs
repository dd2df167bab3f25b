//! Borrowing chunks from a source, and giving them back.
//!
//! These functions are generic over the source and look at its policy first. That is usually a
//! constant, so a heap without a source links none of this.

use core::alloc::Layout;
use core::ops::Range;
use core::ptr::NonNull;

use super::region::{Fresh, Loan, Origin, Plan};
use super::source::{Policy, Source};
use super::{Extents, Hinting, Mask, PAGE, QUANTUM, SourceError, row};
use crate::platform::Platform;
use crate::platform::fault::no_unwind;
use crate::policy;
use crate::size_class;

/// Which wholly free chunks go back.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Release {
    /// Those that have not been used since the last such call.
    Idle,
    /// Those shorter than this.
    Below(usize),
}

impl Release {
    /// Every one.
    pub(crate) const ALL: Self = Self::Below(usize::MAX);
}

/// What a chunk is borrowed for.
#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// A new block.
    New,
    /// A new, large block that must be zero.
    Zeroed,
    /// The block at these addresses, which is growing, and is given room to go on.
    Growing(Range<usize>),
}

impl Policy {
    /// The policy of `source`.
    #[inline(always)]
    pub(crate) fn of<S: Source + ?Sized>(source: &S) -> Self {
        no_unwind(|| source.policy())
    }
}

impl<H: Hinting> Extents<H> {
    /// Runs `work`, which calls a source with `policy`, unless the caller is inside that source.
    #[inline(always)]
    pub(super) fn call_source<P: Platform>(&self, policy: Policy, work: impl FnOnce()) {
        self.source_calls.run_if::<P>(policy.reenters, work);
    }

    /// Whether a block of `layout` would fit if everything else were freed, or could be borrowed
    /// from a source with these `terms`.
    #[inline(always)]
    pub(crate) fn could_ever_hold<P: Platform>(&self, layout: Layout, terms: Policy) -> bool {
        /// No source lends more than this at once: half of what most 64-bit CPUs can address, or
        /// else half of all addresses.
        const ADDRESSABLE: usize = usize::MAX >> if usize::BITS >= 64 { 17 } else { 1 };
        let most = if terms.lends {
            ADDRESSABLE
        } else {
            self.largest_region::<P>()
        };
        layout.pad_to_align().size() <= most
    }

    /// Borrows a chunk from `source` in which a block of `need` fits.
    #[inline(never)]
    pub(crate) fn grow<P: Platform, S: Source + ?Sized>(
        &self,
        source: &S,
        need: Layout,
        purpose: &Purpose,
    ) -> Result<(), SourceError> {
        if !Policy::of(source).lends {
            return Err(SourceError::Exhausted);
        }
        size_class::check_cpu::<P>();
        let result = self.ask::<P, S>(source, need, purpose);
        self.last_answer.set(result);
        result
    }

    /// Asks `source`, which lends, for ever smaller chunks that would serve `need`.
    #[inline(always)]
    fn ask<P: Platform, S: Source + ?Sized>(
        &self,
        source: &S,
        need: Layout,
        purpose: &Purpose,
    ) -> Result<(), SourceError> {
        let terms = Policy::of(source);
        let (least, mut size, emptied) = self.chunk_sizes::<P>(terms, need, purpose)?;
        let mut result = Err(SourceError::Nested);
        self.call_source::<P>(terms, || {
            if emptied {
                // Free chunks too short for this request would only sit beside the new one.
                self.return_chunks::<P, S>(source, Release::Below(least));
            }
            loop {
                size = (size & !(PAGE - 1)).max(least);
                result = self.borrow::<P, S>(source, size, terms, purpose);
                if result != Err(SourceError::Exhausted) || size == least {
                    break;
                }
                size /= 2;
            }
        });
        result
    }

    /// The least chunk that serves `need`, the size to ask for first, and whether any chunk may be
    /// wholly free.
    fn chunk_sizes<P: Platform>(
        &self,
        terms: Policy,
        need: Layout,
        purpose: &Purpose,
    ) -> Result<(usize, usize, bool), SourceError> {
        let chunk_for = |size| Plan::chunk_size_for(size, need.align());
        let mut least = chunk_for(need.size()).ok_or(SourceError::TooLarge)?;
        let ranges = self.lock::<P>();
        self.expected.set(terms.plenty);
        let usual = policy::chunk_len(ranges.lent - ranges.lone, !terms.contiguous);
        let mut usual = usual.max(terms.min_chunk).min(terms.max_chunk);
        if let Some(region) = ranges.region_ending_at(ranges.joint) {
            // The chunk will join the free end of the last one, and perhaps the block before that.
            let limit = region.limit.get();
            let free = region
                .range_before(limit)
                .map_or(limit, |free| free.start());
            let start = match purpose {
                Purpose::Growing(block) if block.end == free => block.start,
                _ => free,
            };
            let lacking = (need.size() + need.align()).saturating_sub(limit - start);
            least = row::extension_for(lacking).map_or(least, |len| len.next_multiple_of(PAGE));
        } else if matches!(purpose, Purpose::Growing(_)) && !terms.contiguous {
            // A new chunk has no block before this one to leave room for.
            let (range, offset) = policy::headroom(need.size());
            usual = usual.max(chunk_for(range - offset).unwrap_or(0));
        }
        Ok((least, usual.min(isize::MAX as usize), ranges.emptied))
    }

    /// Asks `source` for `size` bytes, and adds them to the heap.
    fn borrow<P: Platform, S: Source + ?Sized>(
        &self,
        source: &S,
        size: usize,
        terms: Policy,
        purpose: &Purpose,
    ) -> Result<(), SourceError> {
        let layout = Layout::from_size_align(size, QUANTUM).map_err(|_| SourceError::TooLarge)?;
        if !source.adopt_mask(Mask::of::<P>()) {
            return Err(SourceError::Nested);
        }
        let chunk = if *purpose == Purpose::Zeroed {
            source.acquire_sparse(layout)
        } else {
            source.acquire(layout)
        };
        let chunk = chunk.ok_or(SourceError::Exhausted)?;
        let result = if !chunk.addr().get().is_multiple_of(QUANTUM) {
            Err(SourceError::Misaligned)
        } else if chunk.len() < size {
            Err(SourceError::Short)
        } else {
            // SAFETY: the source lends the chunk to us alone, and its policy is truthful.
            unsafe { self.add_chunk::<P>(chunk, layout, terms) }
        };
        if result.is_err() {
            // SAFETY: this is what was lent, and it was never used.
            unsafe { source.release(chunk, layout) };
        }
        result
    }

    /// Makes `chunk` a region, or part of the one that it continues.
    ///
    /// # Safety
    ///
    /// A source with these `terms` has just lent it for `layout`.
    #[inline]
    unsafe fn add_chunk<P: Platform>(
        &self,
        chunk: NonNull<[u8]>,
        layout: Layout,
        terms: Policy,
    ) -> Result<(), SourceError> {
        let (start, len) = (chunk.as_ptr().cast::<u8>(), chunk.len());
        let fresh = match (terms.zeroed, terms.discards) {
            (false, _) => Fresh::Dirty,
            (true, false) => Fresh::Zero,
            (true, true) => Fresh::OnDemand,
        };
        let origin = if terms.contiguous {
            Origin::Gift
        } else {
            Origin::Loan(Loan { chunk, layout })
        };
        // SAFETY: by the source's contract the chunk is ours, is as `fresh` says, and if it touches
        // an earlier gift, is part of the same allocation.
        unsafe {
            let joined = terms.contiguous && self.extend_as::<P>(origin, start, len).is_ok();
            let mut ranges = self.lock::<P>();
            if !joined {
                (self.add_locked(&mut ranges, start, len, origin, fresh))
                    .map_err(SourceError::Region)?;
            }
            if terms.contiguous {
                // If this chunk left a gap, the next may leave one too. With no joint, the next is
                // asked for large enough to serve its request alone.
                let follows = joined || ranges.lent == len;
                ranges.joint = if follows {
                    start.addr().wrapping_add(len)
                } else {
                    0
                };
            }
        }
        Ok(())
    }

    /// Gives wholly free chunks back to `source`, unless the caller is inside it.
    #[inline]
    pub(crate) fn release<P: Platform, S: Source + ?Sized>(&self, source: &S, which: Release) {
        let terms = Policy::of(source);
        if terms.lends && self.has_chunks() {
            self.call_source::<P>(terms, || self.return_chunks::<P, S>(source, which));
        }
    }

    /// Gives wholly free chunks back, looking at one region for each hold of the lock.
    fn return_chunks<P: Platform, S: Source + ?Sized>(&self, source: &S, which: Release) {
        self.lock::<P>().emptied = false;
        let mut below = usize::MAX;
        loop {
            let mut ranges = self.lock::<P>();
            let Some(region) = ranges.region_at_or_below(below) else {
                return;
            };
            below = region.area.start - 1;
            let (Origin::Loan(loan), Some(_)) = (region.origin, region.whole_range()) else {
                continue;
            };
            let due = match which {
                Release::Idle => region.idle.replace(true),
                Release::Below(size) => region.len() < size,
            };
            if due && self.unlink(&mut ranges, region) {
                drop(ranges);
                // SAFETY: this is what was lent, and nothing leads to it any more.
                unsafe { source.release(loan.chunk, loan.layout) };
            } else {
                ranges.emptied = true;
            }
        }
    }
}
