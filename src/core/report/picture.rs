//! [`Picture`]: an allocator's memory by address, as figures. `picture_text.rs` draws them.

use core::fmt;
use core::ops::{ControlFlow, RangeBounds, RangeInclusive};

use super::{Canvas, Part, PictureCell};
use crate::core::arena::{Arena, Item, Piece};
use crate::core::heap::{BareHeap, HeapOn};
use crate::core::size_class::QUANTUM;
use crate::core::source::Source;
use crate::platform::Platform;

/// An allocator that can be drawn.
pub(crate) trait Subject {
    /// The addresses of its lowest region that starts at or above `address`.
    fn region_from(&self, address: u64) -> Option<RangeInclusive<u64>>;

    /// Paints those of its addresses that are on `canvas`.
    fn paint(&self, canvas: &mut Canvas);

    /// Shows `visit` the length of each free range, perhaps under a lock.
    fn for_each_free(&self, visit: &mut dyn FnMut(u64));
}

/// A heap's or a frame allocator's memory by address, from [`HeapOn::picture`] or
/// [`Frames::picture`](crate::frames::Frames::picture).
///
/// It displays as a map for a console, with the free ranges by size below it. The methods give the
/// same as figures, for drawing by other means. Nothing allocates, and no lock is held while text
/// is written.
///
/// It is a view, not a copy: each use reads the allocator anew. That is sound at any time, and
/// approximate while others use the allocator. It waits for locks, so it is not for a panic handler.
#[derive(Clone, Copy)]
#[must_use]
pub struct Picture<'a> {
    /// What is drawn.
    pub(super) subject: &'a dyn Subject,
    /// The fewest bytes that a character stands for: a power of two.
    pub(super) grain: u64,
    /// Characters in a row; not 0.
    pub(super) columns: u16,
    /// The most rows, if the memory were in one piece; not 0.
    pub(super) rows: u16,
}

impl<'a> Picture<'a> {
    /// That of `subject`, which deals in multiples of `grain` bytes.
    pub(crate) fn new(subject: &'a dyn Subject, grain: u64) -> Self {
        Self {
            subject,
            grain,
            columns: 64,
            rows: 16,
        }
    }

    /// Has the map drawn with `columns` characters in a row and about `rows` rows at most, in place
    /// of 64 and 16. Each gap in the addresses may add two. A 0 counts as 1.
    pub fn with_size(self, columns: u16, rows: u16) -> Self {
        Self {
            columns: columns.max(1),
            rows: rows.max(1),
            ..self
        }
    }

    /// The addresses of each region, chunk or range of frames, from the lowest.
    pub fn regions(&self) -> impl Iterator<Item = RangeInclusive<u64>> + use<'a> {
        let subject = self.subject;
        core::iter::successors(subject.region_from(0), move |region| {
            subject.region_from(region.end().checked_add(1)?)
        })
    }

    /// Fills each of `cells` with what `step` bytes are, for the addresses from `start` on.
    ///
    /// One call looks at every free range and every cached item, so ask for many cells at once.
    pub fn sample(&self, start: u64, step: u64, cells: &mut [PictureCell]) {
        if let Some(mut canvas) = Canvas::new(start, step, cells) {
            self.subject.paint(&mut canvas);
        }
    }

    /// How many free ranges have one of these `lengths` in bytes, and how many bytes they have.
    pub fn free_ranges(&self, lengths: impl RangeBounds<u64>) -> (u64, u64) {
        // The caller's code must not run under a lock.
        let lengths = (lengths.start_bound().cloned(), lengths.end_bound().cloned());
        let (mut count, mut bytes) = (0, 0_u64);
        self.subject.for_each_free(&mut |len| {
            if lengths.contains(&len) {
                (count, bytes) = (count + 1, bytes.saturating_add(len));
            }
        });
        (count, bytes)
    }
}

impl fmt::Debug for Picture<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Picture").finish_non_exhaustive()
    }
}

impl<P: Platform, S: Source, const CPUS: usize> HeapOn<P, S, CPUS> {
    /// A map of the heap for a console: what is used, cached, free and metadata by address, and the
    /// free ranges by size. It allocates nothing.
    ///
    /// ```
    /// let heap = umalloc::Heap::new();
    /// heap.add_memory(vec![0; 100 << 10].leak()).unwrap();
    /// println!("{}", heap.picture());
    /// assert_eq!(heap.picture().free_ranges(..), (1, heap.totals().free as u64));
    /// ```
    pub fn picture(&self) -> Picture<'_> {
        self.claimed();
        Picture::new(self, QUANTUM as u64)
    }
}

impl<P: Platform, S: Source> BareHeap<P, S> {
    /// A map of the heap for a console, with the free ranges by size.
    pub fn picture(&self) -> Picture<'_> {
        self.claimed();
        Picture::new(self, QUANTUM as u64)
    }
}

impl Arena {
    /// See [`Subject::region_from`].
    fn region_from<P: Platform>(&self, address: u64) -> Option<RangeInclusive<u64>> {
        let (held, mut at) = (self.lock::<P>(), address.try_into().ok()?);
        loop {
            let around = held.regions.holding(at).filter(|it| it.window().is_some());
            let region = around.or_else(|| held.regions.from(at))?;
            let Some(window) = region.window() else {
                return Some(region.start as u64..=region.last() as u64);
            };
            if let Some(run) = window.run_from(at) {
                return Some(run.start as u64..=run.end as u64 - 1);
            }
            at = region.top.get();
        }
    }

    /// See [`Subject::for_each_free`].
    fn for_each_free<P: Platform>(&self, visit: &mut dyn FnMut(usize, usize)) {
        self.pick_range::<P>(0, None, &mut |range| {
            visit(range.start, range.len);
            false
        });
    }

    /// Paints its regions, free ranges and slabs.
    fn paint<P: Platform>(&self, canvas: &mut Canvas) {
        let mut from = Some(0);
        while let Some(region) = from.and_then(|from| self.region_from::<P>(from)) {
            canvas.add(*region.start(), region.end() - region.start() + 1);
            from = region.end().checked_add(1);
        }
        self.for_each_region::<P>(&mut |held, region| {
            held.for_each_unusable(region, &mut |at, len| canvas.paint(at, len, Part::Metadata));
        });
        self.for_each_free::<P>(&mut |at, len| canvas.paint(at, len, Part::Free));
        let (low, high) = canvas.bounds();
        let [low, high] = [low, high].map(|it| usize::try_from(it).unwrap_or(usize::MAX));
        _ = self.walk::<P, ()>(low..high.saturating_add(1), &mut |ranges, _, at, piece| {
            if let Piece::Slab = piece {
                ranges.for_each_unused(at, &mut |at, len, is_item| {
                    canvas.paint(
                        at,
                        len,
                        if is_item {
                            Part::Cached
                        } else {
                            Part::Metadata
                        },
                    );
                });
            }
            ControlFlow::Continue(())
        });
    }
}

impl<P: Platform, S: Source, const CPUS: usize> Subject for HeapOn<P, S, CPUS> {
    fn region_from(&self, address: u64) -> Option<RangeInclusive<u64>> {
        self.arena().region_from::<P>(address)
    }

    fn paint(&self, canvas: &mut Canvas) {
        let caches = &self.core().zones.caches;
        self.arena().paint::<P>(canvas);
        // What is damaged stays as it has been painted.
        _ = caches.visit_tables(&mut |at, len, _| canvas.paint(at, len, Part::Metadata));
        _ = self.core().for_each_zone::<()>(|view| {
            if let Some(record) = view.record {
                canvas.paint(
                    core::ptr::from_ref(record).addr(),
                    record.len,
                    Part::Metadata,
                );
            }
            let visit = &mut |at, len, items: &[Item]| {
                canvas.paint(at, len, Part::Metadata);
                (items.iter()).for_each(|it| {
                    canvas.paint(it.addr().get(), view.heap_bytes_each(), Part::Cached)
                });
            };
            _ = caches.visit_cached(Some(view.slot), view.depot, visit);
            _ = (view.record).map(|record| caches.visit_cached(None, record.stock.depot(), visit));
            Ok(())
        });
    }

    fn for_each_free(&self, visit: &mut dyn FnMut(u64)) {
        self.arena()
            .for_each_free::<P>(&mut |_, len| visit(len as u64));
    }
}

impl<P: Platform, S: Source> Subject for BareHeap<P, S> {
    fn region_from(&self, address: u64) -> Option<RangeInclusive<u64>> {
        self.arena().region_from::<P>(address)
    }

    fn paint(&self, canvas: &mut Canvas) {
        self.arena().paint::<P>(canvas);
    }

    fn for_each_free(&self, visit: &mut dyn FnMut(u64)) {
        self.arena()
            .for_each_free::<P>(&mut |_, len| visit(len as u64));
    }
}
