//! The heap's size classes: 8-byte steps to 128 bytes, then eight for each doubling to 32 KiB.
//!
//! A later version may choose other classes. Ask here, and do not copy the sizes.
//!
//! ```
//! use umalloc::size_class::SizeClass;
//!
//! assert_eq!(SizeClass::of(360).map(SizeClass::size), Some(384));
//! assert_eq!(SizeClass::of(40_000), None);
//! ```

mod scan;

use crate::platform::{Fault, FaultKind, Platform};

/// The number of classes.
pub(crate) const CLASSES: usize = 80;

/// The size of the largest class.
pub(crate) const MAX_SIZE: usize = 32 << 10;

/// Sizes up to this are looked up in a table.
pub(crate) const SHORT_CUT: usize = 1 << 10;

/// Items of every class above [`SHORT_CUT`] are aligned to this at least.
const COMMON_ALIGN: usize = 128;

/// No class is aligned to more than this.
const MAX_ALIGN: usize = 4096;

/// A bit that is ORed in before the bit scan, so that the scan never sees zero, and so that sizes
/// up to 128 follow the same formula as the rest.
const FLOOR: u32 = 1 << 6;

/// The class of `last + 1` bytes, given the highest set bit of `last | FLOOR`.
///
/// Wrapping, because a CPU without LZCNT gives nonsense for `bit` and must not panic here.
#[inline(always)]
const fn formula(last: u32, bit: u32) -> u32 {
    let step = last.wrapping_shr(bit.wrapping_sub(3));
    step.wrapping_add(bit.wrapping_sub(FLOOR.ilog2()).wrapping_mul(8))
}

/// The class index of `last + 1` bytes, which is at most [`MAX_SIZE`].
#[inline(always)]
pub(crate) fn index_by_scan(last: usize) -> usize {
    let last = last as u32;
    formula(last, scan::highest_bit(last | FLOOR)) as usize
}

/// For each `(size - 1) / 8` under the short cut, the class index times `scale`, which is at
/// most 6, so that it fits.
pub(crate) const fn short_cut_table(scale: usize) -> [u8; SHORT_CUT / 8] {
    let mut table = [0; SHORT_CUT / 8];
    let mut step = 0;
    while step < table.len() {
        let last = step as u32 * 8;
        table[step] = (formula(last, (last | FLOOR).ilog2()) as usize * scale) as u8;
        step += 1;
    }
    table
}

/// How many classes have at most `size` bytes. `size` must be a class's size.
pub(crate) const fn count_up_to(size: usize) -> usize {
    let last = size as u32 - 1;
    formula(last, (last | FLOOR).ilog2()) as usize + 1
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
    #[inline]
    #[must_use]
    pub fn of(size: usize) -> Option<Self> {
        let last = size.saturating_sub(1);
        (last < MAX_SIZE).then(|| Self::at(index_by_scan(last)))?
    }

    /// Every class, from the smallest.
    pub fn all() -> impl DoubleEndedIterator<Item = Self> + ExactSizeIterator + Clone {
        (0..CLASSES).map(Self)
    }

    /// The class at `index` in [`all`](Self::all).
    #[inline]
    pub(crate) const fn at(index: usize) -> Option<Self> {
        if index < CLASSES {
            Some(Self(index))
        } else {
            None
        }
    }

    /// This class's position in [`all`](Self::all).
    #[inline]
    #[must_use]
    pub const fn index(self) -> usize {
        // SAFETY: a class is made only by `at` and `all`, from an index below the count.
        unsafe { core::hint::assert_unchecked(self.0 < CLASSES) };
        self.0
    }

    /// The bytes in each item.
    #[inline]
    #[must_use]
    pub const fn size(self) -> usize {
        self.shape().0 as usize
    }

    /// The alignment that items have while memory allows. In a heap that is nearly full, a block
    /// may have only the alignment that was asked for.
    ///
    /// It is the largest power of two that divides the size, up to 4,096. Above 1 KiB, sizes that
    /// are not powers of two stop at 128, which keeps the gaps between such items small.
    #[inline]
    #[must_use]
    pub const fn align(self) -> usize {
        self.shape().1 as usize
    }

    /// The size and the alignment.
    #[inline]
    const fn shape(self) -> (u16, u16) {
        SHAPES[self.index()]
    }
}

/// The size and the alignment of each class.
static SHAPES: [(u16, u16); CLASSES] = {
    let (mut shapes, mut index) = ([(0, 0); CLASSES], 0);
    while index < CLASSES {
        let size = if index < 8 {
            (index + 1) * 8
        } else {
            (index % 8 + 9) << (index / 8 + 2)
        };
        let natural = size & size.wrapping_neg();
        let cap = if size <= SHORT_CUT || natural == size {
            MAX_ALIGN
        } else {
            COMMON_ALIGN
        };
        shapes[index] = (
            size as u16,
            if natural < cap { natural } else { cap } as u16,
        );
        index += 1;
    }
    shapes
};

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_size_agrees_with_a_plain_loop() {
        let table = short_cut_table(1);
        for size in 1..=MAX_SIZE {
            let (mut index, mut class_size) = (0, 8_usize);
            while class_size < size {
                class_size += ((1 << class_size.ilog2()) / 8).max(8);
                index += 1;
            }
            let class = SizeClass::of(size).unwrap();
            assert_eq!((class.index(), class.size()), (index, class_size), "{size}");
            let last = size as u32 - 1;
            assert_eq!(formula(last, scan::by_table(last | FLOOR)) as usize, index);
            if size <= SHORT_CUT {
                assert_eq!(usize::from(table[(size - 1) / 8]), index);
            }
        }
        assert_eq!(SizeClass::of(0), SizeClass::of(1));
        assert_eq!(SizeClass::of(MAX_SIZE), SizeClass::all().last());
        assert_eq!(SizeClass::of(MAX_SIZE + 1), None);
        assert_eq!(SizeClass::of(usize::MAX), None);
    }
}
