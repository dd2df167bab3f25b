//! Borrowing chunks from a source, and giving them back.

use core::alloc::Layout;
use core::marker::PhantomData;

use super::ranges::Ranges;
use super::region::{Fresh, Loan, Plan};
use super::source::{Policy, Source};
use super::{Extents, PAGE, QUANTUM, SourceError};
use crate::platform::sync::Ordering;
use crate::platform::{Platform, asan};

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

/// Extents, and the source that really lends to them.
pub(super) struct Lender<'a, P> {
    /// The extents.
    pub(super) extents: &'a Extents,
    /// Their source, the same for as long as they have a chunk.
    pub(super) source: &'a dyn Source,
    /// The platform of their lock.
    pub(super) platform: PhantomData<fn() -> P>,
}

impl<P: Platform> Lender<'_, P> {
    /// Borrows a chunk in which a block of `need` fits.
    pub(super) fn grow(&self, need: Layout, policy: Policy) -> Result<(), SourceError> {
        let least = Plan::chunk_size_for(need).filter(|&size| size <= isize::MAX as usize);
        let least = least.ok_or(SourceError::TooLarge)?;
        let mut result = Err(SourceError::Nested);
        self.extents.source_calls.run::<P>(&mut || {
            // Relaxed: only the chunk's size depends on it.
            let usual = self.extents.lent.load(Ordering::Relaxed) / 2;
            let usual = usual.max(policy.min_chunk).min(policy.max_chunk);
            // Free chunks too short for this request would only sit beside the new one.
            self.return_chunks(Release::Below(least));
            let mut size = usual.min(isize::MAX as usize);
            loop {
                size = (size & !(PAGE - 1)).max(least);
                result = self.borrow(size, policy);
                if result != Err(SourceError::Exhausted) || size == least {
                    break;
                }
                size /= 2;
            }
        });
        result
    }

    /// Asks the source for `size` bytes, and makes them a region.
    fn borrow(&self, size: usize, policy: Policy) -> Result<(), SourceError> {
        let layout = Layout::from_size_align(size, QUANTUM).map_err(|_| SourceError::TooLarge)?;
        let chunk = self.source.acquire(layout).ok_or(SourceError::Exhausted)?;
        let result = if !chunk.addr().get().is_multiple_of(QUANTUM) {
            Err(SourceError::Misaligned)
        } else if chunk.len() < size {
            Err(SourceError::Short)
        } else {
            let loan = Some(Loan { chunk, layout });
            let fresh = match (policy.zeroed, policy.discards) {
                (false, _) => Fresh::Dirty,
                (true, false) => Fresh::Zero,
                (true, true) => Fresh::OnDemand,
            };
            // SAFETY: the source lends the chunk to us alone, and is truthful about zeroing.
            unsafe {
                self.extents
                    .add::<P>(chunk.as_ptr().cast(), chunk.len(), loan, fresh)
            }
            .map_err(SourceError::Region)
        };
        if result.is_err() {
            // SAFETY: this is what was lent, and it was never used.
            unsafe { self.source.release(chunk, layout) };
        }
        result
    }

    /// Gives wholly free chunks back, unless the caller is inside the source.
    pub(super) fn shrink(&self, which: Release) {
        if self.extents.has_chunks() {
            self.extents
                .source_calls
                .run::<P>(&mut || self.return_chunks(which));
        }
    }

    /// Gives wholly free chunks back, looking at one region for each hold of the lock.
    fn return_chunks(&self, which: Release) {
        let mut below = Some(usize::MAX).filter(|_| self.extents.has_chunks());
        while let Some(address) = below {
            let loan;
            (below, loan) = self.unlink_if_free(&mut self.extents.lock::<P>(), address, which);
            if let Some(Loan { chunk, layout }) = loan {
                asan::unpoison(chunk.addr().get(), chunk.len());
                // SAFETY: this is what was lent, and nothing leads to it any more.
                unsafe { self.source.release(chunk, layout) };
            }
        }
    }

    /// Looks at the last region that starts at or below `address`. Returns where to look next,
    /// and the region's loan if it was removed.
    fn unlink_if_free(
        &self,
        ranges: &mut Ranges,
        address: usize,
        which: Release,
    ) -> (Option<usize>, Option<Loan>) {
        let Some(area) = ranges.directory.at_or_below(address) else {
            return (None, None);
        };
        // SAFETY: the header stays until the caller releases the chunk.
        let region = unsafe { area.region.as_ref() };
        let next = region.area.start.checked_sub(1);
        let whole = ranges
            .range_at(region, region.first)
            .filter(|range| {
                region.loan.is_some() && region.first + range.len() == region.limit.get()
            })
            .filter(|_| match which {
                Release::Idle => region.idle.replace(true),
                Release::Below(size) => region.len() < size,
            });
        let Some(range) = whole else {
            return (next, None);
        };
        ranges.bins.remove(range);
        ranges.recent.set(None);
        ranges.directory.remove(region.area.start);
        self.extents.hints.withdraw(region);
        ranges.total -= region.len();
        ranges.lent -= region.len();
        (next, region.loan)
    }
}
