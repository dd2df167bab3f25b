//! Firmware maps, and the tables that they need.

use umalloc::frames::{FrameConfig, FrameError, Frames, Request};

use crate::Rig;
use crate::support::frames::{CPUS, FRAME, FRAME_SIZES, GIB, MIB};
use crate::support::sim::HintedSim;

#[test]
fn any_map_gives_exactly_its_whole_frames() {
    /// The grain of the ranges.
    const STEP: u64 = 1024;

    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..300 {
        let size = FRAME_SIZES[round % 3];
        let base = [0, 5 << 40, u64::MAX << 24][round / 3 % 3];
        let mut ranges = |most, longest| -> Vec<_> {
            let count = random.usize(..most);
            let range = |_| {
                let start = base + random.u64(..3000) * STEP;
                start..start + random.u64(..longest) * STEP
            };
            (0..count).map(range).collect()
        };
        let (usable, reserved) = (ranges(30, 400), ranges(10, 60));
        let is_usable = |at| {
            usable.iter().any(|it| it.contains(&at)) && !reserved.iter().any(|it| it.contains(&at))
        };
        let frames = (base..base + 4 * MIB).step_by(size.bytes() as usize);
        let steps = |at| (at..at + size.bytes()).step_by(STEP as usize);
        let expected = Vec::from_iter(frames.filter(|&at| steps(at).all(is_usable)));

        let rig = Rig::empty(FrameConfig::new().frame_size(size));
        let added = rig.add(&usable, &reserved);
        assert_eq!(added.unwrap_or(0), expected.len() as u64);
        let mut got = rig.take_all();
        got.sort_unstable();
        assert_eq!(got, expected);
        assert_eq!(rig.used(), got.len() as u64);
    }
}

#[test]
fn holes_of_terabytes_cost_nothing_and_addresses_keep_64_bits() {
    let top = u64::MAX - 8 * MIB..u64::MAX;
    let rig = Rig::new(&[0..MIB, top, 900 << 40..(900 << 40) + MIB]);
    let all = rig.take_all();
    assert_eq!(all.len(), 256 + 256 + 2047);
    assert!(all.contains(&0) && all.contains(&(u64::MAX - 2 * FRAME + 1)));
    rig.put_all(&all);
    assert_eq!(rig.used(), 0);
    assert_eq!(rig.take_all().len(), all.len());
}

#[test]
fn tables_take_two_bits_for_each_frame() {
    const CONFIG: FrameConfig = FrameConfig::new();
    const FOR_A_GIB: usize = CONFIG.table_size(GIB, 0, 0);
    assert!(FOR_A_GIB as f64 * 8.0 <= 2.02 * (GIB / FRAME) as f64);
    assert_eq!(CONFIG.table_size(0, 1, 0), 640);
    assert!(CONFIG.table_size(0, 0, 1) <= 2112);
    assert!(size_of::<Frames<HintedSim, 32>>() <= 32 * 64 + 512);
    let counts = CONFIG.counted().table_size(GIB, 0, 0) - FOR_A_GIB;
    assert_eq!(counts as u64, 4 * GIB / FRAME);
    assert_eq!(CONFIG.table_size(0, usize::MAX, 9), usize::MAX);
}

#[test]
fn the_stated_size_is_enough_for_the_worst_ranges() {
    for config in [FrameConfig::new(), FrameConfig::new().counted()] {
        // Each range has one frame of a block at either end, and just needs another level of nodes.
        for blocks in [0, 6, 7, 62, 63, 511, 4095] {
            let start = |n: u64| (n << 40) + 511 * FRAME;
            let range = |n| start(n)..start(n) + (blocks * 512 + 2) * FRAME;
            for ranges in [1, 3] {
                let map: Vec<_> = (0..ranges).map(range).collect();
                assert_eq!(Rig::with(config, &map).totals().used, 0);
            }
        }
    }
}

#[test]
#[expect(clippy::reversed_empty_ranges, reason = "it is the bad input")]
fn a_bad_map_is_named_and_adds_nothing() {
    let rig = Rig::new(&[MIB..2 * MIB]);
    let good = 8 * MIB..9 * MIB;
    let refused = |usable: &[_], reserved: &[_]| rig.add(usable, reserved).unwrap_err();
    assert_eq!(refused(&[good.clone(), 9..5], &[]), FrameError::BadRange(9));
    assert_eq!(refused(&[0..MIB], &[7..1]), FrameError::BadRange(7));
    assert_eq!(refused(&[], &[]), FrameError::EmptyMap);
    assert_eq!(refused(&[1..FRAME + 1], &[]), FrameError::EmptyMap);
    assert_eq!(refused(&[0..MIB], &[0..u64::MAX]), FrameError::EmptyMap);
    let overlapping = [good.clone(), 0..3 * MIB];
    assert_eq!(refused(&overlapping, &[]), FrameError::Overlap(MIB));

    // SAFETY: the frames are only numbers.
    let with_tables = |len| unsafe { (*rig).add([good.clone()], [], vec![0_u8; len].leak()) };
    let Err(FrameError::NoRoomForTables(needed)) = with_tables(100) else {
        panic!("100 bytes were enough")
    };
    assert_eq!((rig.totals().total, rig.used()), (256, 0));
    assert_eq!(with_tables(needed), Ok(256));
}

#[test]
fn a_run_may_span_ranges_that_were_added_apart() {
    let rig = Rig::new(&[GIB..GIB + MIB]);
    assert_eq!(rig.take(Request::HUGE_2M), Err(FrameError::Impossible));
    rig.add(&[GIB + MIB + FRAME..2 * GIB], &[]).unwrap();
    rig.add(&[GIB + MIB..GIB + MIB + FRAME], &[]).unwrap();
    assert_eq!(rig.free_huge_pages(), 512);
    assert_eq!(rig.alloc_run(Request::HUGE_1G).unwrap().address(), GIB);
    let lowest = Request::HUGE_2M.below(GIB + 2 * MIB);
    assert_eq!(rig.alloc_run(lowest).unwrap().address(), GIB);
    assert_eq!(rig.used(), 0);
}

#[test]
fn ranges_added_one_by_one_in_any_order_are_all_found() {
    let mut starts: Vec<_> = (0..300).map(|n| n * n * 3 * FRAME).collect();
    for _ in 0..2 {
        let rig = Rig::empty(FrameConfig::new());
        for &start in &starts {
            assert_eq!(rig.add(&[start..start + 2 * FRAME], &[]), Ok(2));
        }
        assert_eq!(rig.take_all().len(), 600);
        for &start in &starts {
            let hole = start + 2 * FRAME;
            assert_eq!(rig.put(hole, 1), Err(FrameError::Unmanaged(hole)));
            assert_eq!(rig.put(start, 2), Ok(()));
        }
        assert_eq!(rig.used(), 0);
        fastrand::Rng::with_seed(1).shuffle(&mut starts);
    }
}

#[test]
fn tables_in_the_managed_memory_touch_no_other_frame() {
    let physical = 16 * MIB..24 * MIB;
    for limit in [u64::MAX, 20 * MIB] {
        let rig = Rig::backed(FrameConfig::new(), physical.clone(), limit);
        let ram = rig.ram.as_ref().unwrap();
        ram.fill(0x5a);
        // SAFETY: the memory is the rig's.
        let add = |range| unsafe { rig.add_mapped([range], [17 * MIB..18 * MIB]) };
        let set_aside = (7 * 256 - add(physical.clone()).unwrap()) * FRAME;
        let most = FrameConfig::new().table_size(7 * MIB, 3, CPUS) as u64;
        assert!((FRAME..=most.next_multiple_of(FRAME)).contains(&set_aside));

        let tables = limit.min(physical.end) - set_aside..limit.min(physical.end);
        assert_eq!(add(tables.clone()), Err(FrameError::Overlap(tables.start)));
        let freed = rig.put(tables.start, 1);
        assert_eq!(freed, Err(FrameError::Unmanaged(tables.start)));
        let all = rig.take_all();
        assert!(all.iter().all(|frame| !tables.contains(frame)));
        rig.put_all(&all);
        for (at, frame) in physical.clone().step_by(4096).zip(ram.bytes().chunks(4096)) {
            assert!(frame == [0x5a; 4096] || tables.contains(&at));
        }
        assert_eq!(rig.used(), 0);
    }
}

#[test]
fn tables_need_a_mapped_range_that_holds_them() {
    let bare = Rig::empty(FrameConfig::new());
    let small = Rig::backed(FrameConfig::new(), 0..2 * MIB, 2 * MIB);
    // SAFETY: the frames below the limit are the rig's, and the rest only numbers.
    unsafe {
        assert_eq!(bare.add_mapped([0..MIB], []), Err(FrameError::NoDirectMap));
        let result = small.add_mapped([0..FRAME, 2 * MIB..GIB], []);
        assert!(matches!(result, Err(FrameError::NoRoomForTables(_))));
        assert_eq!(small.totals().total, 0);
        assert_eq!(small.set_direct_map(0, MIB), Err(FrameError::DirectMapSet));
        assert_eq!(bare.set_direct_map(8, MIB), Err(FrameError::Misaligned(8)));
    }
}

#[test]
fn maps_of_one_frame_use_earlier_tables_and_then_earlier_frames() {
    let rig = Rig::backed(FrameConfig::new(), 0..4 * MIB, u64::MAX);
    // SAFETY: the memory is the rig's, and each frame is added once.
    let add = |range| unsafe { rig.add_mapped([range], []) };
    let first = add(2 * MIB..4 * MIB).unwrap();
    for n in 0..200 {
        assert_eq!(add(2 * n * FRAME..(2 * n + 1) * FRAME), Ok(1));
    }
    let tables = rig.used();
    assert!((1..=200 * 640 / FRAME).contains(&tables), "{tables}");
    assert_eq!(rig.take_all().len() as u64, first + 200 - tables);
    // With no frame left for tables, the last of the room runs out.
    let refused = (1..400).step_by(2).find_map(|n| {
        let added = add(n * FRAME..(n + 1) * FRAME);
        assert_eq!(rig.take_all().len(), added.is_ok().into());
        added.err()
    });
    assert!(matches!(refused, Some(FrameError::NoRoomForTables(_))));
}

#[test]
fn an_allocator_may_move_with_frames_out_and_cached() {
    let frames = Frames::<HintedSim, CPUS>::new(FrameConfig::new());
    // SAFETY: the frames are only numbers, and the one that is freed is ours.
    unsafe {
        frames.add([0..MIB], [], vec![0_u8; 16384].leak()).unwrap();
        let frame = frames.alloc().unwrap().into_raw();
        let moved = Box::new(frames);
        moved.free(frame, 1).unwrap();
        assert_eq!(moved.alloc().unwrap().address(), frame);
        assert_eq!((moved.totals().free, moved.check()), (256, Ok(())));
    }
}

#[test]
fn the_check_finds_damaged_tables() {
    let frames = Frames::<HintedSim, 0>::new(FrameConfig::new());
    let tables = vec![0_u8; 1024].leak().as_mut_ptr();
    let bits = tables.wrapping_add(tables.align_offset(64));
    // SAFETY: the frames are only numbers. Without CPUs the bits come first, and nobody is using
    // them while they are damaged.
    unsafe {
        let tables = std::slice::from_raw_parts_mut(tables, 1024);
        frames.add([8 * FRAME..MIB], [], tables).unwrap();
        let _all = frames.alloc_run(Request::frames(248)).unwrap();
        let damaged = |byte: usize| {
            bits.add(byte).write(1);
            let found = frames.check().unwrap_err();
            bits.add(byte).write(0);
            found.what
        };
        assert_eq!(damaged(0), "a frame outside the ranges is free");
        assert_eq!(damaged(3), "free frames are not listed");
    }
    assert_eq!(frames.check(), Ok(()));
}
