//! Taking items from a keg, and making slabs.

use super::geometry::Geometry;
use super::slab::Slab;
use super::{Batch, InitFailed, Item, KegRef, Slabs, State, begin_all};
use crate::extent::{PAGE, padded};
use crate::platform::Platform;

/// The most single items carved or freed in one hold of the extent lock.
pub(super) const SINGLES: usize = 16;

/// The most bytes of single items carved ahead of need. Those that go unused end as holes.
const CARVED_BYTES: usize = 16 << 10;

/// A free range up to this long is a hole: it may have no room for any slab.
const HOLE: usize = 2 * PAGE;

/// With less than this still to be had, holes are filled before another slab is made.
const SCARCE: usize = 512 << 20;

/// So many CPUs at once get slabs of their own from a keg. More share them.
const TAKERS: usize = 4;

impl State {
    /// A listed, part-used slab for `taker`, which is 0 if any will do.
    ///
    /// CPUs that take runs from one slab in turn slow each other down for as long as they use them,
    /// since the hardware's prefetcher runs on into the other's cache lines.
    fn pick(&mut self, taker: usize) -> Option<Slab> {
        let suited = |(nth, slab): (usize, Slab)| {
            (taker == 0 || nth == TAKERS || slab.suits(taker)).then_some(slab)
        };
        let partial = self.partial.iter().enumerate().find_map(suited);
        partial.or_else(|| self.unused.pop().inspect(|&slab| self.partial.push(slab)))
    }

    /// Moves up to `want` items to `batch`, leaving `keep` free.
    fn take(&mut self, want: usize, keep: usize, size: usize, taker: usize, batch: &mut Batch) {
        let mut left = want.min(self.stats.free.saturating_sub(keep));
        while left > 0 {
            let Some(slab) = self.pick(taker) else { break };
            slab.set_taker(taker);
            let count = left.min(slab.free());
            slab.take(count, size, batch);
            if slab.free() == 0 {
                self.partial.remove(slab);
            }
            self.stats.free -= count;
            left -= count;
        }
        // A batch is used from its end, and rising addresses suit the hardware's prefetcher.
        batch.reverse();
    }
}

impl<P: Platform, const ANY: bool> KegRef<'_, P, ANY> {
    /// Fills the empty `batch` with up to `want` items. It stays empty only if there is no memory,
    /// or if the keg has no free item and may not `expand`.
    pub(crate) fn import(
        &self,
        want: usize,
        expand: bool,
        may_wait: bool,
        batch: &mut Batch,
    ) -> Result<(), InitFailed> {
        let (spec, room) = (&self.spec, self.memory.room());
        // Only where memory is ample, and not in a keg that must keep its slabs or set items aside.
        let apart = expand && want > 1 && room >= SCARCE && spec.slabs == Slabs::Earned;
        let taker = apart
            .then(|| P::task().or_else(P::cpu))
            .flatten()
            .map_or(0, |id| id.wrapping_add(1));
        loop {
            let held = {
                let mut state = self.keg.0.lock::<P>();
                state.take(want, spec.reserve, spec.size, taker, batch);
                state.stats.bytes
            };
            if !batch.is_empty() || !expand {
                return Ok(());
            }
            let Some(geometry) = Geometry::choose(spec, held, room) else {
                return self.carve(want, usize::MAX, may_wait, batch);
            };
            let singles = !self.needs_slabs();
            if singles && room < SCARCE {
                self.carve(want, HOLE, may_wait, batch)?;
                if !batch.is_empty() {
                    return Ok(());
                }
            }
            if !self.add_slab(geometry, may_wait)? {
                return if singles {
                    self.carve(want, usize::MAX, may_wait, batch)
                } else {
                    Ok(())
                };
            }
        }
    }

    /// Takes one item, even from the reserve.
    pub(crate) fn take_reserved(&self) -> Option<Item> {
        let mut batch = Batch::new();
        self.keg
            .0
            .lock::<P>()
            .take(1, 0, self.spec.size, 0, &mut batch);
        batch.pop()
    }

    /// Makes slabs until `count` items are free, and says whether there was memory for that.
    pub(crate) fn stock(&self, count: usize) -> Result<bool, InitFailed> {
        loop {
            let stats = self.stats();
            if stats.free >= count {
                return Ok(true);
            }
            let geometry = Geometry::choose(&self.spec, stats.bytes, self.memory.room());
            let geometry = geometry.unwrap_or_else(|| Geometry::smallest(&self.spec));
            if !self.add_slab(geometry, false)? {
                return Ok(false);
            }
        }
    }

    /// Fills the empty `batch` with single items, from free ranges of at most `most` bytes.
    ///
    /// The last is used first, and is the one most likely to have room to grow in place.
    fn carve(
        &self,
        want: usize,
        most: usize,
        may_wait: bool,
        batch: &mut Batch,
    ) -> Result<(), InitFailed> {
        let spec = &self.spec;
        let want = want.min((CARVED_BYTES / spec.size).clamp(1, SINGLES));
        {
            let mut ranges = self.memory.extents.lock::<P>();
            while batch.len() < want
                && let Some(block) = ranges.alloc_within(spec.size, spec.align, most)
            {
                batch.push(block.start);
            }
        }
        // SAFETY: the blocks are fresh, and no lock is held.
        if let Err(failed) = unsafe { begin_all(self.life(), batch.iter().copied(), may_wait) } {
            // SAFETY: nobody else has seen them.
            let freed = unsafe { self.free_singles(batch) };
            debug_assert!(freed.is_ok());
            batch.truncate(0);
            return Err(failed);
        }
        if !batch.is_empty() {
            self.keg.0.lock::<P>().stats.bytes += batch.len() * padded(spec.size);
        }
        Ok(())
    }

    /// Adds a slab of `geometry`, or the smallest if the keg must have one. Says whether there was
    /// memory for it.
    fn add_slab(&self, geometry: Geometry, may_wait: bool) -> Result<bool, InitFailed> {
        let spec = &self.spec;
        let fallback = || self.needs_slabs().then(|| Geometry::smallest(spec));
        let Some(slab) = self
            .new_slab(geometry)
            .or_else(|| self.new_slab(fallback()?))
        else {
            return Ok(false);
        };
        let Geometry { len, count, .. } = slab.geometry();
        let items = (0..count).map(|index| slab.item(index, spec.size));
        // SAFETY: the slab is ours alone, and no lock is held.
        if let Err(failed) = unsafe { begin_all(self.life(), items, may_wait) } {
            // SAFETY: nobody else has seen it.
            unsafe { self.free_slab(slab) };
            return Err(failed);
        }
        let mut state = self.keg.0.lock::<P>();
        state.unused.push(slab);
        state.stats.slabs += 1;
        state.stats.made = state.stats.made.wrapping_add(1);
        state.stats.bytes += len;
        state.stats.free += count;
        Ok(true)
    }

    /// Allocates a slab, in the next colour.
    fn new_slab(&self, geometry: Geometry) -> Option<Slab> {
        let spec = &self.spec;
        let geometry = geometry.coloured(spec, self.stats().made as usize + usize::from(spec.tag));
        let (align, tagged) = (spec.align.max(PAGE), geometry.tagged_pages(spec.size));
        let start =
            self.memory
                .extents
                .lock::<P>()
                .alloc_slab(geometry.len, align, spec.tag, tagged)?;
        // SAFETY: the block is fresh, and has the geometry's length.
        Some(unsafe { Slab::new(start, geometry, self.id()) })
    }
}
