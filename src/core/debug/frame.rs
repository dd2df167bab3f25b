//! Where an item lies in its frame, and the bytes that fill the rest.

use core::ptr::NonNull;

use crate::core::source::PAGE;
use crate::platform::{Fault, FaultKind, Platform};

/// The least length of a red zone.
const RED_ZONE: usize = 16;
/// What red zones are filled with.
pub(super) const RED: u8 = 0xb7;
/// What free memory is filled with. As a pointer it is misaligned, and on 64 bits it is not a
/// canonical address, so following it faults.
pub(super) const POISON: u8 = 0xdb;
/// A word of poison.
const POISON_WORD: usize = usize::from_ne_bytes([POISON; size_of::<usize>()]);
/// The room for an entry.
pub(super) const ENTRY_SIZE: usize = 26 * size_of::<usize>() + size_of::<u64>();
/// A page-aligned item keeps its entry and both red zones from this many times its alignment.
/// They cost it twice the alignment, which is then at most a sixteenth.
const ROOMY: usize = 32;

/// The start of a poisoned frame: two copies of the item's offset, each XORed with poison.
///
/// A size class's frames have their items at different offsets, and a report of a write after free
/// needs the offset of the last one. An offset of 0 leaves plain poison, and a write to either copy
/// makes them differ.
type Header = [usize; 2];

/// The shape of a frame.
#[derive(Clone, Copy)]
pub(crate) struct Frame {
    /// The item's offset; 0 if its entry is apart.
    pub(crate) front: usize,
    /// Bytes in the whole frame.
    pub(crate) len: usize,
}

impl Frame {
    /// That of a cache zone's item, which has none.
    pub(crate) const NONE: Self = Self { front: 0, len: 0 };

    /// The least frame for `size` bytes aligned to `align`, which make a valid layout. Its length
    /// is a multiple of `step`, a power of two from 8 to `align`, and saturates.
    pub(crate) const fn new(size: usize, align: usize, step: usize) -> Self {
        let front = if align >= PAGE && size / ROOMY < align {
            0
        } else {
            (ENTRY_SIZE + RED_ZONE).next_multiple_of(align)
        };
        let end = front.saturating_add(size);
        let mut len = end.saturating_add(RED_ZONE + step - 1) & !(step - 1);
        if front == 0 && size > 0 && len > size.next_multiple_of(align) {
            // The rest of the red zone would spoil the next aligned address.
            len = size.next_multiple_of(align);
        }
        Self { front, len }
    }

    /// A frame of the size class of `len` bytes, which has held no item yet.
    pub(crate) const fn unused(len: usize) -> Self {
        Self { front: 0, len }
    }

    /// Whether the entry is at the start of the frame, and not in a block of its own.
    pub(crate) const fn holds_entry(self) -> bool {
        self.front > 0
    }

    /// Poisons the frame at `start`, but for its [`Header`].
    ///
    /// # Safety
    ///
    /// `start` is a frame of this shape, which nobody else is using.
    pub(crate) unsafe fn poison(self, start: NonNull<u8>) {
        // SAFETY: the caller has all `len` bytes to itself. Every frame is aligned to 8, and has at
        // least the 16 bytes of a red zone, so a header fits.
        unsafe {
            start.write_bytes(POISON, self.len);
            start.cast::<Header>().write([self.front ^ POISON_WORD; 2]);
        }
    }

    /// Checks that the frame at `start` is as [`Frame::poison`] left it, and otherwise stops at the
    /// fatal hook, blaming `zone`. The item that it last held may have had another offset.
    ///
    /// # Safety
    ///
    /// `start` is a frame of this length that has been poisoned, and nobody else is using it.
    pub(crate) unsafe fn check_poison<P: Platform>(self, start: NonNull<u8>, zone: &'static str) {
        // SAFETY: the caller promises that `poison` has written the header.
        let header = unsafe { start.cast::<Header>().read() };
        let (front, skipped) = match header.map(|word| word ^ POISON_WORD) {
            [front, copy] if front == copy && front < self.len => (front, size_of::<Header>()),
            [0, _] | [_, 0] => (0, 0),
            _ => (self.front, 0),
        };
        // SAFETY: the caller promises that `poison` has written every byte, and that nobody is
        // writing now. A damaged header is not plain poison, so it is found here too.
        if let Some(at) = unsafe { first_other::<POISON>(start.add(skipped), self.len - skipped) } {
            let fault = Fault::new(FaultKind::WriteAfterFree, start.addr().get() + front);
            let offset = (skipped + at).wrapping_sub(front) as isize;
            P::fatal(&fault.at_offset(offset).in_zone(zone));
        }
    }
}

/// `item`, whose first word has been a link while its free was deferred. If the item is shorter than
/// that, the rest was red zone, and is so again.
///
/// # Safety
///
/// It is framed, and is the caller's.
pub(crate) unsafe fn unlinked(item: NonNull<u8>) -> NonNull<u8> {
    // SAFETY: a frame has at least a word from its item on.
    unsafe { item.write_bytes(RED, size_of::<usize>()) };
    item
}

/// The offset of the first of the `len` bytes at `start` that is not `BYTE`.
///
/// # Safety
///
/// The bytes are initialised, and nobody is writing to them.
pub(super) unsafe fn first_other<const BYTE: u8>(start: NonNull<u8>, len: usize) -> Option<usize> {
    /// Bytes compared at once, which makes this quick even unoptimised.
    const RUN: usize = 256;
    // SAFETY: the caller promises initialised bytes that do not change while they are borrowed.
    let bytes = unsafe { NonNull::slice_from_raw_parts(start, len).as_ref() };
    let clean: &[u8; RUN] = const { &[BYTE; RUN] };
    let mut runs = bytes.chunks(RUN);
    let run = runs.position(|run| *run != clean[..run.len()])?;
    (run * RUN..len).find(|&at| bytes[at] != BYTE)
}
