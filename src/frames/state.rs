//! The allocator's state, and how slow paths bring the index up to date.
//!
//! To *relist* a block is to recompute its entry in the index from its bits.

use core::marker::PhantomData;
use core::ops::Range;

use super::block::Block;
use super::buckets::{Buckets, Side};
use super::direct::{DirectMap, Supply};
use super::index::{BLOCK, Kinds};
use super::pressure::Watermarks;
use super::spans::Spans;
use super::{FrameConfig, FrameError, Request};
use crate::platform::callout::Callout;
use crate::platform::guard::{Port, Ports};
use crate::platform::lock::Lock;
use crate::platform::sync::{AtomicUsize, Ordering};
use crate::platform::{Invariant, Platform};

/// The state of a [`Frames`](super::Frames). The ports are an unsized tail, so the code and the
/// handles do not depend on the number of CPUs. Nothing in the tables points back here, so it may
/// move.
///
/// # Invariants
///
/// - While no call is in progress, each free frame is in a bucket or can be found through the
///   index. Precisely: a block is listed with a run at least as long as its longest free run, if
///   frames in buckets are counted as taken.
/// - If the port at index `n` has had a miss, its gate leads to element `n` of [`Books::buckets`].
#[repr(C)]
pub(super) struct Allocator<P, A: ?Sized = [Port]> {
    /// The options.
    pub(super) config: FrameConfig,
    /// The frames.
    pub(super) spans: Spans,
    /// A frame number near the highest partly used block. A freed frame below it is not reused at
    /// once, since that block has better ones. This lets low blocks empty out.
    ///
    /// It is written under the lock and read without it. Relaxed: a stale value only affects which
    /// frame is handed out next.
    pub(super) frontier: AtomicUsize,
    /// What only slow paths write.
    pub(super) slow: Slow,
    /// Makes the type invariant in `P`, so that subtyping cannot swap in another platform.
    platform: Invariant<P>,
    /// The way into each CPU's buckets.
    pub(super) ports: Ports<A>,
}

/// The part of an [`Allocator`] that no hit reads, on cache lines of its own.
#[repr(align(64))]
pub(super) struct Slow {
    /// The one lock. It also covers the spans' indexes, and no other is taken under it.
    pub(super) books: Lock<Books>,
    /// The counts that a heap reads when this allocator is its source.
    pub(super) supply: Supply,
    /// The calls of the shortage hook that are in progress, so that it is not run inside itself.
    pub(super) shortage_calls: Callout,
}

/// What the lock guards.
pub(super) struct Books {
    /// Managed frames.
    pub(super) total: u64,
    /// The number of free frames minus the number of entries in all buckets. A hit changes both by
    /// one, so it need not update this. It can be negative, because a stale entry has no free
    /// frame.
    pub(super) spare: i64,
    /// Each CPU's buckets. It is empty until frames are first added.
    pub(super) buckets: &'static [Buckets],
    /// Where the frames are mapped.
    pub(super) direct_map: Option<DirectMap>,
    /// The watermarks.
    pub(super) watermarks: Option<Watermarks>,
    /// The hook that runs before a request fails.
    pub(super) shortage_hook: Option<fn(Request)>,
}

impl Books {
    /// The entries in all buckets.
    pub(super) fn cached(&self) -> u64 {
        let len = |cpu: &Buckets| cpu.len(Side::Reuse) + cpu.len(Side::Outgoing);
        self.buckets.iter().map(len).sum::<usize>() as u64
    }

    /// The free frames. It is exact while no call is in progress.
    pub(super) fn free(&self) -> u64 {
        (self.cached().saturating_add_signed(self.spare)).min(self.total)
    }
}

impl<P, const CPUS: usize> Allocator<P, [Port; CPUS]> {
    /// An allocator with no frames.
    pub(super) const fn new(config: FrameConfig) -> Self {
        Self {
            config,
            spans: Spans::new(),
            frontier: AtomicUsize::new(0),
            slow: Slow {
                books: Lock::new(Books {
                    total: 0,
                    spare: 0,
                    buckets: &[],
                    direct_map: None,
                    watermarks: None,
                    shortage_hook: None,
                }),
                supply: Supply::new(),
                shortage_calls: Callout::new(),
            },
            platform: PhantomData,
            ports: const { Ports::new() },
        }
    }
}

impl<P: Platform> Allocator<P> {
    /// The address of `frame`.
    #[inline(always)]
    pub(super) fn address(&self, frame: u64) -> u64 {
        frame << self.config.size.shift()
    }

    /// The frame that starts at `address`.
    #[inline(always)]
    pub(super) fn frame(&self, address: u64) -> Result<u64, FrameError> {
        let frame = address >> self.config.size.shift();
        if address.trailing_zeros() < self.config.size.shift() {
            return Err(FrameError::Misaligned(address));
        }
        Ok(frame)
    }

    /// Frames in a huge page of 2 MiB.
    pub(super) fn huge(&self) -> u64 {
        (2 << 20) >> self.config.size.shift()
    }

    /// The tiers of frame numbers, in the order in which they are used: from 4 GiB up, from 16 MiB,
    /// from 2 MiB, and the rest. Low memory goes last, because devices with 32 or 24 address bits,
    /// and code that starts in real mode, can use nothing else.
    pub(super) fn tiers(&self) -> impl Iterator<Item = Range<u64>> + use<P> {
        let shift = self.config.size.shift();
        let edge = |address: u64| (address >> shift).next_multiple_of(BLOCK);
        let [high, middle, low] = [4 << 30, 16 << 20, 2 << 20].map(edge);
        [high..u64::MAX, middle..high, low..middle, 0..low].into_iter()
    }

    /// The frontier.
    #[inline(always)]
    pub(super) fn frontier(&self) -> u64 {
        self.frontier.load(Ordering::Relaxed) as u64
    }

    /// Moves the frontier to `block`. Every free reads the frontier, so a store that changes
    /// nothing is skipped: it would take the cache line from the other CPUs.
    pub(super) fn set_frontier(&self, _locked: &mut Books, block: Block) {
        if block.start != self.frontier() {
            let frame = block.start.try_into().unwrap_or(usize::MAX);
            self.frontier.store(frame, Ordering::Relaxed);
        }
    }

    /// Updates the index entry of `block` from its bits, and marks the block as `held` by a CPU or
    /// not.
    pub(super) fn relist_as(&self, books: &mut Books, block: Block, held: bool) {
        let kinds = block.read().kinds(held, self.huge());
        block.span.index.list(block.number(), kinds);
        if kinds.has(Kinds::OPEN) && block.start > self.frontier() {
            self.set_frontier(books, block);
        }
    }

    /// Updates the index entry of `block` from its bits. A held block stays held.
    pub(super) fn relist(&self, books: &mut Books, block: Block) {
        self.relist_as(books, block, block.is(Kinds::HELD));
    }

    /// Relists the block of each of `frames`, and returns the number of frames.
    #[inline]
    pub(super) fn relist_each(&self, books: &mut Books, frames: impl Iterator<Item = u64>) -> i64 {
        // The frames mostly come from a few blocks. `done` remembers those already relisted, hashed
        // by block number, and `last` is the latest.
        let (mut count, mut done, mut last) = (0, [const { 0..0 }; 8], 0..0);
        for frame in frames {
            count += 1;
            if frame.wrapping_sub(last.start) >= last.end - last.start {
                let done = &mut done[(frame / BLOCK % 8) as usize];
                if !done.contains(&frame) {
                    *done = self.relist_around(books, frame);
                }
                last = done.clone();
            }
        }
        count
    }

    /// Relists the block of `frame`, and returns its frames.
    #[inline(never)]
    fn relist_around(&self, books: &mut Books, frame: u64) -> Range<u64> {
        self.spans.find(frame).map_or(0..0, |span| {
            let block = Block::of(span, frame);
            self.relist(books, block);
            block.frames()
        })
    }

    /// Relists the blocks of all frames in all buckets, so that a search finds every free frame. It
    /// waits for no other CPU, and takes nothing from its buckets.
    pub(super) fn reveal_cached(&self) {
        let buckets = self.slow.books.lock::<P>().buckets;
        for cpu in buckets.iter().filter(|cpu| cpu.frames().next().is_some()) {
            self.relist_each(&mut self.slow.books.lock::<P>(), cpu.frames());
        }
    }
}
