//! Puts a page's records in order of falling offset.
//!
//! A general sort spends its time here on mispredicted comparisons. Offsets are distinct and spread
//! over a known range, so both sorts below can do nearly all their work without a branch on a key.

use super::format::{self, Slot};
use core::hint::select_unpredictable;

/// The most records that the Shell sort takes.
pub(super) const SHELL_MAX: usize = 48;
/// The ranges of offsets that the counting pass tells apart.
const BANDS: usize = 256;
/// The most records in a window. A band spans at most 128 bytes, so a window holds three or more.
const WINDOW: usize = 384;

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
    fn new(slot: Slot, number: usize) -> Self {
        Self(!((slot.offset() << 16 | number) as i32))
    }

    /// The slot's number.
    #[inline]
    pub(super) fn number(self) -> usize {
        (!self.0 & 0xffff) as usize
    }
}

/// Fills `keys`, which must be longer than the page has records, in the order of the slots.
///
/// Returns the number of keys, and how many of them are less than the one before.
#[inline(always)]
pub(super) fn collect(page: &[u8], keys: &mut [Key]) -> (usize, usize) {
    let (mut count, mut descents, mut last) = (0, 0, Key::FIRST);
    for (number, slot) in format::slots(page).enumerate() {
        // A slot without bytes has an offset below every record's, so it is no descent.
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
    // A slot without bytes has an offset below every record's, so it passes unseen.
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
        // With only a few keys astray, a plain pass of gap 1 is quickest on its own.
        insertion_sort(&mut keys[..count]);
    }
    &keys[..count]
}

/// Sorts every chain of `GAP` by insertion. The keys from `count` on are [`Key::LAST`].
///
/// The `HELD` greatest keys of the chain so far stay in registers, and a new key passes through
/// them by conditional moves. Only a key that has further to go than that costs a branch.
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

/// Sorts keys that are near their places.
#[inline]
fn insertion_sort(keys: &mut [Key]) {
    let mut last = Key::FIRST;
    for at in 0..keys.len() {
        if keys[at] < last {
            place::<1>(keys, at, keys[at]);
        } else {
            last = keys[at];
        }
    }
}

/// Maps a record to its band: `offset * 256 / page_size`, counted from the page's end.
#[derive(Clone, Copy)]
struct Bands {
    /// `2^32 * 256 / page_size`, rounded up. It gives the exact quotient for any 15-bit offset.
    scale: u64,
}

impl Bands {
    /// The map for pages of `page_size` bytes.
    #[inline]
    fn new(page_size: usize) -> Self {
        let scale = ((BANDS as u64) << 32).div_ceil(page_size as u64);
        Self { scale }
    }

    /// The band of `slot`, or [`BANDS`] if it has no bytes.
    #[inline]
    fn of(self, slot: Slot) -> usize {
        let band = !(((slot.offset() as u64 * self.scale) >> 32) as u8);
        select_unpredictable(slot.len() != 0, band.into(), BANDS)
    }
}

/// Sorts any number of records by one counting pass and an insertion sort.
///
/// `visit` gets the keys a window at a time, from the page's end down; up to 384 records are one
/// window. It may move the records that it is given towards the end, where no later window looks.
#[inline]
pub(super) fn counting_sort(page: &mut [u8], mut visit: impl FnMut(&mut [u8], &[Key])) {
    let bands = Bands::new(page.len());
    // First each band's count, then the rank of its next record. The last entry takes the slots
    // that are to be ignored, and sends their keys beyond those of the window.
    let mut ranks = [0u16; BANDS + 1];
    let mut keys = [Key::LAST; WINDOW + 1];
    for slot in format::slots(page) {
        ranks[bands.of(slot)] += 1;
    }
    let total = counts_to_ranks(&mut ranks);

    let (mut first, mut done) = (0, 0);
    while done < total {
        let (end, reach) = if total - done <= WINDOW {
            (BANDS, total)
        } else {
            let fits = |rank: &u16| usize::from(*rank) <= done + WINDOW;
            let end = first + ranks[first..BANDS].partition_point(fits) - 1;
            (end, ranks[end].into())
        };
        ranks[BANDS] = reach as u16;
        if total <= WINDOW {
            scatter(page, &mut ranks, &mut keys, 0, |slot| bands.of(slot));
        } else {
            scatter(page, &mut ranks, &mut keys, done, |slot| {
                let band = bands.of(slot);
                select_unpredictable((first..end).contains(&band), band, BANDS)
            });
        }
        let window = &mut keys[..reach - done];
        insertion_sort(window);
        visit(page, window);
        (first, done) = (end, reach);
    }
}

/// Puts each slot's key at the next rank of its band, in a window that starts at rank `done`.
#[inline]
fn scatter(
    page: &[u8],
    ranks: &mut [u16; BANDS + 1],
    keys: &mut [Key; WINDOW + 1],
    done: usize,
    band: impl Fn(Slot) -> usize,
) {
    for (number, slot) in format::slots(page).enumerate() {
        let rank = &mut ranks[band(slot)];
        keys[(usize::from(*rank) - done).min(WINDOW)] = Key::new(slot, number);
        *rank += 1;
    }
}

/// Replaces each band's count by the sum of those before it, and returns the sum of all.
#[inline]
fn counts_to_ranks(counts: &mut [u16; BANDS + 1]) -> usize {
    /// Multiplying by this sums four 16-bit lanes into those above. No sum reaches 2^16.
    const LANES: u64 = 0x0001_0001_0001_0001;
    let mut total = 0;
    for four in counts.as_chunks_mut::<4>().0 {
        let [a, b, c, d] = four.map(u64::from);
        let lanes = a | b << 16 | c << 32 | d << 48;
        let sums = lanes.wrapping_mul(LANES);
        let ranks = (sums << 16) + total * LANES;
        *four = [0, 16, 32, 48].map(|shift| (ranks >> shift) as u16);
        total += sums >> 48;
    }
    total as usize
}
