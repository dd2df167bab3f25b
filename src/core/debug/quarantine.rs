//! A quarantine: freed items that wait, oldest first, before they may be used again.

use core::cell::Cell;
use core::ptr::NonNull;

use super::entry::{Entry, Home, Link, State};
use crate::platform::Fault;

/// The most items in a quarantine.
pub(super) const QUARANTINE: usize = 256;
/// The most bytes in one, and the part of the memory still to be had that it may take.
const MOST_BYTES: (usize, usize) = (16 << 20, 16);

/// The entries in a quarantine. It is used only under the ledger's lock.
pub(crate) struct Queue {
    /// The oldest.
    first: Link,
    /// The newest.
    last: Link,
    /// How many there are.
    items: Cell<usize>,
    /// The bytes in their frames.
    bytes: Cell<usize>,
}

// SAFETY: the entries are the heap's memory, and the cells are used only under the ledger's lock.
unsafe impl Sync for Queue {}

impl Queue {
    /// No entries, all zeroes.
    pub(super) const fn new() -> Self {
        Self {
            first: Cell::new(None),
            last: Cell::new(None),
            items: Cell::new(0),
            bytes: Cell::new(0),
        }
    }

    /// Adds `entry`.
    ///
    /// # Safety
    ///
    /// It is in the index, and the caller is freeing its item and has poisoned it.
    pub(super) unsafe fn push(&self, entry: NonNull<Entry>) -> Result<(), Fault> {
        let end = Entry::follow(&self.last)?.map_or(&self.first, |last| &last.next);
        end.set(Some(entry));
        self.last.set(Some(entry));
        // SAFETY: the caller promises that it is in the index, whose entries are valid.
        let entry = unsafe { entry.as_ref() };
        entry.state.set(State::Held);
        self.items.update(|items| items + 1);
        self.bytes.update(|bytes| bytes + entry.facts.frame.len);
        Ok(())
    }

    /// Whether it holds too much for a heap with this much `room`. One item is never too much.
    pub(crate) fn is_over(&self, room: usize) -> bool {
        let (items, bytes) = (self.items.get(), self.bytes.get());
        items > QUARANTINE || (items > 1 && bytes > MOST_BYTES.0.min(room / MOST_BYTES.1))
    }

    /// Takes the oldest entry out, with its key.
    pub(super) fn pop(&self) -> Result<Option<(NonNull<Entry>, u128)>, Fault> {
        let Some(entry) = Entry::follow(&self.first)? else {
            return Ok(None);
        };
        if entry.next.get().is_none() {
            self.last.set(None);
        }
        self.items.update(|items| items - 1);
        self.bytes.update(|bytes| bytes - entry.facts.frame.len);
        let key = entry.key();
        Ok(self
            .first
            .replace(entry.next.get())
            .map(|oldest| (oldest, key)))
    }

    /// The items from `home`, and the bytes in their frames, counted up to the first damaged entry.
    pub(super) fn tally(&self, home: Home) -> (usize, usize) {
        let follow = |link| Entry::follow(link).ok().flatten();
        core::iter::successors(follow(&self.first), |entry| follow(&entry.next))
            .filter(|entry| entry.facts.home == home)
            .fold((0, 0), |(items, bytes), entry| {
                (items + 1, bytes + entry.facts.frame.len)
            })
    }
}
