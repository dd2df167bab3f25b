//! Windows: regions over a stretch of frames, of which the arena has only some pages.
//!
//! In the map, the pages that it lacks look like blocks in use. So borrowing pages is freeing them,
//! and giving them back is allocating them. The header, the directory and the leaves lie in pages of
//! their own, which may be anywhere. One page of leaves describes a *group* of 64 pages, and is there
//! only while it is needed.

use core::cell::Cell;
use core::ops::Range;
use core::ptr;

use super::map::{BLANK, LEAF, SCALE, SLAB, SPAN, START, WORD};
use super::{Coverage, Origin, Region, padded, pointer};

/// The header of a window. It is used as a [`Region`]'s is.
///
/// # Invariants
///
/// A page is *owned* from just before it is freed into the ranges until it has been taken out again.
/// Between two pages that are not, and at the window's ends unless the page there is, the map has no
/// mark. An entry of the directory that has no leaf is [`BLANK`] alone.
#[repr(C)]
pub(crate) struct Window {
    /// It comes first, so that its address is the window's.
    pub(crate) region: Region,
    /// The bytes in a page.
    page: usize,
    /// The pages that this header lies in.
    pub(crate) header: Range<usize>,
    /// The bytes in owned pages and in pages of leaves.
    pub(crate) held: Cell<usize>,
    /// For each group, a bit for each page that is owned.
    owned: &'static [Cell<u64>],
}

impl Region {
    /// The window that this is, if it is one.
    pub(crate) fn window(&self) -> Option<&Window> {
        // SAFETY: only a window's region has this origin, and its header's provenance is exposed.
        (self.origin == Origin::Window)
            .then(|| unsafe { pointer(ptr::from_ref(self).addr()).as_ref() })
    }

    /// Whether `at`, which is within its bounds, is the arena's.
    pub(crate) fn owns(&self, at: usize) -> bool {
        self.window().is_none_or(|window| {
            let page = (at - self.first) >> window.page.trailing_zeros();
            let word = window.owned.get(page / SCALE);
            word.is_some_and(|word| word.get() >> (page % SCALE) & 1 != 0)
        })
    }
}

impl Window {
    /// The groups and the words of the directory for `len` bytes, with room for a mark at the top.
    fn counts(len: usize, page: usize) -> (usize, usize) {
        let groups = len / (page * SCALE) + 1;
        (groups, groups * (page / LEAF))
    }

    /// The bytes in the header of a window of `len` bytes.
    pub(crate) fn header_len(len: usize, page: usize) -> usize {
        let (groups, words) = Self::counts(len, page);
        padded(size_of::<Self>()) + groups * size_of::<u64>() + words * WORD
    }

    /// The bytes that are set aside for the leaves that map `len` bytes of pages.
    pub(crate) fn leaves_len(len: usize, page: usize) -> usize {
        len / SCALE + 3 * page
    }

    /// The bytes for blocks that `len` bytes of pages are sure to have, besides the header and leaves
    /// of one window on them all.
    pub(crate) fn room_in(len: usize, page: usize) -> usize {
        len.saturating_sub(Self::header_len(len, page) + Self::leaves_len(len, page))
    }

    /// Writes a window on `bounds`, which owns nothing yet, to `header`.
    ///
    /// # Safety
    ///
    /// Both are whole pages. `header` has [`Window::header_len`] bytes, and is the caller's to give.
    pub(crate) unsafe fn write(
        header: Range<usize>,
        bounds: Range<usize>,
        page: usize,
    ) -> &'static Self {
        let (groups, words) = Self::counts(bounds.len(), page);
        let owned = header.start + padded(size_of::<Self>());
        let coverage = Coverage {
            directory: owned + groups * size_of::<u64>(),
            words,
            bytes: bounds.len(),
        };
        let whole = (bounds.start, bounds.len());
        let region = Region::new(whole, bounds, coverage, Origin::Window);
        // SAFETY: the three parts lie in the header one after another, and are aligned.
        unsafe {
            pointer::<u64>(owned).write_bytes(0, groups);
            (0..words).for_each(|nth| pointer(coverage.directory + nth * WORD).write(BLANK));
            let place = pointer::<Self>(header.start);
            place.write(Self {
                region,
                page,
                header,
                held: Cell::new(0),
                owned: core::slice::from_raw_parts(pointer(owned).as_ptr(), groups),
            });
            place.as_ref()
        }
    }

    /// The bytes in a group.
    pub(crate) fn group_len(&self) -> usize {
        self.page * SCALE
    }

    /// For each group that has some of `bytes`, which are within bounds: its first address, its word,
    /// and the bits of the pages that have some.
    fn words(&self, bytes: Range<usize>) -> impl Iterator<Item = (usize, &Cell<u64>, u64)> {
        let (first, shift) = (self.region.first, self.page.trailing_zeros());
        let low = (bytes.start - first) >> shift;
        let high = (bytes.end - first + (self.page - 1)) >> shift;
        (low / SCALE..high.div_ceil(SCALE)).map(move |group| {
            let from = u64::MAX << low.saturating_sub(group * SCALE);
            let below = u64::MAX >> ((group + 1) * SCALE).saturating_sub(high);
            let start = first + ((group * SCALE) << shift);
            (start, &self.owned[group], from & below)
        })
    }

    /// The first page with some of `bytes` that is `owned` or not, or else their end.
    fn next(&self, owned: bool, bytes: Range<usize>) -> usize {
        let found = self.words(bytes.clone()).find_map(|(start, word, mask)| {
            let bits = mask & if owned { word.get() } else { !word.get() };
            (bits != 0).then(|| start + bits.trailing_zeros() as usize * self.page)
        });
        found.unwrap_or(bytes.end)
    }

    /// Whether it owns a page with some of `bytes`, which may reach beyond its bounds.
    fn owns_any(&self, bytes: Range<usize>) -> bool {
        let bytes = bytes.start.max(self.region.first)..bytes.end.min(self.region.top.get());
        !bytes.is_empty() && self.next(true, bytes.clone()) < bytes.end
    }

    /// The first run of owned pages from `at` on.
    pub(crate) fn run_from(&self, at: usize) -> Option<Range<usize>> {
        let (at, top) = (at.max(self.region.first), self.region.top.get());
        let start = self.next(true, at..top);
        (start < top).then(|| start..self.next(false, start..top))
    }

    /// Makes the pages of `run`, which are not owned, owned.
    pub(crate) fn own(&self, run: Range<usize>) {
        self.held.set(self.held.get() + run.len());
        (self.words(run)).for_each(|(_, word, mask)| word.set(word.get() | mask));
    }

    /// Undoes [`Window::own`].
    ///
    /// # Safety
    ///
    /// The caller holds the lock. The run is one block that nobody has, or was never freed.
    pub(crate) unsafe fn disown(&self, run: Range<usize>) {
        self.held.set(self.held.get() - run.len());
        (self.words(run.clone())).for_each(|(_, word, mask)| word.set(word.get() & !mask));
        let map = self.region.map();
        for (end, beyond) in [(run.start, run.start - 1), (run.end, run.end)] {
            // SAFETY: the map covers both ends. With no owned page on either side, a mark there is
            // only the start of a block that nobody has.
            unsafe {
                if !self.owns_any(beyond..beyond + 1) && map.get(end) == START {
                    map.flip(end, START);
                }
            }
        }
    }

    /// The first addresses of the groups whose leaves are read for the blocks in `run`: from the
    /// start of a slab that one might be in, to the mark at the end.
    pub(crate) fn groups_for(&self, run: &Range<usize>) -> impl Iterator<Item = usize> + use<> {
        let (first, len) = (self.region.first, self.group_len());
        let low = (run.start & !(SLAB - 1)).saturating_sub(first) / len;
        (low..=(run.end - first) / len).map(move |group| first + group * len)
    }

    /// Whether the `group` that starts there is among the [groups for](Window::groups_for) any owned
    /// page.
    pub(crate) fn needs_leaves(&self, group: usize) -> bool {
        let end = group.checked_add(self.group_len());
        let end = end.and_then(|end| end.checked_next_multiple_of(SLAB));
        self.owns_any(group - 1..end.unwrap_or(usize::MAX))
    }

    /// The address of the page of leaves of the `group` that starts there, or 0.
    ///
    /// # Safety
    ///
    /// That is one of its groups, and the caller holds the lock.
    pub(crate) unsafe fn leaves(&self, group: usize) -> usize {
        // SAFETY: the directory has words for every group.
        unsafe { self.region.map().leaf(group) & !BLANK }
    }

    /// Gives `group` the page of leaves at `page`, or takes its page away if that is 0.
    ///
    /// # Safety
    ///
    /// As for [`Window::leaves`]. The group has no page, and this one is the caller's to give; or it
    /// has one, and [needs](Window::needs_leaves) none.
    pub(crate) unsafe fn set_leaves(&self, group: usize, page: usize) {
        for nth in 0..self.page / LEAF {
            let leaf = if page == 0 { 0 } else { page + nth * LEAF };
            let span = group.wrapping_add(nth * SPAN);
            // SAFETY: the directory has words for every group. A blank leaf is not read.
            unsafe { self.region.map().set_leaf(span, leaf | BLANK) };
        }
        self.held.set(match page {
            0 => self.held.get() - self.page,
            _ => self.held.get() + self.page,
        });
    }
}
