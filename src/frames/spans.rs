//! All of an allocator's spans, which are read without a lock.
//!
//! Every span is in a sorted list, which only grows. A search tree over the same spans makes a
//! lookup quick. Adding spans rebuilds the tree in place, so a search may miss during that time,
//! and then falls back on the list.

use core::ops::Range;
use core::{iter, ptr};

use super::span::{Span, overlap};
use crate::platform::sync::{AtomicPtr, Ordering};

/// The list and the tree.
///
/// # Invariants
///
/// Both fields, and each span's `lower` and `children`, are null or point to a span that is never
/// freed. No two spans overlap.
pub(super) struct Spans {
    /// The root of the tree.
    root: AtomicPtr<Span>,
    /// The head of the list.
    highest: AtomicPtr<Span>,
}

/// The span that `link` leads to.
#[inline(always)]
fn follow(link: &AtomicPtr<Span>) -> Option<&'static Span> {
    // SAFETY: every link is null or was set by `point`, from a `&'static Span`. Acquire: pairs with
    // the release in `point`, so the span's tables and links are seen.
    unsafe { link.load(Ordering::Acquire).as_ref() }
}

/// Makes `link` point to `span`.
fn point(link: &AtomicPtr<Span>, span: Option<&'static Span>) {
    let span = span.map_or(ptr::null(), ptr::from_ref);
    // INVARIANT: the span is `'static`. Release: publishes it to `follow`.
    link.store(span.cast_mut(), Ordering::Release);
}

/// `first` and the spans below it.
#[inline]
fn down_from(first: Option<&'static Span>) -> impl Iterator<Item = &'static Span> {
    iter::successors(first, |span| follow(&span.lower))
}

/// Makes a tree of the `count` spans from `first` down, and returns its root.
///
/// The root is the span that holds the median frame, so each level halves the frames and the
/// largest spans are found first. A span's own links are set before any link to it, so a concurrent
/// search never meets a cycle.
fn plant(first: Option<&'static Span>, count: usize) -> Option<&'static Span> {
    let len = |span: &Span| span.frames.end - span.frames.start;
    let (half, mut sum) = (down_from(first).take(count).map(len).sum::<u64>() / 2, 0);
    let (above, root) = down_from(first).take(count).enumerate().find(|(_, span)| {
        sum += len(span);
        sum > half
    })?;
    let below = plant(follow(&root.lower), count - above - 1);
    let above = plant(first, above);
    point(&root.children[0], below);
    point(&root.children[1], above);
    Some(root)
}

impl Spans {
    /// No spans.
    pub(super) const fn new() -> Self {
        Self {
            root: AtomicPtr::new(ptr::null_mut()),
            highest: AtomicPtr::new(ptr::null_mut()),
        }
    }

    /// The span that has `frame`, by the tree alone. It may miss while spans are being added.
    #[inline(always)]
    pub(super) fn try_find(&self, frame: u64) -> Option<&'static Span> {
        let mut span = follow(&self.root)?;
        loop {
            span = if frame < span.frames.start {
                follow(&span.children[0])?
            } else if frame >= span.frames.end {
                follow(&span.children[1])?
            } else {
                return Some(span);
            };
        }
    }

    /// The span that has `frame`.
    #[inline]
    pub(super) fn find(&self, frame: u64) -> Option<&'static Span> {
        (self.try_find(frame)).or_else(|| self.within(frame..frame + 1).next())
    }

    /// The highest span that starts below `end`.
    #[inline]
    fn below(&self, end: u64) -> Option<&'static Span> {
        let mut above = follow(&self.highest)?;
        if above.frames.start < end {
            return Some(above);
        }
        let mut next = follow(&self.root);
        while let Some(span) = next {
            let is_below = span.frames.start < end;
            if !is_below {
                above = span;
            }
            next = follow(&span.children[usize::from(is_below)]);
        }
        down_from(Some(above)).find(|span| span.frames.start < end)
    }

    /// The spans that have any of `frames`, from the highest down.
    #[inline]
    pub(super) fn within(&self, frames: Range<u64>) -> impl Iterator<Item = &'static Span> {
        let first = if frames.is_empty() {
            None
        } else {
            self.below(frames.end)
        };
        down_from(first).take_while(move |span| span.frames.end > frames.start)
    }

    /// Every span, from the highest down.
    pub(super) fn all(&self) -> impl Iterator<Item = &'static Span> {
        self.within(0..u64::MAX)
    }

    /// Splits `frames` into the part in each span, from the lowest up. If a frame is in no span,
    /// the last element is an error with that frame's number.
    #[inline]
    pub(super) fn parts(
        &self,
        mut frames: Range<u64>,
    ) -> impl Iterator<Item = Result<(&'static Span, Range<u64>), u64>> {
        iter::from_fn(move || {
            let first = frames.clone().next()?;
            let part = (self.find(first)).map(|span| (span, overlap(&frames, &span.frames)));
            frames.start = part.as_ref().map_or(frames.end, |(_, part)| part.end);
            Some(part.ok_or(first))
        })
    }

    /// The lowest of `frames` that is not free, or not managed.
    #[inline]
    pub(super) fn lowest_taken(&self, frames: Range<u64>) -> Option<u64> {
        (self.parts(frames))
            .find_map(|part| part.map_or_else(Some, |(span, part)| span.lowest_taken(part)))
    }

    /// Adds `spans`, which are in ascending order and overlap no others. The caller holds the
    /// allocator's lock.
    pub(super) fn insert(&self, spans: &'static [Span]) {
        let mut link = &self.highest;
        for new in spans.iter().rev() {
            while let Some(span) = follow(link)
                && span.frames.start > new.frames.start
            {
                link = &span.lower;
            }
            point(&new.lower, follow(link));
            point(link, Some(new));
        }
        point(&self.root, plant(follow(&self.highest), self.all().count()));
    }
}
