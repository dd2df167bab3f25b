//! Finding the first run that fits a request, from either end of memory.
//!
//! A search walks the tree in order, and carries the free run that reaches the place where it is.
//! At each summary, that run may now be long enough. If not, the search goes inside only if the
//! summary shows an inner run that may do. It uses no recursion, as kernel stacks are small.
//!
//! A summary rules a subtree in or out exactly for a run of any length, and for a power of two that
//! is aligned to its length. Those searches are logarithmic. With another alignment or a boundary,
//! the search also visits each run on its way that is long enough but lies wrongly.

use core::ops::ControlFlow::{self, Break, Continue};
use core::ops::Range;

use super::request::Shape;
use super::span::{Span, overlap};
use super::spans::Among;
use super::state::{Allocator, Books};
use super::summary::Summary;
use crate::platform::Platform;
use crate::platform::lock::Locked;

/// The addresses between which the tiers lie, in the order in which they are used. Low memory goes
/// last, because devices with 32 or 24 address bits, and code that starts in real mode, can use
/// nothing else.
const TIERS: [u64; 6] = [u64::MAX, 4 << 30, 16 << 20, 2 << 20, 1 << 20, 0];

/// The misplaced runs, or the leaves without a fitting run, after which a search opens the lock.
const PATIENCE: u32 = 16;

impl<P: Platform> Allocator<P> {
    /// The frames of each tier.
    pub(super) fn tiers(&self) -> impl Iterator<Item = Range<u64>> + use<P> {
        let shift = self.config.size.shift();
        (TIERS.windows(2)).map(move |edges| edges[1] >> shift..edges[0] >> shift)
    }

    /// Finds the first frame of the first run of this `shape` that the tree shows `among` some
    /// frames. A run belongs to the tier in which it starts. A long search opens the lock now and then.
    pub(super) fn place<'a>(
        &'a self,
        mut books: Locked<'a, Books, P>,
        shape: &Shape,
        among: Among,
    ) -> (Locked<'a, Books, P>, Option<u64>) {
        let (bounds, mut pauses) = (overlap(&shape.window, &books.bounds), 0);
        for is_last in [false, true] {
            for tier in self.tiers() {
                let mut window = overlap(&bounds, &(tier.start..tier.end + shape.count - 1));
                while !window.is_empty()
                    && let Some(root) = self.spans.root.get()
                {
                    let outcome = match shape.is_lasting {
                        false => Search::<false>::run(root, shape, window, among),
                        true => Search::<true>::run(root, shape, window, among),
                    };
                    match outcome {
                        Outcome::Found(start) => return (books, Some(start)),
                        Outcome::Refused => break,
                        Outcome::Paused { rest, stale } => {
                            if let Some(frame) = stale
                                && let Some(span) = self.spans.find(frame)
                            {
                                span.reread(frame..frame + 1);
                            }
                            (window, pauses) = (rest, pauses + 1);
                            if stale.is_none() || pauses % PATIENCE == 0 {
                                drop(books);
                                books = self.lock();
                            }
                        }
                    }
                }
            }
            // Blocks that CPUs hold are better than a refusal.
            if is_last || !Self::release_blocks(&books) {
                break;
            }
        }
        (books, None)
    }
}

/// How a search ended.
enum Outcome {
    /// The tree shows a fitting run that starts at this frame.
    Found(u64),
    /// It shows none.
    Refused,
    /// It has taken long enough, or has met a leaf that showed a run which is not there.
    Paused {
        /// The frames of the window that are still to be searched.
        rest: Range<u64>,
        /// A frame of that leaf.
        stale: Option<u64>,
    },
}

/// A search in progress. One that goes `DOWN` [mirrors](Self::mirror) its frames.
struct Search<'a, const DOWN: bool> {
    /// What it looks for.
    shape: &'a Shape,
    /// The [`Summary::aligned`] that any fitting run gives.
    aligned: u64,
    /// Where the run may still lie. The frames from its start to the next summary are free.
    window: Range<u64>,
    /// The runs that looked as if they would do, and did not.
    misses: u32,
}

/// Where a walk over the spans has come from.
enum From {
    /// The span's parent.
    Parent,
    /// The subtree that comes before the span.
    Earlier,
    /// The subtree that comes after it.
    Later,
}

impl<'a, const DOWN: bool> Search<'a, DOWN> {
    /// Searches `window`, which lies within [`Books::bounds`].
    #[inline(never)] // The stack of the two directions, and of what follows, then does not add up.
    fn run(root: &Span, shape: &'a Shape, window: Range<u64>, among: Among) -> Outcome {
        let mut search = Self {
            shape,
            aligned: shape.necessary_power(),
            window: Self::mirror(window),
            misses: 0,
        };
        search
            .walk(root, among)
            .break_value()
            .unwrap_or(Outcome::Refused)
    }

    /// Walks over all spans.
    fn walk(&mut self, mut span: &Span, among: Among) -> ControlFlow<Outcome> {
        let (earlier, later) = (usize::from(DOWN), usize::from(!DOWN));
        let mut from = From::Parent;
        loop {
            let links = &span.links;
            let child = |side: usize, or_else| match links.children[side].get() {
                Some(child) => (child, From::Parent),
                None => (span, or_else),
            };
            (span, from) = match from {
                From::Parent if self.offer(links.below[among as usize].get())? => {
                    child(earlier, From::Earlier)
                }
                From::Earlier => {
                    self.walk_within(span, among)?;
                    child(later, From::Later)
                }
                From::Parent | From::Later => match links.parent.get() {
                    None => return self.try_run(self.window.clone()),
                    Some(parent) if span.side_of(parent) == later => (parent, From::Later),
                    Some(parent) => (parent, From::Earlier),
                },
            };
        }
    }

    /// Walks over the tree of one span, and the gap above it.
    #[inline(always)]
    fn walk_within(&mut self, span: &Span, among: Among) -> ControlFlow<Outcome> {
        if DOWN && let Some(gap) = span.gap() {
            self.offer(gap)?;
        }
        let mut node = 1;
        loop {
            let summary = match among {
                Among::Free => span.nodes[node].get(),
                Among::Managed => Summary::free(span.frames.clone()),
            };
            if self.offer(summary)? {
                if 2 * node < span.nodes.len() {
                    node = 2 * node + usize::from(DOWN);
                    continue;
                }
                return Break(self.walk_block(span, summary));
            }
            // On to the next sibling, or to that of the nearest ancestor that has one.
            node += usize::from(!DOWN);
            node >>= node.trailing_zeros();
            if node == 1 {
                break;
            }
            node -= usize::from(DOWN);
        }
        if !DOWN && let Some(gap) = span.gap() {
            self.offer(gap)?;
        }
        Continue(())
    }

    /// Walks over the inner runs of a `leaf`, in its bits.
    fn walk_block(&mut self, span: &Span, leaf: Summary) -> Outcome {
        let inner = leaf.head_end..leaf.tail_start;
        let mut found = None;
        span.for_each_run(overlap(&inner, &Self::mirror(self.window.clone())), |run| {
            if run.end - run.start >= self.shape.count && (DOWN || found.is_none()) {
                found = self.shape.place(run).or(found);
            }
        });
        if let Some(start) = found {
            return Outcome::Found(start);
        }
        // The leaf may have shown a run that hits have taken since.
        let stale = Some(inner.start);
        let rest = Self::mirror(Self::mirror(inner).end..self.window.end);
        Outcome::Paused { rest, stale }
    }

    /// Considers the next `summary`. Returns whether a fitting run may lie inside it, and otherwise
    /// moves past it.
    #[inline(always)]
    fn offer(&mut self, summary: Summary) -> ControlFlow<Outcome, bool> {
        let inner = Self::mirror(summary.head_end..summary.tail_start);
        self.try_run(self.window.start..inner.start)?;
        if summary.is_free() || inner.end <= self.window.start {
            return Continue(false);
        }
        if summary.longest >= self.shape.count
            && summary.aligned >= self.aligned
            && inner.start < self.window.end
        {
            return Continue(true);
        }
        self.pass(inner.end)?;
        Continue(false)
    }

    /// Goes on from `frame`, as no fitting run starts before it.
    #[inline(always)]
    fn pass(&mut self, frame: u64) -> ControlFlow<Outcome> {
        self.window.start = frame;
        if self.window.is_empty() {
            Break(Outcome::Refused)
        } else if self.misses > PATIENCE {
            let rest = Self::mirror(self.window.clone());
            Break(Outcome::Paused { rest, stale: None })
        } else {
            Continue(())
        }
    }

    /// Ends the search if the free `run` holds a fitting one.
    #[inline(always)]
    fn try_run(&mut self, run: Range<u64>) -> ControlFlow<Outcome> {
        if run.start + self.shape.count <= run.end {
            match self.shape.place(Self::mirror(overlap(&run, &self.window))) {
                Some(start) => return Break(Outcome::Found(start)),
                None => self.misses += 1,
            }
        }
        Continue(())
    }

    /// Numbers `frames` from the other end if the search goes down, so that it can be written as one
    /// that goes up. It is its own inverse.
    #[inline(always)]
    fn mirror(frames: Range<u64>) -> Range<u64> {
        /// Above every frame, and low enough for a length to be added.
        const TOP: u64 = 1 << 62;
        if DOWN {
            TOP - frames.end..TOP - frames.start
        } else {
            frames
        }
    }
}
