//! The cache of guarded stacks.

use std::sync::Arc;

use umalloc::frames::{FrameConfig, FrameError, Request, Stack, StackConfig, Stacks};

use crate::Rig;
use crate::support::frames::{FRAME_SIZES, GIB, MIB, Table};
use crate::support::sim::HintedSim;

/// Frames, virtual addresses, and the page table between them.
struct Machine(Arc<Rig>, Rig, Table);

impl Machine {
    /// A machine with so many bytes of each.
    fn new(config: FrameConfig, frames: u64, window: u64) -> Self {
        let frames = Arc::new(Rig::with(config, &[GIB..GIB + frames]));
        Self(frames, Rig::window(config, window), Table::default())
    }

    /// A cache of stacks.
    fn stacks(&self, config: StackConfig) -> Stacks<'_, HintedSim, &Table> {
        // SAFETY: the window's pages are the table's.
        unsafe { Stacks::new(&self.0, &self.1, &self.2, config) }
    }

    /// Checks that nothing is taken or mapped.
    #[track_caller]
    fn assert_clean(&self) {
        let notes = self.2.notes();
        assert_eq!((self.0.used(), self.1.used()), (0, 0));
        assert_eq!((notes.mapped.len(), notes.stale.len()), (0, 0));
    }
}

#[test]
fn each_stack_is_mapped_above_its_unmapped_guard() {
    for size in FRAME_SIZES {
        let machine = Machine::new(FrameConfig::new().frame_size(size), 8 * MIB, 8 * MIB);
        let stacks = machine.stacks(StackConfig::new(200_000));
        let page = size.bytes() as usize;
        let all = [(); 5].map(|()| stacks.alloc().unwrap());
        for stack in &all {
            let (bottom, top) = (stack.bottom().addr(), stack.top().addr());
            let mapped = |range| machine.2.notes().mapped.range(range).count() * page;
            assert_eq!(top - bottom, 200_000_usize.next_multiple_of(page));
            assert_eq!(stack.guard(), bottom - page..bottom);
            assert_eq!(mapped(bottom..top), top - bottom);
            assert_eq!(mapped(stack.guard()), 0);
        }
        drop(all);
        drop(stacks);
        machine.assert_clean();
    }
}

#[test]
fn a_freed_stack_is_reused_and_reclaim_flushes_before_it_frees() {
    let machine = Machine::new(FrameConfig::new(), MIB, 2 * MIB);
    let watched = machine.0.clone();
    machine.2.notes().on_flush = Some(Box::new(move |frame| {
        let taken = watched.alloc_run(Request::frames(1).at(frame));
        assert_eq!(taken.err(), Some(FrameError::InUse(frame)), "freed early");
    }));
    let stacks = machine.stacks(StackConfig::new(16 << 10).guard(16 << 10));
    let tops = [(); 3].map(|()| stacks.alloc().unwrap().into_raw());
    assert!(tops.iter().all(|top| top.addr().is_multiple_of(32 << 10)));
    // SAFETY: each top is used once.
    drop(tops.map(|top| unsafe { Stack::from_raw(&stacks, top) }));
    assert_eq!(stacks.idle(), 3);
    let again = stacks.alloc().unwrap();
    assert_eq!((again.top(), machine.2.notes().maps), (tops[2], 12));

    assert_eq!(stacks.reclaim(1), 1);
    assert_eq!((stacks.idle(), machine.0.used()), (1, 8));
    drop(again);
    assert_eq!((stacks.reclaim(0), stacks.reclaim(0)), (2, 0));
    machine.assert_clean();
}

#[test]
fn a_failed_mapping_at_any_page_loses_nothing() {
    for failing in 1..=40 {
        let machine = Machine::new(FrameConfig::new(), MIB, 2 * MIB);
        let stacks = machine.stacks(StackConfig::new(40 * 4096));
        machine.2.notes().failing = Some(failing);
        let cause = stacks.alloc().unwrap_err();
        machine.assert_clean();
        let page = stacks.alloc().unwrap().top().addr() - failing * 4096;
        assert_eq!(cause, FrameError::MapFailed(page));
    }
}

#[test]
fn each_shortage_and_bad_size_is_named() {
    let machine = Machine::new(FrameConfig::new(), MIB, 2 * MIB);
    let endless = StackConfig::new(usize::MAX).guard(usize::MAX);
    for (config, cause) in [
        (StackConfig::new(3 << 19), FrameError::OutOfFrames),
        (StackConfig::new(2 << 20), FrameError::OutOfAddresses),
        (endless, FrameError::OutOfAddresses),
        (StackConfig::new(0), FrameError::ZeroSize),
        (StackConfig::new(1).guard(0), FrameError::ZeroSize),
    ] {
        assert_eq!(machine.stacks(config).alloc().unwrap_err(), cause);
        machine.assert_clean();
    }
    let large = Rig::window(FrameConfig::new().frame_size(FRAME_SIZES[1]), 2 * MIB);
    let mixed = Machine(machine.0.clone(), large, Table::default());
    let stacks = mixed.stacks(StackConfig::new(1));
    assert_eq!(stacks.alloc().unwrap_err(), FrameError::SizeMismatch);
}

#[test]
fn a_forgotten_stack_stays_mapped_when_its_cache_goes() {
    let machine = Machine::new(FrameConfig::new(), MIB, 2 * MIB);
    let stacks = machine.stacks(StackConfig::new(8192));
    std::mem::forget(stacks.alloc());
    drop(stacks.alloc());
    drop(stacks);
    assert_eq!((machine.2.notes().mapped.len(), machine.0.used()), (2, 2));
}

#[test]
fn dropped_stacks_give_their_frames_back_without_a_flush() {
    for (count, size) in [(200, 64 << 10), (1500, 4096)] {
        let machine = Machine::new(FrameConfig::new(), 16 * MIB, 16 * MIB);
        let stacks = machine.stacks(StackConfig::new(size));
        // The addresses are enough for only one round, unless those of dead stacks come back.
        for _ in 0..3 {
            let all: Vec<_> = (0..count).map(|_| stacks.alloc().unwrap()).collect();
            let flushes = machine.2.notes().flushes;
            drop(all);
            assert_eq!((machine.2.notes().flushes, stacks.idle()), (flushes, 4));
            // The idle stacks, and a page for each 500 or so of the others.
            assert!(machine.0.used() <= 4 * size as u64 / 4096 + 3);
        }
        assert_eq!(stacks.reclaim(0), 4);
        machine.assert_clean();
    }
}

#[test]
fn a_cache_that_keeps_all_stacks_calls_no_mapper_on_a_drop() {
    let machine = Machine::new(FrameConfig::new(), MIB, 2 * MIB);
    let stacks = machine.stacks(StackConfig::new(8192).keep(usize::MAX));
    drop([(); 50].map(|()| stacks.alloc().unwrap()));
    assert_eq!((stacks.idle(), machine.2.notes().mapped.len()), (50, 100));
}

#[test]
fn an_idle_stack_keeps_all_but_its_highest_word() {
    let machine = Machine::new(FrameConfig::new(), MIB, 2 * MIB);
    let stacks = machine.stacks(StackConfig::new(8192));
    let stack = stacks.alloc().unwrap();
    // SAFETY: the stack is mapped and ours.
    unsafe { stack.bottom().write_bytes(0x5a, 8192) };
    drop(stack);
    let again = stacks.alloc().unwrap();
    // SAFETY: as above.
    let bytes = unsafe { std::slice::from_raw_parts(again.bottom(), 8192 - size_of::<usize>()) };
    assert!(bytes.iter().all(|&byte| byte == 0x5a));
}

#[test]
fn the_frames_of_stacks_are_lasting() {
    let machine = Machine::new(FrameConfig::new(), 8 * MIB, 2 * MIB);
    let stacks = machine.stacks(StackConfig::new(64 << 10));
    let _stack = stacks.alloc().unwrap();
    assert!((machine.2.notes().mapped.values()).all(|&frame| frame >= GIB + 6 * MIB));
}
