//! What the ledger knows about one block or item.

use core::cell::Cell;
use core::mem::offset_of;
use core::ptr::NonNull;

use super::frame::{Frame, POISON, RED, first_other};
use crate::extent::padded;
use crate::keg::Item;
use crate::platform::{Fault, FaultKind};
use crate::size_class::SizeClass;
use crate::zone::Record;

/// No more of a freed block than this is poisoned, so that freeing does not touch unused pages.
const MOST_POISON: usize = 1 << 20;

/// A link to an entry, used under the ledger's lock.
pub(super) type Link = Cell<Option<NonNull<Entry>>>;

/// Who an item belongs to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Home {
    /// The heap: its frame is an item of this class.
    Class(SizeClass),
    /// The heap: its frame is a block of its own.
    Large,
    /// A zone with a keg. A record lives as long as any of its items.
    Keg(NonNull<Record>),
    /// A cache zone, likewise. The item has no frame.
    Store(NonNull<Record>),
}

// SAFETY: it only names a record, which every CPU that uses the zone shares already.
unsafe impl Send for Home {}
// SAFETY: likewise.
unsafe impl Sync for Home {}

impl Home {
    /// The zone's record, unless it is the heap's.
    pub(super) fn record(self) -> Option<NonNull<Record>> {
        match self {
            Self::Class(_) | Self::Large => None,
            Self::Keg(record) | Self::Store(record) => Some(record),
        }
    }

    /// The key of `address` in the index. A store's items may equal anything, so each cache zone
    /// has keys of its own.
    pub(super) fn key(self, address: usize) -> u128 {
        let store = match self {
            Self::Store(record) => record.addr().get(),
            _ => 0,
        };
        ((address as u128) << usize::BITS | store as u128) << (128 - 2 * usize::BITS)
    }
}

/// How far along an item is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum State {
    /// In use.
    Live,
    /// Being freed, by a caller who has its bytes.
    Freeing,
    /// In quarantine.
    Held,
}

/// What does not change while an item is in the ledger.
#[derive(Clone, Copy)]
pub(crate) struct Facts {
    /// The item, with its region's provenance.
    pub(crate) item: Item,
    /// Whose it is.
    pub(crate) home: Home,
    /// The bytes that may be used.
    pub(crate) size: usize,
    /// Bytes in its frame, if it has one.
    pub(crate) len: usize,
    /// Whether it is poisoned while it is free.
    pub(crate) poisoned: bool,
}

/// The size of the block for the entry of a store's item.
pub(crate) const ENTRY_SIZE: usize = padded(size_of::<Entry>());

/// The start of a frame. An overrun from either side breaks a seal before anything else.
#[repr(C)]
pub(crate) struct Entry {
    /// See [`Entry::seal`].
    first_seal: usize,
    /// Its subtrees in the index.
    pub(super) children: [Link; 2],
    /// The next newer entry in its quarantine.
    pub(super) next: Link,
    /// The item.
    pub(super) facts: Facts,
    /// The number of items that the heap handed out before it.
    pub(super) serial: Cell<u64>,
    /// How far along it is.
    pub(super) state: Cell<State>,
    /// See [`Entry::seal`].
    last_seal: usize,
}

impl Entry {
    /// What both seals of the entry at `place` for `item` hold.
    fn seal(place: NonNull<Self>, item: usize) -> usize {
        !place.addr().get().rotate_left(usize::BITS / 2) ^ item
    }

    /// Writes the entry of a live item at `place`, and fills the red zones if it has a frame.
    ///
    /// # Safety
    ///
    /// `place` is the caller's: the item's frame, or for a store's item a block for an entry.
    pub(super) unsafe fn write(place: NonNull<u8>, facts: Facts) -> NonNull<Self> {
        let seal = Self::seal(place.cast(), facts.item.addr().get());
        // SAFETY: by the caller's promise.
        unsafe {
            place.cast().write(Self {
                first_seal: seal,
                children: [const { Cell::new(None) }; 2],
                next: Cell::new(None),
                facts,
                serial: Cell::new(0),
                state: Cell::new(State::Live),
                last_seal: seal,
            });
            for (_, offset, len) in place.cast::<Self>().as_ref().red_zones() {
                facts.item.offset(offset).write_bytes(RED, len);
            }
        }
        place.cast()
    }

    /// Makes the item of the entry at `place` `size` bytes long, which is no more than it has.
    ///
    /// # Safety
    ///
    /// The entry is a live block's, and the ledger's lock is held. What is cut off is not used again.
    pub(super) unsafe fn shorten(place: NonNull<Self>, size: usize) {
        // SAFETY: the lock keeps other users of the entry out, and the caller gives up the tail.
        unsafe {
            let facts = &mut (*place.as_ptr()).facts;
            facts.item.add(size).write_bytes(RED, facts.size - size);
            facts.size = size;
        }
    }

    /// The entry behind `link`, if its seals are whole.
    pub(super) fn follow(link: &Link) -> Result<Option<&Self>, Fault> {
        let Some(place) = link.get() else {
            return Ok(None);
        };
        let entry = place.as_ptr();
        // SAFETY: a linked entry is alive, and any bytes are good numbers.
        let (first, item, last) = unsafe {
            let item = (&raw const (*entry).facts.item).cast::<*mut u8>().read();
            ((*entry).first_seal, item.addr(), (*entry).last_seal)
        };
        let seal = Self::seal(place, item);
        if first != seal {
            Err(Fault::new(FaultKind::Corruption, entry.addr()))
        } else if last != seal {
            let offset = (entry.addr() + offset_of!(Self, last_seal)).wrapping_sub(item);
            Err(Fault::new(FaultKind::Underflow, item).at_offset(offset as isize))
        } else {
            // SAFETY: it is alive, and nothing has run over it.
            Ok(Some(unsafe { place.as_ref() }))
        }
    }

    /// The item's address.
    pub(super) fn address(&self) -> usize {
        self.facts.item.addr().get()
    }

    /// Its key in the index.
    pub(super) fn key(&self) -> u128 {
        self.facts.home.key(self.address())
    }

    /// The name of the item's zone.
    pub(super) fn zone(&self) -> &'static str {
        // SAFETY: a record lives as long as any of its items.
        let name = |record: NonNull<Record>| unsafe { record.as_ref() }.config.name;
        self.facts.home.record().map_or(Fault::HEAP, name)
    }

    /// The frame that it starts, unless the item is a store's.
    pub(super) fn frame(&self) -> Option<Frame> {
        (!matches!(self.facts.home, Home::Store(_))).then(|| Frame {
            front: self.address() - (&raw const *self).addr(),
            len: self.facts.len,
        })
    }

    /// The red zones: what a write to each is, its offset from the item, and its length.
    fn red_zones(&self) -> impl Iterator<Item = (FaultKind, isize, usize)> {
        // SAFETY: a record lives as long as any of its items.
        let keg = self
            .facts
            .home
            .record()
            .map(|record| unsafe { record.as_ref() }.keg_record());
        // What lies behind a smaller secondary zone's item may be its primary's state.
        let kept = keg.filter(|keg| !keg.is_poisoned());
        let size = kept.map_or(self.facts.size, |keg| keg.config.size);
        self.frame()
            .into_iter()
            .flat_map(move |Frame { front, len }| {
                let before = front - size_of::<Self>();
                [
                    (FaultKind::Underflow, -(before as isize), before),
                    (FaultKind::Overflow, size as isize, len - front - size),
                ]
            })
    }

    /// The bytes of the item that are poisoned in quarantine.
    pub(super) fn poison_len(&self) -> usize {
        match self.facts.home {
            _ if !self.facts.poisoned => 0,
            Home::Large => self.facts.size.min(MOST_POISON),
            _ => self.facts.size,
        }
    }

    /// Checks the red zones, and the poison of an item in quarantine. The caller holds the
    /// ledger's lock, or is the one who is freeing the item.
    pub(super) fn check(&self) -> Result<(), Fault> {
        let (item, held) = (self.facts.item, self.state.get() == State::Held);
        let fault = |kind, offset| {
            let kind = if held {
                FaultKind::WriteAfterFree
            } else {
                kind
            };
            Err(Fault::new(kind, self.address())
                .in_zone(self.zone())
                .at_offset(offset))
        };
        for (kind, offset, len) in self.red_zones() {
            // SAFETY: `write` filled the red zones, and only a bug writes to them.
            if let Some(at) = unsafe { first_other::<RED>(item.offset(offset), len) } {
                return fault(kind, offset + at as isize);
            }
        }
        // SAFETY: that much was poisoned before the item was held, and only a bug writes to it.
        match held.then(|| unsafe { first_other::<POISON>(item, self.poison_len()) }) {
            Some(Some(at)) => fault(FaultKind::WriteAfterFree, at as isize),
            _ => Ok(()),
        }
    }
}
