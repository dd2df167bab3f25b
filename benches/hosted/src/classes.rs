//! The ways to turn a size into its class that the size-class experiment compares.

use std::hint::black_box;
use std::marker::PhantomData;

use fastrand::Rng;
use umalloc::size_class::SizeClass;

use crate::workload::Worker;
use umalloc_hosted_tests::sizes::spread;

/// The largest size that has a class.
pub const LARGEST: usize = 32 << 10;

/// The largest size that the tables cover, and that the experiment asks for.
const TABLED: usize = 1 << 10;

/// A function from a size of 1 to [`LARGEST`] bytes to its class.
///
/// # Safety
/// It agrees with [`class_size`]: the class is the first whose size is enough.
pub unsafe trait Classify: 'static {
    /// Whether the classes are powers of two from 8, and not umalloc's.
    const POWERS: bool;

    /// The class of `size`.
    fn class(size: usize) -> usize;
}

/// The size of the blocks of `class`.
pub const fn class_size(powers: bool, class: usize) -> usize {
    match class {
        _ if powers => 8 << class,
        0..16 => 16 * (class + 1),
        _ => (9 + class % 8) << (class / 8 + 3),
    }
}

/// An instruction that finds the highest set bit.
pub trait Scan: 'static {
    /// The number of the highest set bit of `value`, which is not zero.
    fn top_bit(value: usize) -> usize;
}

/// BSR on x86_64, and the compiler's choice elsewhere.
pub struct Bsr;

/// LZCNT on x86_64, and the compiler's choice elsewhere.
///
/// Without the instruction it gives wrong classes, so ask [`Lzcnt::is_present`] first.
struct Lzcnt;

/// Runs the scan `$instruction` in place, which also avoids BSR's wait for its old output.
#[cfg(target_arch = "x86_64")]
macro_rules! scan {
    ($instruction:literal, $value:expr, $portable:ident) => {{
        let mut value: usize = $value;
        // SAFETY: it changes one register and the flags.
        unsafe {
            std::arch::asm!(
                concat!($instruction, " {0}, {0}"),
                inout(reg) value,
                options(pure, nomem, nostack),
            );
        }
        value
    }};
}

/// Calls the method `$portable`, which means the same as x86's `$instruction`.
#[cfg(not(target_arch = "x86_64"))]
macro_rules! scan {
    ($instruction:literal, $value:expr, $portable:ident) => {
        $value.$portable() as usize
    };
}

impl Scan for Bsr {
    #[inline(always)]
    fn top_bit(value: usize) -> usize {
        scan!("bsr", value, ilog2)
    }
}

impl Scan for Lzcnt {
    #[inline(always)]
    fn top_bit(value: usize) -> usize {
        usize::BITS as usize - 1 - scan!("lzcnt", value, leading_zeros)
    }
}

impl Lzcnt {
    /// Whether this CPU has the instruction. One that lacks it runs it as BSR.
    fn is_present() -> bool {
        Self::top_bit(black_box(1)) == 0
    }
}

/// Shifts until nothing is left.
pub struct ShiftLoop<const POWERS: bool>;

/// Looks sizes to 1 KiB up in a table, and scans for the rest.
pub struct Table<const POWERS: bool>;

/// Divides by the smallest size with a shift, then scans.
pub struct Shifted<S, const POWERS: bool>(PhantomData<S>);

/// Scans at once, with the smallest size folded into a constant.
pub struct Folded<S, const POWERS: bool>(PhantomData<S>);

/// The library's own function.
pub struct Shipped;

// SAFETY: this and the four below are checked for every size by this module's test.
unsafe impl<const POWERS: bool> Classify for ShiftLoop<POWERS> {
    const POWERS: bool = POWERS;

    #[inline(always)]
    fn class(size: usize) -> usize {
        let (smallest, enough, stride) = if POWERS { (8, 0, 1) } else { (16, 15, 8) };
        let (mut rest, mut class) = ((size - 1) / smallest, 0);
        while rest > enough {
            rest >>= 1;
            class += stride;
            // Emits nothing, but keeps the optimiser from turning the loop into a scan.
            black_box(());
        }
        class + rest
    }
}

/// Has the calling branch laid out of line, as `std::hint::cold_path` does from Rust 1.95.
#[cold]
#[inline]
const fn cold_path() {}

// SAFETY: as above.
unsafe impl<const POWERS: bool> Classify for Table<POWERS> {
    const POWERS: bool = POWERS;

    #[inline(always)]
    fn class(size: usize) -> usize {
        match const { &table(POWERS) }.get((size - 1) >> 3) {
            Some(&class) => class.into(),
            None => {
                // Or the table's own path would end in a taken jump.
                cold_path();
                Folded::<Bsr, POWERS>::class(size)
            }
        }
    }
}

// SAFETY: as above.
unsafe impl<S: Scan, const POWERS: bool> Classify for Shifted<S, POWERS> {
    const POWERS: bool = POWERS;

    #[inline(always)]
    fn class(size: usize) -> usize {
        if POWERS {
            return S::top_bit(((size - 1) >> 2) | 1);
        }
        let steps = (size - 1) >> 4;
        let doublings = S::top_bit(steps | 8) - 3;
        (steps >> doublings) + 8 * doublings
    }
}

// SAFETY: as above.
unsafe impl<S: Scan, const POWERS: bool> Classify for Folded<S, POWERS> {
    const POWERS: bool = POWERS;

    #[inline(always)]
    fn class(size: usize) -> usize {
        if POWERS {
            return S::top_bit((size - 1) | 7) - 2;
        }
        let top = S::top_bit((size - 1) | 128);
        ((size - 1) >> (top - 3)) + 8 * (top - 7)
    }
}

// SAFETY: as above.
unsafe impl Classify for Shipped {
    const POWERS: bool = false;

    #[inline(always)]
    fn class(size: usize) -> usize {
        // The bare bucket makes the same test, so in place this one is free.
        if size.wrapping_sub(1) >= LARGEST {
            return 0;
        }
        // SAFETY: every size from 1 to `LARGEST` has a class.
        unsafe { SizeClass::of(size).unwrap_unchecked() }.index()
    }
}

/// The class of each multiple of 8 up to [`TABLED`].
const fn table(powers: bool) -> [u8; TABLED / 8] {
    let (mut table, mut index, mut class) = ([0; TABLED / 8], 0, 0);
    while index < table.len() {
        if class_size(powers, class) < 8 * (index + 1) {
            class += 1;
        }
        table[index] = class as u8;
        index += 1;
    }
    table
}

/// Something to do with each variant.
pub trait Visitor {
    /// Is given the variant `C`, and its name.
    fn visit<C: Classify>(&mut self, name: &'static str);
}

/// Shows `visitor` each variant that this CPU can run, for powers of two or for umalloc's classes.
pub fn each_variant<const POWERS: bool>(visitor: &mut impl Visitor) {
    visitor.visit::<ShiftLoop<POWERS>>("loop");
    visitor.visit::<Table<POWERS>>("table");
    visitor.visit::<Shifted<Bsr, POWERS>>("bsr+shift");
    visitor.visit::<Folded<Bsr, POWERS>>("bsr");
    if Lzcnt::is_present() {
        visitor.visit::<Shifted<Lzcnt, POWERS>>("lzcnt+shift");
        visitor.visit::<Folded<Lzcnt, POWERS>>("lzcnt");
    }
    if !POWERS {
        visitor.visit::<Shipped>("shipped");
    }
}

/// The experiment's named inputs: 4, 8, ... 1,024 bytes, and a mix too long to be predicted.
pub fn inputs() -> Vec<(String, Vec<u32>)> {
    let rng = &mut Rng::with_seed(0);
    let mix = (0..1 << 16).map(|_| spread(rng, 4, TABLED as u32));
    (2..=TABLED.ilog2())
        .map(|shift| ((1 << shift).to_string(), vec![1 << shift; 1024]))
        .chain([("mix".to_owned(), mix.collect())])
        .collect()
}

/// Classifies a list of sizes with nothing around it. A "pair" is one size.
pub struct Alone<C>(Vec<u32>, PhantomData<fn() -> C>);

impl<C> Alone<C> {
    /// Goes through `sizes` in each step.
    pub fn new(sizes: &[u32]) -> Self {
        Self(sizes.to_vec(), PhantomData)
    }
}

impl<C: Classify> Worker for Alone<C> {
    fn run(&mut self, steps: u64) {
        for _ in 0..steps {
            for &size in &self.0 {
                black_box(C::class(size as usize));
            }
        }
    }

    fn pairs(&self) -> u64 {
        self.0.len() as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Check;

    impl Visitor for Check {
        fn visit<C: Classify>(&mut self, name: &'static str) {
            let mut class = 0;
            for size in 1..=LARGEST {
                class += usize::from(class_size(C::POWERS, class) < size);
                assert_eq!(C::class(size), class, "{name} at {size}");
            }
        }
    }

    #[test]
    fn every_variant_finds_the_first_class_that_fits() {
        each_variant::<true>(&mut Check);
        each_variant::<false>(&mut Check);
    }
}
