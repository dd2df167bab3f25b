//! The heap's size classes: 16-byte steps to 256 bytes, then eight for each doubling to 32 KiB.
//!
//! A later version may choose other classes. Ask here, and do not copy the sizes.
//!
//! ```
//! use umalloc::size_class::SizeClass;
//!
//! assert_eq!(SizeClass::of(360).map(SizeClass::size), Some(384));
//! assert_eq!(SizeClass::of(40_000), None);
//! ```

// The free ranges are kept in bins by the same formula. Bin `n + 1` starts at the size of class
// `n`, so any range in that bin or a later one holds an item of the class.

mod scan;

use crate::platform::{Fault, FaultKind, Platform};

/// Every block starts and ends on a multiple of this.
pub(crate) const QUANTUM: usize = 16;

/// The size of the largest class.
pub(crate) const MAX_SIZE: usize = 32 << 10;

/// The number of classes.
pub(crate) const CLASSES: usize = const_bin_of(MAX_SIZE);

/// The number of bins, which is enough for any length.
pub(crate) const BINS: usize = const_bin_of(usize::MAX) + 1;

/// Up to this size a class is read from a table, which also lets a constant size fold.
pub(crate) const TABLE_SIZE: usize = 4 << 10;

/// A bit that is ORed in before the bit scan, so that the scan never sees zero, and so that the
/// smallest sizes follow the same formula as the rest.
const FLOOR: usize = 8 * QUANTUM;

/// The bin of `len`, given the highest set `bit` of `len | FLOOR`.
///
/// Wrapping, because a CPU without LZCNT gives nonsense for `bit` and must not panic here.
#[inline(always)]
const fn formula(len: usize, bit: u32) -> usize {
    let doublings = (bit as usize).wrapping_sub(FLOOR.ilog2() as usize);
    (len.wrapping_shr(bit.wrapping_sub(3))).wrapping_add(doublings.wrapping_mul(8))
}

/// The bin of a free range of `len` bytes.
#[inline(always)]
pub(crate) fn bin_of(len: usize) -> usize {
    formula(len, scan::highest_bit_of_word(len | FLOOR))
}

/// [`bin_of`], for constants.
pub(crate) const fn const_bin_of(len: usize) -> usize {
    formula(len, (len | FLOOR).ilog2())
}

/// For each `(size - 1) / QUANTUM` up to [`TABLE_SIZE`], the class's index times `scale`, which is
/// at most 5.
pub(crate) const fn table(scale: usize) -> [u8; TABLE_SIZE / QUANTUM] {
    let (mut table, mut step) = ([0; TABLE_SIZE / QUANTUM], 0);
    while step < table.len() {
        table[step] = (const_bin_of(step * QUANTUM) * scale) as u8;
        step += 1;
    }
    table
}

/// Stops at the fatal hook if this CPU would compute wrong classes.
#[inline]
pub(crate) fn check_cpu<P: Platform>() {
    if !scan::cpu_is_supported() {
        P::fatal(&Fault::new(FaultKind::MissingLzcnt, 0));
    }
}

/// One of the sizes to which the heap rounds small requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SizeClass(usize);

impl SizeClass {
    /// The smallest class that holds `size` bytes, or `None` if that is more than the largest.
    #[inline(always)]
    #[must_use]
    pub fn of(size: usize) -> Option<Self> {
        let last = size.saturating_sub(1);
        if last >= MAX_SIZE {
            return None;
        }
        Self::at(formula(last, scan::highest_bit((last | FLOOR) as u32)))
    }

    /// Every class, from the smallest.
    pub fn all() -> impl DoubleEndedIterator<Item = Self> + ExactSizeIterator + Clone {
        (0..CLASSES).map(Self)
    }

    /// The class at `index` in [`all`](Self::all).
    #[inline(always)]
    pub(crate) const fn at(index: usize) -> Option<Self> {
        if index < CLASSES {
            Some(Self(index))
        } else {
            None
        }
    }

    /// This class's position in [`all`](Self::all).
    #[inline(always)]
    #[must_use]
    pub const fn index(self) -> usize {
        // SAFETY: a class is made only by `at` and `all`, from an index below the count.
        unsafe { core::hint::assert_unchecked(self.0 < CLASSES) };
        self.0
    }

    /// The bytes in each item.
    #[inline(always)]
    #[must_use]
    pub const fn size(self) -> usize {
        SIZES[self.index()] as usize
    }
}

/// The size of each class.
static SIZES: [u16; CLASSES] = {
    let (mut sizes, mut index) = ([0; CLASSES], 0);
    while index < CLASSES {
        let size = if index < 8 {
            (index + 1) * QUANTUM
        } else {
            (index % 8 + 9) << (index / 8 + 3)
        };
        sizes[index] = size as u16;
        index += 1;
    }
    sizes
};

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_size_agrees_with_a_plain_loop() {
        let table = table(1);
        for size in 1..=MAX_SIZE {
            let (mut index, mut class_size) = (0, QUANTUM);
            while class_size < size {
                class_size += ((1 << class_size.ilog2()) / 8).max(QUANTUM);
                index += 1;
            }
            let class = SizeClass::of(size).unwrap();
            assert_eq!((class.index(), class.size()), (index, class_size), "{size}");
            assert_eq!(bin_of(class_size), index + 1);
            let last = size - 1;
            assert_eq!(formula(last, scan::by_table((last | FLOOR) as u32)), index);
            if size <= TABLE_SIZE {
                assert_eq!(usize::from(table[last / QUANTUM]), index);
            }
        }
        assert_eq!(SizeClass::of(0), SizeClass::of(1));
        assert_eq!(SizeClass::of(MAX_SIZE), SizeClass::all().last());
        assert_eq!(SizeClass::of(MAX_SIZE + 1), None);
        assert_eq!(SizeClass::of(usize::MAX), None);
    }
}
