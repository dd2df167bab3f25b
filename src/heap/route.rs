//! Which way a layout goes: to a size class, or to the extents.

use core::alloc::Layout;

use crate::cache::slot_offset;
use crate::extent::padded;
use crate::size_class::{self, COMMON_ALIGN, MAX_ALIGN, MAX_SIZE, SHORT_CUT, SizeClass};

/// The slot's offset for each `(size - 1) / 8` under the short cut. A constant, so that a constant
/// size folds to a constant offset.
const OFFSETS: &[u16; SHORT_CUT / 8] = &size_class::short_cut_table(slot_offset(1));

/// Has the compiler lay the calling branch out of line. Forcing it inline would lose that.
#[cold]
#[inline]
const fn cold_path() {}

/// The offset of the slot whose every item suits `layout`, if there is one.
///
/// On a CPU without an assumed LZCNT it is nonsense, but such a CPU never gets a table of slots.
#[cfg_attr(small_code, inline(never))]
#[cfg_attr(not(small_code), inline(always))]
pub(super) fn slot_of(layout: Layout) -> Option<usize> {
    // One less than the size rounded up to the alignment, whose class is then aligned enough.
    let last = layout.size().wrapping_sub(1) | (layout.align() - 1);
    if last < SHORT_CUT {
        return Some(OFFSETS[last / 8].into());
    }
    // Not rare, but this keeps the path of the commonest sizes straight.
    cold_path();
    let aligned = || {
        layout.align() <= COMMON_ALIGN || (layout.align() <= MAX_ALIGN && last & (last + 1) == 0)
    };
    (last < MAX_SIZE && aligned())
        .then(|| size_class::index_by_scan(last).wrapping_mul(slot_offset(1)))
}

/// How a block is served. Every size from the one asked for to the usable one has the same class.
#[derive(Clone, Copy)]
pub(super) enum Route {
    /// As any item of this class.
    Cached(SizeClass),
    /// As an item of this class that is carved to order, because it needs more alignment.
    Aligned(SizeClass),
    /// As a block of this many bytes.
    Large(usize),
}

impl Route {
    /// The route of `layout`.
    #[cfg_attr(small_code, inline(never))]
    #[cfg_attr(not(small_code), inline)]
    pub(super) fn of(layout: Layout) -> Self {
        match slot_of(layout).and_then(|offset| SizeClass::at(offset / slot_offset(1))) {
            Some(class) => Self::Cached(class),
            None => SizeClass::of(layout.size())
                .map_or(Self::Large(padded(layout.size())), Self::Aligned),
        }
    }

    /// The block's class, unless it is large.
    #[inline]
    pub(super) fn class(self) -> Option<SizeClass> {
        match self {
            Self::Cached(class) | Self::Aligned(class) => Some(class),
            Self::Large(_) => None,
        }
    }

    /// The block's usable size.
    #[cfg_attr(small_code, inline(never))]
    #[cfg_attr(not(small_code), inline)]
    pub(super) fn size(self) -> usize {
        match self {
            Self::Cached(class) | Self::Aligned(class) => class.size(),
            Self::Large(size) => size,
        }
    }
}
