//! Where an item lies in its frame, and the bytes that fill the rest.

use core::ptr::NonNull;

use super::entry::Entry;
use crate::platform::{Fault, FaultKind};
use crate::zone::ZoneConfig;

/// The least length of a red zone.
const RED_ZONE: usize = 16;
/// What red zones are filled with.
pub(super) const RED: u8 = 0xb7;
/// What free memory is filled with. A word of it is odd, and no canonical 64-bit address.
pub(super) const POISON: u8 = 0xdb;
/// Bytes in a word.
const WORD: usize = size_of::<usize>();

/// The shape of a frame.
#[derive(Clone, Copy)]
pub(crate) struct Frame {
    /// The item's offset.
    pub(crate) front: usize,
    /// Bytes in the whole frame.
    pub(crate) len: usize,
}

impl Frame {
    /// The least frame for `size` bytes aligned to `align`, which make a valid layout. Its length
    /// is a multiple of `step`, and saturates.
    pub(crate) const fn new(size: usize, align: usize, step: usize) -> Self {
        let front = (size_of::<Entry>() + RED_ZONE).next_multiple_of(align);
        let len = front
            .saturating_add(size)
            .saturating_add(RED_ZONE + step - 1);
        Self {
            front,
            len: len & !(step - 1),
        }
    }

    /// The frame of each item in the keg that is made with `config`.
    pub(crate) fn of(config: &ZoneConfig) -> Self {
        Self::new(config.size, config.keg_align(), config.keg_align())
    }

    /// Poisons the frame at `start`, but for a first word that remembers where the item was.
    ///
    /// # Safety
    ///
    /// The frame is the caller's.
    pub(super) unsafe fn poison(self, start: NonNull<u8>) {
        // SAFETY: by the caller's promise; frames are aligned to a word.
        unsafe {
            start.write_bytes(POISON, self.len);
            start.cast().write(self.front);
        }
    }

    /// Checks that the frame at `start` is as [`Frame::poison`] left it, wherever the item was.
    ///
    /// # Safety
    ///
    /// The frame is the caller's, and has been poisoned.
    pub(crate) unsafe fn check_poison(self, start: NonNull<u8>) -> Result<(), Fault> {
        // SAFETY: by the caller's promise.
        let (front, changed) = unsafe {
            let changed = first_other::<POISON>(start.add(WORD), self.len - WORD);
            (start.cast::<usize>().read(), changed.map(|at| at + WORD))
        };
        let (front, changed) = if front < self.len {
            (front, changed)
        } else {
            (self.front, Some(0))
        };
        changed.map_or(Ok(()), |at| {
            let fault = Fault::new(FaultKind::WriteAfterFree, start.addr().get() + front);
            Err(fault.at_offset(at.wrapping_sub(front) as isize))
        })
    }
}

/// The offset of the first of the `len` bytes at `start` that is not `BYTE`.
///
/// # Safety
///
/// They have been filled, and nobody may be writing to them.
pub(super) unsafe fn first_other<const BYTE: u8>(start: NonNull<u8>, len: usize) -> Option<usize> {
    /// Bytes compared at once, which makes this quick even unoptimised.
    const RUN: usize = 256;
    // SAFETY: by the caller's promise.
    let bytes = unsafe { NonNull::slice_from_raw_parts(start, len).as_ref() };
    let clean: &[u8; RUN] = const { &[BYTE; RUN] };
    let run = bytes
        .chunks(RUN)
        .position(|run| *run != clean[..run.len()])?;
    (run * RUN..len).find(|&at| bytes[at] != BYTE)
}
