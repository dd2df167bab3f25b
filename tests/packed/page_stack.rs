//! Compaction's use of the stack, seen on a stack that was painted beforehand.

use crate::page::{Page, shuffled};
use crate::support::stack::depth;
use fastrand::Rng;
use std::hint::black_box;

#[test]
fn compaction_stays_within_4_kib_of_stack() {
    let known = depth(|| _ = black_box(&[black_box(1u8); 5000]));
    assert!(known >= 5000, "the probe saw only {known} bytes");

    let mut rng = Rng::with_seed(6);
    for (size, records, longest) in [(8192, 48, 100), (8192, 290, 20), (32768, 5800, 1)] {
        let mut page: Page = shuffled(&mut rng, size, records, longest);
        let used = depth(|| page.compact());
        println!("{records} records: {used} bytes of stack");
        assert_eq!(page.fragmented_bytes(), 0);
        assert!(used <= 4096, "{records} records took {used} bytes");
    }
}
