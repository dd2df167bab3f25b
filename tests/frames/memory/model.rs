//! A shadow of who has each page, against which every refusal is judged.

use std::alloc::{GlobalAlloc, Layout};

use umalloc::frames::{FrameConfig, Request, Run};

use super::Machine;
use crate::support::frames::{FRAME_SIZES, GIB, MIB};
use crate::support::sim::HintedSim;
use crate::support::{any_size, layout};

/// What is live, and which pages that keeps.
struct Shadow<'a> {
    machine: &'a Machine,
    /// The bytes in a page.
    page: usize,
    /// For each page, how many live blocks or runs have some of it.
    users: Vec<u32>,
    /// The live blocks.
    blocks: Vec<(*mut u8, Layout)>,
    /// The live runs.
    runs: Vec<Run<'a, HintedSim>>,
}

impl Shadow<'_> {
    /// The pages that have some of the `len` bytes at the physical `address`.
    fn pages(&mut self, address: u64, len: usize) -> &mut [u32] {
        let start = (address - GIB) as usize;
        &mut self.users[start / self.page..(start + len).div_ceil(self.page)]
    }

    /// Those of `block`.
    fn pages_of(&mut self, block: *mut u8) -> &mut [u32] {
        // SAFETY: the block is live.
        let len = unsafe { (self.machine).usable_size(std::ptr::NonNull::new(block).unwrap()) };
        self.pages(self.machine.frames().address_of(block).unwrap(), len)
    }

    /// Checks, after a refusal, that the heap has no page but those of live blocks and of its map.
    fn heap_has_nothing_to_spare(&self) {
        let in_runs: usize = self.runs.iter().map(|it| it.count() as usize).sum();
        let in_blocks = self.users.iter().filter(|&&users| users > 0).count() - in_runs;
        let in_heap = self.machine.frames().totals().used as usize - in_runs;
        // A page of the map describes 64, and there is one for the mark at the top and one for the header.
        let most_for_map = self.users.len() / 64 + 2;
        assert!(in_heap <= in_blocks + most_for_map, "{in_heap} {in_blocks}");
        let totals = self.machine.totals();
        assert!(totals.cached == 0 && totals.largest_free < 2 * self.page);
    }

    /// Asks for `count` frames, and says whether that was served.
    fn take_run(&mut self, count: u64) -> bool {
        let Ok(run) = self.machine.frames().alloc_run(Request::frames(count)) else {
            self.heap_has_nothing_to_spare();
            return false;
        };
        for users in self.pages(run.address(), count as usize * self.page) {
            assert_eq!(std::mem::replace(users, 1), 0);
        }
        self.runs.push(run);
        true
    }

    /// Asks for a block, and says whether that was served.
    fn take_block(&mut self, layout: Layout) -> bool {
        // SAFETY: the layout is not empty.
        let block = unsafe { self.machine.alloc(layout) };
        if block.is_null() {
            // Either the frames have no run for it, or none to spare for that run's map.
            let (frames, len) = (self.machine.frames(), layout.size() as u64 * 9 / 8);
            let run = frames.alloc_run(Request::bytes(len + 16).align(layout.align() as u64));
            let for_map = len / (64 * self.page as u64) + 4;
            assert!(run.is_err() || frames.totals().free < for_map, "{layout:?}");
            return false;
        }
        assert!(block.addr().is_multiple_of(layout.align()));
        // SAFETY: the block is ours.
        unsafe { block.write_bytes(layout.size() as u8, layout.size()) };
        self.pages_of(block).iter_mut().for_each(|it| *it += 1);
        self.blocks.push((block, layout));
        true
    }

    /// Frees a block and a run, if there are any.
    fn free_some(&mut self, rng: &mut fastrand::Rng) {
        if !self.blocks.is_empty() {
            let (block, layout) = self.blocks.swap_remove(rng.usize(..self.blocks.len()));
            self.pages_of(block).iter_mut().for_each(|it| *it -= 1);
            // SAFETY: the block is live, and was filled.
            unsafe {
                let ends = [*block, *block.add(layout.size() - 1)];
                assert_eq!(ends, [layout.size() as u8; 2]);
                self.machine.dealloc(block, layout);
            }
        }
        if !self.runs.is_empty() && rng.bool() {
            let run = self.runs.swap_remove(rng.usize(..self.runs.len()));
            let pointer = self.machine.frames().pointer(run.address()).unwrap();
            let len = run.count() as usize * self.page;
            // SAFETY: the run is ours. If the heap still used it, this would damage the heap.
            unsafe { pointer.write_bytes(0xfd, len) };
            self.pages(run.address(), len).fill(0);
        }
    }
}

#[test]
fn neither_side_is_refused_while_the_other_has_pages_to_spare() {
    for (seed, size) in (0..9).zip(FRAME_SIZES.into_iter().cycle()) {
        let bytes = (2 << (seed / 3)) * MIB * size.bytes() / 4096;
        let machine = Machine::with(FrameConfig::new().frame_size(size), bytes.min(32 * MIB));
        let page = size.bytes() as usize;
        let mut shadow = Shadow {
            machine: &machine,
            page,
            users: vec![0; bytes as usize / page],
            blocks: Vec::new(),
            runs: Vec::new(),
        };
        let (mut rng, mut refusals) = (fastrand::Rng::with_seed(seed), [0; 2]);
        for step in 0..30_000 {
            let (bits, wants_frames) = (rng.u32(6..19), rng.usize(..8) < step / 3000 % 5 / 2 * 2);
            let is_served = match wants_frames {
                true => shadow.take_run(1 << rng.u32(..6).saturating_sub(2)),
                false => shadow.take_block(layout(any_size(&mut rng, bits), 8 << rng.u32(..12))),
            };
            refusals[usize::from(wants_frames)] += usize::from(!is_served);
            let frees = if is_served {
                rng.usize(..4) / 3
            } else {
                1 << rng.u32(..8) >> 2
            };
            (0..frees).for_each(|_| shadow.free_some(&mut rng));
            if step % 1000 == 0 {
                assert_eq!(machine.check().and(machine.frames().check()), Ok(()));
            }
        }
        assert!(refusals.iter().all(|&count| count > 0), "{refusals:?}");
    }
}
