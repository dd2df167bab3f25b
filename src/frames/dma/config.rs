//! What a device asks of its blocks, and where that puts them in a run of frames.

use crate::frames::{FrameError, FrameSize, Request};
use crate::platform::CACHE_LINE;

/// The blocks of a [`DmaPool`](super::DmaPool). Every constraint is on bus addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct DmaConfig {
    /// Bytes in a block.
    pub(super) size: usize,
    /// Its address is a multiple of this.
    pub(super) align: usize,
    /// No multiple of this lies inside it.
    boundary: Option<u64>,
    /// It ends at this address or below.
    limit: u64,
    /// The bus address of any byte, minus its physical address.
    pub(super) bus_offset: i64,
    /// Blocks may share a cache line.
    is_packed: bool,
}

impl DmaConfig {
    /// Blocks of `size` bytes, anywhere, for a device that uses physical addresses. No two share a
    /// cache line of 64 bytes; where lines are longer, [`align`](Self::align) blocks to them.
    pub const fn new(size: usize) -> Self {
        Self {
            size,
            align: 1,
            boundary: None,
            limit: u64::MAX,
            bus_offset: 0,
            is_packed: false,
        }
    }

    /// Aligns each block to `bytes`, a power of two, on the bus and in virtual memory.
    pub const fn align(self, bytes: usize) -> Self {
        Self {
            align: bytes,
            ..self
        }
    }

    /// Lets blocks share cache lines, and so lie as close as their alignment allows. Use it only if
    /// the device is coherent: otherwise cleaning or invalidating one block can damage the next.
    pub const fn packed(self) -> Self {
        Self {
            is_packed: true,
            ..self
        }
    }

    /// Lets no block cross a multiple of `bytes`, a power of two.
    pub const fn boundary(self, bytes: u64) -> Self {
        Self {
            boundary: Some(bytes),
            ..self
        }
    }

    /// Keeps all of each block below the bus address `address`.
    pub const fn below(self, address: u64) -> Self {
        Self {
            limit: address,
            ..self
        }
    }

    /// Says that the device sees memory at its physical address plus `offset`. That must be a
    /// multiple of the frame size, the alignment and the boundary.
    pub const fn bus_offset(self, offset: i64) -> Self {
        Self {
            bus_offset: offset,
            ..self
        }
    }
}

/// How blocks lie in a chunk, which is the shortest run of frames that holds one.
#[derive(Clone, Copy)]
pub(super) struct Geometry {
    /// What a chunk must be like.
    pub(super) request: Request,
    /// Frames in a chunk.
    pub(super) frames: u64,
    /// Blocks in a chunk: at least 1, and at most 65,536.
    pub(super) blocks: usize,
    /// Bytes from one block to the next.
    pub(super) stride: u64,
}

impl Geometry {
    /// The geometry of `config` in frames of size `frame`.
    pub(super) fn new(config: &DmaConfig, frame: FrameSize) -> Result<Self, FrameError> {
        let (size, align) = (config.size as u64, config.align as u64);
        let mut request = Request::bytes(size).align(align).lasting();
        // Alignment and boundaries are worked out on physical addresses. They hold on the bus too
        // only if the bus offset is a multiple of this.
        let mut grain = align.max(frame.bytes());
        if let Some(boundary) = config.boundary {
            if !boundary.is_power_of_two() || boundary < size {
                return Err(FrameError::BadBoundary);
            }
            request = request.boundary(boundary.max(frame.bytes()));
            grain = grain.max(boundary);
        }
        let physical = |bus: u64| {
            let address = i128::from(bus) - i128::from(config.bus_offset);
            address.clamp(0, u64::MAX.into()) as u64
        };
        let request = request.within(physical(0)..physical(config.limit));
        let frames = request.shape(frame)?.0.count;
        if !config.bus_offset.unsigned_abs().is_multiple_of(grain) {
            return Err(FrameError::Misaligned(config.bus_offset as u64));
        }

        // A chunk starts on a frame, and so on a cache line.
        let align = if config.is_packed {
            align
        } else {
            align.max(CACHE_LINE as u64)
        };
        let chunk = frames << frame.shift();
        let mut stride = size.checked_next_multiple_of(align).unwrap_or(u64::MAX);
        if config.boundary.is_some_and(|boundary| boundary < chunk) {
            // A block that is aligned to a power of two that holds it crosses no boundary.
            stride = stride.next_power_of_two();
        }
        Ok(Self {
            request,
            frames,
            blocks: ((chunk - size) / stride + 1) as usize,
            stride,
        })
    }
}
