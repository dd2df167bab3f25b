//! Random request sizes.

use fastrand::Rng;

/// A size from `smallest` to `largest`, both powers of two. Each doubling is equally likely, and
/// sizes are uniform within it.
pub fn spread(rng: &mut Rng, smallest: u32, largest: u32) -> u32 {
    let low = 1 << rng.u32(smallest.ilog2()..largest.ilog2());
    rng.u32(low..=2 * low)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_doubling_is_equally_likely() {
        let mut rng = Rng::with_seed(1);
        let sizes: Vec<_> = (0..70_000).map(|_| spread(&mut rng, 8, 1024)).collect();
        assert_eq!(sizes.iter().min(), Some(&8));
        assert_eq!(sizes.iter().max(), Some(&1024));
        for low in [64, 128, 256, 512] {
            let inside = sizes.iter().filter(|&&size| size > low && size <= 2 * low);
            assert!((9_500..10_500).contains(&inside.count()), "above {low}");
        }
    }
}
