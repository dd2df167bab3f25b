//! A slab: a header, a bit for each free item, and the items, which it never touches.

mod check;

use core::ptr::NonNull;

use super::Place;
use super::geometry::Geometry;
use crate::platform::{FaultKind, prefetch};

/// Bits in a word.
const BITS: usize = usize::BITS as usize;

/// The value of `Header::taker` in a slab that no item has ever left.
const NOBODY_YET: usize = usize::MAX;

/// The start of a slab. The links come first: an overrun from the block below damages them first,
/// and the consistency check can verify them.
#[repr(C)]
struct Header {
    /// The neighbours in the keg's list, if the slab has a free item.
    previous: Option<Slab>,
    /// See `previous`.
    next: Option<Slab>,
    /// Tells the kegs of named zones apart.
    keg_id: usize,
    /// Where the items are.
    geometry: Geometry,
    /// Free items.
    free: usize,
    /// No word of the bitmap before this one has a free item.
    cursor: usize,
    /// The CPU that has been taking the slab's items since it was last unused or used up. It is 0
    /// for none, or [`NOBODY_YET`].
    taker: usize,
}

/// The distance between items, with its reciprocal, so that a free needs no division.
#[derive(Clone, Copy)]
pub(super) struct Stride {
    /// In bytes.
    size: usize,
    /// Just over 2^32 divided by that.
    inverse: u64,
}

impl Stride {
    /// The stride of items of `size` bytes.
    #[inline]
    pub(super) fn new(size: usize) -> Self {
        Self {
            size,
            inverse: u64::from(u32::MAX / u32::try_from(size).unwrap_or(u32::MAX).max(1)) + 1,
        }
    }

    /// `offset` divided by the stride. It is exact for a multiple of the stride below 4 GiB, which
    /// every item's offset is. The caller detects any other offset by multiplying back.
    #[inline]
    fn whole_in(self, offset: usize) -> usize {
        ((offset as u64).wrapping_mul(self.inverse) >> 32) as usize
    }
}

/// A pointer to a slab.
///
/// # Invariants
///
/// The slab is alive, the pointer has its region's provenance, and whoever uses it holds its keg's
/// lock or has the slab to itself.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Slab(NonNull<Header>);

impl Slab {
    /// The bytes before the first of `count` items, without alignment.
    pub(super) const fn header_size(count: usize) -> usize {
        size_of::<Header>() + count.div_ceil(BITS) * size_of::<usize>()
    }

    /// Makes a slab whose items are all free.
    ///
    /// # Safety
    ///
    /// `start` is a fresh block of `geometry.len` bytes.
    pub(super) unsafe fn new(start: NonNull<u8>, geometry: Geometry, keg_id: usize) -> Self {
        let (slab, count) = (Self(start.cast()), geometry.count);
        // SAFETY: the caller promises a fresh block of the geometry's length, and a geometry leaves
        // room for the header and the bitmap.
        unsafe {
            slab.0.write(Header {
                previous: None,
                next: None,
                keg_id,
                geometry,
                free: count,
                cursor: 0,
                taker: NOBODY_YET,
            });
            slab.bitmap().write_bytes(0xff, count / BITS);
            if count % BITS != 0 {
                slab.bitmap()
                    .add(count / BITS)
                    .write((1 << (count % BITS)) - 1);
            }
        }
        slab
    }

    /// The slab at `start`, if it belongs to the keg with `keg_id`.
    ///
    /// # Safety
    ///
    /// `start` is a live slab's, from the address map, and that keg's lock is held.
    #[inline]
    pub(super) unsafe fn at(start: NonNull<u8>, keg_id: usize) -> Option<Self> {
        let header = start.cast::<Header>();
        // SAFETY: the caller promises a live slab. Its `keg_id` never changes, so it can be read
        // without the lock of whichever keg has it.
        (unsafe { (*header.as_ptr()).keg_id } == keg_id).then_some(Self(header))
    }

    /// The header. No caller keeps the reference past a change to it.
    #[inline]
    fn header(&self) -> &Header {
        // SAFETY: the invariant keeps the slab alive, and other CPUs out.
        unsafe { self.0.as_ref() }
    }

    /// The header, to change. No caller holds another reference to it.
    #[inline]
    fn header_mut(&mut self) -> &mut Header {
        // SAFETY: the invariant keeps the slab alive, and other CPUs out.
        unsafe { self.0.as_mut() }
    }

    /// The first word of the bitmap.
    #[inline]
    fn bitmap(self) -> NonNull<usize> {
        // SAFETY: the bitmap follows the header.
        unsafe { self.0.add(1).cast() }
    }

    /// The slab's first byte.
    pub(super) fn memory(self) -> NonNull<u8> {
        self.0.cast()
    }

    /// The slab's address.
    #[inline]
    pub(super) fn start(self) -> usize {
        self.0.addr().get()
    }

    /// Where the items are.
    #[inline]
    pub(super) fn geometry(self) -> Geometry {
        self.header().geometry
    }

    /// Free items.
    #[inline]
    pub(super) fn free(self) -> usize {
        self.header().free
    }

    /// Whether `taker` can have items from here without their lying next to another CPU's.
    #[inline]
    pub(super) fn suits(self, taker: usize) -> bool {
        [0, taker].contains(&self.header().taker)
    }

    /// Notes who is taking the slab's items.
    #[inline]
    pub(super) fn set_taker(mut self, taker: usize) {
        self.header_mut().taker = taker;
    }

    /// Whether no item has ever left it.
    pub(super) fn is_new(self) -> bool {
        self.header().taker == NOBODY_YET
    }

    /// Whether every item is free.
    #[inline]
    pub(super) fn is_unused(self) -> bool {
        self.free() == self.geometry().count
    }

    /// The bitmap's word at `index`, which must hold some item's bit.
    fn word(self, index: usize) -> usize {
        // SAFETY: the slab has a bit for each item, and the invariant makes it ours to read.
        unsafe { self.bitmap().add(index).read() }
    }

    /// Whether the item at `index`, which is below the count, is out of the slab.
    fn is_lent(self, index: usize) -> bool {
        self.word(index / BITS) >> (index % BITS) & 1 == 0
    }

    /// The addresses of the items of `size` bytes that are out of the slab, from the lowest.
    pub(super) fn lent(self, size: usize) -> impl Iterator<Item = usize> {
        let Geometry { first, count, .. } = self.geometry();
        // A slab that is being freed has none, and need not be searched.
        let indices = if self.is_unused() { 0..0 } else { 0..count };
        (indices.filter(move |&index| self.is_lent(index)))
            .map(move |index| self.start() + first + index * size)
    }

    /// Fills `places` with items of `size` bytes, lowest first. They have not been used lately and
    /// soon will be, so they are prefetched.
    ///
    /// # Safety
    ///
    /// The slab has that many free items, and at least one.
    #[inline]
    pub(super) unsafe fn take(mut self, size: usize, places: &mut [Place]) {
        let mut cursor = self.header().cursor;
        // SAFETY: the caller promises a free item for each place. No word before the cursor has
        // one, so the scan ends within the bitmap. Each set bit stands for an item in the slab.
        unsafe {
            let first = self.0.cast::<u8>().add(self.geometry().first);
            let mut word = self.bitmap().add(cursor).read();
            for place in &mut *places {
                while word == 0 {
                    self.bitmap().add(cursor).write(0);
                    cursor += 1;
                    word = self.bitmap().add(cursor).read();
                }
                let item = first.add((cursor * BITS + word.trailing_zeros() as usize) * size);
                prefetch(*place.write(item));
                word &= word - 1;
            }
            self.bitmap().add(cursor).write(word);
        }
        let header = self.header_mut();
        header.cursor = cursor;
        header.free -= places.len();
        if header.free == 0 {
            header.taker = 0;
        }
    }

    /// Marks the item at `address` free. If it is no live item, nothing changes.
    #[inline]
    pub(super) fn give(mut self, address: usize, stride: Stride) -> Result<(), FaultKind> {
        let Geometry { first, count, .. } = self.geometry();
        let offset = address.wrapping_sub(self.start() + first);
        let index = stride.whole_in(offset);
        if index >= count || index * stride.size != offset {
            return Err(FaultKind::InteriorPointer);
        }
        // SAFETY: `index` is below the count, so its bit is in the bitmap, and the invariant makes
        // that ours.
        let word = unsafe { self.bitmap().add(index / BITS).as_mut() };
        let bit = 1 << (index % BITS);
        if *word & bit != 0 {
            return Err(FaultKind::DoubleFree);
        }
        *word |= bit;
        let header = self.header_mut();
        header.cursor = header.cursor.min(index / BITS);
        header.free += 1;
        Ok(())
    }
}

/// A doubly linked list of slabs.
pub(super) struct SlabList(Option<Slab>);

impl SlabList {
    /// An empty list.
    pub(super) const fn new() -> Self {
        Self(None)
    }

    /// The newest slab.
    #[inline]
    pub(super) fn first(&self) -> Option<Slab> {
        self.0
    }

    /// The slabs, newest first.
    #[inline]
    pub(super) fn iter(&self) -> impl Iterator<Item = Slab> + use<> {
        core::iter::successors(self.0, |slab| slab.header().next)
    }

    /// Adds `slab`, which is in no list.
    pub(super) fn push(&mut self, mut slab: Slab) {
        let next = self.0.replace(slab);
        (slab.header_mut().previous, slab.header_mut().next) = (None, next);
        if let Some(mut next) = next {
            next.header_mut().previous = Some(slab);
        }
    }

    /// Removes `slab`, which is in this list.
    pub(super) fn remove(&mut self, slab: Slab) {
        let Header { previous, next, .. } = *slab.header();
        match previous {
            Some(mut previous) => previous.header_mut().next = next,
            None => self.0 = next,
        }
        if let Some(mut next) = next {
            next.header_mut().previous = previous;
        }
    }

    /// Removes the newest slab.
    pub(super) fn pop(&mut self) -> Option<Slab> {
        let slab = self.0?;
        self.remove(slab);
        Some(slab)
    }
}
