//! What the ledger knows about one item and about one zone, and the index and queues of entries.

use core::alloc::Layout;
use core::cell::Cell;
use core::mem::offset_of;
use core::ptr::NonNull;

use super::caller::Caller;
use super::frame::{ENTRY_SIZE, Frame, POISON, RED, first_other};
use crate::core::arena::Item;
use crate::core::region::padded;
use crate::platform::{Fault, FaultKind, Platform};

/// The layout of the block for an entry that is apart from its item.
pub(crate) const ENTRY: Layout = Layout::new::<[u64; padded(ENTRY_SIZE) / 8]>();
const _: () = assert!(size_of::<Entry>() <= ENTRY_SIZE);

/// The most items in a quarantine.
pub(crate) const QUARANTINE: usize = 256;
/// The most bytes in one.
const QUARANTINE_BYTES: usize = 16 << 20;
/// It takes at most this part of the memory that is still to be had.
const QUARANTINE_PART: usize = 16;
/// No more of a heap's block than this is poisoned, so that freeing does not touch unused pages.
const MOST_POISON: usize = 1 << 20;

/// What the feature keeps in a named zone's record, which outlives the zone's items.
pub(crate) struct Account {
    /// The zone's name.
    pub(crate) name: &'static str,
    /// The shape of its frames.
    pub(crate) frame: Frame,
    /// The size of its keg's items, which a secondary zone's may fall short of.
    pub(crate) keg_size: usize,
    /// Whether its free items are poisoned.
    pub(crate) is_poisoned: bool,
    /// Whether it is a secondary zone whose primary's free items are.
    pub(crate) imports_poison: bool,
    /// Its freed items, which wait before they may be used again.
    pub(crate) quarantine: Queue,
    /// Unused entries, if those of its items are apart. A reserve promises items when the heap is
    /// full, so it needs their entries too. A secondary zone uses its primary's.
    pub(crate) spares: Queue,
}

impl Account {
    /// Has `init` build the item in the frame at `start`, which is joining the zone, and says
    /// whether that worked.
    ///
    /// # Safety
    ///
    /// The frame is the caller's, and is as the keg or the primary keeps it.
    pub(crate) unsafe fn import<P: Platform>(
        &self,
        start: Item,
        init: impl FnOnce(Item) -> bool,
    ) -> bool {
        // SAFETY: the caller has the frame to itself, and the item lies `front` bytes into it. A
        // cache zone's item is at offset 0 and is never poisoned, so it is not touched.
        unsafe {
            if self.imports_poison {
                self.frame.check_poison::<P>(start, self.name);
            }
            let is_built = init(start.add(self.frame.front));
            if self.is_poisoned || (self.imports_poison && !is_built) {
                self.frame.poison(start);
            }
            is_built
        }
    }

    /// Undoes [`Account::import`], with `fini`.
    ///
    /// # Safety
    ///
    /// The frame is the caller's, and is a free one of this zone.
    pub(crate) unsafe fn release<P: Platform>(&self, start: Item, fini: impl FnOnce(Item)) {
        // SAFETY: as in `import`. With `is_poisoned`, that and every free have poisoned the frame.
        unsafe {
            if self.is_poisoned {
                self.frame.check_poison::<P>(start, self.name);
            }
            fini(start.add(self.frame.front));
            if self.imports_poison {
                self.frame.poison(start);
            }
        }
    }

    /// Whether it is a cache zone, whose items have no frames.
    pub(crate) fn is_cache(&self) -> bool {
        self.frame.len == 0
    }
}

/// The key in the index of the item of `zone` at `address`. A store may hand out any number as an
/// item, even one that another zone has out, so a cache zone's keys also have its own address.
pub(super) fn key(address: usize, zone: Option<&Account>) -> u128 {
    let cache = zone.filter(|zone| zone.is_cache());
    let cache = cache.map_or(0, |zone| core::ptr::from_ref(zone).addr());
    ((address as u128) << usize::BITS | cache as u128) << (128 - 2 * usize::BITS)
}

/// How far along an item is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    /// In use.
    Live,
    /// A free has verified it and is poisoning it, with no lock held.
    Freeing,
    /// In quarantine.
    Held,
}

/// A link to an entry, used under the ledger's lock.
type Link = Cell<Option<NonNull<Entry>>>;

/// The ledger's record of one item. Its first and last words are *seals*, so an overrun from either
/// side breaks one before it reaches a pointer. Its cells are written under the ledger's lock.
#[repr(C)]
pub(crate) struct Entry {
    first_seal: usize,
    /// Its subtrees in the index.
    children: [Link; 2],
    /// The next newer entry in its queue.
    next: Link,
    /// The item, with its region's provenance.
    pub(super) item: Item,
    /// The bytes that may be used.
    pub(super) size: Cell<usize>,
    pub(super) frame: Frame,
    /// Its zone, unless it is one of the heap's blocks.
    zone: Option<NonNull<Account>>,
    /// The number of items that the heap handed out before it.
    pub(super) serial: Cell<u64>,
    pub(super) caller: Caller,
    pub(super) state: Cell<State>,
    last_seal: usize,
}

impl Entry {
    /// What both seals of the entry at `place` for `item` hold.
    fn seal(place: usize, item: usize) -> usize {
        !place.rotate_left(usize::BITS / 2) ^ item
    }

    /// Writes the entry of a live `item` of `size` bytes at `place`, and fills its red zones.
    ///
    /// # Safety
    ///
    /// The item lies in a `frame` that nobody else is using. `place` is the start of that if it holds
    /// the entry, or else an unused block of [`ENTRY`]. `zone` outlives the item.
    pub(super) unsafe fn write(
        place: NonNull<u8>,
        (item, size, frame): (Item, usize, Frame),
        zone: Option<&Account>,
        caller: &Caller,
    ) -> NonNull<Self> {
        let seal = Self::seal(place.addr().get(), item.addr().get());
        let place = place.cast();
        // SAFETY: the caller has to itself both `place`, which fits an entry, and the frame, which
        // the red zones lie in. A store's item has none, and is not touched.
        unsafe {
            place.write(Self {
                first_seal: seal,
                children: [const { Cell::new(None) }; 2],
                next: Cell::new(None),
                item,
                size: Cell::new(size),
                frame,
                zone: zone.map(NonNull::from),
                serial: Cell::new(0),
                caller: *caller,
                state: Cell::new(State::Live),
                last_seal: seal,
            });
            for (_, offset, len) in place.as_ref().red_zones() {
                item.offset(offset).write_bytes(RED, len);
            }
        }
        place
    }

    /// The entry behind `link`, if its seals are whole.
    fn follow(link: &Link) -> Result<Option<&Self>, Fault> {
        let Some(place) = link.get() else {
            return Ok(None);
        };
        let entry = place.as_ptr();
        // SAFETY: an entry is unlinked before its memory is freed. These fields are read as plain
        // numbers, which are valid whatever an overrun has written.
        let (first, item, frame, last) = unsafe {
            let item = (&raw const (*entry).item).cast::<*mut u8>().read().addr();
            (
                (*entry).first_seal,
                item,
                (*entry).frame,
                (*entry).last_seal,
            )
        };
        let seal = Self::seal(entry.addr(), item);
        let damage = entry.addr() + offset_of!(Self, last_seal);
        if first != seal {
            Err(Fault::new(FaultKind::Corruption, entry.addr()))
        } else if last == seal {
            // SAFETY: a linked entry is alive, and whole seals show that no overrun has reached it.
            Ok(Some(unsafe { place.as_ref() }))
        } else if frame.holds_entry() {
            let offset = damage.wrapping_sub(item) as isize;
            Err(Fault::new(FaultKind::Underflow, item).at_offset(offset))
        } else {
            Err(Fault::new(FaultKind::Corruption, damage))
        }
    }

    /// The item's address.
    pub(super) fn address(&self) -> usize {
        self.item.addr().get()
    }

    /// Its key in the index.
    pub(super) fn key(&self) -> u128 {
        key(self.address(), self.zone())
    }

    /// The item's zone, unless it is the heap's.
    pub(super) fn zone(&self) -> Option<&Account> {
        // SAFETY: `write` requires the account to outlive the item. A spare entry has no item, and is
        // not asked.
        self.zone.map(|zone| unsafe { zone.as_ref() })
    }

    /// The name of that zone.
    pub(super) fn zone_name(&self) -> &'static str {
        self.zone().map_or(Fault::HEAP, |zone| zone.name)
    }

    /// The red zones: the fault that a write to each is, its offset from the item, and its length.
    /// Either may be empty.
    fn red_zones(&self) -> [(FaultKind, isize, usize); 2] {
        let Frame { front, len } = self.frame;
        let end = match self.zone() {
            Some(zone) if zone.is_cache() => 0,
            // The bytes between a secondary's end and its primary's may hold the primary's state.
            Some(zone) if !zone.imports_poison => zone.keg_size,
            _ => self.size.get(),
        };
        let before = front.saturating_sub(size_of::<Self>());
        [
            (FaultKind::Underflow, -(before as isize), before),
            (FaultKind::Overflow, end as isize, len - front - end),
        ]
    }

    /// The bytes of the item that are poisoned in quarantine.
    pub(super) fn poison_len(&self) -> usize {
        match self.zone() {
            None => self.size.get().min(MOST_POISON),
            Some(zone) if zone.is_poisoned => self.size.get(),
            Some(_) => 0,
        }
    }

    /// Checks the red zones, and the poison of an item in quarantine. The caller holds the
    /// ledger's lock, or is the only one who can reach the entry.
    pub(super) fn check(&self) -> Result<(), Fault> {
        let is_held = self.state.get() == State::Held;
        let fault = |kind, offset| {
            let fault = Fault::new(kind, self.address()).at_offset(offset);
            Err(fault.in_zone(self.zone_name()))
        };
        for (kind, offset, len) in self.red_zones() {
            // SAFETY: `write` initialised the red zones, and the item's owner may not write there.
            match unsafe { first_other::<RED>(self.item.offset(offset), len) } {
                Some(at) if is_held => fault(FaultKind::WriteAfterFree, offset + at as isize)?,
                Some(at) => fault(kind, offset + at as isize)?,
                None => {}
            }
        }
        let poisoned = if is_held { self.poison_len() } else { 0 };
        // SAFETY: the free poisoned that much, and its caller promised not to use the item again.
        let changed = unsafe { first_other::<POISON>(self.item, poisoned) };
        changed.map_or(Ok(()), |at| fault(FaultKind::WriteAfterFree, at as isize))
    }
}

/// Every live and quarantined item's entry, in a digital search tree. A walk that meets a broken seal
/// returns the fault.
///
/// The bits of a key, from the top, lead to it, and it may lie anywhere on that path. So the tree
/// needs no memory of its own and no balancing, and is never deeper than a key is long.
pub(super) struct Index(Link);

/// The child that `bits` lead to next.
fn next_bit(bits: &mut u128) -> usize {
    *bits = bits.rotate_left(1);
    (*bits & 1) as usize
}

impl Index {
    /// No entries, all zeroes.
    pub(super) const fn new() -> Self {
        Self(Cell::new(None))
    }

    /// The link to the entry with `key`, whose seals are whole, or the empty one where it belongs.
    pub(super) fn link(&self, key: u128) -> Result<&Link, Fault> {
        let (mut link, mut bits) = (&self.0, key);
        while let Some(entry) = Entry::follow(link)?.filter(|entry| entry.key() != key) {
            link = &entry.children[next_bit(&mut bits)];
        }
        Ok(link)
    }

    /// The entry with `key`.
    pub(super) fn get(&self, key: u128) -> Result<Option<&Entry>, Fault> {
        Entry::follow(self.link(key)?)
    }

    /// Removes the entry with `key`. A leaf below it takes its place, which is on that leaf's path too.
    pub(super) fn remove(&self, key: u128) -> Result<(), Fault> {
        let link = self.link(key)?;
        let Some(removed) = Entry::follow(link)? else {
            return Ok(());
        };
        let (mut last_link, mut leaf) = (link, removed);
        while let Some(child) = leaf.children.iter().find(|child| child.get().is_some()) {
            (last_link, leaf) = (child, Entry::follow(child)?.unwrap_or(leaf));
        }
        let heir = last_link.take();
        if !core::ptr::eq(leaf, removed) {
            leaf.children[0].set(removed.children[0].get());
            leaf.children[1].set(removed.children[1].get());
            link.set(heir);
        }
        Ok(())
    }

    /// The entry with the least key above `key`.
    pub(super) fn above(&self, key: u128) -> Result<Option<&Entry>, Fault> {
        let mut best: Option<&Entry> = None;
        let mut consider = |entry| {
            let found = Entry::key(entry);
            if key < found && best.is_none_or(|best| found < best.key()) {
                best = Some(entry);
            }
        };
        // The answer is on the path to `key`, or else on the lowest path through the last subtree of
        // higher keys that it passes.
        let (mut next, mut passed, mut bits) = (Entry::follow(&self.0)?, None, key);
        while let Some(entry) = next {
            consider(entry);
            let bit = next_bit(&mut bits);
            if bit == 0 {
                passed = Entry::follow(&entry.children[1])?.or(passed);
            }
            next = Entry::follow(&entry.children[bit])?;
        }
        while let Some(entry) = passed {
            consider(entry);
            passed = Entry::follow(&entry.children[0])?.or(Entry::follow(&entry.children[1])?);
        }
        Ok(best)
    }
}

/// Entries, oldest first. It is used under the ledger's lock, or by the last user of its zone.
pub(crate) struct Queue {
    first: Link,
    last: Link,
    len: Cell<usize>,
    /// The bytes in their frames.
    bytes: Cell<usize>,
}

impl Queue {
    /// No entries, all zeroes.
    pub(crate) const fn new() -> Self {
        Self {
            first: Cell::new(None),
            last: Cell::new(None),
            len: Cell::new(0),
            bytes: Cell::new(0),
        }
    }

    /// How many entries it has.
    pub(crate) fn len(&self) -> usize {
        self.len.get()
    }

    /// Whether it is too long for the quarantine of a heap with this much `room`. One item never is.
    pub(crate) fn is_over(&self, room: usize) -> bool {
        let most_bytes = QUARANTINE_BYTES.min(room / QUARANTINE_PART);
        self.len() > QUARANTINE || (self.len() > 1 && self.bytes.get() > most_bytes)
    }

    /// Adds the entry at `place`.
    ///
    /// # Safety
    ///
    /// It is in no queue, and stays valid until it is popped.
    pub(super) unsafe fn push(&self, place: NonNull<Entry>) -> Result<(), Fault> {
        let end = Entry::follow(&self.last)?.map_or(&self.first, |last| &last.next);
        end.set(Some(place));
        self.last.set(Some(place));
        // SAFETY: the caller promises a valid entry.
        let entry = unsafe { place.as_ref() };
        self.len.update(|len| len + 1);
        self.bytes.update(|bytes| bytes + entry.frame.len);
        Ok(())
    }

    /// Takes out the oldest entry, whose seals are whole.
    pub(crate) fn pop(&self) -> Result<Option<NonNull<Entry>>, Fault> {
        let Some(entry) = Entry::follow(&self.first)? else {
            return Ok(None);
        };
        if entry.next.get().is_none() {
            self.last.set(None);
        }
        self.len.update(|len| len - 1);
        self.bytes.update(|bytes| bytes - entry.frame.len);
        Ok(self.first.replace(entry.next.take()))
    }

    /// The lengths of its frames, up to the first damaged entry.
    pub(crate) fn frames(&self) -> impl Iterator<Item = usize> {
        let follow = |link| Entry::follow(link).ok().flatten();
        core::iter::successors(follow(&self.first), move |entry| follow(&entry.next))
            .map(|entry| entry.frame.len)
    }
}
