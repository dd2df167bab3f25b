//! All of an allocator's spans, in a search tree by address. It is the top of the tree of free
//! runs: each span also has the [`Summary`] of its whole subtree.
//!
//! The tree is a treap. Each span has a pseudo-random rank, and lies below those of lower rank. That
//! makes its expected depth logarithmic, in whatever order spans are added.
//!
//! Hits follow the links to children without the lock. All else is used under it.

use core::cell::Cell;
use core::ops::Range;
use core::{iter, ptr};

use super::span::{Span, overlap};
use super::summary::Summary;
use super::tree::FAN;
use crate::platform::sync::{AtomicPtr, Ordering};

/// A link to a span, if there is one.
///
/// # Invariants
///
/// It is null, or points to a span that is never freed.
pub(super) struct Link(AtomicPtr<Span>);

impl Link {
    /// A link to nothing.
    const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    /// The span.
    #[inline(always)]
    pub(super) fn get(&self) -> Option<&'static Span> {
        // SAFETY: by the invariant it is null or lives for ever. Acquire: pairs with the release in
        // `set`, so the span's tables and links are seen.
        unsafe { self.0.load(Ordering::Acquire).as_ref() }
    }

    /// Makes it lead to `span`.
    fn set(&self, span: Option<&'static Span>) {
        let span = span.map_or(ptr::null(), ptr::from_ref);
        // INVARIANT: the span is `'static`. Release: publishes it to `get`.
        self.0.store(span.cast_mut(), Ordering::Release);
    }
}

/// A span's place in the tree.
pub(super) struct Links {
    /// The subtrees of lower and of higher spans.
    pub(super) children: [Link; 2],
    /// The span whose child this is.
    pub(super) parent: Cell<Option<&'static Span>>,
    /// The free runs of this span and all below it.
    pub(super) free: Cell<Summary>,
    /// What `free` would be with every frame free.
    pub(super) managed: Cell<Summary>,
}

impl Links {
    /// Those of a span that is in no tree.
    pub(super) fn new() -> Self {
        Self {
            children: [Link::new(), Link::new()],
            parent: Cell::new(None),
            free: Cell::default(),
            managed: Cell::default(),
        }
    }

    /// Joins the span's `own` summary with the one that `pick` chooses of each subtree.
    #[inline]
    pub(super) fn join(&self, mut own: Summary, pick: fn(&Self) -> &Cell<Summary>) -> Summary {
        if let Some(lower) = self.children[0].get() {
            own = pick(&lower.links).get().join(own);
        }
        if let Some(higher) = self.children[1].get() {
            own = own.join(pick(&higher.links).get());
        }
        own
    }
}

impl Span {
    /// A hash of its address, over its length. So the spans that most hits want lie near the root.
    fn rank(&self) -> u64 {
        /// 2^64 over the golden ratio.
        const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;
        let mixed = (self.frames.start + 1).wrapping_mul(SPREAD);
        (mixed ^ mixed >> 32).wrapping_mul(SPREAD) >> (self.frames.end - self.frames.start).ilog2()
    }

    /// This span, and those on the way from it to the root.
    fn ancestors(&self) -> impl Iterator<Item = &Self> {
        iter::successors(Some(self), |span| span.links.parent.get())
    }

    /// Tells all of the tree above `block` that its leaf has changed.
    fn propagate(&self, block: usize) {
        if !self.rejoin(block) {
            return;
        }
        for span in self.ancestors() {
            let free = span.links.join(span.tree.root(), |links| &links.free);
            if span.links.free.replace(free) == free {
                return;
            }
        }
    }

    /// Applies `change` to the leaf of each block with any of `frames`, unless a CPU holds it.
    #[inline]
    fn change_leaves(&self, frames: &Range<u64>, change: impl Fn(Summary) -> Summary) {
        let (first, last) = (self.block_of(frames.start), self.block_of(frames.end - 1));
        let mut has_changed = false;
        for block in first..last + 1 {
            if !self.is_held(block) {
                has_changed |= self.set_leaf(block, change(self.leaf(block)), false);
            }
            // Once for all the leaves under one node.
            if has_changed && (block == last || block % FAN == FAN - 1) {
                self.propagate(block);
                has_changed = false;
            }
        }
    }

    /// Makes the tree agree with the bits, in the blocks of `frames`.
    pub(super) fn reread(&self, frames: Range<u64>) {
        self.change_leaves(&frames, |leaf| self.summarise(leaf.frames()));
    }

    /// Tells the tree that `frames` have been freed. Only the run that they join can have changed,
    /// so this is quicker than [`reread`](Self::reread).
    pub(super) fn show_free(&self, frames: Range<u64>) {
        self.change_leaves(&frames, |leaf| {
            leaf.with(self.widen(overlap(&frames, &leaf.frames()), leaf.frames()))
        });
    }

    /// Tells the tree of the free run at `frame`, if there is one, as far as it lies in one block.
    /// Returns frames of which the tree then needs no telling.
    pub(super) fn show_run_at(&self, frame: u64) -> Range<u64> {
        let block = self.block_of(frame);
        let leaf = self.leaf(block);
        if self.is_held(block) {
            return leaf.frames();
        }
        let run = self.widen(frame..frame, leaf.frames());
        if self.set_leaf(block, leaf.with(run.clone()), false) {
            self.propagate(block);
        }
        run
    }

    /// Hides `block` from searches, for a CPU that fills a bucket from it.
    pub(super) fn hold(&self, block: usize) {
        self.set_leaf(block, Summary::taken(self.block_frames(block)), true);
        self.propagate(block);
    }

    /// Undoes [`hold`](Self::hold).
    pub(super) fn release(&self, block: usize) {
        self.set_leaf(block, Summary::taken(self.block_frames(block)), false);
        self.reread(self.block_frames(block));
    }
}

/// The tree of spans, no two of which overlap.
pub(super) struct Spans {
    /// The root.
    pub(super) root: Link,
}

impl Spans {
    /// No spans.
    pub(super) const fn new() -> Self {
        Self { root: Link::new() }
    }

    /// The span that has `frame`. Without the lock, it may miss while a span is being added.
    #[inline(always)]
    pub(super) fn find(&self, frame: u64) -> Option<&'static Span> {
        let mut span = self.root.get()?;
        loop {
            span = if frame < span.frames.start {
                span.links.children[0].get()?
            } else if frame >= span.frames.end {
                span.links.children[1].get()?
            } else {
                return Some(span);
            };
        }
    }

    /// The lowest span whose frames, or the tables after them, reach above `frame`.
    pub(super) fn first_from(&self, frame: u64) -> Option<&'static Span> {
        let (mut next, mut first) = (self.root.get(), None);
        while let Some(span) = next {
            let is_below = span.tables_end <= frame;
            if !is_below {
                first = Some(span);
            }
            next = span.links.children[usize::from(is_below)].get();
        }
        first
    }

    /// Adds `new`, which overlaps no other span.
    ///
    /// No link ever leads to a span of lower rank, or to an older one of the same rank. So a hit that
    /// runs meanwhile may miss its span, but never goes round in a circle.
    pub(super) fn insert(&self, new: &'static Span) {
        let is_above = |a: &Span, b: &Span| usize::from(a.frames.start > b.frames.start);
        let mut link = &self.root;
        while let Some(span) = link.get()
            && span.rank() <= new.rank()
        {
            new.links.parent.set(Some(span));
            link = &span.links.children[is_above(new, span)];
        }
        let mut rest = link.get();
        link.set(Some(new));

        // The subtree that was in its place is split in two. For the lower half and the higher,
        // these are the span and the child's place that take the next part.
        let mut ends = [(new, 0), (new, 1)];
        while let Some(span) = rest {
            let half = is_above(span, new);
            let (parent, place) = ends[half];
            parent.links.children[place].set(Some(span));
            span.links.parent.set(Some(parent));
            ends[half] = (span, 1 - half);
            rest = span.links.children[1 - half].get();
        }
        for (parent, place) in ends {
            parent.links.children[place].set(None);
        }
        for span in ends.into_iter().flat_map(|(end, _)| end.ancestors()) {
            let (links, whole) = (&span.links, Summary::free(span.frames.clone()));
            links.free.set(links.join(span.tree.root(), |it| &it.free));
            links.managed.set(links.join(whole, |it| &it.managed));
        }
    }
}
