//! The index of entries by key: a digital search tree.
//!
//! The bits of a key, from the top, lead to it, and it may lie anywhere on that path. So the tree
//! needs no memory of its own and no balancing, and is never deeper than a key is long.

use core::cell::Cell;
use core::ptr::NonNull;

use super::entry::{Entry, Link};
use crate::platform::{Fault, FaultKind};

/// Which way to look from a key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    /// To lower keys.
    Below = 0,
    /// To higher keys.
    Above = 1,
}

/// The side that `bits` lead to next.
fn next_bit(bits: &mut u128) -> usize {
    *bits = bits.rotate_left(1);
    (*bits & 1) as usize
}

/// Every live and quarantined item's entry. A walk that meets a broken seal returns the fault.
pub(super) struct Index(Link);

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

    /// Adds `entry`. If its key is taken, a store has handed one item out twice, which is reported
    /// as a double free.
    ///
    /// # Safety
    ///
    /// It has been written, is in no index, and stays valid until it is removed.
    pub(super) unsafe fn insert(&self, entry: NonNull<Entry>) -> Result<(), Fault> {
        // SAFETY: the caller promises a written entry that stays valid.
        let new = unsafe { entry.as_ref() };
        let link = self.link(new.key())?;
        if link.get().is_some() {
            return Err(Fault::new(FaultKind::DoubleFree, new.address()));
        }
        link.set(Some(entry));
        Ok(())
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

    /// The entry nearest to `key` on its `side`.
    pub(super) fn beside(&self, key: u128, side: Side) -> Result<Option<&Entry>, Fault> {
        let mut best: Option<&Entry> = None;
        let before = |a: u128, b: u128| if side == Side::Above { a < b } else { a > b };
        let mut consider = |entry| {
            let found = Entry::key(entry);
            if before(key, found) && best.is_none_or(|best| before(found, best.key())) {
                best = Some(entry);
            }
        };
        // The answer is either on the path to `key`, or in the last subtree that the path leaves on
        // `side`. Within that subtree, it is on the path that keeps as near to `key` as it can.
        let (side, mut bits) = (side as usize, key);
        let (mut next, mut passed) = (Entry::follow(&self.0)?, None);
        while let Some(entry) = next {
            consider(entry);
            let bit = next_bit(&mut bits);
            if bit != side {
                passed = Entry::follow(&entry.children[side])?.or(passed);
            }
            next = Entry::follow(&entry.children[bit])?;
        }
        while let Some(entry) = passed {
            consider(entry);
            let near = Entry::follow(&entry.children[1 - side])?;
            passed = near.or(Entry::follow(&entry.children[side])?);
        }
        Ok(best)
    }
}
