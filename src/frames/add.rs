//! Giving an allocator its frames.

use core::mem::MaybeUninit;
use core::ops::Range;
use core::slice;

use super::map::{Map, Ranges};
use super::span::overlap;
use super::state::Allocator;
use super::tables::{Plan, Tables};
use super::{FrameError, Frames};
use crate::core::Byte;
use crate::platform::Platform;

/// Memory for tables.
type Memory = &'static mut [MaybeUninit<u8>];

impl<P: Platform, const CPUS: usize> Frames<P, CPUS> {
    /// Adds the whole frames that lie in `usable` ranges of addresses and in no `reserved` one, and
    /// returns how many there are. Ranges may be in any order, unaligned, empty or overlapping.
    /// More may be added at any time.
    ///
    /// The iterators are cloned to read the map many times. If those from some `regions()` are not
    /// `Clone`, pass `(0..).map_while(|n| regions().nth(n))`.
    ///
    /// The frames are not touched, and need not be mapped. All that is known about them is kept in
    /// `tables`, whose size [`FrameConfig::table_size`](super::FrameConfig::table_size) gives.
    ///
    /// # Errors
    ///
    /// If a range is reversed, a frame was added before, the map has no frame, or `tables` is too
    /// short. Nothing has been added.
    ///
    /// # Safety
    ///
    /// Nothing else uses the frames, or will except as this allocator hands them out, and no other
    /// call is adding them. Clones of the iterators all give the same ranges.
    pub unsafe fn add<B: Byte>(
        &self,
        usable: impl IntoIterator<Item = Range<u64>, IntoIter: Clone>,
        reserved: impl IntoIterator<Item = Range<u64>, IntoIter: Clone>,
        tables: &'static mut [B],
    ) -> Result<u64, FrameError> {
        // SAFETY: `Byte` is implemented only for types of one byte. The reference is unique and
        // `'static`, and is consumed, so nothing will read the memory as `B` again.
        let tables = unsafe { slice::from_raw_parts_mut(tables.as_mut_ptr().cast(), tables.len()) };
        let (usable, reserved) = (visitor(usable), visitor(reserved));
        // SAFETY: the caller promises that the frames are unused and are added by no other call,
        // and that clones of the iterators agree.
        unsafe { self.inner().add(&usable, &reserved, Some(tables)) }
    }

    /// [`add`](Self::add), with the tables in the highest of the new frames that the
    /// [direct map](Self::set_direct_map) covers. Those frames are left out, and no other is touched.
    ///
    /// # Errors
    ///
    /// As for `add`, or if there is no direct map, or no mapped range holds the tables. Nothing has
    /// been written.
    ///
    /// # Safety
    ///
    /// As for `add`. The iterators are still read while the tables are written, so any memory that
    /// they read counts as in use: reserve it if it lies in a usable range.
    pub unsafe fn add_mapped(
        &self,
        usable: impl IntoIterator<Item = Range<u64>, IntoIter: Clone>,
        reserved: impl IntoIterator<Item = Range<u64>, IntoIter: Clone>,
    ) -> Result<u64, FrameError> {
        // SAFETY: the caller promises that the frames are unused and are added by no other call,
        // and that clones of the iterators agree.
        unsafe { self.inner().add(&visitor(usable), &visitor(reserved), None) }
    }
}

/// Wraps `ranges` in a closure that visits them all each time it is called. That erases the
/// iterator's type, so the code that reads a map is compiled once.
fn visitor(
    ranges: impl IntoIterator<Item = Range<u64>, IntoIter: Clone>,
) -> impl Fn(&mut dyn FnMut(Range<u64>)) {
    let ranges = ranges.into_iter();
    move |visit| ranges.clone().for_each(visit)
}

impl<P: Platform> Allocator<P> {
    /// Adds a map, with its tables in `memory`, or else in its own frames.
    ///
    /// # Safety
    ///
    /// As for [`Frames::add`].
    pub(super) unsafe fn add(
        &self,
        usable: Ranges,
        reserved: Ranges,
        memory: Option<Memory>,
    ) -> Result<u64, FrameError> {
        let mut map = Map {
            usable,
            reserved,
            tables: 0..0,
            size: self.config.size,
        };
        self.validate(&map)?;
        let cpus = self.ports.by_cpu.len() - self.lock().buckets.len();
        let memory = match memory {
            Some(memory) => memory,
            // SAFETY: the caller promises that nothing else uses the map's frames, now or later.
            None => unsafe { self.set_tables_aside(&mut map, cpus) }?,
        };
        let plan = Plan::new(self.config, map.stretches(), cpus);
        let tables = Tables::build(memory, self.config, &map, &plan)
            .ok_or(FrameError::NoRoomForTables(plan.bytes()))?;

        let mut added = 0;
        for span in tables.spans {
            let mut books = self.lock();
            if books.buckets.is_empty() {
                books.buckets = tables.buckets;
            }
            self.spans.insert(span);
            self.search_again(&mut books);
            let count = span.frames.end - span.frames.start;
            (added, books.total) = (added + count, books.total + count);
            self.slow
                .total
                .set(books.total.try_into().unwrap_or(usize::MAX));
            self.account(books, count as i64);
        }
        Ok(added)
    }

    /// Checks that `map` is well formed, has a frame, and has none that was added before.
    fn validate(&self, map: &Map) -> Result<(), FrameError> {
        if let Some(start) = map.reversed() {
            return Err(FrameError::BadRange(start));
        }
        map.stretches().next().ok_or(FrameError::EmptyMap)?;
        for new in map.stretches() {
            if let Some(old) = self.spans_from(new.start).next()
                && old.frames.start < new.end
            {
                let frame = old.frames.start.max(new.start);
                return Err(FrameError::Overlap(self.address(frame)));
            }
        }
        Ok(())
    }

    /// Leaves enough mapped frames out of `map` for its tables, with the buckets of `cpus` CPUs, and
    /// returns their memory.
    ///
    /// # Safety
    ///
    /// Nothing else uses the map's frames, now or later.
    unsafe fn set_tables_aside(&self, map: &mut Map, cpus: usize) -> Result<Memory, FrameError> {
        let direct = self.direct_map()?;
        let (size, mapped) = (self.config.size, direct.frames(self.config.size));
        // The tables go at the top of a stretch's mapped part. If the direct map ends inside that
        // stretch, they split it in two. So the plan counts such a stretch as two, which is never
        // too little.
        let halves = map.stretches().flat_map(|frames| {
            [0..mapped.end, mapped.end..u64::MAX].map(|side| overlap(&frames, &side))
        });
        let bytes = Plan::new(self.config, halves.filter(|half| !half.is_empty()), cpus).bytes();
        let count = (bytes as u64).div_ceil(size.bytes());
        // At least one frame must be left beneath the tables, so that there is a span in which to
        // record where they are.
        let end = (map.stretches().map(|frames| overlap(&frames, &mapped)))
            .filter(|frames| frames.end > frames.start + count && isize::try_from(bytes).is_ok())
            .last()
            .ok_or(FrameError::NoRoomForTables(bytes))?
            .end;
        map.tables = self.address(end - count)..self.address(end);
        let start = direct.pointer(map.tables.start);
        // SAFETY: the caller promises that nothing else uses these frames, and they have just been
        // left out of the map, so they are never handed out. The caller of `set_direct_map`
        // promised that they stay mapped at `start`. They hold `bytes`, which was checked to fit an
        // `isize`.
        Ok(unsafe { slice::from_raw_parts_mut(start.cast(), bytes) })
    }
}
