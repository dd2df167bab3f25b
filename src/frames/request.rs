//! Requests for runs: as the caller states them, in bytes, and as a search needs them, in frames.

use core::ops::Range;

use super::{FrameError, FrameSize};

/// A length, in the unit that the caller chose.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Length {
    /// So many frames.
    Frames(u64),
    /// So many bytes, rounded up to frames.
    Bytes(u64),
}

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
    /// Its length.
    length: Length,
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
}

impl Request {
    /// A huge page of 2 MiB, aligned to its size.
    pub const HUGE_2M: Self = Self::bytes(2 << 20).align(2 << 20);
    /// A huge page of 1 GiB, aligned to its size.
    pub const HUGE_1G: Self = Self::bytes(1 << 30).align(1 << 30);

    /// A run of `count` frames, anywhere.
    pub const fn frames(count: u64) -> Self {
        Self {
            length: Length::Frames(count),
            align: 1,
            floor: 0,
            limit: u64::MAX,
            boundary: None,
            at: None,
        }
    }

    /// The shortest run that holds `bytes`, anywhere.
    pub const fn bytes(bytes: u64) -> Self {
        Self {
            length: Length::Bytes(bytes),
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
    pub(super) fn shape(self, size: FrameSize) -> Result<(Shape, Option<u64>), FrameError> {
        let frames_for =
            |bytes: u64| (bytes >> size.shift()) + u64::from(bytes & (size.bytes() - 1) != 0);
        let count = match self.length {
            Length::Frames(count) => count,
            Length::Bytes(bytes) => frames_for(bytes),
        };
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
        };
        let Some(address) = self.at else {
            return Ok((shape, None));
        };
        if address & (self.align.max(size.bytes()) - 1) != 0 {
            return Err(FrameError::Misaligned(address));
        }
        let first = address >> size.shift();
        if shape.highest_start(first + count) != Some(first) {
            return Err(FrameError::Impossible);
        }
        Ok((shape, Some(first)))
    }
}

/// A valid request, in frame numbers. These are below 2^52, so their sums do not overflow.
#[derive(Clone)]
pub(super) struct Shape {
    /// The run's length: at least 1, and at most `boundary`.
    pub(super) count: u64,
    /// The first frame is a multiple of this power of two.
    pub(super) align: u64,
    /// The run crosses no multiple of this power of two.
    boundary: u64,
    /// Where the run may lie.
    pub(super) window: Range<u64>,
}

impl Shape {
    /// The highest first frame of such a run that ends at or below `end`.
    #[inline]
    pub(super) fn highest_start(&self, end: u64) -> Option<u64> {
        let below = |end: u64| Some(end.checked_sub(self.count)? & !(self.align - 1));
        let mut start = below(end.min(self.window.end))?;
        let line = (start + self.count - 1) & !(self.boundary - 1);
        if line > start {
            start = below(line)?;
        }
        (start >= self.window.start).then_some(start)
    }

    /// An order such that every aligned run of that order holds a run of this shape.
    #[inline]
    pub(super) fn sufficient_order(&self) -> u32 {
        self.count.max(self.align).next_power_of_two().ilog2()
    }

    /// An order such that every run of this shape holds an aligned run of that order.
    #[inline]
    pub(super) fn necessary_order(&self) -> u32 {
        let at_its_start = self.count.min(self.align).ilog2();
        at_its_start.max(self.count.div_ceil(2).ilog2())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn placement_and_orders_agree_with_trying_every_start() {
        for (count, align, boundary) in (1..=16_u64).flat_map(|count| {
            let pairs = [(1, 16), (2, 64), (4, 16), (8, 32), (32, 16)];
            pairs.map(|(align, boundary)| (count, align, boundary))
        }) {
            let shape = Shape {
                count,
                align,
                boundary,
                window: 3..150,
            };
            let fits = |&start: &u64| {
                start % align == 0 && start / boundary == (start + count - 1) / boundary
            };
            let starts = |from, end: u64| (from..(end + 1).saturating_sub(count)).filter(fits);
            for end in 0..160 {
                assert_eq!(
                    shape.highest_start(end),
                    starts(3, end.min(150)).next_back()
                );
            }
            let inner = 1 << shape.necessary_order();
            assert!(starts(0, 150).all(|at| at.next_multiple_of(inner) + inner <= at + count));
            let outer = 1 << shape.sufficient_order();
            assert!(starts(outer, 2 * outer).next().is_some());
        }
    }
}
