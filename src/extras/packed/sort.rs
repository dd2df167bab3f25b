//! Puts a page's records in order of falling offset.
//!
//! A general sort spends its time here on mispredicted comparisons. Offsets are distinct and spread
//! over a known range, so the Shell sort here and the counting sort for fuller pages do nearly all
//! their work without a branch on a key.

use super::format::{self, Slot};
use core::hint::select_unpredictable;

/// The most records that the Shell sort takes.
pub(super) const SHELL_MAX: usize = 48;

/// A record's offset and slot number, packed so that rising keys are falling offsets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key(i32);

impl Key {
    /// Sorts before every record's key.
    const FIRST: Self = Self(i32::MIN);
    /// Sorts after every record's key.
    pub(super) const LAST: Self = Self(0);

    /// The key of `slot`, whose number is `number`.
    #[inline]
    pub(super) fn new(slot: Slot, number: usize) -> Self {
        Self(!((slot.offset() << 16 | number) as i32))
    }

    /// The slot's number.
    #[inline]
    pub(super) fn number(self) -> usize {
        (!self.0 & 0xffff) as usize
    }
}

/// Writes the key of each record that is not empty to `keys`, in slot order. `keys` must have more
/// elements than the page has records.
///
/// Returns the number of keys, and how many of them are less than the one before.
#[inline(always)]
pub(super) fn collect(page: &[u8], keys: &mut [Key]) -> (usize, usize) {
    let (mut count, mut descents, mut last) = (0, 0, Key::FIRST);
    for (number, slot) in format::slots(page).enumerate() {
        // A vacant or empty slot has an offset below every record's, so it never counts as a
        // descent. Its key is overwritten by the next.
        let key = Key::new(slot, number);
        keys[count] = key;
        descents += usize::from(key < last);
        last = select_unpredictable(slot.len() != 0, key, last);
        count += usize::from(slot.len() != 0);
    }
    (count, descents)
}

/// Whether offsets already fall as slot numbers rise.
#[inline]
pub(super) fn is_ordered(page: &[u8]) -> bool {
    let mut last = page.len();
    // A vacant or empty slot has an offset below every record's, so it passes the test.
    format::slots(page).all(|slot| {
        let falls = slot.offset() < last;
        last = select_unpredictable(slot.len() != 0, slot.offset(), last);
        falls
    })
}

/// Sorts the records of a page that has at most [`SHELL_MAX`]. `keys` is all [`Key::LAST`].
#[inline]
pub(super) fn shell_sort<'k>(page: &[u8], keys: &'k mut [Key; SHELL_MAX + 1]) -> &'k [Key] {
    let (count, descents) = collect(page, keys);
    if descents > 2 + count / 16 {
        keys[count] = Key::LAST;
        shell_pass::<8, 6>(keys, count);
        shell_pass::<3, 4>(keys, count);
        shell_pass::<1, 4>(keys, count);
    } else if descents != 0 {
        // With only a few keys out of place, a plain insertion sort is quickest.
        insertion_sort(&mut keys[..count]);
    }
    &keys[..count]
}

/// One pass of the Shell sort: an insertion sort of each *chain*, the keys that are `GAP` apart.
/// The keys from `count` on are [`Key::LAST`].
///
/// The `HELD` greatest keys of the chain so far stay in registers, and a new key is sorted among
/// them by conditional moves. Only a key that must move back more than `HELD` places costs a
/// branch.
#[inline]
fn shell_pass<const GAP: usize, const HELD: usize>(keys: &mut [Key; SHELL_MAX + 1], count: usize) {
    let count = count.min(SHELL_MAX);
    for chain in 0..GAP {
        let mut held = [Key::FIRST; HELD];
        for filled in 0..HELD {
            held[filled] = sift(&mut held[..filled], keys[chain + filled * GAP]);
        }
        let (mut next, mut last) = (chain + HELD * GAP, Key::FIRST);
        while next < count {
            let key = sift(&mut held, keys[next]);
            if key < last {
                place::<GAP>(keys, next - HELD * GAP, key);
            } else {
                keys[next - HELD * GAP] = key;
                last = key;
            }
            next += GAP;
        }
        for (back, key) in held.into_iter().enumerate() {
            keys[next - (back + 1) * GAP] = key;
        }
    }
}

/// Adds `key` to `held`, which is in falling order, and takes out the least of them all.
#[inline(always)]
fn sift(held: &mut [Key], mut key: Key) -> Key {
    for other in held {
        let stays = key.0 > other.0;
        let least = select_unpredictable(stays, *other, key);
        *other = select_unpredictable(stays, key, *other);
        key = least;
    }
    key
}

/// Inserts `key` in the sorted chain of `GAP` that leads up to the free place `at`.
///
/// The chain's last key is greater than `key`.
#[inline(always)]
fn place<const GAP: usize>(keys: &mut [Key], mut at: usize, key: Key) {
    loop {
        keys[at] = keys[at - GAP];
        at -= GAP;
        if at < GAP || keys[at - GAP] <= key {
            break;
        }
    }
    keys[at] = key;
}

/// An insertion sort, which is quick when every key is near its place.
#[inline]
pub(super) fn insertion_sort(keys: &mut [Key]) {
    let mut last = Key::FIRST;
    for at in 0..keys.len() {
        if keys[at] < last {
            place::<1>(keys, at, keys[at]);
        } else {
            last = keys[at];
        }
    }
}
