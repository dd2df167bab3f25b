//! Moving a region's end: extending it, shrinking it, and removing it.
//!
//! A region that outgrows its map gains an [`Extension`]: a block with more leaves, and a longer
//! directory if need be. That block is cut from the start of the last free range, so the rest of
//! that range still spans the old end. Extensions form a stack, which shrinking unwinds.

use super::ranges::{Free, range_to};
use super::{Arena, Held};
use crate::core::region::map::{BLANK, EDGE, LEAF, Map, SPAN, START, WORD};
use crate::core::region::{Coverage, Origin, Region, RegionError, ShrinkError, padded, pointer};
use crate::core::size_class::QUANTUM;
use crate::platform::{Platform, asan};

/// The most that a region grows by in one hold of the lock, which writes a word for each leaf.
const STEP: usize = 256 << 20;

/// The header of a block that holds a part of its region's map.
#[derive(Clone, Copy)]
struct Extension {
    /// The block.
    block: Free,
    /// The address of the extension before it, or 0.
    older: usize,
    /// The map as it was without it.
    before: Coverage,
}

impl Extension {
    /// The extension at `address`, unless that is 0.
    ///
    /// # Safety
    ///
    /// `address` is a region's or an extension's link, and the caller holds the lock.
    unsafe fn at(address: usize) -> Option<Self> {
        // SAFETY: such a link is 0, or leads to a live extension.
        (address != 0).then(|| unsafe { pointer(address).read() })
    }
}

/// The free range that ends at `end`, which may be empty.
///
/// # Safety
///
/// A block of `map` starts at `end`, or it is the top, and the caller holds the lock.
unsafe fn free_below(map: Map, end: usize) -> Free {
    // SAFETY: at a block's start, `EDGE` says that a free range ends there.
    unsafe {
        if map.get(end) & EDGE == 0 {
            return Free { start: end, len: 0 };
        }
        range_to(end)
    }
}

impl<P: Platform> Held<'_, P> {
    /// The free range at the top of `region`, which may be empty.
    pub(super) fn tail(&self, region: &Region) -> Free {
        // SAFETY: the address is the region's top, and the lock is held.
        unsafe { free_below(region.map(), region.top.get()) }
    }

    /// Gives `region` the `len` bytes after its end, which [`Held::raise`] then puts to use.
    pub(super) fn lengthen(&mut self, region: &Region, len: usize) -> Result<(), RegionError> {
        let (old, end) = (region.len.get(), region.last().wrapping_add(1));
        Region::check_bounds(region.start, old.saturating_add(len))?;
        if len == 0 {
            return Err(RegionError::TooSmall);
        } else if self.regions.overlaps(end, end + (len - 1)) {
            return Err(RegionError::Overlaps);
        }
        asan::unpoison(end, len);
        region.len.set(old + len);
        self.arena.total.add(len);
        Ok(())
    }

    /// Raises the top of `region` a step towards its end, and says whether there is further to go.
    /// Bytes that are too few to pay for their map wait for the next extension.
    pub(super) fn raise(&mut self, region: &Region) -> bool {
        let (map, old) = (region.map(), region.top.get());
        let goal = Region::top_for(region.start, region.len.get());
        let mut new = goal.min(old.saturating_add(STEP));
        let mut from = old;
        let covered = region.coverage.get().bytes;
        if new - map.base >= covered {
            match self.add_extension(region, new) {
                Some(end) => from = end,
                None => new = map.base + covered - QUANTUM,
            }
        }
        if new > old {
            region.top.set(new);
            self.changed(Some(region));
            // SAFETY: the map now covers `new`. The old top's mark makes a block of what lies above
            // it, unless an extension has taken that mark in. From `from` on, nobody has the block.
            unsafe {
                region.map().flip(new, START);
                self.release(from, new - from);
            }
        }
        new > old && new < goal
    }

    /// Makes the map of `region` cover a top at `new`, if that gains more than it costs. Returns
    /// where the unused memory above the old top begins.
    fn add_extension(&mut self, region: &Region, new: usize) -> Option<usize> {
        let (old_map, before, top) = (region.map(), region.coverage.get(), region.top.get());
        let (kept, spans) = (before.bytes / SPAN, (new - old_map.base) / SPAN + 1);
        // The region's own directory is left as it is, for readers without the lock.
        let is_outgrown = spans > before.words || region.extension.get() == 0;
        let words = if is_outgrown { 2 * spans } else { 0 };
        let header = padded(size_of::<Extension>() + words * WORD);
        let len = header + (spans - kept) * LEAF;
        if len >= new - top {
            return None;
        }
        self.state.rejoin = Some(Arena::rejoin_all::<P>);
        // A region that never shrinks is unwound only from its top, and needs no order among its
        // extensions. A hole that is longer than the last free range will do, and leaves the last block
        // room to grow.
        let tail = self.tail(region);
        let hole = self
            .find(len.max(tail.len + QUANTUM), QUANTUM)
            .map(|(range, ..)| range);
        let is_own = |hole: &Free| (region.first..top).contains(&hole.start);
        let range = match hole.filter(is_own) {
            Some(hole) if region.origin == Origin::Joined => hole,
            _ => tail,
        };
        let (block, taken) = (Free { len, ..range }, len.min(range.len));
        let map = Map {
            directory: if is_outgrown {
                block.start + size_of::<Extension>()
            } else {
                before.directory
            },
            ..old_map
        };
        // SAFETY: the block is taken from a free range, and any rest of it lies between the top and
        // `new`, which is the region's and unused. The new map is filled in before it is installed.
        unsafe {
            if taken > 0 {
                self.take(range, block.start, taken);
            }
            if taken > 0 && taken < len {
                old_map.flip(top, START);
            }
            pointer(block.start).write(Extension {
                block,
                older: region.extension.replace(block.start),
                before,
            });
            for span in kept..spans {
                let leaf = block.start + header + (span - kept) * LEAF;
                map.set_leaf(map.base + span * SPAN, leaf | BLANK);
            }
            if is_outgrown {
                map.zero_leaf(map.base + kept * SPAN, LEAF);
                old_map.copy_to(map, before.bytes);
            }
        }
        region.coverage.set(Coverage {
            directory: map.directory,
            words: words.max(before.words),
            bytes: spans * SPAN,
        });
        Some(top.max(block.end()))
    }

    /// Whether nothing but free ranges and its own extensions lie in `region` from `new` up.
    pub(super) fn is_clear_from(&self, region: &Region, new: usize) -> bool {
        let (mut end, mut link) = (region.top.get(), region.extension.get());
        loop {
            // SAFETY: `end` is the top or an extension's start, and `link` is one of the region's.
            let (free, extension) = unsafe { (free_below(region.map(), end), Extension::at(link)) };
            match extension {
                _ if free.start <= new => return true,
                Some(it) if it.block.end() == free.start => {
                    (end, link) = (it.block.start, it.older)
                }
                _ => return false,
            }
        }
    }

    /// Lowers the top of `region` to `new` or below, and frees the extensions that it then need not
    /// or cannot keep.
    ///
    /// # Safety
    ///
    /// The region [is clear](Held::is_clear_from) from there.
    unsafe fn lower(&mut self, region: &Region, new: usize) {
        // SAFETY: the caller promises that what lies above `new` is free or an extension. Those lie
        // in the order of their stack, and each starts within the map that came before it.
        unsafe {
            while let Some(Extension {
                block,
                older,
                before,
            }) = Extension::at(region.extension.get())
            {
                let (map, is_in_the_way) = (region.map(), new < block.end());
                if !is_in_the_way && new - map.base >= before.bytes {
                    break;
                }
                self.cut_tail(region, new.max(block.end()));
                if is_in_the_way {
                    map.flip(region.top.replace(block.start), START);
                }
                region.coverage.set(before);
                region.extension.set(older);
                if before.directory != map.directory {
                    map.copy_to(region.map(), before.bytes);
                }
                self.changed(Some(region));
                if !is_in_the_way {
                    self.release(block.start, block.len);
                }
            }
            self.cut_tail(region, new);
        }
    }

    /// Makes one free range of all that is free at the top of `region`, by unwinding the extensions
    /// that lie in it and extending it again.
    pub(super) fn rejoin(&mut self, region: &Region) {
        let mut last = 0;
        // SAFETY: the link is the region's, which is clear from its last free range, and from its
        // newest extension if that ends there.
        unsafe {
            while let Some(Extension { block, .. }) = Extension::at(region.extension.get())
                && core::mem::replace(&mut last, region.top.get()) != region.top.get()
            {
                let start = self.tail(region).start;
                self.lower(
                    region,
                    if block.end() == start {
                        block.start
                    } else {
                        start
                    },
                );
            }
        }
        while self.raise(region) {}
    }

    /// Lowers the top of `region` to `new`, if it is higher.
    ///
    /// # Safety
    ///
    /// The memory between the two is free.
    unsafe fn cut_tail(&mut self, region: &Region, new: usize) {
        let (top, tail) = (region.top.get(), self.tail(region));
        if new < top {
            // SAFETY: the caller promises that the tail has these bytes. The start of the block that
            // is made of them becomes the mark at the top.
            unsafe { self.take(tail, new, top - new).flip(top, START) };
            region.top.set(new);
            self.changed(Some(region));
        }
    }

    /// Forgets `region`, and returns its length.
    ///
    /// # Safety
    ///
    /// It has no extension, and is wholly free. It is not used again.
    pub(super) unsafe fn remove(&mut self, region: &Region) -> usize {
        // SAFETY: the caller promises that it is free.
        unsafe { self.cut_tail(region, region.first) };
        self.regions.remove(region);
        self.changed(None);
        self.arena.total.sub(region.len.get());
        asan::unpoison(region.start, region.len.get());
        region.len.get()
    }

    /// Shows `visit` the start and the length of each part of `region` that can hold no block.
    pub(crate) fn for_each_unusable(&self, region: &Region, visit: &mut dyn FnMut(usize, usize)) {
        visit(region.start, region.first - region.start);
        visit(
            region.top.get(),
            region.len.get() - (region.top.get() - region.start),
        );
        let mut link = region.extension.get();
        // SAFETY: the link is one of the region's, and the lock is held.
        while let Some(Extension { block, older, .. }) = unsafe { Extension::at(link) } {
            visit(block.start, block.len);
            link = older;
        }
    }

    /// The added region that ends at `end`.
    fn added_to(&self, end: usize) -> Option<&'static Region> {
        let last = end.wrapping_sub(1);
        (self.regions.around(last)[0])
            .filter(|it| matches!(it.origin, Origin::Added(_)) && it.last() == last)
    }
}

impl Arena {
    /// Adds the `len` bytes at `end` to the added region that ends there.
    ///
    /// # Safety
    ///
    /// Unless it is refused, the memory is the arena's, and the region's pointer is valid for it.
    pub(crate) unsafe fn extend<P: Platform>(
        &self,
        end: *mut u8,
        len: usize,
    ) -> Result<(), RegionError> {
        if end.is_null() {
            return Err(RegionError::Null);
        }
        let mut held = self.lock::<P>();
        let region = (held.added_to(end.expose_provenance())).ok_or(RegionError::NotAnEnd)?;
        if region.busy.get() {
            return Err(RegionError::Busy);
        }
        held.lengthen(region, len)?;
        // A busy region is not removed, so the reference stays valid between holds.
        region.busy.set(true);
        while held.raise(region) {
            drop(held);
            held = self.lock();
        }
        region.busy.set(false);
        Ok(())
    }

    /// [Rejoins](Held::rejoin) every region that has been extended, and says whether there may be any. A
    /// heap that never extends one neither walks its regions here nor links the code.
    pub(crate) fn rejoin<P: Platform>(&self) -> bool {
        let rejoin = self.lock::<P>().state.rejoin;
        rejoin.inspect(|rejoin| rejoin(self)).is_some()
    }

    /// The work of [`Arena::rejoin`].
    fn rejoin_all<P: Platform>(&self) {
        self.for_each_region::<P>(&mut |mut held, region| {
            if region.extension.get() != 0 && !region.busy.get() {
                held.rejoin(region);
            }
        });
    }

    /// Takes back the last `len` bytes of the added region that ends at `end`.
    pub(crate) fn shrink<P: Platform>(&self, end: usize, len: usize) -> Result<(), ShrinkError> {
        let mut held = self.lock::<P>();
        let region = held.added_to(end).ok_or(ShrinkError::NoSuchRegion)?;
        let rest = region.len.get().saturating_sub(len);
        let new = Region::top_for(region.start, rest);
        if region.busy.get() {
            return Err(ShrinkError::Busy);
        } else if new <= region.first {
            return Err(ShrinkError::TooLong);
        } else if !held.is_clear_from(region, new) {
            return Err(self.in_use(held, region.into(), new));
        }
        // SAFETY: the region was added, and has just been found clear.
        unsafe { held.lower(region, new) };
        region.len.set(rest);
        self.total.sub(len);
        asan::unpoison(region.start + rest, len);
        // An extension that was in the way may have left a gap below the new end.
        while held.raise(region) {}
        Ok(())
    }

    /// Takes back the added region that starts at `start`, and returns its length.
    pub(crate) fn remove<P: Platform>(&self, start: usize) -> Result<usize, ShrinkError> {
        let mut held = self.lock::<P>();
        let region = (held.regions.from(start))
            .filter(|region| matches!(region.origin, Origin::Added(_)) && region.start == start)
            .ok_or(ShrinkError::NoSuchRegion)?;
        if region.busy.get() {
            return Err(ShrinkError::Busy);
        } else if !held.is_clear_from(region, region.first) {
            return Err(self.in_use(held, region.into(), region.first));
        }
        // SAFETY: the region was added and is clear, so lowering it leaves nothing.
        unsafe {
            held.lower(region, region.first);
            Ok(held.remove(region))
        }
    }

    /// The error for a call that needed `region` to be free from `start` up. It opens the lock.
    fn in_use<P: Platform>(
        &self,
        held: Held<P>,
        region: core::ptr::NonNull<Region>,
        start: usize,
    ) -> ShrinkError {
        // SAFETY: the region was found in this hold, and is not used after it.
        let region = unsafe { region.as_ref() };
        let needed = start..region.top.get();
        let mut bytes = needed.len();
        let mut leave_out = |at: usize, len: usize| {
            let overlap = at.max(needed.start)..at.saturating_add(len).min(needed.end);
            bytes = bytes.saturating_sub(overlap.len());
        };
        held.for_each_unusable(region, &mut leave_out);
        drop(held);
        self.pick_range::<P>(0, None, &mut |range| {
            leave_out(range.start, range.len);
            false
        });
        ShrinkError::InUse { bytes }
    }
}
