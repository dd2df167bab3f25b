//! Slabs: blocks that are aligned to their size and cut into equal items.
//!
//! Freeing an item to a slab sets one bit, where freeing a block reads both of its neighbours. But
//! one live item keeps a whole slab, so slabs are made only in ample memory, and any of them can be
//! *dissolved*: its live items become blocks of their own where they lie, and the rest is freed.

use super::ranges::{Ranges, split};
use super::{Item, Place};
use crate::core::region::map::SLAB;
use crate::core::region::pointer;
use crate::core::size_class::{QUANTUM, SizeClass};
use crate::platform::sync::Gauge;
use crate::platform::{FaultKind, asan, prefetch};

/// The largest item in a slab.
pub(crate) const LARGEST_ITEM: usize = 1024;
/// The most slabs or free ranges that one refill takes items from.
const SUPPLIERS: usize = 8;
/// The tag in the map of a named zone's slab. That of a size class's is the class's index.
const NAMED: u8 = u8::MAX;
/// The bits in a word.
const BITS: usize = usize::BITS as usize;

/// The header of a slab. It comes first, so no item starts a block.
pub(super) struct Slab {
    /// The next and the previous of its keg's slabs that have a free item, or 0.
    pub(super) links: [usize; 2],
    /// See [`Shape::owner`].
    pub(super) owner: usize,
    /// The size of an item.
    pub(super) size: u16,
    /// The offset of the first item.
    pub(super) first: u16,
    /// How many items it has.
    pub(super) capacity: u16,
    /// How many of them are free.
    pub(super) vacant: u16,
    /// The [`inverse`] of the size.
    pub(super) inverse: u32,
    /// A bit for each quantum, set where a free item starts. So a free needs no division.
    pub(super) free: [usize; SLAB / QUANTUM / BITS],
}

impl Slab {
    /// The header of the slab that `at` is in.
    ///
    /// # Safety
    ///
    /// There is one, the caller holds its arena's lock for `'a`, and has no other reference to it.
    #[inline(always)]
    pub(super) unsafe fn of<'a>(at: usize) -> &'a mut Self {
        // SAFETY: a slab starts with its header, which only the lock's holder uses.
        unsafe { pointer(at & !(SLAB - 1)).as_mut() }
    }

    /// The index of the word for an item at `at`, and its bit.
    #[inline(always)]
    fn bit(at: usize) -> (usize, usize) {
        (at % SLAB / QUANTUM / BITS, 1 << (at / QUANTUM % BITS))
    }

    /// Whether the item at `at` is free.
    #[inline(always)]
    pub(super) fn is_free(&self, at: usize) -> bool {
        let (word, bit) = Self::bit(at);
        self.free[word] & bit != 0
    }

    /// Checks that a live item of `owner` starts at `at`, which is in this slab.
    #[inline(always)]
    pub(super) fn check_live(&self, at: usize, owner: usize) -> Result<(), FaultKind> {
        let offset = (at % SLAB).wrapping_sub(self.first.into());
        if self.owner != owner {
            let are_classes = SizeClass::at(self.owner.max(owner)).is_some();
            Err(if are_classes {
                FaultKind::WrongSize
            } else {
                FaultKind::WrongZone
            })
        } else if offset >= usize::from(self.capacity * self.size)
            || (offset as u32).wrapping_mul(self.inverse) >= self.inverse
        {
            Err(FaultKind::InteriorPointer)
        } else if self.is_free(at) {
            Err(FaultKind::DoubleFree)
        } else {
            Ok(())
        }
    }
}

/// What a keg's items are.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    /// Their size, in whole quanta.
    pub(crate) size: usize,
    /// The index of their size class, or the address of their named zone's keg.
    pub(crate) owner: usize,
}

impl Shape {
    /// That of `class`.
    #[inline(always)]
    pub(crate) fn of(class: SizeClass) -> Self {
        Self {
            size: class.size(),
            owner: class.index(),
        }
    }

    /// The offset of a slab's first item, which gives every item the alignment of its size.
    fn first(self) -> usize {
        size_of::<Slab>().next_multiple_of(1 << self.size.trailing_zeros())
    }

    /// The items in a slab.
    fn capacity(self) -> usize {
        SLAB.saturating_sub(self.first()) / self.size
    }
}

/// 2^32 over `size`, rounded up. A product with it wraps to below it only for multiples of `size`.
pub(super) fn inverse(size: usize) -> u32 {
    (u32::MAX / size as u32).wrapping_add(1)
}

/// The tag in the map of a slab of `owner`.
fn tag(owner: usize) -> u8 {
    SizeClass::at(owner).map_or(NAMED, |class| class.index() as u8)
}

/// One zone's raw memory: its slabs, and its items that are blocks of their own.
///
/// A keg is always used with the same [`Shape`] and the same arena, whose lock guards it.
pub(crate) struct Keg {
    /// The first of its slabs that have a free item, or 0.
    pub(super) partial: Gauge,
    /// The items that have left it: those in use, and those cached above.
    pub(crate) lent: Gauge,
    /// How many slabs it has.
    pub(crate) slabs: Gauge,
    /// The free items in those.
    pub(crate) vacant: Gauge,
}

impl Keg {
    /// An empty keg, all zeroes.
    pub(crate) const fn new() -> Self {
        Self {
            partial: Gauge::new(0),
            lent: Gauge::new(0),
            slabs: Gauge::new(0),
            vacant: Gauge::new(0),
        }
    }

    /// The bytes in its slabs and blocks.
    pub(crate) fn bytes(&self, shape: Shape) -> usize {
        let (slabs, items) = (self.slabs.get(), self.lent.get() + self.vacant.get());
        let blocks = items.saturating_sub(slabs * shape.capacity());
        (slabs * SLAB).saturating_add(blocks.saturating_mul(shape.size))
    }

    /// Writes items to the first of `places`, and returns how many. They come from slabs, new ones
    /// too if it `may_add_slabs`. Otherwise they are rows of blocks aligned to `align`, which
    /// divides their size; without an alignment, only the slabs that it has are used.
    #[inline(never)]
    pub(crate) fn fill(
        &self,
        ranges: &mut Ranges,
        shape: Shape,
        align: Option<usize>,
        may_add_slabs: bool,
        places: &mut [Place],
    ) -> usize {
        let mut filled = 0;
        for _ in 0..SUPPLIERS {
            let rest = &mut places[filled..];
            if rest.is_empty() {
                break;
            }
            if self.partial.get() == 0 && may_add_slabs && shape.size <= LARGEST_ITEM {
                self.add_slab(ranges, shape);
            }
            if self.partial.get() != 0 {
                let count = self.take_from_slab(rest);
                ranges.vacant -= count * shape.size;
                filled += count;
            } else if let Some(align) = align
                && let Some((start, count)) = ranges.alloc_row(shape.size, align, rest.len())
            {
                // A bucket hands out its last place first, so the row is used upwards.
                for (nth, place) in rest[..count].iter_mut().rev().enumerate() {
                    // SAFETY: the address is that of a block.
                    prefetch(*place.write(unsafe { pointer(start + nth * shape.size) }));
                }
                filled += count;
            } else {
                break;
            }
        }
        self.lent.add(filled);
        filled
    }

    /// Writes items of the first slab, which must exist, to `places`, and returns how many.
    fn take_from_slab(&self, places: &mut [Place]) -> usize {
        let start = self.partial.get();
        // SAFETY: the keg lists only its own slabs, and the caller holds the lock.
        let slab = unsafe { Slab::of(start) };
        let (count, mut index) = (places.len().min(slab.vacant.into()), slab.free.len() - 1);
        for place in &mut places[..count] {
            while slab.free[index] == 0 {
                index -= 1;
            }
            let bit = slab.free[index].ilog2() as usize;
            slab.free[index] ^= 1 << bit;
            // SAFETY: the address is in the slab.
            let item: Item = unsafe { pointer(start + (index * BITS + bit) * QUANTUM) };
            asan::unpoison(item.addr().get(), slab.size.into());
            // Its first use is seldom far off.
            prefetch(*place.write(item));
        }
        slab.vacant -= count as u16;
        self.vacant.sub(count);
        if slab.vacant == 0 {
            self.unlist(slab.links);
        }
        count
    }

    /// Adds a slab, if a free range holds one.
    #[inline]
    fn add_slab(&self, ranges: &mut Ranges, shape: Shape) {
        let Some((start, _)) = ranges.alloc_row(SLAB, SLAB, 1) else {
            return;
        };
        let (first, capacity) = (shape.first(), shape.capacity());
        // SAFETY: the block is fresh, and all zeroes is a valid header.
        let slab = unsafe {
            pointer::<Slab>(start).write_bytes(0, 1);
            ranges.own_map(start).flip_slab(start, tag(shape.owner));
            Slab::of(start)
        };
        (slab.owner, slab.size, slab.first) = (shape.owner, shape.size as u16, first as u16);
        (slab.capacity, slab.vacant) = (capacity as u16, capacity as u16);
        slab.inverse = inverse(shape.size);
        for nth in 0..capacity {
            let (word, bit) = Slab::bit(first + nth * shape.size);
            slab.free[word] |= bit;
        }
        asan::poison(start + first, SLAB - first);
        slab.links = self.list(start);
        self.slabs.add(1);
        self.vacant.add(capacity);
        ranges.vacant += capacity * shape.size;
    }

    /// Takes back the item at `at`, which is in a slab or a block of its own.
    ///
    /// # Errors
    ///
    /// If the map or the slab shows that it is no live item of this shape. Nothing has changed.
    ///
    /// # Safety
    ///
    /// If it is one, it is the caller's, and is not used again.
    #[inline(always)]
    pub(crate) unsafe fn free(
        &self,
        ranges: &mut Ranges,
        shape: Shape,
        at: usize,
    ) -> Result<(), FaultKind> {
        // SAFETY: the caller gives up the item, if it is live. A slab without a live item is a block
        // of the keg's, with this tag.
        unsafe {
            match slab_around(ranges, at) {
                Some(slab) => {
                    let is_empty = self.free_to_slab(slab, shape, at)?;
                    ranges.vacant += shape.size;
                    if is_empty {
                        self.disown(ranges, slab);
                        let start = at & !(SLAB - 1);
                        ranges.own_map(start).flip_slab(start, tag(shape.owner));
                        ranges.release(start, SLAB);
                    }
                }
                None if ranges.try_release(at, shape.size) => {}
                None => return Err(ranges.blame(at)),
            }
        }
        // An item that is a block is known only by its size, so it may have been another zone's.
        self.lent.set(self.lent.get().wrapping_sub(1));
        Ok(())
    }

    /// [`Keg::free`], for an item in `slab`. It says whether that was the slab's last.
    #[inline(always)]
    fn free_to_slab(&self, slab: &mut Slab, shape: Shape, at: usize) -> Result<bool, FaultKind> {
        slab.check_live(at, shape.owner)?;
        let ((word, bit), start) = (Slab::bit(at), at & !(SLAB - 1));
        slab.free[word] |= bit;
        asan::poison(at, shape.size);
        slab.vacant += 1;
        self.vacant.add(1);
        if slab.vacant == 1 {
            slab.links = self.list(start);
        }
        Ok(slab.vacant == slab.capacity)
    }

    /// Dissolves one slab that has a free item, and says whether there was any.
    pub(crate) fn dissolve_one(&self, ranges: &mut Ranges) -> bool {
        let slab = self.partial.get();
        if slab != 0 {
            // SAFETY: the keg lists only its own slabs.
            unsafe { self.dissolve(ranges, slab) };
        }
        slab != 0
    }

    /// Dissolves the slab that `at` is in, if it is in one.
    ///
    /// # Safety
    ///
    /// Such a slab is this keg's.
    #[inline(never)]
    pub(crate) unsafe fn dissolve(&self, ranges: &mut Ranges, at: usize) {
        let Some(slab) = slab_around(ranges, at) else {
            return;
        };
        self.disown(ranges, slab);
        let (start, size) = (at & !(SLAB - 1), usize::from(slab.size));
        let item = |nth| start + usize::from(slab.first) + usize::from(nth) * size;
        let live = (0..slab.capacity)
            .rev()
            .map(item)
            .filter(|&at| !slab.is_free(at));
        // SAFETY: the slab is one block, and all of it but the live items is the keg's. Its header
        // is freed last, after its last use.
        unsafe {
            // An item's owner may be asking for its size, so its marks come before the slab's goes.
            let map = ranges.own_map(start);
            for at in live.clone() {
                split(map, at);
                split(map, at + size);
            }
            map.flip_slab(start, tag(slab.owner));
            let mut end = start + SLAB;
            for at in live {
                if at + size < end {
                    ranges.release(at + size, end - (at + size));
                }
                end = at;
            }
            ranges.release(start, end - start);
        }
    }

    /// Stops counting and listing `slab`.
    fn disown(&self, ranges: &mut Ranges, slab: &Slab) {
        if slab.vacant > 0 {
            self.unlist(slab.links);
        }
        self.slabs.sub(1);
        self.vacant.sub(slab.vacant.into());
        ranges.vacant -= usize::from(slab.vacant * slab.size);
    }

    /// Lists the slab at `start`, and returns the links for it.
    fn list(&self, start: usize) -> [usize; 2] {
        let next = self.partial.get();
        if next != 0 {
            // SAFETY: the keg lists only its own slabs, and this is another than the caller's.
            unsafe { Slab::of(next) }.links[1] = start;
        }
        self.partial.set(start);
        [next, 0]
    }

    /// Unlists the slab that has these links.
    fn unlist(&self, [next, previous]: [usize; 2]) {
        // SAFETY: a listed slab's links lead to other slabs of the keg.
        unsafe {
            if next != 0 {
                Slab::of(next).links[1] = previous;
            }
            if previous != 0 {
                Slab::of(previous).links[0] = next;
            } else {
                self.partial.set(next);
            }
        }
    }
}

/// The header of the slab that `at` is in, if the map has one there. The caller drops it before it
/// opens the lock, or asks for the same slab again.
#[inline(always)]
pub(super) fn slab_around<'a>(ranges: &mut Ranges, at: usize) -> Option<&'a mut Slab> {
    let map = ranges.map_of(at, 1)?;
    // SAFETY: the map covers `at`, and has a tag only for a slab. `ranges` proves the lock.
    unsafe { map.slab_tag(at).map(|_| Slab::of(at)) }
}
