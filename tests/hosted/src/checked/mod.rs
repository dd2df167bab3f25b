//! The stress test: random requests on many threads, with every block's contents checked.

use std::alloc::{GlobalAlloc, Layout};
use std::ptr::NonNull;
use std::sync::Mutex;
use std::{mem, slice, thread};

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use serde::Serialize;

use crate::sizes::spread;

/// What one generation of threads asks for. When it ends, the next inherits its blocks.
#[derive(Clone, Copy, Debug)]
pub struct Phase {
    /// The bounds of the usual sizes: two different powers of two.
    pub sizes: (u32, u32),
    /// Some blocks are around the largest class, and a few are large.
    pub outliers: bool,
    /// The most blocks that a thread keeps.
    pub most_live: usize,
}

impl Phase {
    /// Blocks of every size.
    pub const MIXED: Self = Self {
        sizes: (1, 1 << 10),
        outliers: true,
        most_live: 2048,
    };
}

/// What to run. The seed fixes each thread's choices, but not how the threads interleave.
#[derive(Clone, Debug, Serialize)]
pub struct Plan {
    /// The seed of all choices.
    pub seed: u64,
    /// Threads at a time.
    pub threads: usize,
    /// Operations for each thread, over all its generations.
    pub operations: u64,
    /// The phase of each generation.
    #[serde(skip)]
    pub phases: Vec<Phase>,
}

/// What a run did.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Tally {
    /// Blocks allocated, all of which were freed.
    pub allocations: u64,
    /// Blocks reallocated.
    pub reallocations: u64,
    /// Blocks sent to another thread to be freed.
    pub cross_thread_frees: u64,
    /// Bytes compared with what was written.
    pub bytes_checked: u64,
}

/// A live block that is full of a pattern.
struct Filled {
    /// Its address.
    start: NonNull<u8>,
    /// Its layout.
    layout: Layout,
    /// Chooses the pattern.
    key: u64,
}

// SAFETY: it owns its memory, and a `GlobalAlloc` takes that back on any thread.
unsafe impl Send for Filled {}

impl Filled {
    /// The byte at `offset`. It differs from block to block, and does not repeat within one.
    fn pattern(&self, offset: usize) -> u8 {
        (self.key.wrapping_mul(offset as u64 + 1) >> 56) as u8
    }

    /// Checks an allocator's answer to a request for `layout`.
    fn accept(answer: *mut u8, layout: Layout, key: u64) -> Result<Self> {
        let start = NonNull::new(answer).with_context(|| format!("{layout:?} was refused"))?;
        let aligned = answer.addr().is_multiple_of(layout.align());
        ensure!(aligned, "{start:p} is misaligned for {layout:?}");
        Ok(Self { start, layout, key })
    }

    /// Writes the pattern from `from` to the end.
    fn fill(&mut self, from: usize) {
        for offset in from..self.layout.size() {
            // SAFETY: the offset is inside the block.
            unsafe { self.start.add(offset).write(self.pattern(offset)) };
        }
    }

    /// Checks that each of the first `count` bytes, which were written, is as `expected` says.
    fn expect(&self, count: usize, when: &str, expected: impl Fn(usize) -> u8) -> Result<()> {
        // SAFETY: the bytes are inside the block and initialised.
        let bytes = unsafe { slice::from_raw_parts(self.start.as_ptr(), count) };
        if let Some(offset) = (0..count).find(|&offset| bytes[offset] != expected(offset)) {
            let (start, layout) = (self.start, self.layout);
            bail!("byte {offset} of {start:p} ({layout:?}) is wrong {when}");
        }
        Ok(())
    }
}

/// One line of threads, each of which inherits this from the last.
struct Line<'a> {
    /// The allocator.
    heap: &'a (dyn GlobalAlloc + Sync),
    /// Makes every choice.
    rng: Rng,
    /// What it asks for now.
    phase: Phase,
    /// The blocks that it keeps.
    live: Vec<Filled>,
    /// What it has done.
    tally: Tally,
}

impl Line<'_> {
    /// A size of the present phase.
    fn size(&mut self) -> usize {
        let Phase {
            sizes, outliers, ..
        } = self.phase;
        (match self.rng.u32(..2000) {
            0 if outliers => spread(&mut self.rng, 64 << 10, 2 << 20),
            1..100 if outliers => spread(&mut self.rng, 1 << 10, 64 << 10),
            _ => spread(&mut self.rng, sizes.0, sizes.1),
        }) as usize
    }

    /// Allocates a block, one time in four as zeroes, and fills it.
    fn allocate(&mut self) -> Result<()> {
        let most = if self.rng.u32(..16) == 0 { 13 } else { 4 };
        let layout = Layout::from_size_align(self.size(), 1 << self.rng.u32(..=most))?;
        let zeroed = self.rng.u32(..4) == 0;
        // SAFETY: the size is not zero.
        let answer = unsafe {
            match zeroed {
                true => self.heap.alloc_zeroed(layout),
                false => self.heap.alloc(layout),
            }
        };
        let mut block = Filled::accept(answer, layout, self.rng.u64(..))?;
        if zeroed {
            block.expect(layout.size(), "after alloc_zeroed", |_| 0)?;
        }
        block.fill(0);
        self.live.push(block);
        self.tally.allocations += 1;
        Ok(())
    }

    /// Checks the first `count` bytes of `block` against its pattern.
    fn check(&mut self, block: &Filled, count: usize, when: &str) -> Result<()> {
        self.tally.bytes_checked += count as u64;
        block.expect(count, when, |offset| block.pattern(offset))
    }

    /// Gives `old` a new size, near the old one half of the time.
    fn reallocate(&mut self, old: Filled) -> Result<()> {
        let old_size = old.layout.size();
        self.check(&old, old_size, "before realloc")?;
        let size = match self.rng.bool() {
            true => self.rng.usize(old_size.div_ceil(2)..=old_size * 3 / 2),
            false => self.size(),
        };
        let layout = Layout::from_size_align(size, old.layout.align())?;
        // SAFETY: the block is live, and the new layout is valid and not empty.
        let answer = unsafe { self.heap.realloc(old.start.as_ptr(), old.layout, size) };
        let mut block = Filled::accept(answer, layout, old.key)?;
        self.check(&block, old_size.min(size), "after realloc")?;
        block.fill(old_size);
        self.live.push(block);
        self.tally.reallocations += 1;
        Ok(())
    }

    /// Checks and frees `block`.
    fn free(&mut self, block: Filled) -> Result<()> {
        self.check(&block, block.layout.size(), "before dealloc")?;
        // SAFETY: the block is live with this layout.
        unsafe { self.heap.dealloc(block.start.as_ptr(), block.layout) };
        Ok(())
    }

    /// Does one thread's operations. The live set swings between nothing and the most.
    fn work(&mut self, operations: u64, post: Post<'_>, disturb: &dyn Fn(u32)) -> Result<()> {
        let mut goal = self.phase.most_live;
        for _ in 0..operations {
            if self.live.len() == goal {
                goal = self.rng.usize(..=self.phase.most_live);
            }
            let chance = if self.live.len() < goal { 6 } else { 2 };
            if self.live.is_empty() || self.rng.u32(..10) < chance {
                self.allocate()?;
            } else {
                let block = self.live.swap_remove(self.rng.usize(..self.live.len()));
                match self.rng.u32(..4) {
                    0 => self.reallocate(block)?,
                    1 if post.boxes.len() > 1 => {
                        post.send(self.rng.usize(1..post.boxes.len()), block);
                        self.tally.cross_thread_frees += 1;
                    }
                    _ => self.free(block)?,
                }
            }
            match self.rng.u32(..8192) {
                0 => disturb(self.rng.u32(..)),
                1..128 => (post.collect().into_iter()).try_for_each(|block| self.free(block))?,
                _ => {}
            }
        }
        Ok(())
    }
}

/// One thread's view of the blocks that are on their way to be freed.
#[derive(Clone, Copy)]
struct Post<'a> {
    /// A box for each thread.
    boxes: &'a [Mutex<Vec<Filled>>],
    /// Which is this thread's.
    own: usize,
}

impl Post<'_> {
    /// Sends `block` to the thread `distance` further on.
    fn send(self, distance: usize, block: Filled) {
        let theirs = &self.boxes[(self.own + distance) % self.boxes.len()];
        theirs.lock().expect("no thread panics").push(block);
    }

    /// Takes what has arrived.
    fn collect(self) -> Vec<Filled> {
        mem::take(&mut self.boxes[self.own].lock().expect("no thread panics"))
    }
}

impl Plan {
    /// Runs on `heap`, and frees everything. Now and then a thread calls `disturb` with a random
    /// number, to reclaim. `progress` is called after each generation. An error names the seed.
    pub fn run(
        &self,
        heap: &(dyn GlobalAlloc + Sync),
        disturb: &(dyn Fn(u32) + Sync),
        progress: &mut dyn FnMut(),
    ) -> Result<Tally> {
        let mut seeds = Rng::with_seed(self.seed);
        let line = |_| Line {
            heap,
            rng: seeds.fork(),
            phase: Phase::MIXED,
            live: Vec::new(),
            tally: Tally::default(),
        };
        let mut lines: Vec<_> = (0..self.threads).map(line).collect();
        let boxes: &Vec<_> = &lines.iter().map(|_| Mutex::default()).collect();
        let failed = || format!("the stress test failed with --seed {}", self.seed);

        for (generation, &phase) in (0..).zip(&self.phases) {
            let share = self.operations.saturating_add(generation) / self.phases.len() as u64;
            lines.iter_mut().for_each(|line| line.phase = phase);
            thread::scope(|scope| {
                let mut threads = Vec::new();
                for (own, line) in lines.iter_mut().enumerate() {
                    let work = move || line.work(share, Post { boxes, own }, disturb);
                    threads.push(thread::Builder::new().spawn_scoped(scope, work)?);
                }
                let outcomes: Vec<_> = threads.into_iter().map(|thread| thread.join()).collect();
                (outcomes.into_iter()).try_for_each(|end| end.ok().context("a thread panicked")?)
            })
            .with_context(failed)?;
            progress();
        }

        let mut total = Tally::default();
        for (own, mut line) in lines.into_iter().enumerate() {
            let left = mem::take(&mut line.live).into_iter();
            (left.chain(Post { boxes, own }.collect()))
                .try_for_each(|block| line.free(block))
                .with_context(failed)?;
            total.allocations += line.tally.allocations;
            total.reallocations += line.tally.reallocations;
            total.cross_thread_frees += line.tally.cross_thread_frees;
            total.bytes_checked += line.tally.bytes_checked;
        }
        Ok(total)
    }
}

#[cfg(test)]
mod tests;
