//! The ledger, and the steps of an item's life that the heap and zones share.

use core::marker::PhantomData;
use core::ptr::NonNull;

use super::entry::{Entry, Facts, Home, State};
use super::failures::Failures;
use super::frame::POISON;
use super::index::{Index, Side};
use super::life::Annex;
use super::quarantine::Queue;
use super::spares::Spares;
use super::{Caller, IfOn, ON};
use crate::core::{Arena, Item, NamedZone, Record};
use crate::platform::inconsistency::Inconsistency;
use crate::platform::lock::{Lock, Suspects};
use crate::platform::{Fault, FaultKind, Platform};

/// A heap's ledger. Nothing points into it, so it may move.
pub(crate) type Ledger = IfOn<Lock<Book>>;

impl Ledger {
    /// An empty one, all zeroes.
    pub(crate) const fn new() -> Self {
        Self([const { Lock::new(Book::new()) }; ON as usize])
    }

    /// Whether one of `who` holds its lock.
    #[inline(always)]
    pub(crate) fn is_held_by(&self, who: Suspects) -> bool {
        self.0.iter().any(|lock| lock.is_held_by(who))
    }
}

/// What the ledger's lock guards, besides the cells of entries and zones' quarantines.
pub(crate) struct Book {
    /// The entries.
    pub(super) index: Index,
    /// The quarantine of the heap's own blocks.
    pub(super) quarantine: Queue,
    /// Items handed out so far.
    pub(super) serial: u64,
    /// Which requests are to fail.
    pub(super) failures: Failures,
    /// How many have, since that was set.
    pub(super) injected: u64,
}

// SAFETY: the entries are the heap's memory, and their cells are used only through this value.
unsafe impl Send for Book {}

impl Book {
    /// No entries, all zeroes.
    const fn new() -> Self {
        Self {
            index: Index::new(),
            quarantine: Queue::new(),
            serial: 0,
            failures: Failures::NONE,
            injected: 0,
        }
    }

    /// The entry of the live item at `address`, if it may be freed to `home`, where all the heap's
    /// blocks count as one home. Otherwise, the fault that such a free would be.
    fn find(&self, home: Home, address: usize) -> Result<NonNull<Entry>, Fault> {
        let fault = |kind| Err(Fault::new(kind, address));
        let (link, framed) = (
            self.index.link(home.key(address))?,
            Home::Large.key(address),
        );
        match Entry::follow(link)?.zip(link.get()) {
            Some((entry, _)) if entry.state.get() != State::Live => fault(FaultKind::DoubleFree),
            Some((entry, _)) if entry.facts.home.record() != home.record() => {
                fault(FaultKind::WrongZone)
            }
            Some((_, place)) => Ok(place),
            // A store may hand out blocks of the heap, so a block at this address proves nothing.
            // Another zone's item there does.
            None if matches!(home, Home::Store(_)) => match self.index.get(framed)? {
                Some(other) if other.facts.home.record().is_some() => fault(FaultKind::WrongZone),
                _ => fault(FaultKind::DoubleFree),
            },
            None => {
                for side in [Side::Below, Side::Above] {
                    if let Some(entry) = self.index.beside(framed, side)?
                        && address.wrapping_sub(entry.facts.start()) < entry.facts.frame.len
                    {
                        let offset = address.wrapping_sub(entry.address()) as isize;
                        return Err(
                            Fault::new(FaultKind::InteriorPointer, address).at_offset(offset)
                        );
                    }
                }
                fault(FaultKind::ForeignPointer)
            }
        }
    }
}

/// An item that has left the quarantine and the ledger. Its receiver frees both parts.
pub(crate) struct Discharged {
    /// Its frame, poisoned if its zone's free items are.
    pub(crate) start: Item,
    /// The block of its entry, if that was apart.
    pub(crate) entry: Option<NonNull<u8>>,
    /// Whose it is.
    pub(crate) home: Home,
    /// Bytes in the frame.
    pub(crate) len: usize,
}

/// The ledger, as the heap or one zone uses it. Every fault is fatal, with no lock held.
pub(crate) struct Clerk<'a, P> {
    /// The ledger.
    ledger: &'a Ledger,
    /// The zone, or [`Home::Large`] for all the heap's blocks.
    pub(crate) home: Home,
    /// Its name.
    name: &'static str,
    /// Where its items' memory is.
    arena: &'a Arena,
    /// The zone's quarantine. The heap's is in the book.
    quarantine: Option<&'a Queue>,
    /// The spare blocks for the zone's entries. The heap keeps none.
    spares: Option<&'a Spares>,
    /// The heap's platform.
    platform: PhantomData<fn() -> P>,
}

impl<P> Clone for Clerk<'_, P> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<P> Copy for Clerk<'_, P> {}

impl Ledger {
    /// The clerk of the heap's blocks, which lie in `arena`.
    pub(crate) fn of_heap<'a, P>(&'a self, arena: &'a Arena) -> Clerk<'a, P> {
        Clerk {
            ledger: self,
            home: Home::Large,
            name: Fault::HEAP,
            arena,
            quarantine: None,
            spares: None,
            platform: PhantomData,
        }
    }

    /// The clerk of `zone`, which is in the same heap.
    pub(crate) fn of_zone<'a, P: Platform>(&'a self, zone: &NamedZone<'a, P>) -> Clerk<'a, P> {
        let record = zone.record;
        let annex = |record: &'a Record| record.callbacks().attachment().downcast_ref::<Annex>();
        Clerk {
            home: if record.has_keg() {
                Home::Keg(record.into())
            } else {
                Home::Store(record.into())
            },
            name: zone.name(),
            quarantine: annex(record).map(|annex| &annex.quarantine),
            spares: annex(record.keg_record()).map(|annex| &annex.spares),
            ..self.of_heap(zone.arena())
        }
    }
}

impl<P: Platform> Clerk<'_, P> {
    /// Runs `work` under the ledger's lock.
    pub(super) fn with_book<T>(&self, work: impl FnOnce(&mut Book) -> T) -> T {
        work(&mut self.ledger.get().lock::<P>())
    }

    /// The value of `result`; a fault goes to the fatal hook. The caller holds no lock.
    pub(crate) fn or_fatal<T>(&self, result: Result<T, Fault>) -> T {
        result.unwrap_or_else(|fault| P::fatal(&fault.in_zone(self.name)))
    }

    /// Runs `work` on the book and this clerk's quarantine, under the lock.
    pub(super) fn with_queue<T>(&self, work: impl FnOnce(&Book, &Queue) -> Result<T, Fault>) -> T {
        let result = self.with_book(|book| work(book, self.quarantine.unwrap_or(&book.quarantine)));
        self.or_fatal(result)
    }

    /// Runs `work` on the zone's spare blocks, under the lock.
    pub(crate) fn with_spares<T: Default>(
        &self,
        work: impl FnOnce(&Spares) -> Result<T, Fault>,
    ) -> T {
        self.with_queue(|_, _| self.spares.map_or_else(|| Ok(T::default()), work))
    }

    /// Writes the entry and red zones of a new item, and lists it.
    ///
    /// # Safety
    ///
    /// As for [`Entry::write`]. The caller leaves `place` to the ledger until the item is freed.
    pub(crate) unsafe fn enter(&self, place: NonNull<u8>, facts: Facts, caller: &Caller) -> Item {
        // SAFETY: the caller makes the promises of `write`, and leaves the entry valid until it is
        // removed, as `insert` asks.
        let entered = unsafe {
            let entry = Entry::write(place, facts, caller);
            self.with_book(|book| {
                entry.as_ref().serial.set(book.serial);
                book.serial += 1;
                book.index.insert(entry)
            })
        };
        self.or_fatal(entered);
        facts.item
    }

    /// Checks that `item`, which may be any pointer, is live, is this clerk's, has `size` bytes if
    /// that is given, and has whole red zones. Leaves it in `state`, and returns its entry and size.
    pub(crate) fn verify(
        &self,
        item: Item,
        size: Option<usize>,
        state: State,
    ) -> (NonNull<Entry>, usize) {
        let address = item.addr().get();
        let found = self.with_book(|book| {
            let place = book.find(self.home, address)?;
            // SAFETY: `find` has checked its seals, and the lock keeps it in the index.
            let entry = unsafe { place.as_ref() };
            if size.is_some_and(|size| size != entry.facts.size) {
                return Err(Fault::new(FaultKind::WrongSize, address));
            }
            entry.check()?;
            entry.state.set(state);
            Ok((place, entry.facts.size))
        });
        self.or_fatal(found.map_err(|fault| match fault.kind {
            // An address in the heap's memory that is in no frame has most likely been freed.
            FaultKind::ForeignPointer if self.arena.contains::<P>(address) => {
                Fault::new(FaultKind::DoubleFree, address)
            }
            _ => fault,
        }))
    }

    /// Verifies `item`, which has a frame, poisons it, and puts it in quarantine.
    ///
    /// # Safety
    ///
    /// If it is a live item of this clerk's, it is not used again.
    pub(crate) unsafe fn hold(&self, item: Item, size: Option<usize>) {
        let (place, _) = self.verify(item, size, State::Freeing);
        // SAFETY: `verify` found the item live, so the caller gives it up. Its state makes any other
        // free fail, so the entry stays in the index, and it is poisoned before `push`.
        unsafe {
            let entry = place.as_ref();
            entry.facts.item.write_bytes(POISON, entry.poison_len());
            self.with_queue(|_, queue| queue.push(place));
        }
    }

    /// Takes the oldest item out of quarantine and the ledger, if `due` says so, and checks it.
    /// `leaving` runs under the lock, as the item leaves.
    pub(crate) fn discharge(
        &self,
        due: &dyn Fn(&Queue) -> bool,
        leaving: &dyn Fn(),
    ) -> Option<Discharged> {
        let place = self.with_queue(|book, queue| {
            let Some((place, key)) = due(queue).then(|| queue.pop()).transpose()?.flatten() else {
                return Ok(None);
            };
            book.index.remove(key)?;
            leaving();
            Ok(Some(place))
        })?;
        // SAFETY: the entry has left the index and the queue, so nobody else can reach it or its
        // frame, which starts `front` bytes before the item. It is not read once poison covers it.
        unsafe {
            self.or_fatal(place.as_ref().check());
            let facts = place.as_ref().facts;
            let start = facts.item.sub(facts.frame.front);
            // A large block goes back to the free ranges, where nothing would check its poison.
            if facts.poisoned && facts.home != Home::Large {
                facts.frame.poison(start);
            }
            Some(Discharged {
                start,
                entry: (!facts.frame.holds_entry()).then_some(place.cast()),
                home: facts.home,
                len: facts.frame.len,
            })
        }
    }

    /// Verifies a store's `item` and takes it out of the ledger. Returns the block of its entry.
    pub(crate) fn strike_off(&self, item: Item) -> NonNull<u8> {
        let (entry, _) = self.verify(item, None, State::Freeing);
        self.with_queue(|book, _| book.index.remove(self.home.key(item.addr().get())));
        entry.cast()
    }

    /// Cuts `block`, which is checked as if it were being freed with `old` bytes, to `new`, fewer.
    ///
    /// # Safety
    ///
    /// If it is a live block, what is cut off is not used again.
    pub(crate) unsafe fn shorten(&self, block: Item, old: usize, new: usize) {
        let (entry, _) = self.verify(block, Some(old), State::Live);
        // SAFETY: `verify` found the block live, `with_book` holds the lock, and the caller gives up
        // the tail.
        self.with_book(|_| unsafe { Entry::shorten(entry, new) });
    }

    /// The items from `home` in this clerk's quarantine, and the bytes in their frames.
    pub(crate) fn held(&self, home: Home) -> (usize, usize) {
        self.with_queue(|_, queue| Ok(queue.tally(home)))
    }

    /// Checks the entry and red zones of every item, and the poison of those in quarantine.
    pub(crate) fn check(&self) -> Result<(), Inconsistency> {
        let mut cursor = Some(0);
        while let Some(key) = cursor {
            let next = self.with_book(|book| {
                let entry = book.index.beside(key, Side::Above)?;
                entry
                    .map(|entry| entry.check().map(|()| entry.key()))
                    .transpose()
            });
            cursor = next.map_err(|fault| {
                let address = fault.address.wrapping_add_signed(fault.offset.unwrap_or(0));
                Inconsistency::new(fault.kind.words(), address).in_zone(fault.zone)
            })?;
        }
        Ok(())
    }
}
