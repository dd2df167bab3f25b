//! A packed pool against a list of handles and records.

use crate::tape::Tape;
use crate::{pattern, with_heap};
use std::collections::HashSet;
use umalloc::Heap;
use umalloc::packed::{Handle, PackedPool, PoolError};

/// Some calls. Indices are taken modulo the number of records.
#[derive(Clone, Debug)]
enum Step {
    /// Inserts this many records of about this length.
    Insert(usize, usize),
    Update(usize, usize),
    Reverse(usize),
    /// Removes this many records, a stride apart.
    Remove(usize, usize),
    Compact,
    Clear,
}

/// What the pool should hold.
#[derive(Default)]
struct Model {
    live: Vec<(Handle, Vec<u8>)>,
    issued: HashSet<Handle>,
}

/// The next step on `tape`.
fn step(tape: &mut Tape<'_>) -> Step {
    let len = |tape: &mut Tape<'_>| tape.mix(&[(6, 0..40), (6, 0..300), (1, 0..1100)]);
    match tape.within(0..95) {
        0..30 => Step::Insert(tape.within(1..40), len(tape)),
        30..60 => Step::Update(tape.within(0..10_000), len(tape)),
        60..65 => Step::Reverse(tape.within(0..10_000)),
        65..90 => Step::Remove(tape.within(1..40), tape.within(0..10_000)),
        90..94 => Step::Compact,
        _ => Step::Clear,
    }
}

/// Checks that storing `len` bytes was refused only for a reason. Returns what a success gave.
fn stored<T>(answer: Result<T, PoolError>, len: usize, max: usize, tight: bool) -> Option<T> {
    match answer {
        _ if len > max => assert_eq!(answer.err(), Some(PoolError::RecordTooLarge { len, max })),
        Err(error) => assert!(tight && error == PoolError::OutOfMemory, "{error}"),
        Ok(value) => return Some(value),
    }
    None
}

/// Applies `step` to both. `tight` says that the heap may run out.
fn apply(pool: &mut PackedPool<&Heap>, model: &mut Model, step: Step, tight: bool) {
    let (max, live) = (pool.max_record_len(), &mut model.live);
    match step {
        Step::Insert(count, len) => {
            for len in (0..count).map(|at| len + at % 3) {
                let record = pattern::bytes(model.issued.len(), len);
                if let Some(handle) = stored(pool.insert(&record), len, max, tight) {
                    assert!(model.issued.insert(handle), "a handle was given out twice");
                    live.push((handle, record));
                }
            }
        }
        Step::Update(index, len) if !live.is_empty() => {
            let (record, index) = (pattern::bytes(index, len), index % live.len());
            let tight = tight && len > live[index].1.len();
            if stored(pool.update(live[index].0, &record), len, max, tight).is_some() {
                live[index].1 = record;
            }
        }
        Step::Reverse(index) if !live.is_empty() => {
            let index = index % live.len();
            pool.get_mut(live[index].0).unwrap().reverse();
            live[index].1.reverse();
        }
        Step::Remove(count, stride) => {
            for at in 1..=count.min(live.len()) {
                let (handle, _) = live.swap_remove(at * stride % live.len());
                pool.remove(handle).unwrap();
            }
        }
        Step::Compact => {
            let before = pool.stats().held;
            assert_eq!(pool.compact(), before - pool.stats().held);
        }
        Step::Clear => {
            pool.clear();
            live.clear();
        }
        Step::Update(..) | Step::Reverse(_) => {}
    }
}

/// Runs the program on `tape`, on a pool that it describes.
pub fn follow(mut tape: Tape<'_>) {
    let tight = tape.flag();
    let size = tape.mix(&[(3, 1024..1025), (2, 1024..3000), (1, 8192..8193)]);
    with_heap(if tight { 64 << 10 } else { 16 << 20 }, |heap| {
        let mut pool = PackedPool::with_page_size(heap, size).unwrap();
        let mut model = Model::default();
        while tape.goes_on() {
            apply(&mut pool, &mut model, step(&mut tape), tight);
            for (handle, record) in &model.live {
                assert!(pool.get(*handle) == Ok(record));
            }
            let stats = pool.stats();
            assert_eq!(pool.len(), model.live.len());
            assert_eq!(
                stats.live,
                model.live.iter().map(|(_, record)| record.len()).sum()
            );
            assert!(stats.pages <= stats.records, "an empty page was kept");
        }
        let mut listed: Vec<_> = pool
            .iter()
            .map(|(handle, bytes)| (handle, bytes.to_vec()))
            .collect();
        listed.sort();
        model.live.sort();
        assert!(listed == model.live);
        let valid = model.issued.iter().filter(|handle| pool.contains(**handle));
        assert_eq!(valid.count(), model.live.len());
    });
}
