//! The source that a heap borrows single pages from: the frame allocator.

use core::alloc::Layout;
use core::ops::Range;

use super::SourceError;
use crate::platform::lock::Suspects;

/// Lends runs of pages, and takes back any of them, singly or together. Addresses are the heap's,
/// with exposed provenance. It never calls the heap that it serves, but for its watermark hook.
///
/// # Safety
///
/// A lent page is valid for reads and writes, and is used by nothing else until it is taken back. No
/// run starts at address 0 or ends at the top of the address space. The page size is a power of two
/// from 4,096 up, and never changes.
pub unsafe trait Pages {
    /// The bytes in a page.
    fn page_size(&self) -> usize;

    /// Lends a run that is sure to hold a block of `layout`, which is not empty. It is the shortest such
    /// run, unless a longer one of up to `most` bytes is at hand.
    ///
    /// # Errors
    ///
    /// Says why it cannot.
    fn lend(&self, layout: Layout, most: usize) -> Result<Range<usize>, SourceError>;

    /// Lends the whole free run that has the page at `at`, if there is one and it `suits`. That is
    /// asked with no lock held.
    fn lend_around(&self, at: usize, suits: &dyn Fn(Range<usize>) -> bool) -> Option<Range<usize>>;

    /// Whether it could lend a run for `layout` if everything were freed.
    fn could_lend(&self, layout: Layout) -> bool;

    /// Takes back `run`.
    ///
    /// # Safety
    ///
    /// It is whole pages that are on loan, in one [extent](Self::extent), and are no longer in use.
    unsafe fn take_back(&self, run: Range<usize>);

    /// The unbroken stretch of pages around `run`, which is on loan, that might ever be lent.
    fn extent(&self, run: &Range<usize>) -> Range<usize>;

    /// Whether one of `who` holds its lock.
    fn is_held_by(&self, who: Suspects) -> bool;

    /// The most bytes that it could lend.
    fn total(&self) -> usize;

    /// The bytes that are free.
    fn available(&self) -> usize;

    /// Hears how many bytes are free in the heap, at a moment when that may be at its lowest.
    fn note_available(&self, bytes: usize);

    /// Hears that the heap has refused a request for so many bytes.
    fn note_refusal(&self, bytes: usize);
}
