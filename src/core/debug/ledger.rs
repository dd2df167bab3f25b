//! The ledger, and the steps of an item's life: it is entered, verified, held and discharged.

use core::marker::PhantomData;
use core::ptr::{self, NonNull};

use super::caller::Caller;
use super::entry::{Account, ENTRY, Entry, Index, Queue, State, key};
use super::failures::Failures;
use super::frame::{Frame, POISON, RED};
use super::{IfOn, ON};
use crate::core::arena::{Arena, Item};
use crate::core::size_class::MAX_SIZE;
use crate::platform::inconsistency::Inconsistency;
use crate::platform::lock::{Lock, Suspects};
use crate::platform::{Fault, FaultKind, Platform};

/// A heap's ledger. Nothing points into it, so it may move.
pub(crate) type Ledger = IfOn<Lock<Book>>;

/// What the ledger's lock guards, besides the cells of entries and of zones' queues.
pub(crate) struct Book {
    pub(super) index: Index,
    /// That of the heap's own blocks.
    quarantine: Queue,
    /// Items handed out so far.
    pub(super) serial: u64,
    /// Which requests are to fail.
    failures: Failures,
    /// How many have, since that was set.
    injected: u64,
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

    /// The fault that a free to `zone` is, if no entry has the key of `address`.
    fn blame(&self, address: usize, zone: Option<&Account>) -> Result<Fault, Fault> {
        if zone.is_some_and(Account::is_cache) {
            // A store may hand out blocks of the heap, so a block at this address proves nothing.
            // Another zone's item there does.
            let kind = match self.index.get(key(address, None))?.and_then(Entry::zone) {
                Some(_) => FaultKind::WrongZone,
                None => FaultKind::DoubleFree,
            };
            return Ok(Fault::new(kind, address));
        }
        // The fault is fatal, so there is time to look at every frame.
        let mut cursor = 0;
        while let Some(entry) = self.index.above(cursor)? {
            let offset = address.wrapping_sub(entry.address());
            if offset.wrapping_add(entry.frame.front) < entry.frame.len {
                let fault = Fault::new(FaultKind::InteriorPointer, address);
                return Ok(fault.at_offset(offset as isize));
            }
            cursor = entry.key();
        }
        Ok(Fault::new(FaultKind::ForeignPointer, address))
    }
}

impl Ledger {
    /// An empty one, all zeroes.
    pub(crate) const fn new() -> Self {
        Self([const { Lock::new(Book::new()) }; ON as usize])
    }

    /// Whether one of `who` holds its lock.
    #[inline]
    pub(crate) fn is_held_by(&self, who: Suspects) -> bool {
        self.0.iter().any(|lock| lock.is_held_by(who))
    }

    /// Follows `plan` from now on, and returns how many requests the last plan failed.
    pub(crate) fn inject_failures<P: Platform>(&self, plan: Failures) -> u64 {
        let mut book = self.lock::<P>();
        book.failures = plan;
        core::mem::take(&mut book.injected)
    }

    /// Checks the entry and red zones of every item, and the poison of those in quarantine.
    pub(crate) fn check<P: Platform>(&self) -> Result<(), Inconsistency> {
        let check_next = |key| match self.lock::<P>().index.above(key)? {
            Some(entry) => entry.check().map(|()| Some(entry.key())),
            None => Ok(None),
        };
        let mut cursor = Some(0);
        while let Some(key) = cursor {
            cursor = check_next(key).map_err(|fault: Fault| {
                let address = fault.address.wrapping_add_signed(fault.offset.unwrap_or(0));
                Inconsistency::new(fault.kind.words(), address).in_zone(fault.zone)
            })?;
        }
        Ok(())
    }
}

/// The ledger, as the heap or one zone uses it. Every fault is fatal, with no lock held.
pub(crate) struct Checker<'a, P> {
    pub(crate) ledger: &'a Ledger,
    /// The zone, unless it checks the heap's blocks.
    pub(crate) zone: Option<&'a Account>,
    /// Where the frames are. If there are no `spares`, so are the entries that are apart.
    pub(crate) arena: &'a Arena,
    /// The spare entries of the zone's keg, if it has a keg.
    pub(crate) spares: Option<&'a Queue>,
    pub(crate) platform: PhantomData<P>,
}

impl<P: Platform> Checker<'_, P> {
    /// The name of its zone.
    fn name(&self) -> &'static str {
        self.zone.map_or(Fault::HEAP, |zone| zone.name)
    }

    /// The value of `result`; a fault goes to the fatal hook. The caller holds no lock.
    fn or_fatal<T>(&self, result: Result<T, Fault>) -> T {
        result.unwrap_or_else(|fault| P::fatal(&fault.in_zone(self.name())))
    }

    /// Runs `work` on the book and the quarantine, under the lock.
    pub(crate) fn locked<T>(&self, work: impl FnOnce(&Book, &Queue) -> Result<T, Fault>) -> T {
        let book = self.ledger.lock::<P>();
        let quarantine = self.zone.map_or(&book.quarantine, |zone| &zone.quarantine);
        let result = work(&book, quarantine);
        drop(book);
        self.or_fatal(result)
    }

    /// Counts a request, and says whether it is to fail.
    pub(crate) fn is_doomed(&self) -> bool {
        let mut book = self.ledger.lock::<P>();
        let is_doomed = book.failures.strikes(self.name());
        book.injected += u64::from(is_doomed);
        is_doomed
    }

    /// Whether a free `frame` is poisoned. A large block's goes back to the free ranges instead.
    fn poisons(&self, frame: Frame) -> bool {
        (self.zone).map_or(frame.len <= MAX_SIZE, |zone| zone.is_poisoned)
    }

    /// Checks the poison of the `frame` at `start`, and makes it that of a live item of `size` bytes,
    /// which is returned.
    ///
    /// # Safety
    ///
    /// The frame has just been allocated from the zone or the heap. So has a block of [`ENTRY`] that
    /// is `apart`, unless the frame holds the entry. Both are left to the ledger until the free.
    pub(crate) unsafe fn enter(
        &self,
        (start, apart): (Item, Option<Item>),
        (size, frame): (usize, Frame),
        caller: &Caller,
    ) -> Item {
        // SAFETY: the caller gives up the frame, which was free, and the entry's place. A zone's
        // record, and so its account, stays while it has live items.
        let (item, place, entry) = unsafe {
            if self.poisons(frame) {
                frame.check_poison::<P>(start, self.name());
            }
            let (item, place) = (start.add(frame.front), apart.unwrap_or(start));
            let place = Entry::write(place, (item, size, frame), self.zone, caller);
            (item, place, place.as_ref())
        };
        let mut book = self.ledger.lock::<P>();
        entry.serial.set(book.serial);
        book.serial += 1;
        let listed = book.index.link(entry.key()).and_then(|link| {
            if link.get().is_some() {
                // A store has handed one item out twice.
                return Err(Fault::new(FaultKind::DoubleFree, entry.address()));
            }
            link.set(Some(place));
            Ok(item)
        });
        drop(book);
        self.or_fatal(listed)
    }

    /// Checks that `item`, which may be any pointer, is a live one of the zone, has `size` bytes if
    /// that is given, and has whole red zones. Then runs `work` on its entry, under the lock.
    fn verify<T>(&self, item: Item, size: Option<usize>, work: impl FnOnce(&Entry) -> T) -> T {
        let (address, zone) = (item.addr().get(), self.zone.map(ptr::from_ref));
        self.locked(|book, _| {
            let kind = match book.index.get(key(address, self.zone))? {
                Some(entry) if entry.state.get() != State::Live => FaultKind::DoubleFree,
                Some(entry) if entry.zone().map(ptr::from_ref) != zone => FaultKind::WrongZone,
                Some(entry) if size.is_some_and(|it| it != entry.size.get()) => {
                    FaultKind::WrongSize
                }
                Some(entry) => return entry.check().map(|()| work(entry)),
                None => match book.blame(address, self.zone)? {
                    fault if fault.kind != FaultKind::ForeignPointer => return Err(fault),
                    // An address in the arena that is in no frame has most likely been freed.
                    _ if self.arena.contains::<P>(address) => FaultKind::DoubleFree,
                    _ => FaultKind::ForeignPointer,
                },
            };
            Err(Fault::new(kind, address))
        })
    }

    /// The size of `item`, which is checked as if it were being freed, with `size` if that is given.
    pub(crate) fn size_of(&self, item: Item, size: Option<usize>) -> usize {
        self.verify(item, size, |entry| entry.size.get())
    }

    /// Cuts `block` from `old` bytes to `new`, fewer.
    ///
    /// # Safety
    ///
    /// If it is a live block of that size, what is cut off is not used again.
    pub(crate) unsafe fn shorten(&self, block: Item, old: usize, new: usize) {
        self.verify(block, Some(old), |entry| {
            // SAFETY: the block is live and has `old` bytes, so the caller gives up its tail.
            unsafe { entry.item.add(new).write_bytes(RED, old - new) };
            entry.size.set(new);
        });
    }

    /// Verifies `item`, poisons it, and puts it in quarantine.
    ///
    /// # Safety
    ///
    /// If it is a live item of the zone, it is not used again.
    pub(crate) unsafe fn hold(&self, item: Item, size: Option<usize>) {
        let (item, len) = self.verify(item, size, |entry| {
            entry.state.set(State::Freeing);
            (entry.item, entry.poison_len())
        });
        // SAFETY: the item was live, so the caller gives it up. Its state makes any other free fail,
        // so its entry stays in the index, and in no queue, until the push.
        unsafe {
            item.write_bytes(POISON, len);
            self.locked(|book, quarantine| {
                let link = book.index.link(key(item.addr().get(), self.zone))?;
                link.get().map_or(Ok(()), |place| {
                    place.as_ref().state.set(State::Held);
                    quarantine.push(place)
                })
            });
        }
    }

    /// Takes the oldest item out of the quarantine and the ledger, if `is_due` says so, and checks it.
    /// `leaving` runs under the lock, as it leaves. The caller gets its frame, with the length.
    pub(crate) fn discharge(
        &self,
        is_due: impl FnOnce(&Queue) -> bool,
        leaving: impl FnOnce(),
    ) -> Option<(Item, usize)> {
        let place = self.locked(|book, quarantine| {
            if !is_due(quarantine) {
                return Ok(None);
            }
            let Some(place) = quarantine.pop()? else {
                return Ok(None);
            };
            // SAFETY: `pop` has checked its seals, and it is still in the index.
            book.index.remove(unsafe { place.as_ref() }.key())?;
            leaving();
            Ok(Some(place))
        })?;
        // SAFETY: the entry has left the index and the queue, so nobody else can reach it or its
        // frame, which starts `front` bytes before the item. It is not read once poison covers it.
        unsafe {
            self.or_fatal(place.as_ref().check());
            let (item, frame) = (place.as_ref().item, place.as_ref().frame);
            let start = item.sub(frame.front);
            if self.poisons(frame) {
                frame.poison(start);
            }
            if !frame.holds_entry() {
                self.put_spare(place.cast());
            }
            Some((start, frame.len))
        }
    }

    /// Keeps `block` as a spare entry, or frees it if there is no keg to keep it.
    ///
    /// # Safety
    ///
    /// It is a block of [`ENTRY`] from the heap's metadata, and is not used again.
    pub(crate) unsafe fn put_spare(&self, block: Item) {
        // SAFETY: the caller gives the block up. An entry without a frame touches nothing else.
        unsafe {
            let Some(spares) = self.spares else {
                return self.arena.free_metadata::<P>(block, ENTRY.size());
            };
            let place = Entry::write(block, (block, 0, Frame::NONE), None, &Caller::NOBODY);
            self.locked(|_, _| spares.push(place));
        }
    }

    /// Takes a spare entry's block, if there are more than `kept` says under the lock.
    pub(crate) fn take_spare(&self, kept: impl FnOnce() -> usize) -> Option<Item> {
        self.locked(|_, _| match self.spares {
            Some(spares) if spares.len() > kept() => Ok(spares.pop()?.map(NonNull::cast)),
            _ => Ok(None),
        })
    }
}
