//! Requests for runs: as the caller states them, in bytes, and as a search needs them, in frames.

use core::ops::Range;

use super::buckets::Kind;
use super::span::overlap;
use super::{FrameError, FrameSize};

/// What a run of frames must be like. Constraints combine, and are checked when it is used.
///
/// ```
/// use umalloc::frames::Request;
///
/// const ISA_BUFFER: Request = Request::bytes(48 << 10).below(16 << 20).boundary(64 << 10);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Request {
    /// Its length, if that was given in frames; or else 0.
    frames: u64,
    /// Its length, if that was given in bytes; or else 0.
    bytes: u64,
    /// Its address is a multiple of this.
    align: u64,
    /// It starts at this address or above.
    floor: u64,
    /// It ends at this address or below.
    limit: u64,
    /// No multiple of this lies inside it.
    boundary: Option<u64>,
    /// Its address.
    at: Option<u64>,
    /// Its frames will stay in use for long.
    is_lasting: bool,
}

impl Request {
    /// A huge page of 2 MiB, aligned to its size.
    pub const HUGE_2M: Self = Self::bytes(2 << 20).align(2 << 20);
    /// A huge page of 1 GiB, aligned to its size.
    pub const HUGE_1G: Self = Self::bytes(1 << 30).align(1 << 30);

    /// A run of `count` frames, anywhere.
    pub const fn frames(count: u64) -> Self {
        Self {
            frames: count,
            bytes: 0,
            align: 1,
            floor: 0,
            limit: u64::MAX,
            boundary: None,
            at: None,
            is_lasting: false,
        }
    }

    /// The shortest run that holds `bytes`, anywhere.
    pub const fn bytes(bytes: u64) -> Self {
        Self {
            bytes,
            ..Self::frames(0)
        }
    }

    /// Its address is a multiple of `bytes`, a power of two.
    pub const fn align(self, bytes: u64) -> Self {
        Self {
            align: bytes,
            ..self
        }
    }

    /// All of it lies below `address`.
    pub const fn below(self, address: u64) -> Self {
        Self {
            limit: address,
            ..self
        }
    }

    /// It crosses no multiple of `bytes`, a power of two.
    pub const fn boundary(self, bytes: u64) -> Self {
        Self {
            boundary: Some(bytes),
            ..self
        }
    }

    /// It starts at `address`.
    pub const fn at(self, address: u64) -> Self {
        Self {
            at: Some(address),
            ..self
        }
    }

    /// Hints that the frames will stay in use for long, as page tables and a driver's rings do.
    ///
    /// Lasting frames are taken from the top of memory, and all others from the bottom. So the few
    /// that stay do not lie scattered over every huge page when a page cache is dropped. The hint
    /// never makes a request fail.
    pub const fn lasting(self) -> Self {
        Self {
            is_lasting: true,
            ..self
        }
    }

    /// Any one frame, for a bucket of this `kind`.
    pub(super) fn single(kind: Kind) -> &'static Self {
        match kind {
            Kind::Lasting => const { &Self::frames(1).lasting() },
            _ => const { &Self::frames(1) },
        }
    }

    /// The bucket that serves the request, if any one frame of `size` will do.
    #[inline(always)]
    pub(super) fn bucket(&self, size: FrameSize) -> Option<Kind> {
        let is_single = self.frames == 1 || (1..=size.bytes()).contains(&self.bytes);
        let is_anywhere =
            (self.floor, self.limit, self.boundary, self.at) == (0, u64::MAX, None, None);
        let is_aligned = self.align.is_power_of_two() && self.align <= size.bytes();
        let kind = if self.is_lasting {
            Kind::Lasting
        } else {
            Kind::Ordinary
        };
        (is_single && is_anywhere && is_aligned).then_some(kind)
    }

    /// Adds the constraint that the run lies within `addresses`.
    pub(super) fn within(self, addresses: Range<u64>) -> Self {
        Self {
            floor: self.floor.max(addresses.start),
            limit: self.limit.min(addresses.end),
            ..self
        }
    }

    /// Checks the request, and converts it to frames of `size`. The second result is the first
    /// frame, if the request is [`at`](Self::at) an address.
    #[inline]
    pub(super) fn shape(&self, size: FrameSize) -> Result<(Shape, Option<u64>), FrameError> {
        let frames_for =
            |bytes: u64| (bytes >> size.shift()) + u64::from(bytes & (size.bytes() - 1) != 0);
        let count = self.frames + frames_for(self.bytes);
        let boundary = self.boundary.map(|bytes| bytes >> size.shift());
        let window = frames_for(self.floor)..self.limit >> size.shift();
        if count == 0 {
            return Err(FrameError::ZeroSize);
        }
        if !self.align.is_power_of_two() {
            return Err(FrameError::BadAlignment);
        }
        if self.boundary.is_some_and(|bytes| !bytes.is_power_of_two())
            || boundary.is_some_and(|frames| frames < count)
        {
            return Err(FrameError::BadBoundary);
        }
        if count > window.end.saturating_sub(window.start) {
            return Err(FrameError::Impossible);
        }
        let shape = Shape {
            count,
            align: frames_for(self.align),
            boundary: boundary.unwrap_or(1 << 63),
            window,
            is_lasting: self.is_lasting,
        };
        let Some(address) = self.at else {
            return Ok((shape, None));
        };
        if address & (self.align.max(size.bytes()) - 1) != 0 {
            return Err(FrameError::Misaligned(address));
        }
        let first = address >> size.shift();
        if shape
            .place(overlap(&(first..first + count), &shape.window))
            .is_none()
        {
            return Err(FrameError::Impossible);
        }
        Ok((shape, Some(first)))
    }
}

/// A valid request, in frame numbers. These are below 2^52, so their sums do not overflow.
pub(super) struct Shape {
    /// The run's length: at least 1, and at most `boundary`.
    pub(super) count: u64,
    /// The first frame is a multiple of this power of two.
    pub(super) align: u64,
    /// The run crosses no multiple of this power of two.
    boundary: u64,
    /// Where the run may lie.
    pub(super) window: Range<u64>,
    /// It is sought from the top down.
    pub(super) is_lasting: bool,
}

impl Shape {
    /// Any one frame, for a bucket of this `kind`.
    pub(super) fn single(kind: Kind) -> Self {
        Self {
            count: 1,
            align: 1,
            boundary: 1 << 63,
            window: 0..u64::MAX,
            is_lasting: kind == Kind::Lasting,
        }
    }

    /// The first frame of the lowest such run among `frames`, or of the highest if it is lasting.
    pub(super) fn place(&self, frames: Range<u64>) -> Option<u64> {
        // The multiple of the boundary that a run from `start` would cross.
        let crossed = |start: u64| {
            Some((start + self.count - 1) & !(self.boundary - 1)).filter(|&line| line > start)
        };
        let start = if self.is_lasting {
            let ending_by = |end: u64| Some(end.checked_sub(self.count)? & !(self.align - 1));
            let start = ending_by(frames.end)?;
            crossed(start).map_or(Some(start), ending_by)?
        } else {
            // A run that is aligned to the boundary crosses none. So if this one does, the boundary
            // is the larger, and its multiples are aligned.
            let start = (frames.start + self.align - 1) & !(self.align - 1);
            crossed(start).unwrap_or(start)
        };
        (start >= frames.start && start + self.count <= frames.end).then_some(start)
    }

    /// A power of two of frames, aligned to their length, that every run of this shape holds.
    #[inline]
    pub(super) fn necessary_power(&self) -> u64 {
        let align = if self.count == self.boundary {
            self.count
        } else {
            self.align
        };
        1 << self.count.min(align).ilog2()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn placement_and_order_agree_with_trying_every_start() {
        let pairs = [(1, 16), (2, 64), (4, 16), (8, 32), (32, 16)];
        for (count, (align, boundary)) in (1..=16).flat_map(|count| pairs.map(|it| (count, it))) {
            let [lowest, highest] = [false, true].map(|is_lasting| Shape {
                count,
                align,
                boundary,
                window: 0..100,
                is_lasting,
            });
            let fits = |&start: &u64| {
                start % align == 0 && start / boundary == (start + count - 1) / boundary
            };
            let starts = |from, end: u64| (from..(end + 1).saturating_sub(count)).filter(fits);
            for (from, end) in (0..40).flat_map(|from| (0..100).map(move |end| (from, end))) {
                assert_eq!(lowest.place(from..end), starts(from, end).next());
                assert_eq!(highest.place(from..end), starts(from, end).next_back());
            }
            let inner = lowest.necessary_power();
            assert!(starts(0, 100).all(|at| at.next_multiple_of(inner) + inner <= at + count));
        }
    }
}
