//! What the ledger knows about one block or item.

use core::alloc::Layout;
use core::cell::Cell;
use core::mem::offset_of;
use core::ptr::NonNull;

use super::Caller;
use super::frame::{Frame, POISON, RED, first_other};
use crate::core::size_class::SizeClass;
use crate::core::{Item, Record, padded};
use crate::platform::{Fault, FaultKind};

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
    /// A cache zone, whose record lives as long too. The item has no frame.
    Store(NonNull<Record>),
}

// SAFETY: it only points to a record, which is made to be shared by every CPU that uses its zone.
unsafe impl Send for Home {}
// SAFETY: a shared `Home` gives only copies of that same pointer.
unsafe impl Sync for Home {}

impl Home {
    /// The zone's record, unless it is the heap's.
    pub(super) fn record(self) -> Option<NonNull<Record>> {
        match self {
            Self::Class(_) | Self::Large => None,
            Self::Keg(record) | Self::Store(record) => Some(record),
        }
    }

    /// The key of `address` in the index: the address, then a cache zone's record or 0. A store may
    /// hand out any number as an item, even one that another zone has out, so its keys must differ.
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
    /// A free has verified it and is poisoning it, with no lock held.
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
    /// The shape of its frame.
    pub(crate) frame: Frame,
    /// Whether it is poisoned while it is free.
    pub(crate) poisoned: bool,
}

impl Facts {
    /// The address of the frame.
    pub(super) fn start(&self) -> usize {
        self.item.addr().get() - self.frame.front
    }
}

/// The size of the block for an entry that is apart from its item.
pub(crate) const ENTRY_SIZE: usize = padded(size_of::<Entry>());
/// The layout of that block.
pub(crate) const ENTRY_LAYOUT: Layout = Layout::new::<[u64; ENTRY_SIZE / 8]>();

/// The ledger's record of one item. Its first and last words are *seals*, so an overrun from either
/// side breaks one before it reaches a pointer.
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
    /// Who asked for it.
    pub(super) caller: Caller,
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
    /// `facts` are true, and nobody else is using the item's frame. `place` is the start of that
    /// frame if it holds the entry, or else a block of [`ENTRY_LAYOUT`] that nobody else is using.
    pub(super) unsafe fn write(place: NonNull<u8>, facts: Facts, caller: &Caller) -> NonNull<Self> {
        let seal = Self::seal(place.cast(), facts.item.addr().get());
        // SAFETY: the caller has to itself both `place`, which fits an entry, and the frame, which
        // the red zones lie in. A store's item has none, and is not touched.
        unsafe {
            place.cast().write(Self {
                first_seal: seal,
                children: [const { Cell::new(None) }; 2],
                next: Cell::new(None),
                facts,
                serial: Cell::new(0),
                caller: *caller,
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
        // SAFETY: an entry is unlinked before its memory is freed. These fields are read as plain
        // numbers, which are valid whatever an overrun has written.
        let (first, item, frame, last) = unsafe {
            let item = (&raw const (*entry).facts.item).cast::<*mut u8>().read();
            let frame = (*entry).facts.frame;
            ((*entry).first_seal, item.addr(), frame, (*entry).last_seal)
        };
        let seal = Self::seal(place, item);
        if first != seal {
            Err(Fault::new(FaultKind::Corruption, entry.addr()))
        } else if last != seal {
            let damage = entry.addr() + offset_of!(Self, last_seal);
            Err(if frame.holds_entry() {
                Fault::new(FaultKind::Underflow, item).at_offset(damage.wrapping_sub(item) as isize)
            } else {
                Fault::new(FaultKind::Corruption, damage)
            })
        } else {
            // SAFETY: a linked entry is alive, and whole seals show that no overrun has reached it.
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
        self.record()
            .map_or(Fault::HEAP, |record| record.config.name)
    }

    /// The record of the item's zone, unless it is the heap's.
    fn record(&self) -> Option<&Record> {
        // SAFETY: a zone's record is not freed while the ledger has any of its items.
        (self.facts.home.record()).map(|record| unsafe { record.as_ref() })
    }

    /// The red zones: the fault that a write to each is, its offset from the item, and its length.
    /// Either may be empty.
    fn red_zones(&self) -> [(FaultKind, isize, usize); 2] {
        let Frame { front, len } = self.facts.frame;
        // A secondary zone's item may be shorter than its primary's. If the primary's items keep
        // state, the bytes between the two ends hold some of it, and the red zone starts after them.
        let end = match self.record().map(Record::keg_record) {
            _ if len == 0 => 0,
            Some(keg) if !keg.is_poisoned() => keg.config.size,
            _ => self.facts.size,
        };
        let before = front.saturating_sub(size_of::<Self>());
        [
            (FaultKind::Underflow, -(before as isize), before),
            (FaultKind::Overflow, end as isize, len - front - end),
        ]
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
            // SAFETY: `write` initialised the red zones, and the item's owner may not write there.
            if let Some(at) = unsafe { first_other::<RED>(item.offset(offset), len) } {
                return fault(kind, offset + at as isize);
            }
        }
        // SAFETY: `Clerk::hold` poisoned that much, and its caller promised not to use the item again.
        match held.then(|| unsafe { first_other::<POISON>(item, self.poison_len()) }) {
            Some(Some(at)) => fault(FaultKind::WriteAfterFree, at as isize),
            _ => Ok(()),
        }
    }
}
