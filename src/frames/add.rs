//! Giving an allocator its frames.

use core::mem;
use core::ops::Range;
use core::slice;

use super::map::{Map, Ranges};
use super::pressure::LastResort;
use super::state::Allocator;
use super::tables::Room;
use super::{FrameError, Frames, Request};
use crate::core::{Byte, size_class};
use crate::platform::Platform;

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
        unsafe { self.inner().add(&usable, &reserved, Some(Room(tables))) }
    }

    /// [`add`](Self::add), with the tables in the highest of the new frames that the
    /// [direct map](Self::set_direct_map) covers. Those frames are left out, and no other is touched.
    ///
    /// The tables of a small map go in what is left of earlier ones. If they fit neither there nor in
    /// the map, they take frames that were added before, which then count as used.
    ///
    /// # Errors
    ///
    /// As for `add`, or if there is no direct map, or no mapped frames hold the tables. Nothing has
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
        memory: Option<Room>,
    ) -> Result<u64, FrameError> {
        // The tree is indexed by bit scans too.
        size_class::check_cpu::<P>();
        let mut map = Map {
            usable,
            reserved,
            tables: 0..0,
            size: self.config.size,
        };
        self.validate(&map)?;
        let cpus = self.cpus.by_cpu.len() - self.lock().buckets.len();
        let bytes = self.config.room_for(map.stretches(), cpus);
        let is_mapped = memory.is_none();
        let mut room = match memory {
            Some(room) if room.0.len() >= bytes => room,
            Some(_) => return Err(FrameError::NoRoomForTables(bytes)),
            // SAFETY: the caller promises that nothing else uses the map's frames, now or later.
            None => unsafe { self.find_room(&mut map, bytes) }?,
        };
        let added = self.add_spans(&map, &mut room, cpus);
        let mut books = self.lock();
        if is_mapped && room.0.len() > books.room.0.len() {
            books.room = room;
        }
        Ok(added)
    }

    /// Builds the tables of `map` in `room`, with the buckets of `cpus` CPUs, and returns how many
    /// frames that has added.
    #[inline(never)] // Its stack and that of a search for room then do not add up.
    fn add_spans(&self, map: &Map, room: &mut Room, cpus: usize) -> u64 {
        let (buckets, mut added) = (room.buckets(cpus), 0);
        for frames in map.stretches() {
            let mut tables_end = frames.end;
            if self.address(frames.end) == map.tables.start {
                tables_end = map.tables.end >> self.config.size.shift();
            }
            let count = frames.end - frames.start;
            let span = room.span(self.config, frames, tables_end);
            let mut books = self.lock();
            if books.buckets.is_empty() {
                books.buckets = buckets;
            }
            self.spans.insert(span);
            books.bounds =
                books.bounds.start.min(span.frames.start)..books.bounds.end.max(span.frames.end);
            self.search_again(&mut books);
            (added, books.total) = (added + count, books.total + count);
            (self.slow.total).set(books.total.try_into().unwrap_or(usize::MAX));
            self.account(books, count as i64);
        }
        added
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

    /// Finds mapped memory for the tables of `map`, which need `bytes`. Any of its own frames that
    /// they take are left out of it.
    ///
    /// # Safety
    ///
    /// Nothing else uses the map's frames, now or later.
    #[inline(never)]
    unsafe fn find_room(&self, map: &mut Map, bytes: usize) -> Result<Room, FrameError> {
        let (direct, size) = (self.direct_map()?, self.config.size);
        if let mut books = self.lock()
            && books.room.0.len() >= bytes
        {
            return Ok(Room(mem::take(&mut books.room.0)));
        }
        // The tables go at the top of a stretch's mapped part. If the direct map ends inside that
        // stretch, they split it in two, and both parts may need one of its blocks.
        let bytes = bytes.saturating_add(self.config.table_size(0, 1, 0));
        let no_room = FrameError::NoRoomForTables(bytes);
        let len = (bytes.checked_next_multiple_of(size.bytes() as usize))
            .filter(|&len| isize::try_from(len).is_ok())
            .ok_or(no_room)?;
        let count = len as u64 >> size.shift();
        let address = match map.set_tables_aside(count, direct.frames(size)) {
            Some(address) => address,
            None => {
                let request = Request::frames(count).within(direct.addresses()).lasting();
                let run = self.alloc_from_tree(&request, LastResort::Hook);
                self.address(run.map_err(|_| no_room)?.start)
            }
        };
        // SAFETY: the frames have been allocated for good, or else left out of the map, whose frames
        // the caller promises that nothing uses. The caller of `set_direct_map` promised that they
        // stay mapped there. They hold `len`, which was checked to fit an `isize`.
        Ok(Room(unsafe {
            slice::from_raw_parts_mut(direct.pointer(address).cast(), len)
        }))
    }
}
