//! `Box`, `Vec`, `String` and `BTreeMap` on the global allocator.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::format;
use alloc::vec::Vec;
use core::hint::black_box;

use super::worker::Worker;

/// Builds each collection, changes it, and reads it back.
pub fn run(worker: &mut Worker) {
    let len = (worker.plan.budget / 128).min(1000) as u64;
    for _ in 0..4 {
        // Each task's values differ, so two that share memory will notice.
        let first = worker.rng.u64(..1 << 40);
        let values = first..first + len;

        let boxes: Vec<Box<u64>> = values.clone().map(Box::new).collect();
        assert!(
            black_box(boxes)
                .into_iter()
                .map(|value| *value)
                .eq(values.clone())
        );

        let mut vector = Vec::new();
        values
            .clone()
            .for_each(|value| black_box(&mut vector).push(value));
        vector.retain(|value| value % 3 == 0);
        vector.shrink_to_fit();
        assert!(
            black_box(vector)
                .into_iter()
                .eq(values.clone().filter(|value| value % 3 == 0))
        );

        let mut map = BTreeMap::new();
        for key in values.clone().rev() {
            map.insert(key, format!("{key}"));
        }
        map.retain(|key, _| key % 2 == 0);
        assert!(map.keys().copied().eq(values.filter(|key| key % 2 == 0)));
        assert!(map.iter().all(|(key, text)| text.parse() == Ok(*key)));
    }
}
