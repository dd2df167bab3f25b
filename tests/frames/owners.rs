//! Handles, raw frees, reference counts, the traits of the `x86_64` crate, and what a wrong free is told.

use umalloc::frames::{FrameConfig, FrameError, Request};
use umalloc::platform::FaultKind;
use x86_64::PhysAddr;
use x86_64::structures::paging::{
    FrameAllocator, FrameDeallocator, PageSize, PhysFrame, Size1GiB, Size2MiB, Size4KiB,
};

use crate::Rig;
use crate::support::fatal::fault_of;
use crate::support::frames::{FRAME, GIB, MIB};

#[test]
fn any_part_of_a_run_may_be_freed() {
    let rig = Rig::new(&[0..8 * MIB]);
    let mut head = rig.alloc_run(Request::HUGE_2M).unwrap();
    assert!(head.split_off(0).is_none() && head.split_off(512).is_none());
    let mut middle = head.split_off(100).unwrap();
    let tail = middle.split_off(1).unwrap();
    assert_eq!(tail.address(), head.address() + 101 * FRAME);
    drop(middle);
    assert_eq!(rig.used(), 511);

    let tail = tail.into_raw();
    rig.put(tail + FRAME, 410).unwrap();
    rig.put(tail, 1).unwrap();
    drop(head);
    assert_eq!((rig.used(), rig.free_huge_pages()), (0, 4));
}

#[test]
fn every_wrong_free_is_named() {
    let end = GIB + 4 * MIB;
    let rig = Rig::new(&[GIB..end]);
    let last = rig.take(Request::frames(1).at(end - FRAME)).unwrap();
    let cached = rig.alloc().unwrap().address();
    for (address, count, error) in [
        (cached, 1, FrameError::NotAllocated(cached)),
        (cached, 2, FrameError::NotAllocated(cached)),
        (last, 2, FrameError::Unmanaged(end)),
        (GIB - FRAME, 1, FrameError::Unmanaged(GIB - FRAME)),
        (last + 8, 1, FrameError::Misaligned(last + 8)),
        (last, 0, FrameError::ZeroSize),
        (last, u64::MAX, FrameError::BadRange(last)),
    ] {
        assert_eq!(rig.put(address, count), Err(error));
    }
    assert_eq!((rig.used(), rig.take_all().len()), (1, 1023));
    let text = FrameError::NotAllocated(GIB).to_string();
    assert!(text.contains("0x40000000"));
}

#[test]
fn dropping_a_handle_whose_frames_were_freed_is_fatal() {
    for count in [1, 5] {
        let rig = Rig::new(&[GIB..GIB + MIB]);
        let run = rig.alloc_run(Request::frames(count)).unwrap();
        let last = run.address() + (count - 1) * FRAME;
        rig.put(last, 1).unwrap();
        let fault = fault_of(|| drop(run));
        let report = (fault.kind, fault.zone, fault.address as u64);
        assert_eq!(report, (FaultKind::DoubleFree, "frames", last));
    }
}

#[test]
fn a_shared_frame_is_freed_by_its_last_owner() {
    let rig = Rig::with(FrameConfig::new().counted(), &[FRAME..MIB]);
    let neighbour = rig.alloc().unwrap().share().unwrap();
    let parent = rig.alloc().unwrap().share().unwrap();
    let (address, child) = (parent.address(), parent.clone());
    // SAFETY: the parent is an owner.
    unsafe { rig.add_owner(address) }.unwrap();
    assert_eq!(
        [address, neighbour.address()].map(|it| rig.owners(it)),
        [Ok(3), Ok(1)]
    );
    let both = rig.put(neighbour.address(), 2);
    assert_eq!(both, Err(FrameError::Shared(address)));
    drop(neighbour);

    // A write fault: the child must copy, and the parent, once it is alone, need not.
    drop(child.into_unique().unwrap_err());
    rig.put(address, 1).unwrap();
    let alone = parent.into_unique().unwrap();
    assert_eq!((alone.address(), rig.used()), (address, 1));
    drop(alone);
    let free = FrameError::NotAllocated(address);
    assert_eq!((rig.owners(address), rig.used()), (Err(free), 0));
    // SAFETY: the frame is not in use.
    assert_eq!(unsafe { rig.add_owner(address) }, Err(free));
}

#[test]
fn what_cannot_be_shared_comes_back() {
    let plain = Rig::new(&[0..MIB]);
    let (cause, frame) = plain.alloc().unwrap().share().unwrap_err();
    assert_eq!(cause, FrameError::NotCounted);
    assert_eq!(plain.owners(frame.address()), Err(FrameError::NotCounted));
    let counted = Rig::with(FrameConfig::new().counted(), &[0..MIB]);
    let run = counted.alloc_run(Request::frames(2)).unwrap();
    let (cause, run) = run.share().unwrap_err();
    assert_eq!(cause, FrameError::NotSingle);
    assert_eq!((run.count(), counted.used()), (2, 2));
}

/// Takes and frees a frame of size `S`, from memory whose best frames no x86_64 can address.
fn round_trip<S: PageSize>() {
    let rig = Rig::new(&[MIB..2 * GIB + MIB, 1 << 52..(1 << 52) + GIB]);
    let frame: PhysFrame<S> = (&*rig).allocate_frame().unwrap();
    assert!(frame.start_address().as_u64() < 4 * GIB);
    assert_eq!(rig.used(), S::SIZE / FRAME);
    // SAFETY: nothing uses the frame.
    unsafe { (&*rig).deallocate_frame(frame) };
    assert_eq!(rig.used(), 0);
}

#[test]
fn page_tables_get_frames_of_each_size() {
    round_trip::<Size4KiB>();
    round_trip::<Size2MiB>();
    round_trip::<Size1GiB>();
}

#[test]
fn page_tables_may_free_a_foreign_frame_but_not_one_of_ours_twice() {
    let rig = Rig::new(&[MIB..MIB + FRAME]);
    let next = || FrameAllocator::<Size4KiB>::allocate_frame(&mut &*rig);
    // SAFETY: nothing uses the frames.
    let free = |frame: PhysFrame| unsafe { (&*rig).deallocate_frame(frame) };
    let frame = next().unwrap();
    // The boot loader made this one.
    free(PhysFrame::containing_address(PhysAddr::new(8 * FRAME)));
    assert_eq!((next(), rig.used()), (None, 1));
    free(frame);
    let fault = fault_of(|| free(frame));
    assert_eq!(
        (fault.kind, fault.address),
        (FaultKind::DoubleFree, 1 << 20)
    );
}
