//! A packed pool's density, handles and refusals.

use crate::support::{layout, pattern, with_heap};
use fastrand::Rng;
use std::collections::BTreeSet;
use umalloc::packed::{Handle, PackedPool, PoolError};
use umalloc::{AllocFlags, Heap};

#[test]
fn a_pool_stays_dense_when_nine_records_in_ten_are_removed() {
    const RECORDS: usize = 100_000;
    with_heap(20 << 20, |heap| {
        let (bytes, mut rng) = (pattern::bytes(0, 456), Rng::with_seed(7));
        let record = |seed: usize| &bytes[seed % 256..][..16 + seed / 256 % 185];
        let mut pool = PackedPool::new(heap);
        let seeds = (0..RECORDS).map(|_| rng.usize(..));
        let mut live: Vec<_> = seeds
            .map(|seed| (pool.insert(record(seed)).unwrap(), seed))
            .collect();
        rng.shuffle(&mut live);
        for (handle, _) in live.drain(RECORDS / 10..) {
            pool.remove(handle).unwrap();
        }

        let expected: usize = live.iter().map(|(_, seed)| record(*seed).len()).sum();
        let check = |pool: &PackedPool<&Heap>, percent: usize| {
            let stats = pool.stats();
            assert_eq!((stats.records, stats.live), (live.len(), expected));
            assert!(stats.handle_table <= 8 * RECORDS, "{stats:?}");
            let seen = heap.totals().used - stats.handle_table;
            assert!(
                stats.held <= seen && seen * 100 <= expected * percent,
                "{seen} {stats:?}"
            );
            assert!(
                live.iter()
                    .all(|&(handle, seed)| pool.get(handle) == Ok(record(seed)))
            );
            stats.held
        };
        let before = check(&pool, 130);
        let given_back = pool.compact();
        assert_eq!(check(&pool, 120), before - given_back);
    });
}

#[test]
fn a_page_that_is_given_back_reaches_the_heap_whatever_its_neighbours_do() {
    for size in [1024, 2048, 5000, 8192] {
        with_heap(16 << 20, |heap| {
            let mut pool = PackedPool::with_page_size(heap, size).unwrap();
            let record = vec![0; pool.max_record_len()];
            let handles: Vec<_> = (0..1000).map(|_| pool.insert(&record).unwrap()).collect();
            let remove = |handle| {
                let start = pool.get(handle).unwrap().as_ptr().addr();
                pool.remove(handle).unwrap();
                start..start + record.len()
            };
            let given_back = Vec::from_iter(handles.into_iter().step_by(2).map(remove));

            let take = || heap.try_alloc(layout(256, 8), AllocFlags::empty()).ok();
            let blocks = Vec::from_iter(std::iter::from_fn(take));
            let reused = BTreeSet::from_iter(blocks.iter().map(|block| block.addr().get()));
            for page in given_back {
                assert!(reused.range(page).next().is_some(), "pages of {size}");
            }
            // SAFETY: each block is this heap's, and is not used again.
            (blocks.into_iter()).for_each(|block| unsafe { heap.free(block) });
        });
    }
}

#[test]
fn steady_churn_does_not_grow_a_pool() {
    with_heap(4 << 20, |heap| {
        let (bytes, mut rng) = ([0; 200], Rng::with_seed(8));
        let mut pool = PackedPool::new(heap);
        let mut live: Vec<_> = (0..5000)
            .map(|_| pool.insert(&bytes[..108]).unwrap())
            .collect();
        let table = pool.stats().handle_table;
        for _ in 0..40_000 {
            let (handle, record) = (&mut live[rng.usize(..5000)], &bytes[..rng.usize(16..=200)]);
            if rng.bool() {
                pool.update(*handle, record).unwrap();
            } else {
                pool.remove(*handle).unwrap();
                *handle = pool.insert(record).unwrap();
            }
            let stats = pool.stats();
            assert!(
                stats.held * 10 <= stats.live * 13 && stats.handle_table == table,
                "{stats:?}"
            );
        }
    });
}

#[test]
fn records_that_cannot_share_a_page_do_not_stop_the_others_moving() {
    with_heap(4 << 20, |heap| {
        let mut pool = PackedPool::new(heap);
        let small: Vec<_> = (0..800)
            .map(|seed| pool.insert(&pattern::bytes(seed, 1000)).unwrap())
            .collect();
        let large: Vec<_> = (0..20)
            .map(|seed| pool.insert(&pattern::bytes(seed, 4100)).unwrap())
            .collect();
        small
            .iter()
            .step_by(4)
            .for_each(|handle| pool.remove(*handle).unwrap());
        pool.compact();
        // Four small records fit beside a large one, and eight in a page of their own.
        assert!(
            pool.stats().pages <= 20 + (600 - 4 * 20) / 8 + 1,
            "{pool:?}"
        );
        for (seed, handle) in large.into_iter().enumerate() {
            assert_eq!(pool.get(handle).unwrap(), pattern::bytes(seed, 4100));
        }
    });
}

#[test]
fn a_stale_or_forged_handle_reaches_nothing() {
    with_heap(1 << 20, |heap| {
        let mut pool = PackedPool::new(heap);
        let (cleared, removed) = (pool.insert(b"a").unwrap(), pool.insert(b"b").unwrap());
        pool.remove(removed).unwrap();
        pool.clear();
        let live = pool.insert(b"live").unwrap();
        assert_eq!(Handle::from_bits(live.to_bits()), live);

        let before = pool.stats();
        let near = (0..64).map(|bit| live.to_bits() ^ 1 << bit);
        let forged = near.chain([0, u64::MAX, removed.to_bits() + (1 << 32)]);
        for handle in forged.map(Handle::from_bits).chain([cleared, removed]) {
            assert!(!pool.contains(handle));
            assert_eq!(pool.get(handle), Err(PoolError::StaleHandle));
            assert_eq!(pool.get_mut(handle), Err(PoolError::StaleHandle));
            assert_eq!(pool.update(handle, b"x"), Err(PoolError::StaleHandle));
            assert_eq!(pool.remove(handle), Err(PoolError::StaleHandle));
        }
        assert_eq!((pool.stats(), pool.get(live)), (before, Ok(&b"live"[..])));
    });
}

#[test]
fn the_extremes_of_size_work_and_those_beyond_are_refused() {
    with_heap(2 << 20, |heap| {
        for size in [0, 1023, 32769, usize::MAX] {
            let refused = PackedPool::with_page_size(heap, size).unwrap_err();
            assert_eq!(refused, PoolError::BadPageSize { size });
        }
        for size in [1024, 1025, 32768] {
            let mut pool = PackedPool::with_page_size(heap, size).unwrap();
            let (len, max) = (size - 23, size - 24);
            assert_eq!(pool.max_record_len(), max);
            let empty: Vec<_> = (0..5000).map(|_| pool.insert(&[]).unwrap()).collect();
            let longest = pool.insert(&pattern::bytes(1, max)).unwrap();
            let error = PoolError::RecordTooLarge { len, max };
            assert_eq!(pool.insert(&pattern::bytes(2, len)), Err(error));
            assert_eq!(pool.update(longest, &pattern::bytes(2, len)), Err(error));
            empty
                .into_iter()
                .for_each(|handle| pool.remove(handle).unwrap());
            assert!(pool.iter().eq([(longest, &pattern::bytes(1, max)[..])]));
            assert_eq!(pool.stats().pages, 1);
        }
    });
}

#[test]
fn with_the_heap_exhausted_a_pool_loses_nothing_and_can_still_shrink() {
    assert_eq!(
        PackedPool::new(&Heap::new()).insert(b"a"),
        Err(PoolError::OutOfMemory)
    );

    with_heap(512 << 10, |heap| {
        let mut pool = PackedPool::new(heap);
        let inserted = (0..).map_while(|seed| pool.insert(&pattern::bytes(seed, 300)).ok());
        let handles: Vec<_> = inserted.collect();
        let full = pool.stats();
        assert_eq!(pool.insert(&[0; 300]), Err(PoolError::OutOfMemory));
        assert_eq!(
            pool.update(handles[0], &[0; 4000]),
            Err(PoolError::OutOfMemory)
        );
        assert_eq!(pool.stats(), full);

        // A hole too small to be worth filling is used when nothing else is left.
        pool.remove(handles[1]).unwrap();
        pool.insert(&[0; 300]).unwrap();
        for handle in handles.iter().skip(3).step_by(2) {
            pool.remove(*handle).unwrap();
        }
        assert!(pool.stats().pages < full.pages * 2 / 3);
        for (seed, handle) in handles.iter().enumerate().step_by(2) {
            assert_eq!(pool.get(*handle).unwrap(), pattern::bytes(seed, 300));
        }
    });
}

#[test]
fn a_pool_can_be_a_static_that_threads_share() {
    static MEMORY: umalloc::StaticMemory<{ 256 << 10 }> = umalloc::StaticMemory::new();
    static HEAP: Heap = Heap::with_memory(&MEMORY);
    static POOL: std::sync::RwLock<PackedPool> = std::sync::RwLock::new(PackedPool::new(&HEAP));
    let writer = std::thread::spawn(|| POOL.write().unwrap().insert(b"shared").unwrap());
    let handle = writer.join().unwrap();
    assert_eq!(POOL.read().unwrap().get(handle).unwrap(), b"shared");
}
