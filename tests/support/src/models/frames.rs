//! Programs of maps, requests, frees, stacks and DMA blocks against a shadow of every frame.
//!
//! The shadow knows no policy. It checks that what is served was free and is as asked, that what is
//! refused could not have been served, and that each error names the right frame.

#![allow(clippy::single_range_in_vec_init, reason = "a map may have one range")]

use std::alloc::System;
use std::collections::{BTreeMap, BTreeSet};

use umalloc::frames::{
    DmaBlock, DmaConfig, DmaPool, FrameConfig, FrameError, Request, StackConfig, Stacks,
};
use umalloc::platform::Platform;

use crate::frames::{FRAME_SIZES, Rig, Table};
use crate::sim::{HintedSim, PinnedSim, cross_calls, on_cpu};
use crate::tape::Tape;

/// The frames in which a program's ranges lie.
const SPACE: usize = 5000;

/// An allocator, and what it should hold.
struct Shadow<P: Platform> {
    rig: Rig<P>,
    /// The number of the first frame of the space.
    base: u64,
    /// Each frame's owners, or `None` if it is not managed.
    owners: Vec<Option<u32>>,
}

impl<P: Platform> Shadow<P> {
    /// The address of the frame at `index`.
    fn address(&self, index: usize) -> u64 {
        (self.base + index as u64) * self.rig.frame_size()
    }

    /// The free frames.
    fn free(&self) -> usize {
        self.owners.iter().filter(|&&it| it == Some(0)).count()
    }

    /// Notes that the `count` frames at `address` were handed out, and returns the first's index.
    fn taken(&mut self, address: u64, count: usize) -> usize {
        let first = (address / self.rig.frame_size() - self.base) as usize;
        assert_eq!(address, self.address(first));
        for owners in &mut self.owners[first..first + count] {
            assert_eq!(owners.replace(1), Some(0), "a frame that was not free");
        }
        first
    }

    /// Adds a range with a hole, which may overlap or touch earlier ones.
    fn add(&mut self, tape: &mut Tape<'_>) {
        let start = tape.within(0..SPACE);
        let start =
            (start..SPACE).find(|&at| self.owners[at].is_none() || at == start && at % 8 == 0);
        let Some(start) = start else { return };
        let room = self.owners[start + 1..].iter();
        let room = room.take_while(|it| it.is_none()).count();
        let len = tape.mix(&[(1, 0..40), (2, 0..2000), (1, SPACE..SPACE + 1)]);
        let end = start + 1 + len.min(room);
        let hole = tape.within(start..end) + 1;
        let hole = hole..hole + tape.pick(&[0, 0, 1, 40]);
        let [usable, reserved] = [start..end, hole.clone()]
            .map(|range| [self.address(range.start)..self.address(range.end)]);
        let added = self.rig.add(&usable, &reserved);
        if self.owners[start].is_some() {
            return assert_eq!(added, Err(FrameError::Overlap(self.address(start))));
        }
        let new = (start..end).filter(|at| !hole.contains(at));
        let count = new.map(|at| self.owners[at] = Some(0)).count();
        assert_eq!(added, Ok(count as u64));
    }

    /// Takes single frames, one at a time or all at once.
    fn take_singles(&mut self, tape: &mut Tape<'_>) {
        let mut frames = vec![0; tape.mix(&[(3, 1..5), (2, 5..150), (1, 150..1500)])];
        let free = self.free();
        if tape.flag() {
            let served = self.rig.alloc_many(&mut frames).is_ok();
            assert_eq!(served, frames.len() <= free);
            frames.truncate(if served { free } else { 0 });
        } else {
            let (wanted, is_lasting) = (frames.len(), tape.flag());
            let take = || match is_lasting {
                true => self.rig.alloc_run(Request::frames(1).lasting()),
                false => self.rig.alloc(),
            };
            frames = (0..wanted)
                .map_while(|_| Some(take().ok()?.into_raw()))
                .collect();
            assert_eq!(frames.len(), wanted.min(free));
        }
        frames
            .into_iter()
            .for_each(|frame| _ = self.taken(frame, 1));
    }

    /// Asks for a run with any constraints.
    fn take_run(&mut self, tape: &mut Tape<'_>) {
        let count = tape.mix(&[(4, 1..9), (2, 9..130), (1, 512..513), (1, 130..1300)]);
        let align = 1 << tape.mix(&[(2, 0..1), (1, 0..11)]);
        let boundary = count.next_power_of_two() as u64 * tape.pick(&[1 << 30, 1, 2]);
        let limit = tape.mix(&[(2, SPACE..SPACE + 1), (1, 0..SPACE)]);
        let at = (tape.within(0..3) == 2).then(|| tape.within(0..SPACE));
        let size = self.rig.frame_size();
        let mut request = (Request::frames(count as u64).align(align * size))
            .boundary(boundary * size)
            .below(self.address(limit));
        if let Some(at) = at {
            request = request.at(self.address(at));
        }
        if tape.flag() {
            request = request.lasting();
        }
        let base = self.base;
        let is_as_asked = |first: usize| {
            let frame = base + first as u64;
            let is_placed = first + count <= limit && at.is_none_or(|at| at == first);
            is_placed && frame.is_multiple_of(align) && frame % boundary + count as u64 <= boundary
        };
        let any_run_of = |is_good: fn(Option<u32>) -> bool| {
            let mut good = 0;
            self.owners.iter().enumerate().any(|(last, &owners)| {
                good = if is_good(owners) { good + 1 } else { 0 };
                good >= count && is_as_asked(last + 1 - count)
            })
        };
        match self.rig.take(request) {
            Ok(address) => assert!(is_as_asked(self.taken(address, count)), "{request:?}"),
            Err(error) => {
                assert!(!any_run_of(|it| it == Some(0)), "{request:?}: {error}");
                let expected = match any_run_of(|it| it.is_some()) {
                    false => FrameError::Impossible,
                    true if self.free() < count => FrameError::OutOfFrames,
                    true => FrameError::NoFit,
                };
                assert!(at.is_some() || error == expected, "{request:?}: {error}");
            }
        }
    }

    /// Frees `count` frames from `first`, rightly or not.
    fn put(&mut self, first: usize, count: usize) {
        let result = self.rig.put(self.address(first), count as u64);
        let is_good = |it: &Option<u32>| *it == Some(1) || count == 1 && *it > Some(1);
        let frames = first..first + count;
        let is_right = self.owners[frames.clone()].iter().all(is_good);
        assert_eq!(result.is_ok(), is_right);
        let (address, owners) = match result {
            Ok(()) => {
                return frames.for_each(|at| self.owners[at] = self.owners[at].map(|n| n - 1));
            }
            Err(FrameError::Unmanaged(address)) => (address, None..=None),
            Err(FrameError::NotAllocated(address)) => (address, Some(0)..=Some(0)),
            Err(FrameError::Shared(address)) => (address, Some(2)..=Some(u32::MAX)),
            Err(error) => panic!("{error}"),
        };
        let named = frames.into_iter().find(|&at| self.address(at) == address);
        assert!(owners.contains(&self.owners[named.unwrap()]));
    }

    /// One step of a program.
    fn step(&mut self, tape: &mut Tape<'_>, counted: bool) {
        let first = tape.within(0..SPACE);
        let in_use = (first..SPACE).find(|&at| self.owners[at] > Some(0));
        let len = |tape: &mut Tape<'_>, first| tape.within(1..700).min(SPACE - first);
        match (tape.within(0..14), in_use) {
            (0, _) => self.add(tape),
            (1..4, _) => self.take_singles(tape),
            (4..8, _) => self.take_run(tape),
            (8, _) => self.put(first, len(tape, first)),
            (9..11, Some(first)) => {
                let owned = self.owners[first..].iter().take_while(|&&it| it == Some(1));
                self.put(first, owned.count().clamp(1, len(tape, first)));
            }
            (11, Some(first)) if counted => {
                // SAFETY: the frame is ours.
                unsafe { self.rig.add_owner(self.address(first)) }.unwrap();
                self.owners[first] = self.owners[first].map(|owners| owners + 1);
                let owners = self.rig.owners(self.address(first));
                assert_eq!(owners.ok(), self.owners[first]);
            }
            _ => {
                let frames = (first..first + len(tape, first)).step_by(tape.within(1..4));
                frames.for_each(|at| self.put(at, 1));
            }
        }
        let managed = self.owners.iter().flatten().count() as u64;
        let totals = (self.rig.totals().total, self.rig.used());
        assert_eq!(totals, (managed, managed - self.free() as u64));
    }
}

/// Follows a program on an allocator alone.
fn frames<P: Platform>(mut tape: Tape<'_>) {
    let size = tape.pick(&FRAME_SIZES);
    let (mut config, counted) = (FrameConfig::new().frame_size(size), tape.flag());
    if counted {
        config = config.counted();
    }
    // At 0, and across the edges of low memory and of the frames that have entries on 32 bits.
    let edge = tape.pick(&[0, 16 << 20, 4 << 30, size.bytes() << 31]);
    let mut shadow = Shadow::<P> {
        rig: Rig::empty(config),
        base: (edge / size.bytes()).saturating_sub(SPACE as u64 / 2),
        owners: vec![None; SPACE],
    };
    shadow.add(&mut tape);
    while tape.goes_on() {
        on_cpu(tape.cpu(), || shadow.step(&mut tape, counted));
    }
    assert_eq!(shadow.rig.take_all().len(), shadow.free());
    assert_eq!(cross_calls(), 0, "a request interrupted another CPU");
}

/// Follows a program of stacks and DMA blocks, which share few frames.
fn pools<P: Platform>(mut tape: Tape<'_>) {
    let rig = Rig::<P>::mapped(1 << 20..(1 << 20) + tape.within(1..200) as u64 * 4096);
    let (window, table) = (Rig::window(FrameConfig::new(), 1 << 20), Table::default());
    let (pages, size) = (tape.within(1..40), tape.mix(&[(3, 1..300), (1, 300..9000)]));
    let align = 1 << tape.within(0..13);
    let boundary = (size as u64).next_power_of_two() * 2;
    let keep = tape.pick(&[0, 1, 4, usize::MAX]);
    let config = StackConfig::new(pages * 4096).keep(keep);
    // SAFETY: the window's pages are the table's.
    let stacks = unsafe { Stacks::new(&rig, &window, &table, config) };
    let mut config = DmaConfig::new(size).align(align).boundary(boundary);
    if tape.flag() {
        config = config.packed();
    }
    let pool = DmaPool::new(&rig, &System, config).unwrap();
    let (mut held, mut blocks) = (Vec::new(), BTreeMap::new());
    while tape.goes_on() {
        on_cpu(tape.cpu(), || match tape.within(0..9) {
            0 | 1 => held.extend(stacks.alloc()),
            2 if !held.is_empty() => drop(held.swap_remove(tape.within(0..held.len()))),
            3 => {
                let mut notes = table.notes();
                notes.failing = Some(notes.maps + tape.within(1..50));
            }
            4 => _ = stacks.reclaim(tape.within(0..3)),
            5 => _ = pool.reclaim(),
            6 | 7 => {
                for block in (0..tape.within(1..100)).map_while(|_| pool.alloc().ok()) {
                    let (bus, size) = (block.bus_address(), size as u64);
                    assert!(bus % align as u64 == 0 && bus % boundary + size <= boundary);
                    assert!(blocks.range(bus + 1 - size..bus + size).next().is_none());
                    // SAFETY: the block has just been given up.
                    let block = unsafe { DmaBlock::from_raw(&pool, block.into_raw()) };
                    blocks.insert(bus, block.unwrap());
                }
            }
            _ => {
                let (mut kept, every) = (0.., tape.within(1..9));
                blocks.retain(|_, _| kept.next().unwrap() % every != 0);
            }
        });
        let (notes, alive) = (table.notes(), held.len() + stacks.idle());
        // A dead stack has its addresses until they are flushed, and at most one mapped page.
        let dead = window.used() as usize / (pages + 1) - alive;
        let rolls = notes.mapped.len() - alive * pages;
        assert_eq!(rolls, dead.min(1));
        assert_eq!(rolls + notes.stale.len(), dead * pages);
        assert!(stacks.idle() <= keep && pool.used() == blocks.len());
        let frames_of = |&bus: &u64| bus / 4096..(bus + size as u64).div_ceil(4096);
        let in_pool: BTreeSet<_> = blocks.keys().flat_map(frames_of).collect();
        assert_eq!(rig.used() as usize, notes.mapped.len() + in_pool.len());
        let mut guards = held.iter().map(|stack| stack.guard());
        assert!(guards.all(|guard| notes.mapped.range(guard).count() == 0));
        let has_block = |&frame: &u64| blocks.range(frame..frame + 4096).count() > 0;
        assert!(!notes.mapped.values().any(has_block));
    }
    drop((held, blocks));
    drop((stacks, pool));
    assert_eq!((rig.used(), window.used()), (0, 0));
}

/// Follows the program on `tape`, which chooses its model and its guard.
pub fn follow(mut tape: Tape<'_>) {
    let (hinted, pinned) = (frames::<HintedSim>, frames::<PinnedSim>);
    let models: [fn(Tape); 5] = [hinted, pinned, hinted, pinned, pools::<PinnedSim>];
    tape.pick(&models)(tape);
}
