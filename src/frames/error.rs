//! Why a call was refused.

use core::fmt;

use crate::TooManyHooks;

/// Why a call on [`Frames`](super::Frames), [`Stacks`](super::Stacks) or a
/// [`DmaPool`](super::DmaPool) was refused. No frame is lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FrameError {
    /// Fewer frames are free than were asked for.
    OutOfFrames,
    /// Enough frames are free, but none of their runs meets the request.
    NoFit,
    /// No run would meet the request even if every frame were free.
    Impossible,
    /// A length is 0.
    ZeroSize,
    /// An alignment is not a power of two.
    BadAlignment,
    /// A boundary is not a power of two, or is smaller than what must not cross it.
    BadBoundary,
    /// This address is not a multiple of the frame size, or of the alignment asked for.
    Misaligned(u64),
    /// The frame at this address is not one of the allocator's.
    Unmanaged(u64),
    /// The frame at this address is in use.
    InUse(u64),
    /// The frame at this address is free: it has been freed already, or was never handed out.
    NotAllocated(u64),
    /// The frame at this address has several owners, so it must be freed by itself.
    Shared(u64),
    /// The frame at this address has as many owners as can be counted.
    TooManyOwners(u64),
    /// The allocator keeps no reference counts.
    NotCounted,
    /// Only a single frame can be shared.
    NotSingle,
    /// The range that starts at this address ends before it starts, or beyond all addresses.
    BadRange(u64),
    /// The frame at this address was added before.
    Overlap(u64),
    /// The map holds no whole usable frame.
    EmptyMap,
    /// The tables need this many bytes, in the slice or in one mapped range.
    NoRoomForTables(usize),
    /// The call needs a direct map, and none is set.
    NoDirectMap,
    /// Another direct map has been set.
    DirectMapSet,
    /// The allocators of frames and of virtual addresses have different frame sizes.
    SizeMismatch,
    /// No range of virtual addresses is free for a stack.
    OutOfAddresses,
    /// The page at this virtual address could not be mapped.
    MapFailed(usize),
    /// The heap has no memory for a DMA pool's records.
    OutOfHeap,
    /// [`Memory::init`](crate::MemoryOn::init) has not been called yet.
    NotInitialized,
    /// It has been called already.
    AlreadyInitialized,
    /// There is no room for another low-memory hook.
    TooManyHooks,
}

impl fmt::Display for FrameError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut frame = |address: u64, what| write!(f, "the frame at {address:#x} {what}");
        match *self {
            Self::Unmanaged(at) => frame(at, "is not one of the allocator's"),
            Self::InUse(at) => frame(at, "is in use"),
            Self::NotAllocated(at) => frame(at, "is free: a double free, or never handed out"),
            Self::Shared(at) => frame(at, "is shared, and cannot be freed as part of a run"),
            Self::TooManyOwners(at) => frame(at, "has too many owners"),
            Self::Overlap(at) => frame(at, "was added before"),
            Self::OutOfFrames => f.write_str("out of frames"),
            Self::NoFit => f.write_str("enough frames are free, but no run meets the request"),
            Self::Impossible => f.write_str("no run of the managed frames could meet the request"),
            Self::ZeroSize => f.write_str("the length is 0"),
            Self::BadAlignment => f.write_str("the alignment is not a power of two"),
            Self::BadBoundary => f.write_str("the boundary is too small, or not a power of two"),
            Self::Misaligned(at) => write!(f, "the address {at:#x} is not aligned"),
            Self::NotCounted => f.write_str("the allocator keeps no reference counts"),
            Self::NotSingle => f.write_str("only a single frame can be shared"),
            Self::BadRange(at) => write!(f, "the range from {at:#x} has no valid end"),
            Self::EmptyMap => f.write_str("the map holds no whole usable frame"),
            Self::NoRoomForTables(bytes) => write!(f, "no room for {bytes} bytes of tables"),
            Self::NoDirectMap => f.write_str("no direct map is set"),
            Self::DirectMapSet => f.write_str("another direct map is set"),
            Self::SizeMismatch => f.write_str("pages and frames have different sizes"),
            Self::OutOfAddresses => f.write_str("out of virtual addresses"),
            Self::MapFailed(at) => write!(f, "the page at {at:#x} could not be mapped"),
            Self::NotInitialized => f.write_str("there is no memory yet: call `init` first"),
            Self::AlreadyInitialized => f.write_str("`init` was called before; use `add`"),
            Self::TooManyHooks => TooManyHooks.fmt(f),
            Self::OutOfHeap => f.write_str("the heap has no memory for the pool's records"),
        }
    }
}

impl core::error::Error for FrameError {}

impl From<TooManyHooks> for FrameError {
    fn from(_: TooManyHooks) -> Self {
        Self::TooManyHooks
    }
}
