//! Choosing single frames, for a bucket or for a request of many.
//!
//! Within each tier of addresses, holes in partly used blocks go before whole blocks, and high
//! addresses before low ones. So single frames pack at the top, and huge pages stay whole beneath.

use super::Request;
use super::atomic::clear_bits;
use super::block::Block;
use super::index::Kinds;
use super::pressure::LastResort;
use super::span::WORD;
use super::state::{Allocator, Books};
use crate::platform::Platform;

/// The most frames that a request of many takes in one hold of the lock.
const BATCH: usize = 64;

impl<P: Platform> Allocator<P> {
    /// Writes free frames of `block` to `out`, from the highest down, and returns how many, and
    /// whether it has no more. If `only_loose`, it leaves free huge pages alone.
    fn collect(&self, block: Block, only_loose: bool, out: &mut [u64]) -> (usize, bool) {
        let mut left = block.read();
        let wanted = if only_loose {
            left.loose(self.huge())
        } else {
            left
        };
        let mut found = 0;
        for (at, bits) in wanted.0.into_iter().enumerate().rev() {
            if bits == 0 || found == out.len() {
                continue;
            }
            let last = block.start + (at as u64 + 1) * WORD - 1;
            if bits == usize::MAX
                && let Some(places) = out.get_mut(found..found + WORD as usize)
            {
                (places.iter_mut().zip(0..)).for_each(|(place, below)| *place = last - below);
                (left.0[at], found) = (0, found + places.len());
                continue;
            }
            // Reversed, since clearing the lowest bit is quicker than finding the highest.
            let mut rest = bits.reverse_bits();
            while rest != 0 && found < out.len() {
                out[found] = last - u64::from(rest.trailing_zeros());
                (rest, found) = (rest & (rest - 1), found + 1);
            }
            left.0[at] ^= bits ^ rest.reverse_bits();
        }
        (found, left.is_empty())
    }

    /// Writes the best free frames, all of one span, to `out`, which is not empty. Returns the block
    /// of the last one, and how many there are. Their bits stay set.
    ///
    /// Blocks that have no more are unlisted, so the caller takes each frame, puts it in a bucket,
    /// or relists its block. It relists the last block in any case.
    fn gather(&self, books: &mut Books, out: &mut [u64]) -> Option<(Block, usize)> {
        // The last kind is what other CPUs hold.
        let kinds = [Kinds::LOOSE, Kinds::PAGES, Kinds::WHOLE, Kinds::with_run(0)];
        let searches = self
            .tiers()
            .flat_map(|tier| kinds.map(|kind| (tier.clone(), kind)));
        for (tier, kind) in searches {
            for span in self.spans.within(tier.clone()) {
                let (mut window, mut last, mut found) = (tier.clone(), None, 0);
                while found < out.len()
                    && let Some(block) = Block::highest(span, kind, &window)
                {
                    let (count, is_empty) =
                        self.collect(block, kind == Kinds::LOOSE, &mut out[found..]);
                    if is_empty {
                        let held = Kinds::NONE.with(Kinds::HELD, block.is(Kinds::HELD));
                        span.index.list(block.number(), held);
                    } else if count == 0 {
                        self.relist(books, block);
                    }
                    if count > 0 {
                        (last, found) = (Some(block), found + count);
                        // Any block but a loose one may have had a huge page broken: one is enough.
                        if kind != Kinds::LOOSE {
                            break;
                        }
                    }
                    window.end = block.start;
                }
                if let Some(last) = last {
                    return Some((last, found));
                }
            }
        }
        None
    }

    /// [`gather`](Self::gather), for a CPU that gives up the block that it `held`. It stays with that
    /// block if it has loose frames, and none have turned up above it.
    pub(super) fn gather_for_cpu(
        &self,
        books: &mut Books,
        held: Option<Block>,
        out: &mut [u64],
    ) -> Option<(Block, usize)> {
        if let Some(block) = held {
            if self.frontier() <= block.start
                && let (found @ 1.., _) = self.collect(block, true, out)
            {
                return Some((block, found));
            }
            self.relist_as(books, block, false);
        }
        self.gather(books, out)
    }

    /// Takes frames for the start of `out`, in one hold of the lock. Returns how many, which may be
    /// 0 if others were quicker, or `None` if the index lists no more.
    fn take_batch(&self, out: &mut [u64]) -> Option<usize> {
        let mut frames = [0; BATCH];
        let frames = &mut frames[..out.len().min(BATCH)];
        let mut books = self.slow.books.lock::<P>();
        let (last, found) = self.gather(&mut books, frames)?;
        let mut taken = 0;
        for neighbours in frames[..found].chunk_by(|a, b| a / WORD == b / WORD) {
            let bit = |frame: &u64| 1 << (frame % WORD);
            let mask = neighbours.iter().map(bit).sum();
            let were_free = clear_bits::<P>(last.span.word(neighbours[0]), mask);
            for frame in neighbours
                .iter()
                .filter(|frame| were_free & bit(frame) != 0)
            {
                (out[taken], taken) = (*frame, taken + 1);
            }
        }
        self.relist(&mut books, last);
        let due = self.account(&mut books, -(taken as i64));
        drop(books);
        due.run();
        Some(taken)
    }

    /// Fills `out` with the numbers of frames from anywhere, or else takes none.
    #[inline(never)]
    pub(super) fn alloc_scattered(&self, out: &mut [u64]) -> bool {
        let (request, mut taken) = (Request::frames(out.len() as u64), 0);
        let mut attempt = || {
            // A request that must fail does not first take every frame from everyone else.
            let wanted = (out.len() - taken) as u64;
            if wanted > 1 && wanted > self.slow.books.lock::<P>().free() {
                return None;
            }
            while taken < out.len() {
                taken += self.take_batch(&mut out[taken..])?;
            }
            Some(())
        };
        if attempt().is_some() || self.persist(request, LastResort::Hook, attempt).is_some() {
            return true;
        }
        for &frame in &out[..taken] {
            // SAFETY: it was taken above, and goes to nobody.
            unsafe { self.free_owned(frame, 1) };
        }
        false
    }
}
