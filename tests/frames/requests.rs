//! Each kind of request, and each way for one to fail.

use umalloc::frames::{FrameConfig, FrameError, Request};
use umalloc::platform::{Platform, Portable};

use crate::maps::SIZES;
use crate::support::frames::{FRAME, GIB, MIB, Rig};
use crate::support::on_both_guards;
use crate::support::sim::on_cpu;

#[test]
fn huge_pages_of_every_frame_size() {
    for size in SIZES {
        let rig = Rig::<Portable>::with(FrameConfig::new().frame_size(size), &[MIB..3 * GIB + MIB]);
        let giants = [(); 2].map(|()| rig.alloc_run(Request::HUGE_1G).unwrap());
        assert_eq!(giants.each_ref().map(|it| it.address()), [GIB, 2 * GIB]);
        assert_eq!(giants[0].count(), GIB / size.bytes());
        let huge: Vec<_> = std::iter::from_fn(|| rig.alloc_run(Request::HUGE_2M).ok()).collect();
        assert_eq!(huge.len(), 511);
        assert!(huge.iter().all(|page| page.address() % (2 * MIB) == 0));
        assert_eq!(
            rig.alloc_run(Request::HUGE_2M).unwrap_err(),
            FrameError::NoFit
        );
        drop((giants, huge));
        assert_eq!((rig.used(), rig.free_huge_pages()), (0, 1535));
    }
}

#[test]
fn runs_of_any_length_fill_memory_to_the_last() {
    for count in [1, 3, 33, 300, 513, 1500] {
        let rig = Rig::<Portable>::new(&[GIB + FRAME..GIB + FRAME + 7 * count * FRAME]);
        let whole = rig
            .alloc_run(Request::frames(7 * count))
            .unwrap()
            .into_raw();
        // Every other run is free, in a hole of exactly its length.
        for hole in [0, 2, 4, 6] {
            rig.put(whole + hole * count * FRAME, count).unwrap();
        }
        assert_eq!(
            rig.alloc_run(Request::frames(count + 1)).unwrap_err(),
            FrameError::NoFit
        );
        let runs = [(); 4].map(|()| rig.alloc_run(Request::frames(count)).unwrap());
        assert_eq!(rig.used(), 7 * runs[0].count());
    }
}

#[test]
fn a_limit_and_a_boundary_hold() {
    let rig = Rig::<Portable>::new(&[FRAME..64 * MIB]);
    let isa = Request::bytes(40_000)
        .below(16 * MIB - 1)
        .boundary(64 << 10);
    let runs: Vec<_> = std::iter::from_fn(|| rig.alloc_run(isa).ok()).collect();
    assert_eq!(runs.len(), 256);
    for run in &runs {
        let last = run.address() + 10 * FRAME - 1;
        assert!(last < 16 * MIB - 1 && last >> 16 == run.address() >> 16);
    }
}

#[test]
fn a_run_at_an_address_is_served_or_names_the_frame_in_the_way() {
    let rig = Rig::<Portable>::new(&[0..MIB, 2 * MIB..3 * MIB]);
    let at = |address, count| rig.alloc_run(Request::frames(count).at(address));
    let held = at(0x8000, 2).unwrap();
    assert_eq!(held.address(), 0x8000);
    assert_eq!(at(0, 100).unwrap_err(), FrameError::InUse(0x8000));
    assert_eq!(at(MIB - FRAME, 2).unwrap_err(), FrameError::Unmanaged(MIB));
    assert_eq!(at(0x8001, 1).unwrap_err(), FrameError::Misaligned(0x8001));
    assert_eq!(rig.used(), 2);
}

#[test]
fn a_bad_request_names_its_cause() {
    let rig = Rig::<Portable>::new(&[MIB..4 * MIB]);
    let one = Request::frames(1);
    for (request, cause) in [
        (Request::frames(0), FrameError::ZeroSize),
        (Request::bytes(0), FrameError::ZeroSize),
        (one.align(0), FrameError::BadAlignment),
        (one.align(3 * FRAME), FrameError::BadAlignment),
        (one.boundary(0), FrameError::BadBoundary),
        (one.boundary(FRAME / 2), FrameError::BadBoundary),
        (one.boundary(3 * FRAME), FrameError::BadBoundary),
        (
            Request::frames(5).boundary(4 * FRAME),
            FrameError::BadBoundary,
        ),
        (one.below(MIB), FrameError::Impossible),
        (one.below(0), FrameError::Impossible),
        (one.align(1 << 63), FrameError::Impossible),
        (Request::HUGE_1G, FrameError::Impossible),
        (Request::frames(u64::MAX), FrameError::Impossible),
        (Request::bytes(u64::MAX), FrameError::Impossible),
        (one.at(2 * MIB).below(2 * MIB), FrameError::Impossible),
        (one.at(u64::MAX << 12), FrameError::Impossible),
        (one.at(MIB).align(2 * MIB), FrameError::Misaligned(MIB)),
    ] {
        assert_eq!(rig.alloc_run(request).unwrap_err(), cause, "{request:?}");
    }
    let _most = rig.alloc_run(Request::frames(766)).unwrap();
    assert_eq!(
        rig.alloc_run(Request::frames(3)).unwrap_err(),
        FrameError::OutOfFrames
    );
    assert_eq!(rig.used(), 766);
}

#[test]
fn an_allocator_with_no_frames_refuses() {
    let rig = Rig::<Portable>::empty(FrameConfig::new());
    assert_eq!(rig.alloc().unwrap_err(), FrameError::OutOfFrames);
    assert_eq!(rig.put(0, 1), Err(FrameError::Unmanaged(0)));
    assert_eq!((rig.alloc_many(&mut []), rig.used()), (Ok(()), 0));
}

#[test]
fn many_frames_come_all_or_not_at_all() {
    let rig = Rig::<Portable>::new(&[0..MIB, 8 * GIB..8 * GIB + 3 * MIB]);
    let _one = rig.alloc().unwrap();
    let mut frames = vec![0; 1024];
    assert_eq!(rig.alloc_many(&mut frames), Err(FrameError::OutOfFrames));
    assert_eq!(rig.used(), 1);
    frames.pop();
    rig.alloc_many(&mut frames).unwrap();
    assert_eq!(rig.used(), 1024);
    frames.insert(9, frames[0]);
    // SAFETY: they are ours.
    let freed = unsafe { rig.free_many(&frames) };
    assert_eq!(
        (freed, rig.used()),
        (Err(FrameError::NotAllocated(frames[0])), 1)
    );
}

/// Frames in the buckets of idle CPUs serve every kind of request, and nobody is interrupted.
fn cached_frames_are_within_reach<P: Platform>() {
    let rig = Rig::<P>::new(&[GIB..GIB + 4 * MIB]);
    let cache_everywhere = || {
        let all = rig.take_all();
        assert_eq!(all.len(), 1024);
        for (n, frame) in all.into_iter().enumerate() {
            on_cpu(Some(1 + n % 3), || rig.put(frame, 1)).unwrap();
        }
    };
    cache_everywhere();
    cache_everywhere();
    drop([(); 2].map(|()| rig.alloc_run(Request::HUGE_2M).unwrap()));
    cache_everywhere();
    drop(rig.alloc_run(Request::frames(1024).at(GIB)).unwrap());
    cache_everywhere();
    rig.alloc_many(&mut [0; 1024]).unwrap();
    for cpu in [Some(1), Some(2), Some(99), None] {
        assert_eq!(
            on_cpu(cpu, || rig.alloc().err()),
            Some(FrameError::OutOfFrames)
        );
    }
    assert_eq!((rig.used(), crate::support::sim::cross_calls()), (1024, 0));
}

/// Single frames take the lock, which masks interrupts, only once for many.
fn single_frames_go_through_buckets<P: Platform>() {
    let rig = Rig::<P>::new(&[GIB..2 * GIB]);
    let windows = |work: &dyn Fn()| {
        let mut count = 0;
        crate::support::sim::with_handler(&mut || count += 1, true, work);
        count
    };
    drop(rig.alloc());
    // A hit's only call into the platform asks which CPU this is.
    assert_eq!(windows(&|| (0..100).for_each(|_| drop(rig.alloc()))), 200);
    for request in [
        Request::frames(1),
        Request::bytes(100).align(FRAME).lasting(),
    ] {
        drop(rig.alloc_run(request));
        assert_eq!(
            windows(&|| (0..100).for_each(|_| drop(rig.alloc_run(request)))),
            200
        );
    }
    let bulk = || drop((0..6400).map(|_| rig.alloc()).collect::<Vec<_>>());
    assert!(windows(&bulk) < 2 * 6400 + 6400 / 8);
}

on_both_guards!(
    cached_frames_are_within_reach,
    single_frames_go_through_buckets
);
