//! Which frames are chosen: huge pages stay whole, and low memory goes last.

use umalloc::frames::{FrameConfig, Request};
use umalloc::platform::Portable;

use crate::maps::SIZES;
use crate::support::frames::{FRAME, GIB, MIB, Rig};
use crate::support::sim::{HintedSim, on_cpu};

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
    let rig = Rig::<Portable>::new(&map);
    for _ in 0..2 {
        let all = rig.take_all();
        assert!(all.is_sorted_by(|a, b| tier(*a) >= tier(*b)));
        all.iter().for_each(|&frame| rig.put(frame, 1).unwrap());
    }
    let runs = std::iter::from_fn(|| rig.alloc_run(Request::frames(4).align(4 * FRAME)).ok());
    let runs: Vec<_> = runs.collect();
    assert!(runs.is_sorted_by(|a, b| tier(a.address()) >= tier(b.address())));
}

#[test]
fn a_freed_low_frame_is_not_the_next_one_out() {
    let rig = Rig::<Portable>::new(&[0..64 * MIB]);
    let _first = rig.alloc().unwrap();
    drop(rig.alloc_run(Request::frames(1).below(MIB)).unwrap());
    assert!(rig.alloc().unwrap().address() >= 16 * MIB);
}

#[test]
fn memory_added_later_is_used_before_low_memory() {
    let rig = Rig::<Portable>::new(&[0..8 * MIB]);
    let _first = rig.alloc().unwrap();
    rig.add(&[8 * GIB..9 * GIB], &[]).unwrap();
    let frames: Vec<_> = (0..200).map(|_| rig.alloc().unwrap()).collect();
    // The bucket's frames come first.
    assert!(frames[128..].iter().all(|frame| frame.address() >= 8 * GIB));
}

#[test]
fn single_frames_fill_holes_before_they_break_a_huge_page() {
    for size in SIZES {
        let config = FrameConfig::new().frame_size(size);
        let rig = Rig::<Portable>::with(config, &[GIB..GIB + 128 * MIB]);
        // One frame is taken in every fourth huge page.
        let pages = (GIB..GIB + 128 * MIB).step_by(8 * MIB as usize);
        let take = |at| rig.alloc_run(Request::frames(1).at(at)).unwrap();
        let pins: Vec<_> = pages.map(take).collect();
        let holes = pins.len() as u64 * (2 * MIB / size.bytes() - 1);
        let _singles: Vec<_> = (0..holes).map(|_| rig.alloc().unwrap()).collect();
        assert_eq!(rig.free_huge_pages(), 48, "{size:?}");
    }
}

#[test]
fn churn_gathers_scattered_frames_into_few_huge_pages() {
    for (size, cpus) in [(0, 1), (1, 1), (2, 1), (0, 4)] {
        let config = FrameConfig::new().frame_size(SIZES[size]);
        let rig = Rig::<HintedSim>::with(config, &[GIB..GIB + ((32 * MIB) << (2 * size))]);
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
    let rig = Rig::<HintedSim>::new(&[GIB..2 * GIB]);
    let mut owners = std::collections::HashMap::new();
    for cpu in (0..4).cycle().take(8000) {
        let frame = on_cpu(Some(cpu), || rig.alloc().unwrap().into_raw());
        assert_eq!(*owners.entry(frame / (2 * MIB)).or_insert(cpu), cpu);
    }
    assert_eq!(owners.len(), 16);
}
