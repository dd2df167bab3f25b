//! The two walks over an arena, by bin and by address. Both let go of the lock between batches, so
//! what others change meanwhile may be missed or seen twice.

use core::alloc::Layout;
use core::ops::{ControlFlow, Range};

use super::ranges::{Free, Ranges, peek, range_from};
use super::{Arena, BATCH, Held, Item};
use crate::core::region::map::{EDGE, SLAB, SPAN, WORD};
use crate::core::region::{Origin, Region, pointer};
use crate::core::size_class::{QUANTUM, bin_of};
use crate::platform::Platform;
use crate::platform::lock::Impatient;
use crate::platform::sync::Gauge;

/// A block that a search has allocated.
pub(crate) struct Found {
    /// Its first byte.
    pub(crate) block: Item,
    /// Its length.
    len: usize,
    /// How many of its first bytes may not be zero. Its last word may not be either.
    dirty: usize,
}

impl Found {
    /// Zeroes the block, without touching pages that the source has zeroed.
    pub(crate) fn zeroed(self) -> Item {
        // SAFETY: the block has just been allocated, and is at least a quantum long.
        unsafe {
            self.block.write_bytes(0, self.dirty);
            self.block.add(self.len - WORD).write_bytes(0, WORD);
        }
        self.block
    }
}

/// What starts at a mark.
#[derive(Clone, Copy)]
pub(crate) enum Piece {
    /// A block.
    Block,
    /// A slab.
    Slab,
    /// A free range of this length.
    Free(usize),
}

impl Ranges {
    /// The free range that starts at `at`, if the map has one there.
    pub(super) fn range_at(&self, at: usize) -> Option<Free> {
        let map = self.regions.holding(at)?.map();
        // SAFETY: the map covers `at`. Outside a slab, `EDGE` alone marks a free range's start.
        unsafe {
            let is_range = map.get(at) == EDGE && map.slab_tag(at).is_none();
            (is_range && at.is_multiple_of(QUANTUM)).then(|| range_from(at))
        }
    }
}

/// A place in a walk by bin.
pub(super) struct Cursor {
    /// The bin.
    bin: usize,
    /// The next range in it, or 0 for its first.
    next: usize,
}

impl Cursor {
    /// Before the ranges that may have `len` bytes.
    pub(super) fn new(len: usize) -> Self {
        Self {
            bin: bin_of(len),
            next: 0,
        }
    }

    /// Makes the cursor valid in a new hold of the lock. If its range has gone, it starts that bin
    /// again.
    pub(super) fn resume(&mut self, ranges: &Ranges) {
        let range = ranges.range_at(self.next);
        if range.is_none_or(|range| bin_of(range.len) != self.bin) {
            self.next = 0;
        }
    }

    /// The next range.
    ///
    /// # Safety
    ///
    /// The cursor is new or has been resumed, and the ranges have not changed since.
    pub(super) unsafe fn advance(&mut self, ranges: &Ranges) -> Option<Free> {
        if self.next == 0 {
            self.bin = ranges.filled_from(self.bin)?;
            self.next = ranges.bins[self.bin];
        }
        // SAFETY: the caller promises that the cursor is at a free range, which starts with its link.
        let (range, next) = unsafe { (range_from(self.next), peek(self.next)) };
        self.next = next;
        self.bin += usize::from(next == 0);
        Some(range)
    }
}

impl Arena {
    /// Shows `pick` the free ranges that may have `len` bytes, shorter ones first, until it picks
    /// one. That comes with the lock still held.
    #[inline(always)]
    pub(crate) fn pick_range<P: Platform>(
        &self,
        len: usize,
        patience: Option<&Impatient>,
        pick: &mut dyn FnMut(Free) -> bool,
    ) -> Option<(Held<'_, P>, Free)> {
        self.pick_next(&mut Cursor::new(len), patience, pick)
    }

    /// [`Arena::pick_range`], from `cursor` on.
    #[inline(never)]
    pub(super) fn pick_next<P: Platform>(
        &self,
        cursor: &mut Cursor,
        patience: Option<&Impatient>,
        pick: &mut dyn FnMut(Free) -> bool,
    ) -> Option<(Held<'_, P>, Free)> {
        loop {
            let held = self.try_lock::<P>(patience)?;
            cursor.resume(&held);
            for _ in 0..BATCH {
                // SAFETY: the cursor was resumed in this hold, and `pick` cannot change the ranges.
                let range = unsafe { cursor.advance(&held) }?;
                if pick(range) {
                    return Some((held, range));
                }
            }
        }
    }

    /// Allocates a block of `need`, whose size is whole quanta and not 0. If it is `thorough`, it fails
    /// only if no free range holds one, but for those that others free meanwhile. It adds to a `counter` that the lock guards, if there is one.
    #[inline(never)]
    pub(crate) fn search<P: Platform>(
        &self,
        need: Layout,
        counter: Option<(&Gauge, usize)>,
        thorough: bool,
    ) -> Option<Found> {
        debug_assert!(need.size() > 0 && need.size().is_multiple_of(QUANTUM));
        let (len, align, mut held) = (need.size(), need.align(), self.lock::<P>());
        let range = match held.find(len, align) {
            Some((range, ..)) => range,
            None if thorough => {
                drop(held);
                let range;
                (held, range) =
                    self.pick_range::<P>(len, None, &mut |it| it.place(len, align).is_some())?;
                range
            }
            None => return None,
        };
        let (at, (low, high)) = (range.place(len, align)?, held.zeroed);
        // A free range's first words lie at the start of the zeroed memory.
        let dirty = if at + len > low && at + len <= high {
            (low + 2 * QUANTUM).saturating_sub(at).min(len)
        } else {
            len
        };
        // SAFETY: the block has just been placed in that range, under this hold of the lock.
        let block = unsafe {
            held.take(range, at, len);
            pointer(at)
        };
        counter.inspect(|(gauge, amount)| gauge.add(*amount));
        Some(Found { block, len, dirty })
    }

    /// Allocates a block of `need` for the heap's own use in the oldest added region that has room. A
    /// block that lasts then keeps no later region from being removed.
    #[cold]
    #[inline(never)]
    pub(crate) fn alloc_in_oldest<P: Platform>(&self, need: Layout) -> Option<Item> {
        let place = |range: Free| range.place(need.size(), need.align());
        let (mut cursor, fits) = (Cursor::new(need.size()), &mut |it| place(it).is_some());
        // The number of the oldest region so far, and the start of a range in it.
        let (mut oldest, mut start) = (self.lock::<P>().state.added, 0);
        while oldest > 0
            && let Some((held, range)) = self.pick_next::<P>(&mut cursor, None, fits)
        {
            if let Origin::Added(nth) = held.regions.holding(range.start)?.origin
                && nth < oldest
            {
                (oldest, start) = (nth, range.start);
            }
        }
        let mut held = self.lock::<P>();
        let range = held.range_at(start)?;
        let at = place(range)?;
        // SAFETY: the block has just been placed in that range, under this hold of the lock.
        unsafe {
            held.take(range, at, need.size());
            Some(pointer(at))
        }
    }

    /// The length of the longest free range, unless the lock outlasts the caller's `patience`.
    pub(crate) fn longest<P: Platform>(&self, patience: Option<&Impatient>) -> Option<usize> {
        let held = self.try_lock::<P>(patience)?;
        // SAFETY: a bin that is not empty starts with a free range.
        let head = |bin| unsafe { range_from(held.bins[bin]) }.len;
        let mut longest = held.last_filled().map_or(0, head);
        drop(held);
        self.pick_range::<P>(longest, patience, &mut |range| {
            longest = longest.max(range.len);
            false
        });
        Some(longest)
    }

    /// Shows `visit` each region, upwards, with a hold of the lock for it to open.
    #[inline(never)]
    pub(crate) fn for_each_region<P: Platform>(
        &self,
        visit: &mut dyn FnMut(Held<P>, &'static Region),
    ) {
        let mut from = Some(0);
        while let Some(address) = from
            && let held = self.lock::<P>()
            && let Some(region) = held.regions.from(address)
        {
            from = region.last().checked_add(1);
            visit(held, region);
        }
    }

    /// Shows `visit` each mark within `addresses`, upwards, with its region and what starts there.
    /// It runs under the lock.
    pub(crate) fn walk<P: Platform, B>(
        &self,
        addresses: Range<usize>,
        visit: &mut dyn FnMut(&mut Ranges, &Region, usize, Piece) -> ControlFlow<B>,
    ) -> ControlFlow<B> {
        let mut at = addresses.start & !(QUANTUM - 1);
        while at < addresses.end {
            let mut held = self.lock::<P>();
            let [below, above] = held.regions.around(at);
            let Some(region) = below.filter(|region| at < region.top.get()).or(above) else {
                break;
            };
            let (map, end) = (region.map(), region.top.get().min(addresses.end));
            at = at.max(region.first);
            // SAFETY: the map covers the region, and `at` stays within it. A slab's own bits are
            // never taken for marks, since the walk steps over a whole slab.
            unsafe {
                if at < end && map.slab_tag(at).is_some() {
                    at &= !(SLAB - 1);
                }
                let pause = end.min(at.saturating_add(SPAN));
                for _ in 0..BATCH {
                    let Some(mark) = map.next_mark(at, pause - 1) else {
                        at = at.max(pause);
                        break;
                    };
                    let (piece, step) = if map.slab_tag(mark).is_some() {
                        (Piece::Slab, SLAB)
                    } else if map.get(mark) == EDGE {
                        let len = range_from(mark).len;
                        (
                            Piece::Free(len),
                            len.clamp(QUANTUM, region.top.get() - mark),
                        )
                    } else {
                        (Piece::Block, QUANTUM)
                    };
                    visit(&mut held, region, mark, piece)?;
                    at = mark + (step & !(QUANTUM - 1));
                }
            }
        }
        ControlFlow::Continue(())
    }
}
