//! How large a slab should be, and where its items go.

use super::slab::Slab;
use super::{Slabs, Spec};
use crate::extent::{PAGE, padded};
use crate::platform::CACHE_LINE;

/// The usual size of a slab in a large heap.
const FULL_SIZE: usize = 16 * PAGE;
/// A slab may waste one part in this many.
const WASTE: usize = 32;
/// A keg's next slab is this much smaller than all that it holds, so a part-used one costs little.
const GROWTH: usize = 8;
/// Any keg may have a slab this much smaller than the memory still to be had.
const ALLOWANCE: usize = 4096;

/// The layout of one slab.
#[derive(Clone, Copy)]
pub(super) struct Geometry {
    /// Bytes in the slab.
    pub(super) len: usize,
    /// The offset of the first item, before colouring.
    pub(super) first: usize,
    /// Items in the slab.
    pub(super) count: usize,
}

impl Geometry {
    /// What the first item's offset is a multiple of.
    pub(super) fn step(spec: &Spec) -> usize {
        spec.align.max(CACHE_LINE)
    }

    /// The layout of a slab of `len` bytes.
    fn of(spec: &Spec, len: usize) -> Self {
        let first = Slab::header_size(len / spec.size).next_multiple_of(Self::step(spec));
        Self {
            len,
            first,
            count: len.saturating_sub(first) / spec.size,
        }
    }

    /// The smallest slab that holds an item.
    pub(super) fn smallest(spec: &Spec) -> Self {
        let mut len = (spec.size + Self::step(spec)).next_multiple_of(PAGE);
        while Self::of(spec, len).count == 0 {
            len += PAGE;
        }
        Self::of(spec, len)
    }

    /// The next slab for a keg that holds `held` bytes, with `room` still to be had, or `None` if
    /// single items would waste less.
    pub(super) fn choose(spec: &Spec, held: usize, room: usize) -> Option<Self> {
        // A single item of this size is padded to a quantum, so its keg earns a slab sooner.
        let padding = padded(spec.size) - spec.size;
        let earned = (held / GROWTH)
            .max(held / spec.size * padding)
            .max(room / ALLOWANCE);
        let target = (earned.min(room / WASTE) & !(PAGE - 1)).clamp(PAGE, FULL_SIZE);
        let thrifty = |target: usize| {
            (0..=target.min(FULL_SIZE) / PAGE)
                .map(move |extra| Self::of(spec, target + extra * PAGE))
                .find(|slab| {
                    let waste = slab.len - slab.count * spec.size;
                    waste <= (slab.len / WASTE).max(slab.count * padding)
                })
        };
        match spec.slabs {
            Slabs::Never => None,
            Slabs::Earned if earned < PAGE => None,
            Slabs::Earned => thrifty(target),
            Slabs::Always | Slabs::Forever => {
                let target = target.max(Self::smallest(spec).len);
                thrifty(target).or(Some(Self::of(spec, target)))
            }
        }
    }

    /// This layout with its items moved along by a multiple of a cache line, as far as the spare
    /// bytes allow, so that the same item of different slabs falls in different cache sets.
    pub(super) fn coloured(self, spec: &Spec, colour: usize) -> Self {
        let spare = self.len - self.first - self.count * spec.size;
        let step = Self::step(spec);
        Self {
            first: self.first + colour % (spare / step + 1) * step,
            ..self
        }
    }

    /// The pages from the slab's start to the last in which an item starts.
    pub(super) fn tagged_pages(self, size: usize) -> usize {
        (self.first + (self.count - 1) * size) / PAGE + 1
    }
}
