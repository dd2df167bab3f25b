//! The consistency check of one slab.

use super::{BITS, Geometry, Header, Slab};
use crate::keg::Spec;

impl Slab {
    /// Whether the header describes a slab of `spec`'s items, so that the bitmap can be read.
    pub(in crate::keg) fn has_sound_header(self, spec: &Spec) -> bool {
        let Geometry { len, first, count } = self.geometry();
        (1..=len.saturating_sub(first) / spec.size).contains(&count)
            && first >= Self::header_size(count)
            && first.is_multiple_of(spec.align)
            && self.free() <= count
    }

    /// Whether the bitmap agrees with the header, which is sound.
    pub(in crate::keg) fn has_sound_bitmap(self) -> bool {
        let (Header { cursor, free, .. }, count) = (self.header(), self.geometry().count);
        let words = (0..count.div_ceil(BITS)).map(|index| self.word(index));
        let set: usize = words.clone().map(|word| word.count_ones() as usize).sum();
        set == *free
            && words.take(*cursor).all(|word| word == 0)
            && (count.is_multiple_of(BITS) || self.word(count / BITS) >> (count % BITS) == 0)
    }

    /// Whether an item of `size` bytes starts at `address` and is out of the slab, whose header is
    /// sound.
    pub(in crate::keg) fn has_lent(self, address: usize, size: usize) -> bool {
        let Geometry { first, count, .. } = self.geometry();
        let offset = address.wrapping_sub(self.start() + first);
        let index = offset / size;
        offset.is_multiple_of(size) && index < count && self.is_lent(index)
    }

    /// The addresses of its neighbours in its list: the previous and the next.
    pub(in crate::keg) fn neighbours(self) -> [Option<usize>; 2] {
        [self.header().previous, self.header().next].map(|slab| slab.map(Self::start))
    }
}
