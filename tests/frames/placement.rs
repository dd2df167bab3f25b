//! Which frames are chosen: huge pages stay whole, and low memory goes last.

use std::alloc::System;
use std::iter;

use umalloc::frames::{DmaConfig, DmaPool, FrameConfig, Request};
use umalloc::source::Source;

use crate::Rig;
use crate::support::frames::{FRAME, FRAME_SIZES, GIB, MIB};
use crate::support::layout;
use crate::support::sim::on_cpu;

/// How many of the edges of low memory `address` is above.
fn tier(address: u64) -> usize {
    let edges = [MIB, 16 * MIB, 4 * GIB];
    edges.into_iter().filter(|&edge| address >= edge).count()
}

#[test]
fn low_memory_goes_last_even_where_it_is_ragged() {
    let map = [
        FRAME..0x9f000,
        MIB + FRAME..21 * MIB,
        4 * GIB - 3 * MIB..4 * GIB + 8 * MIB,
    ];
    let rig = Rig::new(&map);
    for _ in 0..2 {
        let all = rig.take_all();
        assert!(all.is_sorted_by(|a, b| tier(*a) >= tier(*b)));
        rig.put_all(&all);
    }
    let runs = iter::from_fn(|| rig.alloc_run(Request::frames(4).align(4 * FRAME)).ok());
    let runs: Vec<_> = runs.collect();
    assert!(runs.is_sorted_by(|a, b| tier(a.address()) >= tier(b.address())));
}

#[test]
fn a_freed_low_frame_is_not_the_next_one_out() {
    let rig = Rig::new(&[0..64 * MIB]);
    let _first = rig.alloc().unwrap();
    drop(rig.alloc_run(Request::frames(1).below(MIB)).unwrap());
    assert!(rig.alloc().unwrap().address() >= 16 * MIB);
}

#[test]
fn memory_added_later_is_used_before_low_memory() {
    let rig = Rig::new(&[0..8 * MIB]);
    let _first = rig.alloc().unwrap();
    rig.add(&[8 * GIB..9 * GIB], &[]).unwrap();
    let frames: Vec<_> = (0..200).map(|_| rig.alloc().unwrap()).collect();
    // The bucket's frames come first.
    assert!(frames[96..].iter().all(|frame| frame.address() >= 8 * GIB));
}

#[test]
fn runs_of_one_length_pack_end_to_end() {
    for request in [Request::frames(257), Request::frames(257).lasting()] {
        let rig = Rig::new(&[GIB..2 * GIB]);
        let runs: Vec<_> = iter::from_fn(|| rig.alloc_run(request).ok()).collect();
        assert_eq!(runs.len(), 1020);
    }
}

#[test]
fn a_run_takes_the_first_hole_from_its_end_that_fits() {
    let rig = Rig::new(&[GIB..2 * GIB]);
    let all = rig.alloc_run(Request::HUGE_1G).unwrap().into_raw();
    for (start, count) in [(10, 4), (509, 7), (4090, 9), (100_000, 6), (200_000, 4)] {
        rig.put(all + start * FRAME, count).unwrap();
    }
    let first = |request| (rig.alloc_run(request).unwrap().address() - all) / FRAME;
    let five = Request::frames(5);
    assert_eq!([five, five.lasting()].map(first), [509, 100_001]);
    assert_eq!(first(five.boundary(16 * FRAME)), 4090);
    assert_eq!(first(five.lasting().below(all + 100_004 * FRAME)), 4094);
}

#[test]
fn single_frames_from_fresh_memory_ascend() {
    for request in [Request::frames(1), Request::frames(1).lasting()] {
        let rig = Rig::new(&[GIB..2 * GIB]);
        let singles = [(); 256].map(|()| rig.alloc_run(request).unwrap().into_raw());
        let mut many = [0; 256];
        rig.alloc_many(&mut many).unwrap();
        for frames in [singles, many] {
            assert_eq!(frames.chunk_by(|a, b| a + FRAME == *b).count(), 1);
        }
    }
}

#[test]
fn lasting_frames_leave_huge_pages_whole() {
    for (size, cpus) in [(0, 1), (0, 4), (2, 1)] {
        let rig = Rig::with(FrameConfig::new().frame_size(FRAME_SIZES[size]), &[0..GIB]);
        let (mut random, mut cache, mut kept) = (fastrand::Rng::with_seed(1), vec![], vec![]);
        let mut step = || {
            // In memory that is all but full, a request gets whichever frame was freed.
            let may_free = rig.totals().free > 32 * MIB / rig.frame_size();
            let is_lasting = random.u8(..64) == 0;
            let (request, held) = match is_lasting {
                true => (Request::frames(1).lasting(), &mut kept),
                false => (Request::frames(1), &mut cache),
            };
            on_cpu(Some(random.usize(..cpus)), || {
                // Both kinds come and go, so that freed frames are used again.
                if may_free && random.u8(..4) == 0 && !held.is_empty() {
                    drop(held.swap_remove(random.usize(..held.len())));
                }
                rig.alloc_run(request).map(|frame| held.push(frame)).is_ok()
            })
        };
        while step() {}
        drop(cache);
        let whole = rig.free_huge_pages();
        assert!(whole >= 512 * 9 / 10, "{whole} on {cpus}");
    }
}

#[test]
fn the_pages_of_a_heap_and_of_a_dma_pool_are_lasting() {
    let rig = Rig::mapped(GIB..GIB + 8 * MIB);
    let pool = DmaPool::new(&rig, &System, DmaConfig::new(64)).unwrap();
    let _block = pool.alloc().unwrap();
    rig.acquire(layout(64 << 10, 16)).unwrap();
    drop(rig.alloc_run(Request::bytes(4 * MIB).at(GIB)).unwrap());
}

#[test]
fn churn_gathers_scattered_frames_into_few_huge_pages() {
    for (size, cpus) in [(0, 1), (1, 1), (2, 1), (0, 4)] {
        let config = FrameConfig::new().frame_size(FRAME_SIZES[size]);
        let rig = Rig::with(config, &[GIB..GIB + ((32 * MIB) << (2 * size))]);
        let (pages, mut random) = (rig.free_huge_pages(), fastrand::Rng::with_seed(1));
        let mut held = rig.take_all();
        random.shuffle(&mut held);
        (held.drain(held.len() / 2..)).for_each(|frame| rig.put(frame, 1).unwrap());
        assert_eq!(rig.free_huge_pages(), 0);
        for _ in 0..15 * held.len() {
            let index = random.usize(..held.len());
            on_cpu(Some(random.usize(..cpus)), || {
                rig.put(held[index], 1).unwrap();
                held[index] = rig.alloc().unwrap().into_raw();
            });
        }
        // Each further CPU may be filling a block of its own.
        let whole = rig.free_huge_pages() + cpus as u64 - 1;
        assert!(whole >= pages / 2, "{whole} of {pages} on {cpus}");
    }
}

#[test]
fn cpus_fill_their_buckets_from_different_blocks() {
    let rig = Rig::new(&[GIB..2 * GIB]);
    let mut owners = std::collections::HashMap::new();
    for cpu in (0..4).cycle().take(8000) {
        let frame = on_cpu(Some(cpu), || rig.alloc().unwrap().into_raw());
        assert_eq!(*owners.entry(frame / (2 * MIB)).or_insert(cpu), cpu);
    }
    assert_eq!(owners.len(), 16);
}
