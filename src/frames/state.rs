//! The allocator's state, and the look-ups that all of its paths share.

use core::iter;
use core::marker::PhantomData;
use core::ops::Range;

use super::buckets::Buckets;
use super::direct::Mapping;
use super::pressure::{Relief, Watermarks};
use super::records::Records;
use super::singles::Reusable;
use super::span::{Span, overlap};
use super::spans::Spans;
use super::tables::Room;
use super::{FrameConfig, FrameError};
use crate::platform::callout::Callout;
use crate::platform::guard::{Cache, Cpus};
use crate::platform::lock::{Lock, Locked};
use crate::platform::sync::Gauge;
use crate::platform::{Invariant, Platform};

/// The state of a [`Frames`](super::Frames). The caches are an unsized tail, so the code and the
/// handles do not depend on the number of CPUs. Nothing in the tables points back here, so it may
/// move.
///
/// # Invariants
///
/// - While no call is in progress, the tree shows every run of free frames that are in no bucket
///   and in no block that a CPU holds.
/// - If the cache at index `n` has had a miss, its hits use element `n` of [`Books::buckets`].
#[repr(C)]
pub(super) struct Allocator<P, A: ?Sized = [Cache]> {
    /// The options.
    pub(super) config: FrameConfig,
    /// The frames.
    pub(super) spans: Spans,
    /// Which freed frames the ordinary buckets take, and which the lasting ones.
    pub(super) reusable: [Reusable; 2],
    /// Where the frames are mapped.
    pub(super) mapping: Mapping,
    /// What only slow paths write.
    pub(super) slow: Slow,
    /// Makes the type invariant in `P`, so that subtyping cannot swap in another platform.
    platform: Invariant<P>,
    /// The way into each CPU's buckets.
    pub(super) cpus: Cpus<A>,
}

/// The part of an [`Allocator`] that no hit reads, on cache lines of its own.
#[repr(align(64))]
pub(super) struct Slow {
    /// The one lock. It also covers the tree, and no other is taken under it.
    pub(super) books: Lock<Books>,
    /// A copy of [`Books::total`], for those who cannot afford the lock.
    pub(super) total: Gauge,
    /// The same of [`Books::spare`].
    pub(super) spare: Gauge,
    /// The calls of the shortage hook that are in progress, so that it is not run inside itself.
    pub(super) shortage_calls: Callout,
    /// The least available and the most refused.
    pub(super) records: Records,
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
    /// The frames from the lowest managed one to the highest.
    pub(super) bounds: Range<u64>,
    /// What is left of the frames that were last set aside for tables.
    pub(super) room: Room,
    /// The watermarks.
    pub(super) watermarks: Option<Watermarks>,
    /// What runs before a request fails.
    pub(super) relief: Relief,
}

impl Books {
    /// The entries in all buckets.
    pub(super) fn cached(&self) -> u64 {
        self.buckets.iter().map(Buckets::len).sum::<usize>() as u64
    }

    /// The free frames. It is exact while no call is in progress.
    pub(super) fn free(&self) -> u64 {
        (self.cached().saturating_add_signed(self.spare)).min(self.total)
    }
}

impl<P, const CPUS: usize> Allocator<P, [Cache; CPUS]> {
    /// An allocator with no frames.
    pub(super) const fn new(config: FrameConfig) -> Self {
        Self {
            config,
            spans: Spans::new(),
            reusable: [Reusable::new(), Reusable::new()],
            mapping: Mapping::new(),
            slow: Slow {
                books: Lock::new(Books {
                    total: 0,
                    spare: 0,
                    buckets: &[],
                    bounds: Range {
                        start: u64::MAX,
                        end: 0,
                    },
                    room: Room(&mut []),
                    watermarks: None,
                    relief: Relief::new(),
                }),
                total: Gauge::new(0),
                spare: Gauge::new(0),
                shortage_calls: Callout::new(),
                records: Records::new(),
            },
            platform: PhantomData,
            cpus: const { Cpus::new() },
        }
    }
}

impl<P: Platform> Allocator<P> {
    /// Takes the lock.
    #[inline]
    pub(super) fn lock(&self) -> Locked<'_, Books, P> {
        self.slow.books.lock()
    }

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

    /// The span that has `frame`, for a caller that does not hold the lock.
    #[inline]
    pub(super) fn span_of(&self, frame: u64) -> Result<&'static Span, FrameError> {
        if let Some(span) = self.spans.find(frame) {
            return Ok(span);
        }
        let _books = self.lock();
        (self.spans.find(frame)).ok_or(FrameError::Unmanaged(self.address(frame)))
    }

    /// The spans from the one that reaches above `frame` upwards. It takes the lock for each.
    pub(super) fn spans_from(&self, mut frame: u64) -> impl Iterator<Item = &'static Span> {
        iter::from_fn(move || {
            let _books = self.lock();
            (self.spans.first_from(frame)).inspect(|span| frame = span.tables_end)
        })
    }

    /// Has `check` look at the part of `frames` in each span, from the lowest up. It ends with the
    /// first error, or with the first frame that is in no span.
    #[inline]
    pub(super) fn check_parts(
        &self,
        mut frames: Range<u64>,
        check: impl Fn(&Span, Range<u64>) -> Result<(), FrameError>,
    ) -> Result<(), FrameError> {
        while !frames.is_empty() {
            let span = self.span_of(frames.start)?;
            check(span, overlap(&frames, &span.frames))?;
            frames.start = span.frames.end;
        }
        Ok(())
    }
}
