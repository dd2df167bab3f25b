//! The traits of the `x86_64` crate.

use umalloc::platform::{FaultKind, Portable};
use x86_64::PhysAddr;
use x86_64::structures::paging::{
    FrameAllocator, FrameDeallocator, PageSize, PhysFrame, Size1GiB, Size2MiB, Size4KiB,
};

use crate::support::fatal::fault_of;
use crate::support::frames::{FRAME, GIB, MIB, Rig};
use crate::support::sim::HintedSim;

/// Takes and frees a frame of size `S`, from memory whose best frames no x86_64 can address.
fn round_trip<S: PageSize>() {
    let rig = Rig::<Portable>::new(&[MIB..2 * GIB + MIB, 1 << 52..(1 << 52) + GIB]);
    let frame: PhysFrame<S> = (&*rig).allocate_frame().unwrap();
    assert!(frame.start_address().as_u64() < 4 * GIB);
    assert_eq!(rig.used(), S::SIZE / FRAME);
    // SAFETY: nothing uses the frame.
    unsafe { (&*rig).deallocate_frame(frame) };
    assert_eq!(rig.used(), 0);
}

#[test]
fn frames_of_each_size_come_and_go() {
    round_trip::<Size4KiB>();
    round_trip::<Size2MiB>();
    round_trip::<Size1GiB>();
}

#[test]
fn a_double_free_is_fatal() {
    let rig = Rig::<HintedSim>::new(&[MIB..MIB + FRAME]);
    let next = || FrameAllocator::<Size4KiB>::allocate_frame(&mut &*rig);
    let frame = next().unwrap();
    assert_eq!(next(), None);
    // SAFETY: nothing uses the frame.
    let free = || unsafe { (&*rig).deallocate_frame(frame) };
    free();
    let fault = fault_of(free);
    assert_eq!(
        (fault.kind, fault.address as u64),
        (FaultKind::DoubleFree, MIB)
    );
}

#[test]
fn a_page_table_of_the_boot_loader_is_left_alone() {
    let rig = Rig::<HintedSim>::new(&[MIB..2 * MIB]);
    let foreign = PhysFrame::<Size4KiB>::containing_address(PhysAddr::new(8 * FRAME));
    // SAFETY: nothing uses the frame.
    unsafe { (&*rig).deallocate_frame(foreign) };
    assert_eq!((rig.used(), rig.take_all().len()), (0, 256));
}
