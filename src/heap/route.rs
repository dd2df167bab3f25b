//! Which way a layout goes: to a size class, or to the extents.

use core::alloc::Layout;

use crate::cache::slot_offset;
use crate::extent::padded;
use crate::size_class::{self, CLASSES, MAX_SIZE, SHORT_CUT, SizeClass};

/// Offsets of slots are multiples of this, which an addressing mode can scale by for nothing.
const UNIT: usize = if slot_offset(1).is_multiple_of(8) {
    8
} else {
    4
};

/// The slot's offset in those units for each `(size - 1) / 8` under the short cut. A constant, so
/// that a constant size folds to a constant offset.
const OFFSETS: &[u8; SHORT_CUT / 8] = &size_class::short_cut_table(slot_offset(1) / UNIT);

/// Has the compiler lay the calling branch out of line. Forcing it inline would lose that.
#[cold]
#[inline]
const fn cold_path() {}

/// The size that picks the class of `layout`, minus one. It wraps for size 0.
///
/// The size is rounded up to the alignment, so that the class's items have that alignment. For
/// alignments of [`SHORT_CUT`] or more that would waste too much. The size is then left alone, and
/// the block is carved with the alignment that it needs.
#[inline(always)]
fn last_byte(layout: Layout) -> usize {
    let last = layout.size().wrapping_sub(1);
    if layout.align() < SHORT_CUT {
        last | (layout.align() - 1)
    } else {
        last
    }
}

/// The offset of the slot for `layout`, if it has a class.
#[inline(always)]
pub(super) fn slot_of(layout: Layout) -> Option<usize> {
    Some(units_to_slot(layout)? * UNIT)
}

/// [`slot_of`], in [`UNIT`]s.
#[inline(always)]
fn units_to_slot(layout: Layout) -> Option<usize> {
    let rounded = layout.size().wrapping_sub(1) | (layout.align() - 1);
    // `SHORT_CUT - 1` is excluded, because an alignment of `SHORT_CUT` gives that value whatever
    // the size, and such an alignment must not round the size up.
    if rounded < SHORT_CUT - 1 {
        return Some(OFFSETS[rounded / 8].into());
    }
    // Not rare, but this keeps the path of the commonest sizes straight.
    cold_path();
    // This computes `last_byte`. Reusing `rounded` spares the path above a copy of the size.
    let last = if layout.align() < SHORT_CUT {
        rounded
    } else {
        layout.size().saturating_sub(1)
    };
    if last >= MAX_SIZE {
        return None;
    }
    // A CPU that lacks an assumed LZCNT computes nonsense. Its miss then reports that.
    let index = size_class::index_by_scan(last);
    (!cfg!(target_feature = "lzcnt") || index < CLASSES).then(|| slot_offset(index) / UNIT)
}

/// How a block is served. Every size from the one asked for to the usable one has the same route.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Route {
    /// As an item of this class.
    Class(SizeClass),
    /// As a block of this many bytes.
    Large(usize),
}

impl Route {
    /// The route of `layout`.
    #[inline(never)]
    pub(super) fn of(layout: Layout) -> Self {
        Self::of_inline(layout)
    }

    /// [`Route::of`], without a call.
    #[inline(always)]
    pub(super) fn of_inline(layout: Layout) -> Self {
        let size = last_byte(layout).wrapping_add(1);
        SizeClass::of(size).map_or(Self::Large(padded(layout.size())), Self::Class)
    }

    /// The block's usable size.
    #[inline]
    pub(super) fn size(self) -> usize {
        match self {
            Self::Class(class) => class.size(),
            Self::Large(size) => size,
        }
    }

    /// The alignment that the block gets while memory allows, if `asked` for this.
    #[inline]
    pub(super) fn usual_align(self, asked: usize) -> usize {
        match self {
            Self::Class(class) => class.align().max(asked),
            Self::Large(_) => asked,
        }
    }
}
