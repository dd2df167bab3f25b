//! Choosing single frames, for a bucket or for a request of many.
//!
//! Within each tier of addresses, free frames of partly used blocks are taken before wholly free
//! blocks, and high addresses before low ones. So single frames pack at the top, and huge pages
//! stay whole beneath them.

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
    /// Writes the numbers of free frames of `block` to `out`, from the highest down. Returns how
    /// many it wrote, and whether those were all the block's free frames. With `only_loose`, it
    /// skips frames that are part of a free huge page.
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

    /// Writes the numbers of the free frames that should be used next to `out`, which is not empty.
    /// They are all of one span, and their bits stay set. Returns the block of the last one, and
    /// how many there are.
    ///
    /// A block whose free frames were all gathered leaves the index. So that no frame is lost, the
    /// caller must take each one, put it in a bucket, or relist its block. It must always relist
    /// the last block.
    fn gather(&self, books: &mut Books, out: &mut [u64]) -> Option<(Block, usize)> {
        // The last kind matches any partly free block. By then only blocks that other CPUs hold are
        // left.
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
                        // Taking from a block that is not loose may break a huge page. Stop there,
                        // so that no second one is broken just to fill `out`.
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

    /// [`gather`](Self::gather), for a CPU whose last refill was from the block `held`. It goes on
    /// with that block if the block has loose frames and the frontier is not above it. Otherwise it
    /// releases the block to other CPUs.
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

    /// Takes some frames in one hold of the lock, and writes their numbers to the start of `out`.
    /// Returns how many, which may be 0 if other CPUs took them first, or `None` if the index lists
    /// no free frame.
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
            // Check the total first, or a hopeless request would take every frame for a moment, and
            // make other CPUs' requests fail.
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
            // SAFETY: `take_batch` took each of these frames for this call, which fails, so the
            // caller does not get them.
            unsafe { self.free_owned(frame, 1) };
        }
        false
    }
}
