//! What the tests share.

use proptest::test_runner::Config;

/// `len` bytes that differ with `seed` and with their position.
pub fn pattern(seed: usize, len: usize) -> Vec<u8> {
    (0..len)
        .map(|at| (seed * 31 + at * 7 + at / 251) as u8)
        .collect()
}

/// Runs `count` cases, unless `PROPTEST_CASES` asks for another number.
pub fn cases(count: u32) -> Config {
    let mut config = Config::default();
    if std::env::var_os("PROPTEST_CASES").is_none() {
        config.cases = count;
    }
    config.failure_persistence = None;
    config
}
