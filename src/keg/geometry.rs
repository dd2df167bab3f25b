//! Where a slab's items go.

use super::Spec;
use super::slab::Slab;
use crate::extent::{PAGE, padded};
use crate::platform::CACHE_LINE;
use crate::policy::{self, FULL_SLAB};

/// The layout of one slab.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct Geometry {
    /// Bytes in the slab.
    pub(crate) len: usize,
    /// The offset of the first item.
    pub(crate) first: usize,
    /// Items in the slab.
    pub(crate) count: usize,
}

impl Geometry {
    /// What the first item's offset is a multiple of.
    fn step(spec: &Spec) -> usize {
        spec.align.max(CACHE_LINE)
    }

    /// The layout of a slab of `len` bytes.
    fn of(spec: &Spec, len: usize) -> Self {
        let size = spec.size.max(1);
        // The step is a power of two.
        let mask = Self::step(spec) - 1;
        let first = (Slab::header_size(len / size) + mask) & !mask;
        Self {
            len,
            first,
            count: len.saturating_sub(first) / size,
        }
    }

    /// The smallest slab that holds `count` items, whose bytes are far from overflowing.
    pub(crate) fn holding(spec: &Spec, count: usize) -> Self {
        let mut len = (count * spec.size + Self::step(spec)).next_multiple_of(PAGE);
        while Self::of(spec, len).count < count {
            len += PAGE;
        }
        Self::of(spec, len)
    }

    /// The smallest slab that wastes little, of `least` bytes to about twice that.
    #[inline(never)]
    pub(crate) fn thrifty(spec: &Spec, least: usize) -> Option<Self> {
        let padding = padded(spec.size) - spec.size;
        let mut len = least;
        while len <= least + least.min(FULL_SLAB) {
            let slab = Self::of(spec, len);
            if policy::is_thrifty(len, len - slab.count * spec.size, slab.count * padding) {
                return Some(slab);
            }
            len += PAGE;
        }
        None
    }

    /// This layout with its items moved along by a multiple of a cache line, as far as the spare
    /// bytes allow, so that the same item of different slabs falls in different cache sets.
    pub(super) fn coloured(self, spec: &Spec, colour: usize) -> Self {
        let spare = self.len - self.first - self.count * spec.size;
        let step = Self::step(spec);
        Self {
            first: self.first + colour % (spare / step).saturating_add(1) * step,
            ..self
        }
    }

    /// The offset of the last item, if items have `size` bytes.
    pub(super) fn last(self, size: usize) -> usize {
        self.first + (self.count - 1) * size
    }
}
