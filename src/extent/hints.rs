//! Finds the region of a live block without the extent lock.
//!
//! The bounds of the largest regions are copied here, so that a reader never looks into a region
//! other than its block's, which might be on its way back to a source. A reader that finds
//! nothing, or meets a writer, takes the lock instead.

use core::ptr::{self, NonNull};

use super::PAGE;
use super::map::Entries;
use super::region::Region;
use crate::platform::sync::{AtomicPtr, AtomicU8, AtomicU32, AtomicUsize, Ordering};

/// Regions that can be found without the lock.
const HINTS: usize = 32;
/// Bytes of address space that share a guess. Chunks aligned to this never compete for one.
pub(crate) const GRANULE: usize = 4 << 20;
/// Entries in the table that guesses which hint serves an address. On a 64-bit machine the table
/// spans 4 GiB, so the index is one shift of the address's low half.
const GUESSES: usize = if usize::BITS > 32 { 1024 } else { 256 };
/// Words in a hint. A guess is an offset in words, not an index, which spares the reader a
/// multiplication.
const WORDS: usize = size_of::<Hint>() / size_of::<usize>();

const _: () = assert!((HINTS - 1) * WORDS <= u8::MAX as usize);

/// One region's bounds, behind a sequence lock.
struct Hint {
    /// Goes up once `len` has been cleared for a write.
    version: AtomicU32,
    /// How many bytes below `entries` the region's header is.
    header: AtomicU32,
    /// The bytes that it serves; 0 while it is unused, or is being written.
    len: AtomicUsize,
    /// The first address that it serves, which starts a page. It is negated, so that a reader gets
    /// its offset by one addition.
    minus_first: AtomicUsize,
    /// The [`Entries`] from that page on.
    entries: AtomicPtr<AtomicUsize>,
}

impl Hint {
    /// If the hint serves `address`: its entries, how far the address is past the first one, and
    /// what `more` reads of the hint.
    #[inline(always)]
    fn read<T>(&self, address: usize, more: impl FnOnce() -> T) -> Option<(Entries, usize, T)> {
        // Acquire throughout. A length that is not 0 is at least as new as the first version, and
        // the other fields are at least as new as that length. If any of them is newer than the
        // version, its release store shows the second load a later one.
        let version = self.version.load(Ordering::Acquire);
        let len = self.len.load(Ordering::Acquire);
        let offset = address.wrapping_add(self.minus_first.load(Ordering::Acquire));
        if offset >= len {
            return None;
        }
        let entries = Entries(self.entries.load(Ordering::Acquire));
        let read = (entries, offset, more());
        (self.version.load(Ordering::Relaxed) == version).then_some(read)
    }

    /// The region, if it holds `address`.
    #[inline]
    fn region(&self, address: usize) -> Option<NonNull<Region>> {
        // Acquire: as for the other fields.
        let (entries, _, header) = self.read(address, || self.header.load(Ordering::Acquire))?;
        NonNull::new(entries.0.wrapping_byte_sub(header as usize).cast())
    }

    /// Has the hint serve `len` bytes from `first`, for the `region` with these `entries`. The
    /// extent lock is held.
    fn write(&self, (first, len): (usize, usize), region: usize, entries: Entries) {
        // The entries follow the header closely.
        let header = (entries.0.addr() - region) as u32;
        // Relaxed: the lock orders writers, and the new version publishes the cleared length.
        let version = self.version.load(Ordering::Relaxed).wrapping_add(1);
        self.len.store(0, Ordering::Relaxed);
        self.version.store(version, Ordering::Release);
        (self.minus_first).store(first.wrapping_neg(), Ordering::Release);
        self.header.store(header, Ordering::Release);
        self.entries.store(entries.0, Ordering::Release);
        self.len.store(len, Ordering::Release);
    }
}

/// The hints of one heap.
pub(crate) struct Hints {
    /// The regions.
    hints: [Hint; HINTS],
    /// The hint that last served each granule, as its distance in words from the first. Relaxed: a
    /// wrong guess only costs a search.
    guesses: [AtomicU8; GUESSES],
}

impl Hints {
    /// No hints, all zeroes.
    pub(super) const fn new() -> Self {
        Self {
            hints: [const {
                Hint {
                    version: AtomicU32::new(0),
                    header: AtomicU32::new(0),
                    len: AtomicUsize::new(0),
                    minus_first: AtomicUsize::new(0),
                    entries: AtomicPtr::new(ptr::null_mut()),
                }
            }; HINTS],
            guesses: [const { AtomicU8::new(0) }; GUESSES],
        }
    }

    /// The guess for the granule of `address`.
    #[inline(always)]
    fn guess(&self, address: usize) -> &AtomicU8 {
        &self.guesses[address / GRANULE % GUESSES]
    }

    /// The hint that last served the granule of `address`.
    #[inline(always)]
    fn guessed(&self, address: usize) -> &Hint {
        let words = self.guess(address).load(Ordering::Relaxed).into();
        // SAFETY: a guess is 0, or the offset in words of one of the hints, as only `search` writes
        // it.
        unsafe { &*self.hints.as_ptr().cast::<usize>().add(words).cast() }
    }

    /// The region whose first area describes `address`, if it has a hint.
    #[inline]
    pub(super) fn find(&self, address: usize) -> Option<NonNull<Region>> {
        (self.guessed(address).region(address)).or_else(|| self.search(address))
    }

    /// The address map's entries, starting with the one for the page of `address`. Only the guessed
    /// hint is tried, so this may fail although another hint serves the address.
    #[inline(always)]
    pub(super) fn guess_entries(&self, address: usize) -> Option<Entries> {
        let (entries, offset, ()) = self.guessed(address).read(address, || ())?;
        Some(Entries(entries.0.wrapping_add(offset / PAGE)))
    }

    /// Tries every hint, and corrects the guess.
    #[cold]
    fn search(&self, address: usize) -> Option<NonNull<Region>> {
        self.hints.iter().enumerate().find_map(|(index, hint)| {
            let region = hint.region(address)?;
            (self.guess(address)).store((index * WORDS) as u8, Ordering::Relaxed);
            Some(region)
        })
    }

    /// Gives `region` an unused hint, or else that of the smallest region, if that is smaller. The
    /// extent lock is held, so relaxed loads see the latest values.
    pub(super) fn offer(&self, region: &Region) {
        let area = &region.area;
        // A page that starts below the region may hold another region's blocks too.
        let first = (region.first.max(area.start.saturating_add(PAGE - 1))) & !(PAGE - 1);
        let len = (region.limit.get().min(area.map.end())).saturating_sub(first);
        let len_of = |hint: &Hint| hint.len.load(Ordering::Relaxed);
        let smallest = self.hints.iter().min_by_key(|hint| len_of(hint));
        if let Some(hint) = smallest.filter(|hint| len_of(hint) < len) {
            hint.write(
                (first, len),
                area.region.addr().get(),
                area.map.entries(first),
            );
        }
    }

    /// Forgets `region`. The extent lock is held.
    pub(super) fn withdraw(&self, region: &Region) {
        for hint in &self.hints {
            let entries = hint.entries.load(Ordering::Relaxed);
            let header = hint.header.load(Ordering::Relaxed) as usize;
            if ptr::addr_eq(entries.wrapping_byte_sub(header), region) {
                hint.write((0, 0), 0, Entries(ptr::null_mut()));
            }
        }
    }
}

#[cfg(all(test, loom))]
mod models;
