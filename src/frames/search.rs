//! Finding the first run that fits a request, from either end of memory.
//!
//! A search walks the tree in order, and carries the free run that reaches the place where it is.
//! At each summary, that run may now be long enough. If not, the search goes inside only if the
//! summary shows a run that may do. It uses no recursion, as kernel stacks are small.
//!
//! A summary rules a subtree in or out exactly for a run of any length, and for a power of two that
//! is aligned to its length. Those searches are logarithmic. With another alignment or a boundary,
//! the search also visits each run on its way that is long enough but lies wrongly.

use core::ops::{ControlFlow, Range};

use super::request::Shape;
use super::span::{Span, overlap};
use super::spans::Spans;
use super::summary::{Summary, mirror};
use super::tree::FAN;

/// The summaries and runs after which a search stops, so that its caller can open the lock. A search that
/// goes straight to its answer sees fewer.
const STEPS: u32 = 256;

/// How a search ended.
pub(super) enum Outcome {
    /// The tree shows a fitting run that starts at this frame.
    Found(u64),
    /// It shows none.
    Refused,
    /// It has taken long enough. Only these frames of the window are still to be searched.
    Paused(Range<u64>),
}

/// Which frames count as free.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Among {
    /// Those that are.
    Free,
    /// All that are managed.
    Managed,
}

/// A search in progress. If it goes downwards, its frames are [`mirror`]ed.
struct Search<'a> {
    /// What it looks for.
    shape: &'a Shape,
    /// The [`Summary::order`] that any fitting run gives.
    order: u32,
    /// Where the run may lie.
    window: Range<u64>,
    /// The last free run that it has passed.
    carried: Range<u64>,
    /// The summaries and runs that it has seen.
    steps: u32,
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

impl Spans {
    /// Finds the lowest run of this `shape` in `window`, or the highest if it is lasting. The caller
    /// holds the allocator's lock.
    pub(super) fn search(&self, shape: &Shape, window: Range<u64>, among: Among) -> Outcome {
        let mut search = Search {
            shape,
            order: shape.necessary_order(),
            window: if shape.is_lasting {
                mirror(window)
            } else {
                window
            },
            carried: 0..0,
            steps: 0,
        };
        let outcome = (self.root.get()).and_then(|root| search.walk(root, among).break_value());
        outcome.unwrap_or(Outcome::Refused)
    }
}

impl Search<'_> {
    /// Walks over all spans.
    fn walk(&mut self, mut span: &Span, among: Among) -> ControlFlow<Outcome> {
        let (earlier, later) = if self.shape.is_lasting {
            (1, 0)
        } else {
            (0, 1)
        };
        let mut from = From::Parent;
        loop {
            let links = &span.links;
            (span, from) = match from {
                From::Parent => {
                    let subtree = match among {
                        Among::Free => &links.free,
                        Among::Managed => &links.managed,
                    };
                    match (self.offer(subtree.get())?, links.children[earlier].get()) {
                        (false, _) => (span, From::Later),
                        (true, None) => (span, From::Earlier),
                        (true, Some(child)) => (child, From::Parent),
                    }
                }
                From::Earlier => {
                    match among {
                        Among::Free => self.walk_within(span)?,
                        Among::Managed => _ = self.offer(Summary::free(span.frames.clone()))?,
                    }
                    match links.children[later].get() {
                        None => (span, From::Later),
                        Some(child) => (child, From::Parent),
                    }
                }
                From::Later => match links.parent.get() {
                    None => return ControlFlow::Continue(()),
                    Some(parent)
                        if usize::from(span.frames.start > parent.frames.start) == later =>
                    {
                        (parent, From::Later)
                    }
                    Some(parent) => (parent, From::Earlier),
                },
            };
        }
    }

    /// Walks over the tree of one span.
    fn walk_within(&mut self, span: &Span) -> ControlFlow<Outcome> {
        let (tree, is_down) = (&span.tree, self.shape.is_lasting);
        // The place in the tree, and where its level starts in the array of nodes.
        let (mut level, mut index, mut offset) = (tree.height(), 0, tree.nodes.len() - 1);
        loop {
            if level == 0 {
                if self.offer(span.leaf(index))? {
                    self.walk_block(span, index)?;
                }
            } else if self.offer(tree.nodes[offset + index].get())? {
                let children = tree.children(level, index);
                index = if is_down {
                    children.end - 1
                } else {
                    children.start
                };
                level -= 1;
                if level > 0 {
                    offset -= tree.width(level);
                }
                continue;
            }
            // On to the next sibling, or to that of the nearest ancestor that has one.
            while if is_down {
                index % FAN == 0
            } else {
                index % FAN == FAN - 1 || index + 1 == tree.width(level)
            } {
                if level == tree.height() {
                    return ControlFlow::Continue(());
                }
                if level > 0 {
                    offset += tree.width(level);
                }
                (level, index) = (level + 1, index / FAN);
            }
            index = if is_down { index - 1 } else { index + 1 };
        }
    }

    /// Walks over the free runs in the bits of a block.
    fn walk_block(&mut self, span: &Span, block: usize) -> ControlFlow<Outcome> {
        let (frames, is_down) = (span.block_frames(block), self.shape.is_lasting);
        let mut runs = span.free_runs(overlap(&frames, &self.unmirror(self.window.clone())));
        while let Some(run) = if is_down {
            runs.next_back()
        } else {
            runs.next()
        } {
            self.carried = self.extend(self.unmirror(run))?;
            self.steps += 1;
        }
        // The leaf may have shown a run that hits have taken since.
        span.reread(frames);
        ControlFlow::Continue(())
    }

    /// Considers the next `summary`. Returns whether a fitting run may lie inside it, and otherwise
    /// moves past it.
    #[inline(always)]
    fn offer(&mut self, mut summary: Summary) -> ControlFlow<Outcome, bool> {
        if self.shape.is_lasting {
            summary = summary.mirrored();
        }
        if summary.end <= self.window.start {
            return ControlFlow::Continue(false);
        }
        let head = self.extend(summary.start..summary.head_end)?;
        self.steps += 1;
        if head.start >= self.window.end {
            return ControlFlow::Break(Outcome::Refused);
        }
        if self.steps > STEPS && head.start > self.window.start {
            return ControlFlow::Break(Outcome::Paused(self.unmirror(head.start..self.window.end)));
        }
        if head.end == summary.end {
            self.carried = head;
        } else if summary.longest >= self.shape.count && summary.order >= self.order {
            return ControlFlow::Continue(true);
        } else {
            self.carried = summary.tail_start..summary.end;
        }
        ControlFlow::Continue(false)
    }

    /// Extends the free `run` back over the carried one, if they touch. The search ends if the
    /// result holds a fitting run.
    #[inline(always)]
    fn extend(&self, mut run: Range<u64>) -> ControlFlow<Outcome, Range<u64>> {
        if self.carried.end == run.start {
            run.start = self.carried.start;
        }
        if run.end - run.start >= self.shape.count
            && let Some(start) = self.shape.place(self.unmirror(overlap(&run, &self.window)))
        {
            return ControlFlow::Break(Outcome::Found(start));
        }
        ControlFlow::Continue(run)
    }

    /// Converts between the search's numbers of frames and the real ones, in either direction.
    #[inline]
    fn unmirror(&self, frames: Range<u64>) -> Range<u64> {
        if self.shape.is_lasting {
            mirror(frames)
        } else {
            frames
        }
    }
}
