//! Setting [`Memory`](umalloc::Memory) up, and what it is good for.

use std::ptr::NonNull;

use umalloc::AllocFlags;
use umalloc::context::Context;
use umalloc::frames::{FrameConfig, FrameError, Request};
use umalloc::source::SourceError;

use super::{Machine, take_all};
use crate::support::frames::{FRAME, GIB, MIB};
use crate::support::{empty, fill, layout};

#[test]
fn each_wrong_call_gets_its_own_error_and_loses_nothing() {
    let machine = Machine::cold(FrameConfig::new(), MIB);
    let (frames, offset, all) = (machine.frames(), machine.offset(), machine.physical());
    let early = Some(FrameError::NotInitialized);
    assert_eq!(frames.alloc().err(), early);
    assert_eq!(frames.alloc_zeroed().err(), early);
    assert_eq!(frames.alloc_run(Request::frames(2)).err(), early);
    assert_eq!(frames.alloc_many(&mut [0; 2]).err(), early);
    assert!(fill(&*machine, layout(64, 8)).is_empty());
    let diagnosis = machine.diagnose(layout(64, 8));
    assert_eq!(diagnosis.refusal, Some(SourceError::NoDirectMap));
    assert_eq!(machine.stats().total, 0);
    // SAFETY: the RAM is ours. The calls with a wrong offset have no frame to touch.
    unsafe {
        assert_eq!(machine.add(all.clone()).err(), early);
        let init = |offset, reserved| machine.init(offset, || [all.clone()], &[reserved]);
        assert_eq!(init(0, all.clone()), Err(FrameError::EmptyMap));
        assert_eq!(init(1, all.clone()), Err(FrameError::Misaligned(1)));
        assert_eq!(init(offset, 0..0), Ok(()));
        assert_eq!(machine.stats().least_available, machine.stats().total);
        assert_eq!(init(offset, 0..0), Err(FrameError::AlreadyInitialized));
        assert_eq!(machine.add(all), Err(FrameError::Overlap(GIB)));
    }
    assert!(fill(&*machine, layout(64, 8)).len() > 15_000);
    assert_eq!(machine.stats().least_available / 4096, 0);
}

#[test]
fn the_map_need_not_be_clone_and_what_is_reserved_is_not_touched() {
    let machine = Machine::cold(FrameConfig::new(), 8 * MIB);
    machine.ram.fill(0x5a);
    let usable = || -> Box<dyn Iterator<Item = _>> {
        Box::new((0..4).map(|nth| GIB + nth * 2 * MIB..GIB + (nth * 2 + 1) * MIB + 7))
    };
    // SAFETY: the RAM is ours.
    unsafe { machine.init(machine.offset(), usable, &[GIB + 100..GIB + 2 * FRAME]) }.unwrap();
    let blocks = fill(&*machine, layout(1000, 8));
    assert!(blocks.len() > 3900);
    // SAFETY: the blocks are ours.
    (blocks.iter()).for_each(|it| unsafe { it.write_bytes(0, 1000) });
    empty(&*machine, layout(1000, 8), blocks);
    for (nth, page) in machine.ram.bytes().chunks(4096).enumerate() {
        assert!((nth >= 2 && nth / 256 % 2 == 0) || page == [0x5a; 4096]);
    }
}

#[test]
fn memory_that_is_added_later_serves_both_sides() {
    let machine = Machine::cold(FrameConfig::new(), 8 * MIB);
    let middle = GIB + 4 * MIB;
    // SAFETY: the RAM is ours, and each frame is added once.
    let add = |range| unsafe { machine.add(range) }.unwrap();
    // SAFETY: as above.
    unsafe { machine.init(machine.offset(), || [GIB..middle], &[]) }.unwrap();
    (machine.try_alloc(layout(512, 8), AllocFlags::empty())).unwrap();
    add(middle..middle + FRAME);
    assert!(take_all(machine.frames()).contains(&middle));
    add(middle + FRAME..middle + 4 * MIB);
    assert_eq!(fill(&*machine, layout(3 << 20, 8)).len(), 1);
    assert_eq!(machine.check(), Ok(()));
}

#[test]
fn frames_and_pointers_convert_and_a_zeroed_frame_is_zero() {
    let machine = Machine::cold(FrameConfig::new(), MIB);
    machine.ram.fill(0xff);
    // SAFETY: the RAM is ours.
    unsafe { machine.init(machine.offset(), || [machine.physical()], &[]) }.unwrap();
    let frames = machine.frames();
    let frame = frames.alloc_zeroed().unwrap();
    let table: NonNull<[u8; 4096]> = frames.pointer(frame.address()).unwrap().cast();
    // SAFETY: the frame is ours.
    assert_eq!(unsafe { table.read() }, [0; 4096]);
    assert_eq!(frames.address_of(table.as_ptr()), Some(frame.address()));
    assert!(!machine.contains(table.as_ptr()));

    let block = (machine.try_alloc(layout(48, 16), AllocFlags::empty())).unwrap();
    let address = frames.address_of(block.as_ptr()).unwrap();
    assert_eq!(frames.pointer(address), Some(block));
    assert_eq!(frames.address_of(&raw const address), None);
}

#[test]
fn a_context_lives_in_it() {
    let machine = Machine::new(MIB);
    let context = Context::new(&*machine, "query").unwrap();
    assert!(machine.contains(context.alloc(layout(8, 8)).unwrap().as_ptr()));
}

#[test]
fn a_picture_shows_only_the_pages_that_the_heap_has() {
    let machine = Machine::new(16 * MIB);
    let block = (machine.try_alloc(layout(100_000, 8), AllocFlags::empty())).unwrap();
    let regions: Vec<_> = machine.picture().regions().collect();
    assert!(regions.len() == 1 && regions[0].contains(&(block.addr().get() as u64)));
    assert_eq!(regions[0].clone().count(), 25 * 4096);
}
