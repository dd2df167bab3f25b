//! The search for the smallest region on which a trace is refused nothing.

use anyhow::Result;

use crate::trace::Trace;

/// The search for the least heap stops within one part in this many.
const PRECISION: u64 = 1000;

/// How many larger sizes must fit too.
const CONFIRMATIONS: u64 = 8;

/// Those sizes are one part in this many apart.
const CONFIRMING_PRECISION: u64 = 200;

/// The search looks no further than this many times the bytes that a trace could need.
const MOST_TIMES_NEEDED: u64 = 64;

/// The bytes of the smallest region that `fits` the `trace`.
/// Gives `None` if even a far larger one than the trace should need is not enough.
pub fn least_heap(trace: &Trace, fits: impl Fn(u64) -> Result<bool>) -> Result<Option<u64>> {
    // Alignment can make every block take far more than its size, and ArceOS wants 2 MiB.
    let aligns = trace.events().iter().map(|event| 1 << event.align_log);
    let padding = aligns.max().unwrap_or(0) * trace.slots() as u64;
    let give_up = MOST_TIMES_NEEDED.saturating_mul(trace.peak() + padding + (1 << 20));
    least(trace.peak(), give_up, fits)
}

/// The least size from `peak` up that `fits`, or `None` if that is far above `give_up`.
///
/// Placement is chaotic near the limit, so a region can fit by luck where a larger one does not.
/// A size therefore counts only if several just above it fit too.
fn least(peak: u64, give_up: u64, fits: impl Fn(u64) -> Result<bool>) -> Result<Option<u64>> {
    let (mut too_small, mut stride) = (peak - 1, peak.div_ceil(8));
    'search: loop {
        while !fits(too_small + stride)? {
            if too_small > give_up {
                return Ok(None);
            }
            (too_small, stride) = (too_small + stride, 2 * stride);
        }
        let mut enough = too_small + stride;
        while enough - too_small > enough.div_ceil(PRECISION) {
            let middle = too_small.midpoint(enough);
            match fits(middle)? {
                true => enough = middle,
                false => too_small = middle,
            }
        }
        stride = enough.div_ceil(CONFIRMING_PRECISION);
        for larger in (1..=CONFIRMATIONS).rev().map(|n| enough + n * stride) {
            if !fits(larger)? {
                too_small = larger;
                continue 'search;
            }
        }
        return Ok(Some(enough));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What the search finds for a peak of 100,000 bytes.
    fn search(fits: impl Fn(u64) -> bool) -> Option<u64> {
        least(100_000, 1 << 30, |bytes| Ok(fits(bytes))).unwrap()
    }

    #[test]
    fn the_search_finds_the_least_size_to_a_thousandth() {
        for limit in [100_000, 100_001, 111_111, 5_000_000] {
            let found = search(|bytes| bytes >= limit).unwrap();
            assert!((limit..=limit + limit / 999).contains(&found), "{found}");
        }
        assert_eq!(search(|_| false), None);
    }

    #[test]
    fn a_size_that_fits_by_luck_does_not_count() {
        let found = search(|bytes| bytes >= 105_000 && !(107_000..108_000).contains(&bytes));
        assert!((108_000..108_200).contains(&found.unwrap()), "{found:?}");
    }
}
