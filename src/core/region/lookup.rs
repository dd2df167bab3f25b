//! Finding a live block's map without the lock, for callers that free without a size.
//!
//! Regions' headers cannot be followed without the lock, since another region may be going away.
//! So the bounds of the largest ones are copied here, under a sequence lock. The sequence number is
//! the arena's *epoch*, which the arena advances whenever a copy may have become wrong.

use super::Region;
use super::map::Map;
use crate::platform::sync::{AtomicUsize, Ordering};

/// How many regions can be found without the lock. Each would multiply the schedules of loom.
const ENTRIES: usize = if cfg!(loom) { 1 } else { 16 };

/// Copies of some regions' bounds.
///
/// Entries are stored with release ordering after the epoch has advanced, and loaded with acquire
/// ordering. So a reader that sees any part of a change also sees that its epoch has passed.
pub(crate) struct Lookup {
    /// The epoch in which the entries are right.
    epoch: AtomicUsize,
    /// Each region's `first`, the bytes from there to its top, and its directory; largest first.
    entries: [[AtomicUsize; 3]; ENTRIES],
}

impl Lookup {
    /// No regions, all zeroes.
    pub(crate) const fn new() -> Self {
        Self {
            epoch: AtomicUsize::new(0),
            entries: [const { [const { AtomicUsize::new(0) }; 3] }; ENTRIES],
        }
    }

    /// The map and the top of the region of `at`, if that is here, and the arena's `epoch` in which
    /// they were right. They stay valid for as long as a block at `at` is live.
    #[inline]
    pub(crate) fn find(&self, epoch: &AtomicUsize, at: usize) -> Option<(Map, usize, usize)> {
        self.find_among(ENTRIES, epoch, at)
    }

    /// [`Lookup::find`], among only the `count` largest regions.
    #[inline(always)]
    pub(crate) fn find_among(
        &self,
        count: usize,
        epoch: &AtomicUsize,
        at: usize,
    ) -> Option<(Map, usize, usize)> {
        // Acquire: pairs with the end of `offer`, so the entries are at least that new.
        let valid_in = self.epoch.load(Ordering::Acquire);
        for entry in &self.entries[..count] {
            let [first, len, directory] = entry.each_ref().map(|it| it.load(Ordering::Acquire));
            if at.wrapping_sub(first) < len {
                // Relaxed: the loads above keep this one after them.
                let is_current = epoch.load(Ordering::Relaxed) == valid_in;
                return is_current.then(|| {
                    (
                        Map::new(first, directory),
                        first.wrapping_add(len),
                        valid_in,
                    )
                });
            }
        }
        None
    }

    /// Copies `region`, if it is among the largest that have been offered in this `epoch`. The
    /// caller holds the arena's lock, which is why relaxed loads are enough.
    pub(crate) fn offer(&self, epoch: &AtomicUsize, region: &Region) {
        // The parts of the map that extending a region made may be freed at any time.
        if region.extension.get() != 0 {
            return;
        }
        let (first, now) = (region.first, epoch.load(Ordering::Relaxed));
        let mut carried = [first, region.top.get() - first, region.map().directory];
        let is_current = self.epoch.load(Ordering::Relaxed) == now;
        let read = |entry: &[AtomicUsize; 3]| entry.each_ref().map(|it| it.load(Ordering::Relaxed));
        let is_here = self.entries.iter().any(|entry| read(entry) == carried);
        if is_current && (is_here || read(&self.entries[ENTRIES - 1])[1] >= carried[1]) {
            return;
        }
        epoch.store(now.wrapping_add(1), Ordering::Relaxed);
        for entry in &self.entries {
            let mut kept = if is_current { read(entry) } else { [0; 3] };
            if carried[1] > kept[1] {
                core::mem::swap(&mut carried, &mut kept);
            }
            for (place, value) in entry.iter().zip(kept) {
                place.store(value, Ordering::Release);
            }
        }
        // Release: publishes the entries, and the new epoch.
        self.epoch.store(now.wrapping_add(1), Ordering::Release);
    }
}
