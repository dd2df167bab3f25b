//! Programs for the shadow models, read from bytes: seeded ones in tests, and a fuzzer's in
//! `tests/fuzz`.

use std::ops::Range;

use arbitrary::Unstructured;
use proptest::prelude::any;
use proptest::test_runner::{Config, RngSeed, TestRunner, contextualize_config};

/// Choices, made by consuming bytes. Past the end, each is the first alternative.
pub struct Tape<'a>(Unstructured<'a>);

impl<'a> Tape<'a> {
    /// The choices in `bytes`.
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(Unstructured::new(bytes))
    }

    /// Whether any bytes are left.
    pub fn goes_on(&self) -> bool {
        !self.0.is_empty()
    }

    /// A number in `range`.
    pub fn within(&mut self, range: Range<usize>) -> usize {
        self.0.int_in_range(range.start..=range.end - 1).unwrap()
    }

    /// Yes or no.
    pub fn flag(&mut self) -> bool {
        self.within(0..2) == 1
    }

    /// One of `values`.
    pub fn pick<T: Copy>(&mut self, values: &[T]) -> T {
        values[self.within(0..values.len())]
    }

    /// One of four CPUs, most often the first; one beyond the maximum; or none yet.
    pub fn cpu(&mut self) -> Option<usize> {
        let number = self.pick(&[0, 0, 0, 1, 2, 3, 99, usize::MAX]);
        (number != usize::MAX).then_some(number)
    }

    /// A number in one of `ranges`, each of which has a weight.
    pub fn mix(&mut self, ranges: &[(usize, Range<usize>)]) -> usize {
        let mut left = self.within(0..ranges.iter().map(|(weight, _)| weight).sum());
        let is_it =
            |(weight, _): &&(usize, _)| left.checked_sub(*weight).map(|rest| left = rest).is_none();
        self.within(ranges.iter().find(is_it).unwrap().1.clone())
    }
}

/// Runs `model` on `cases` tapes of up to `len` bytes, and shrinks one that fails.
/// `PROPTEST_CASES` and `PROPTEST_RNG_SEED` change the number and the seed.
pub fn run_seeded(cases: u32, len: usize, model: impl Fn(Tape<'_>)) {
    let config = contextualize_config(Config {
        cases,
        rng_seed: RngSeed::Fixed(0x756d61),
        failure_persistence: None,
        max_shrink_iters: 1000,
        ..Config::default()
    });
    let tapes = proptest::collection::vec(any::<u8>(), 0..len);
    let outcome = TestRunner::new(config).run(&tapes, |bytes| {
        model(Tape::new(&bytes));
        Ok(())
    });
    outcome.unwrap();
}
