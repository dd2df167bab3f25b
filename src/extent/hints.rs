//! Finds the region of a live block without the extent lock.
//!
//! The bounds of the largest regions are copied here, so that a reader never looks into a region
//! other than its block's, which might be on its way back to a source. A reader that finds
//! nothing, or meets a writer, takes the lock instead.

use core::ptr::{self, NonNull};

use super::region::Region;
use crate::platform::sync::{AtomicPtr, AtomicU8, AtomicUsize, Ordering};

/// Regions that can be found without the lock.
const HINTS: usize = 32;
/// Guesses at which hint serves an address.
const GUESSES: usize = 512;
/// Bytes of address space that share a guess. Chunks aligned to this never compete for one.
pub(crate) const GRANULE: usize = 4 << 20;

/// One region's bounds, behind a sequence lock.
struct Hint {
    /// Odd while the rest is being written.
    version: AtomicUsize,
    /// The address of the first block.
    first: AtomicUsize,
    /// Bytes of blocks that the region's first area describes; 0 if the hint is unused.
    len: AtomicUsize,
    /// The region.
    region: AtomicPtr<Region>,
}

impl Hint {
    /// The region, if it holds `address`.
    #[inline(always)]
    fn read(&self, address: usize) -> Option<NonNull<Region>> {
        // Acquire throughout: the fields are at least as new as the first version, and if any is
        // newer, its release store shows the second load a later version.
        let version = self.version.load(Ordering::Acquire);
        let offset = address.wrapping_sub(self.first.load(Ordering::Acquire));
        if offset >= self.len.load(Ordering::Acquire) {
            return None;
        }
        let region = self.region.load(Ordering::Acquire);
        NonNull::new(region).filter(|_| self.version.load(Ordering::Relaxed) == version & !1)
    }

    /// Replaces the hint. The extent lock is held.
    fn write(&self, first: usize, len: usize, region: *mut Region) {
        // Relaxed: the lock orders writers, and the release stores below publish the odd version.
        let version = self.version.load(Ordering::Relaxed);
        self.version
            .store(version.wrapping_add(1), Ordering::Relaxed);
        self.first.store(first, Ordering::Release);
        self.len.store(len, Ordering::Release);
        self.region.store(region, Ordering::Release);
        self.version
            .store(version.wrapping_add(2), Ordering::Release);
    }
}

/// The hints of one heap.
pub(crate) struct Hints {
    /// The regions.
    hints: [Hint; HINTS],
    /// The hint that last served each granule. Relaxed: a wrong guess only costs a search.
    guesses: [AtomicU8; GUESSES],
}

impl Hints {
    /// No hints, all zeroes.
    pub(super) const fn new() -> Self {
        Self {
            hints: [const {
                Hint {
                    version: AtomicUsize::new(0),
                    first: AtomicUsize::new(0),
                    len: AtomicUsize::new(0),
                    region: AtomicPtr::new(ptr::null_mut()),
                }
            }; HINTS],
            guesses: [const { AtomicU8::new(0) }; GUESSES],
        }
    }

    /// The region whose first area describes `address`, if it has a hint.
    #[inline]
    pub(super) fn find(&self, address: usize) -> Option<NonNull<Region>> {
        self.guess(address).or_else(|| self.search(address))
    }

    /// [`Hints::find`], if the hint that last served the granule of `address` does so again.
    #[inline(always)]
    pub(super) fn guess(&self, address: usize) -> Option<NonNull<Region>> {
        let guess = self.guesses[address / GRANULE % GUESSES].load(Ordering::Relaxed);
        self.hints[usize::from(guess) % HINTS].read(address)
    }

    /// Tries every hint, and corrects the guess.
    #[cold]
    fn search(&self, address: usize) -> Option<NonNull<Region>> {
        let guess = &self.guesses[address / GRANULE % GUESSES];
        self.hints.iter().zip(0..).find_map(|(hint, index)| {
            let region = hint.read(address)?;
            guess.store(index, Ordering::Relaxed);
            Some(region)
        })
    }

    /// Gives a new `region` the hint of the smallest one, if that is smaller. The extent lock is
    /// held, so relaxed loads see the latest values.
    pub(super) fn offer(&self, region: &Region) {
        let len = region.limit.get().min(region.area.map.end()) - region.first;
        let len_of = |hint: &Hint| hint.len.load(Ordering::Relaxed);
        let smallest = self.hints.iter().min_by_key(|hint| len_of(hint));
        if let Some(hint) = smallest.filter(|hint| len_of(hint) < len) {
            hint.write(region.first, len, region.area.region.as_ptr());
        }
    }

    /// Forgets `region`. The extent lock is held.
    pub(super) fn withdraw(&self, region: &Region) {
        for hint in &self.hints {
            if ptr::eq(hint.region.load(Ordering::Relaxed), region) {
                hint.write(0, 0, ptr::null_mut());
            }
        }
    }
}

#[cfg(all(test, loom))]
mod models;
