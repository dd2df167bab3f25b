//! All of an allocator's spans, in a search tree by address. It is the top of the tree of free
//! runs: each span also has the [`Summary`] of its whole subtree. A span stands for the gap above it
//! too, so that a run goes on into the next span only if there is none.
//!
//! The tree is a treap. Each span has a pseudo-random rank, and lies below those of lower rank. That
//! makes its expected depth logarithmic, in whatever order spans are added.
//!
//! Hits follow the links to children without the lock. All else is used under it.

use core::cell::Cell;
use core::{iter, ptr};

use super::span::{Span, WORD};
use super::summary::Summary;
use crate::platform::sync::{AtomicPtr, AtomicUsize, Ordering};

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

impl Default for Link {
    fn default() -> Self {
        Self::new()
    }
}

/// Which frames a summary counts as free.
#[derive(Clone, Copy)]
pub(super) enum Among {
    /// Those that are.
    Free,
    /// All that are managed.
    Managed,
}

/// A span's place in the tree.
#[derive(Default)]
pub(super) struct Links {
    /// The subtrees of lower and of higher spans.
    pub(super) children: [Link; 2],
    /// The span whose child this is.
    pub(super) parent: Cell<Option<&'static Span>>,
    /// The first frame of the next span, or 0 if there is none.
    next: Cell<u64>,
    /// The runs of this span and all below it, for each [`Among`].
    pub(super) below: [Cell<Summary>; 2],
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

    /// Which child of `other` it would lie under.
    pub(super) fn side_of(&self, other: &Self) -> usize {
        usize::from(self.frames.start > other.frames.start)
    }

    /// The frames between it and the next span, if there are any.
    #[inline]
    pub(super) fn gap(&self) -> Option<Summary> {
        let gap = self.frames.end..self.links.next.get();
        (!gap.is_empty()).then(|| Summary::taken(gap))
    }

    /// What its own frames and its children's show together.
    #[inline]
    pub(super) fn subtree(&self, among: Among) -> Summary {
        let mut summary = match among {
            Among::Free => self.nodes[1].get(),
            Among::Managed => Summary::free(self.frames.clone()),
        };
        let child =
            |side: usize| Some(self.links.children[side].get()?.links.below[among as usize].get());
        if let Some(lower) = child(0) {
            summary = lower.join(summary);
        }
        if let Some(gap) = self.gap() {
            summary = summary.join(gap);
        }
        child(1).map_or(summary, |higher| summary.join(higher))
    }

    /// Tells the spans above that this one's free runs have changed.
    pub(super) fn rejoin_ancestors(&self) {
        for span in self.ancestors() {
            let free = span.subtree(Among::Free);
            if span.links.below[Among::Free as usize].replace(free) == free {
                return;
            }
        }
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

    /// The same, and the word with the frame's bit. Checking its index would add a tenth to a hit.
    #[inline(always)]
    pub(super) fn find_word(&self, frame: u64) -> Option<(&'static Span, &'static AtomicUsize)> {
        let span = self.find(frame)?;
        let index = ((frame - span.origin) / WORD) as usize;
        // SAFETY: the span has the frame, so by the invariant of `bits` it has its word.
        Some((span, unsafe { span.bits.get_unchecked(index) }))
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
        let mut link = &self.root;
        while let Some(span) = link.get()
            && span.rank() <= new.rank()
        {
            new.links.parent.set(Some(span));
            link = &span.links.children[new.side_of(span)];
        }
        let mut rest = link.get();
        link.set(Some(new));

        // The subtree that was in its place is split in two. For the lower half and the higher,
        // these are the span and the child's place that take the next part.
        let mut ends = [(new, 0), (new, 1)];
        while let Some(span) = rest {
            let half = span.side_of(new);
            let (parent, place) = ends[half];
            parent.links.children[place].set(Some(span));
            span.links.parent.set(Some(parent));
            ends[half] = (span, 1 - half);
            rest = span.links.children[1 - half].get();
        }
        for (parent, place) in ends {
            parent.links.children[place].set(None);
        }
        // Children come before their parents: the two edges of the split, and then the way to the root.
        let edges = ends.map(|(end, _)| end.ancestors().take_while(|&span| !ptr::eq(span, new)));
        for span in edges.into_iter().flatten().chain(new.ancestors()) {
            // The span before the new one is among these.
            let next = self.first_from(span.tables_end);
            span.links
                .next
                .set(next.map_or(0, |next| next.frames.start));
            for among in [Among::Free, Among::Managed] {
                span.links.below[among as usize].set(span.subtree(among));
            }
        }
    }
}
