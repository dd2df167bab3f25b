//! Where a request is served: the tiers of memory, and the first fit within each.

use core::ops::Range;

use super::request::Shape;
use super::search::{Among, Outcome};
use super::span::overlap;
use super::state::{Allocator, Books};
use crate::platform::Platform;
use crate::platform::lock::Locked;

/// The addresses between which the tiers lie, in the order in which they are used. Low memory goes
/// last, because devices with 32 or 24 address bits, and code that starts in real mode, can use
/// nothing else.
const TIERS: [u64; 6] = [u64::MAX, 4 << 30, 16 << 20, 2 << 20, 1 << 20, 0];

impl<P: Platform> Allocator<P> {
    /// The frames of each tier.
    fn tiers(&self) -> impl Iterator<Item = Range<u64>> + use<P> {
        let shift = self.config.size.shift();
        (TIERS.windows(2)).map(move |edges| edges[1] >> shift..edges[0] >> shift)
    }

    /// The frames of the tier that has the managed `frame`.
    pub(super) fn tier_of(&self, frame: u64) -> Range<u64> {
        (self.tiers().find(|tier| tier.start <= frame)).unwrap_or_default()
    }

    /// Finds the first frame of the first run of this `shape` that the tree shows. A run belongs to
    /// the tier in which it starts. A long search opens the lock now and then.
    pub(super) fn place<'a>(
        &'a self,
        mut books: Locked<'a, Books, P>,
        shape: &Shape,
    ) -> (Locked<'a, Books, P>, Option<u64>) {
        for tier in self.tiers() {
            let whole = overlap(&shape.window, &(tier.start..tier.end + shape.count - 1));
            let (mut window, mut may_release) = (whole.clone(), true);
            while !window.is_empty() {
                match self.spans.search(shape, window, Among::Free) {
                    Outcome::Found(start) => return (books, Some(start)),
                    Outcome::Paused(rest) => {
                        drop(books);
                        (books, window) = (self.lock(), rest);
                    }
                    // Blocks that CPUs hold are better than a lower tier, or than a refusal.
                    Outcome::Refused if may_release && books.held_end > whole.start => {
                        books.release_blocks();
                        (window, may_release) = (whole.clone(), false);
                    }
                    Outcome::Refused => break,
                }
            }
        }
        (books, None)
    }

    /// Whether a run of this `shape` would be found if every frame were free.
    pub(super) fn could_place(&self, shape: &Shape) -> bool {
        let mut window = shape.window.clone();
        loop {
            let _books = self.lock();
            match self.spans.search(shape, window, Among::Managed) {
                Outcome::Found(_) => return true,
                Outcome::Refused => return false,
                Outcome::Paused(rest) => window = rest,
            }
        }
    }

    /// Shows the tree the frames in all CPUs' buckets, so that a search finds every free frame. It
    /// waits for no other CPU, and takes nothing from its buckets.
    pub(super) fn reveal_cached(&self) {
        let buckets = self.lock().buckets;
        for cpu in buckets.iter().filter(|cpu| cpu.len() > 0) {
            self.show_each(&mut self.lock(), cpu.frames());
        }
    }

    /// Shows the tree each of `frames` that is free, and returns how many frames there were.
    #[inline]
    pub(super) fn show_each(&self, _locked: &mut Books, frames: impl Iterator<Item = u64>) -> i64 {
        let (mut count, mut shown) = (0, 0..0);
        for frame in frames {
            count += 1;
            if !shown.contains(&frame)
                && let Some(span) = self.spans.find(frame)
            {
                shown = span.show_run_at(frame);
            }
        }
        count
    }
}

impl Books {
    /// Takes from every CPU the blocks that it holds. Its buckets stay as they are.
    #[cold]
    fn release_blocks(&mut self) {
        for held in self.buckets.iter().flat_map(|cpu| &cpu.held) {
            if let Some((span, block)) = held.take() {
                span.release(block);
            }
        }
        self.held_end = 0;
    }
}
