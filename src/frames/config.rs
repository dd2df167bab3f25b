//! What is fixed when an allocator is made.

/// The size of a frame, or of a page of virtual addresses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FrameSize {
    /// 4 KiB.
    #[default]
    Kib4 = 12,
    /// 16 KiB.
    Kib16 = 14,
    /// 64 KiB.
    Kib64 = 16,
}

impl FrameSize {
    /// The size in bytes.
    #[must_use]
    pub const fn bytes(self) -> u64 {
        1 << self.shift()
    }

    /// The logarithm of the size.
    #[inline(always)]
    pub(super) const fn shift(self) -> u32 {
        self as u32
    }
}

/// The options of a [`Frames`](super::Frames).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[must_use]
pub struct FrameConfig {
    /// The size of a frame.
    pub(super) size: FrameSize,
    /// Each frame has a reference count.
    pub(super) counted: bool,
    /// The allocator is that of a [`Memory`](crate::Memory), and has no frames before its `init`.
    pub(super) awaits_init: bool,
}

impl FrameConfig {
    /// Frames of 4 KiB, without reference counts.
    pub const fn new() -> Self {
        Self {
            size: FrameSize::Kib4,
            counted: false,
            awaits_init: false,
        }
    }

    /// Sets the size of a frame.
    pub const fn frame_size(self, size: FrameSize) -> Self {
        Self { size, ..self }
    }

    /// Gives each frame a reference count, so that it can be [shared](super::Run::share). That takes
    /// 4 more bytes of tables for each.
    pub const fn counted(self) -> Self {
        Self {
            counted: true,
            ..self
        }
    }

    /// For a [`Memory`](crate::Memory).
    pub(crate) const fn awaiting_init(self) -> Self {
        Self {
            awaits_init: true,
            ..self
        }
    }
}
