//! Compaction: closing the holes among a page's records.
//!
//! In place, the records are ordered by falling offset, and each slides to the page's end. A general
//! sort would spend its time on mispredicted comparisons. Offsets are distinct and spread over a known
//! range, so a Shell sort for few records and a counting sort for many do nearly all their work
//! without a branch on a key.

use core::hint::select_unpredictable;

use super::format::{self, Field, Slot};

/// The most records that the Shell sort takes.
const SHELL_MAX: usize = 48;
/// The counting sort divides the page into this many *bands* of offsets.
const BANDS: usize = 256;
/// The most keys that it has on the stack at once. A band spans at most 128 bytes, and so has at most
/// 128 records.
const MOST_KEYS: usize = 384;
/// Sorting one record costs about as much as copying this many bytes a second time.
const BREAK_EVEN: usize = 240;

/// Closes every hole, with no memory but a bounded piece of stack. It copies through `scratch`, which
/// is as long as the page, where that is quicker than sorting.
pub(super) fn close_holes(page: &mut [u8], scratch: Option<&mut [u8]>) {
    let (area, records) = (
        page.len() - Field::Upper.get(page),
        Field::Records.get(page),
    );
    if area == Field::Bytes.get(page) {
        return;
    }
    let mut slide = Slide::new(page);
    if is_ordered(page) {
        for number in 0..Field::Slots.get(page) {
            slide.add(page, number);
        }
    } else if let Some(scratch) = scratch.filter(|_| area < records * BREAK_EVEN) {
        return copy_through(page, scratch);
    } else if records <= SHELL_MAX {
        shell_sort(page, &mut slide);
    } else {
        counting_sort(page, &mut slide);
    }
    slide.finish(page);
}

/// Whether offsets already fall as slot numbers rise.
fn is_ordered(page: &[u8]) -> bool {
    let mut last = page.len();
    // A vacant or empty slot has an offset below every record's, so it passes the test.
    format::slots(page).all(|slot| {
        let falls = slot.offset() < last;
        last = select_unpredictable(slot.len() != 0, slot.offset(), last);
        falls
    })
}

/// The method of PostgreSQL 14: copies the records out, and back in the order of their slots. That
/// needs no sort and leaves the page ordered, but moves each byte twice.
pub(super) fn copy_through(page: &mut [u8], scratch: &mut [u8]) {
    let area = Field::Upper.get(page)..page.len();
    scratch[area.clone()].copy_from_slice(&page[area]);
    let mut upper = page.len();
    for number in 0..Field::Slots.get(page) {
        let old = Slot::get(page, number);
        if old.len() != 0 {
            upper -= old.len();
            let new = Slot::new(upper, old.len());
            page[new.range()].copy_from_slice(&scratch[old.range()]);
            new.set(page, number);
        }
    }
    Field::Upper.set(page, upper);
}

/// Moves records, which it must be given by falling offset, to the page's end.
///
/// A record's slot is changed at once. Its bytes wait until a hole ends the run of neighbours that
/// it belongs to, and the whole run moves in one copy.
pub(super) struct Slide {
    /// Where the waiting run starts.
    start: usize,
    /// Where it ends.
    end: usize,
    /// Where the run will start once it has moved.
    upper: usize,
}

impl Slide {
    /// Starts at the end of `page`.
    pub(super) fn new(page: &[u8]) -> Self {
        let end = page.len();
        Self {
            start: end,
            end,
            upper: end,
        }
    }

    /// Adds the record in slot `number`, if it has any bytes, to the waiting run. If a hole lies between
    /// them, it first moves that run and starts a new one.
    pub(super) fn add(&mut self, page: &mut [u8], number: usize) {
        let slot = Slot::get(page, number);
        if slot.len() == 0 {
            return;
        } else if slot.range().end != self.start {
            self.copy_run(page);
            self.end = slot.range().end;
        }
        self.start = slot.offset();
        self.upper -= slot.len();
        Slot::new(self.upper, slot.len()).set(page, number);
    }

    /// Moves the waiting run, unless it is in its place.
    fn copy_run(&self, page: &mut [u8]) {
        if self.upper != self.start {
            page.copy_within(self.start..self.end, self.upper);
        }
    }

    /// Moves the last run and records where the gap now ends.
    pub(super) fn finish(self, page: &mut [u8]) {
        self.copy_run(page);
        Field::Upper.set(page, self.upper);
    }
}

/// A record's offset and slot number, packed so that rising keys are falling offsets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key(i32);

impl Key {
    /// Sorts before every record's key.
    const FIRST: Self = Self(i32::MIN);
    /// Sorts after every record's key.
    pub(super) const LAST: Self = Self(0);

    fn new(slot: Slot, number: usize) -> Self {
        Self(!((slot.offset() << 16 | number) as i32))
    }

    pub(super) fn number(self) -> usize {
        (!self.0 & 0xffff) as usize
    }
}

/// Writes the key of each record that is not empty to `keys`, in slot order, and returns how many there
/// are. `keys` has more elements than the page has records.
pub(super) fn collect(page: &[u8], keys: &mut [Key]) -> usize {
    let mut count = 0;
    for (number, slot) in format::slots(page).enumerate() {
        // A key that does not count is overwritten, which spares a branch.
        keys[count] = Key::new(slot, number);
        count += usize::from(slot.len() != 0);
    }
    keys[count] = Key::LAST;
    count
}

/// Slides the records of a page that has at most [`SHELL_MAX`].
fn shell_sort(page: &mut [u8], slide: &mut Slide) {
    let mut keys = [Key::LAST; SHELL_MAX + 1];
    let count = collect(page, &mut keys);
    shell_pass::<8, 6>(&mut keys, count);
    shell_pass::<3, 4>(&mut keys, count);
    shell_pass::<1, 4>(&mut keys, count);
    for key in &keys[..count] {
        slide.add(page, key.number());
    }
}

/// One pass of the Shell sort: an insertion sort of each *chain*, the keys that are `GAP` apart.
/// The keys from `count` on are [`Key::LAST`].
///
/// The `HELD` greatest keys of the chain so far stay in registers, and a new key is sorted among
/// them by conditional moves. Only a key that must move back more than `HELD` places costs a
/// branch.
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

/// Slides any number of records. A counting pass puts their keys in order of bands, and an insertion
/// sort does the little that is left.
///
/// It takes as many whole bands at a time as it has keys for, from the page's end down. Those records
/// then move towards the end, where no later round looks.
#[inline(never)] // The other cases do not pay for its large stack frame.
fn counting_sort(page: &mut [u8], slide: &mut Slide) {
    // Multiplying by this gives `offset * BANDS / page_size` exactly, for any 15-bit offset.
    let scale = ((BANDS as u64) << 32).div_ceil(page.len() as u64);
    let band = |slot: Slot| BANDS - 1 - ((slot.offset() as u64 * scale) >> 32) as usize;
    let mut counts = [0_u16; BANDS];
    let mut keys = [Key::LAST; MOST_KEYS];
    for slot in format::slots(page) {
        counts[band(slot)] += u16::from(slot.len() != 0);
    }
    let mut bands = 0..0;
    while bands.end < BANDS {
        // The count of each band in this round becomes the index of its next key.
        let mut len = 0;
        bands.start = bands.end;
        while bands.end < BANDS && len + counts[bands.end] <= MOST_KEYS as u16 {
            len += core::mem::replace(&mut counts[bands.end], len);
            bands.end += 1;
        }
        for (number, slot) in format::slots(page).enumerate() {
            if slot.len() != 0 && bands.contains(&band(slot)) {
                keys[usize::from(counts[band(slot)])] = Key::new(slot, number);
                counts[band(slot)] += 1;
            }
        }
        let keys = &mut keys[..len.into()];
        for at in 1..keys.len() {
            if keys[at] < keys[at - 1] {
                place::<1>(keys, at, keys[at]);
            }
        }
        for key in keys {
            slide.add(page, key.number());
        }
    }
}
