//! Handles, raw frees, reference counts, and what a wrong free is told.

use umalloc::frames::{FrameConfig, FrameError, Request};
use umalloc::platform::{FaultKind, Platform, Portable};

use crate::support::fatal::fault_of;
use crate::support::frames::{FRAME, GIB, MIB, Rig};
use crate::support::on_both_guards;
use crate::support::sim::HintedSim;
use crate::support::sim::on_cpu;

#[test]
fn any_part_of_a_run_may_be_freed() {
    let rig = Rig::<Portable>::new(&[0..8 * MIB]);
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

/// Whichever CPU's bucket a free frame is in, or none, every CPU is told its address.
fn every_wrong_free_is_named<P: Platform>() {
    let rig = Rig::<P>::new(&[GIB..GIB + 4 * MIB]);
    let last = Request::frames(1).at(GIB + 4 * MIB - FRAME);
    let frames = [rig.alloc_run(last), rig.alloc()].map(|run| run.unwrap().into_raw());
    rig.put(frames[1], 1).unwrap();
    for cpu in [Some(0), Some(1), Some(99), None] {
        for frame in (GIB..GIB + 4 * MIB).step_by(FRAME as usize) {
            if frame != frames[0] {
                let freed = on_cpu(cpu, || rig.put(frame, 1));
                assert_eq!(freed, Err(FrameError::NotAllocated(frame)));
            }
        }
    }
    assert_eq!(
        rig.put(frames[1], 2),
        Err(FrameError::NotAllocated(frames[1]))
    );
    assert_eq!(
        rig.put(frames[0], 2),
        Err(FrameError::Unmanaged(GIB + 4 * MIB))
    );
    assert_eq!(
        rig.put(GIB - FRAME, 1),
        Err(FrameError::Unmanaged(GIB - FRAME))
    );
    assert_eq!(
        rig.put(frames[0] + 8, 1),
        Err(FrameError::Misaligned(frames[0] + 8))
    );
    assert_eq!(rig.put(frames[0], 0), Err(FrameError::ZeroSize));
    assert_eq!(
        rig.put(frames[0], u64::MAX),
        Err(FrameError::BadRange(frames[0]))
    );
    assert_eq!((rig.used(), rig.take_all().len()), (1, 1023));
    assert!(
        FrameError::NotAllocated(GIB)
            .to_string()
            .contains("0x40000000")
    );
}

on_both_guards!(every_wrong_free_is_named);

#[test]
fn dropping_a_handle_whose_frames_were_freed_is_fatal() {
    for count in [1, 5] {
        let rig = Rig::<HintedSim>::new(&[GIB..GIB + MIB]);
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
    let rig = Rig::<Portable>::with(FrameConfig::new().counted(), &[FRAME..MIB]);
    let neighbour = rig.alloc().unwrap().share().unwrap();
    let parent = rig.alloc().unwrap().share().unwrap();
    let (address, child) = (parent.address(), parent.clone());
    // SAFETY: the parent is an owner.
    unsafe { rig.add_owner(address) }.unwrap();
    assert_eq!(
        (rig.owners(address), rig.owners(neighbour.address())),
        (Ok(3), Ok(1))
    );
    assert_eq!(
        rig.put(neighbour.address(), 2),
        Err(FrameError::Shared(address))
    );
    drop(neighbour);

    // A write fault: the child must copy, and the parent, once it is alone, need not.
    drop(child.into_unique().unwrap_err());
    rig.put(address, 1).unwrap();
    let alone = parent.into_unique().unwrap();
    assert_eq!((alone.address(), rig.used()), (address, 1));
    drop(alone);
    assert_eq!(
        (rig.owners(address), rig.used()),
        (Err(FrameError::NotAllocated(address)), 0)
    );
    assert_eq!(
        // SAFETY: the frame is not in use.
        unsafe { rig.add_owner(address) },
        Err(FrameError::NotAllocated(address))
    );
}

#[test]
fn what_cannot_be_shared_comes_back() {
    let plain = Rig::<Portable>::new(&[0..MIB]);
    let (cause, frame) = plain.alloc().unwrap().share().unwrap_err();
    assert_eq!(cause, FrameError::NotCounted);
    assert_eq!(plain.owners(frame.address()), Err(FrameError::NotCounted));
    let counted = Rig::<Portable>::with(FrameConfig::new().counted(), &[0..MIB]);
    let (cause, run) = counted
        .alloc_run(Request::frames(2))
        .unwrap()
        .share()
        .unwrap_err();
    assert_eq!(
        (cause, run.count(), counted.used()),
        (FrameError::NotSingle, 2, 2)
    );
}
