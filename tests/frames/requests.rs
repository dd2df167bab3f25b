//! Each kind of request, and each way for one to fail.

use umalloc::frames::{FrameConfig, FrameError, Request};
use umalloc::platform::Platform;

use crate::Rig;
use crate::support::frames::{FRAME, FRAME_SIZES, GIB, MIB};
use crate::support::sim::cost;
use crate::support::{frames, on_both_guards};

#[test]
fn huge_pages_of_every_frame_size() {
    for size in FRAME_SIZES {
        let rig = Rig::with(FrameConfig::new().frame_size(size), &[MIB..3 * GIB + MIB]);
        let giants = [(); 2].map(|()| rig.alloc_run(Request::HUGE_1G).unwrap());
        assert_eq!(giants.each_ref().map(|it| it.address()), [GIB, 2 * GIB]);
        assert_eq!(giants[0].count(), GIB / size.bytes());
        let huge: Vec<_> = std::iter::from_fn(|| rig.alloc_run(Request::HUGE_2M).ok()).collect();
        assert_eq!(huge.len(), 511);
        assert!(huge.iter().all(|page| page.address() % (2 * MIB) == 0));
        assert_eq!(rig.take(Request::HUGE_2M), Err(FrameError::NoFit));
        drop((giants, huge));
        assert_eq!((rig.used(), rig.free_huge_pages()), (0, 1535));
    }
}

#[test]
fn a_run_at_an_address_is_served_or_names_the_frame_in_the_way() {
    let rig = Rig::new(&[0..MIB, 2 * MIB..3 * MIB]);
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
    let rig = Rig::new(&[MIB..4 * MIB]);
    let one = Request::frames(1);
    for (request, cause) in [
        (Request::frames(0), FrameError::ZeroSize),
        (Request::bytes(0), FrameError::ZeroSize),
        (one.align(0), FrameError::BadAlignment),
        (one.align(3 * FRAME), FrameError::BadAlignment),
        (one.boundary(0), FrameError::BadBoundary),
        (one.boundary(FRAME / 2), FrameError::BadBoundary),
        (one.boundary(3 * FRAME), FrameError::BadBoundary),
        (Request::frames(5).boundary(16384), FrameError::BadBoundary),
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
    assert_eq!(rig.take(Request::frames(3)), Err(FrameError::OutOfFrames));
    assert_eq!(rig.used(), 766);
}

#[test]
fn an_allocator_with_no_frames_refuses() {
    let rig = Rig::empty(FrameConfig::new());
    assert_eq!(rig.alloc().unwrap_err(), FrameError::OutOfFrames);
    assert_eq!(rig.put(0, 1), Err(FrameError::Unmanaged(0)));
    assert_eq!((rig.alloc_many(&mut []), rig.used()), (Ok(()), 0));
}

#[test]
fn many_frames_come_all_or_not_at_all() {
    let rig = Rig::new(&[0..MIB, 8 * GIB..8 * GIB + 3 * MIB]);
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
    assert_eq!(freed, Err(FrameError::NotAllocated(frames[0])));
    assert_eq!(rig.used(), 1);
}

/// Single frames take the lock, which masks interrupts, only once for many.
fn single_frames_go_through_buckets<P: Platform>() {
    let rig = frames::Rig::<P>::new(&[GIB..2 * GIB]);
    let lasting = Request::bytes(100).align(FRAME).lasting();
    for request in [Request::frames(1), lasting] {
        drop(rig.alloc_run(request));
        let hits = || (0..100).for_each(|_| drop((rig.alloc_run(request), rig.alloc())));
        assert_eq!(cost(hits).locks, 0);
    }
    let bulk = || drop(Vec::from_iter((0..6400).map(|_| rig.alloc())));
    assert!(cost(bulk).locks < 6400 / 16);
}

on_both_guards!(single_frames_go_through_buckets);
