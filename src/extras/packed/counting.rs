//! Orders the records of a crowded page by one counting pass and an insertion sort.

use super::format::{self, Slot};
use super::sort::{Key, insertion_sort};
use core::hint::select_unpredictable;

/// The counting pass divides the page into this many *bands* of offsets, numbered from the page's
/// end.
const BANDS: usize = 256;
/// The most records in a *window*: the consecutive bands whose keys are sorted together. A band
/// spans at most 128 bytes, and so has at most 128 records, so three bands always fit.
const WINDOW: usize = 384;

/// An entry for each band, at the band's [`cell`]. It first counts the band's records, and then
/// holds the *rank* of its next record: that record's position among all records, by band.
///
/// The extra entry at the end is for slots that are to be ignored, which spares a branch. Its rank
/// starts past the window's last, so their keys land where they are not read.
type Ranks = [u16; BANDS + 1];

/// Sorts any number of records.
///
/// `visit` gets the keys a window at a time, from the page's end down. It may move the records that
/// it is given towards the end, where no later window looks.
#[inline]
pub(super) fn sort(page: &mut [u8], mut visit: impl FnMut(&mut [u8], &[Key])) {
    // Multiplying by this gives `offset * 256 / page_size` exactly, for any 15-bit offset. Bands
    // are counted from the page's end.
    let scale = ((BANDS as u64) << 32).div_ceil(page.len() as u64);
    let band = |slot: Slot| !(((slot.offset() as u64 * scale) >> 32) as u8);
    let cell_if = |wanted: bool, slot: Slot| {
        select_unpredictable(wanted & (slot.len() != 0), cell(band(slot)), BANDS)
    };
    let mut ranks: Ranks = [0; BANDS + 1];
    let mut keys = [Key::LAST; WINDOW + 1];
    for slot in format::slots(page) {
        ranks[cell_if(true, slot)] += 1;
    }
    let total = counts_to_ranks(&mut ranks);

    let (mut first, mut done) = (0, 0);
    while done < total {
        let (end, reach) = window(&ranks, first, done, total);
        ranks[BANDS] = reach as u16;
        if total <= WINDOW {
            scatter(page, &mut ranks, &mut keys, 0, |slot| cell_if(true, slot));
        } else {
            scatter(page, &mut ranks, &mut keys, done, |slot| {
                cell_if((first..end).contains(&band(slot).into()), slot)
            });
        }
        let sorted = &mut keys[..reach - done];
        insertion_sort(sorted);
        visit(page, sorted);
        (first, done) = (end, reach);
    }
}

/// Where `band` is in [`Ranks`]. Each quarter of the bands has one 16-bit lane of every 64-bit word,
/// so one addition advances the running sums of all four.
#[inline]
fn cell(band: u8) -> usize {
    band.rotate_left(2).into()
}

/// Replaces each band's count by the sum of those before it, and returns the sum of all.
#[inline]
fn counts_to_ranks(counts: &mut Ranks) -> usize {
    // No sum reaches 2^16, so no lane carries into the next.
    let word = |&[a, b, c, d]: &[u16; 4]| {
        u64::from(a) | u64::from(b) << 16 | u64::from(c) << 32 | u64::from(d) << 48
    };
    let words = counts.as_chunks_mut().0;
    let quarters: u64 = words.iter().map(word).sum();
    let mut sums = (quarters << 16) + (quarters << 32) + (quarters << 48);
    for lanes in words {
        let counts = word(lanes);
        *lanes = [0, 16, 32, 48].map(|shift| (sums >> shift) as u16);
        sums += counts;
    }
    (sums >> 48) as usize
}

/// Where the window that starts at band `first` and rank `done` ends: the first band and the first
/// rank that are not in it.
#[inline]
fn window(ranks: &Ranks, first: usize, done: usize, total: usize) -> (usize, usize) {
    if total - done <= WINDOW {
        return (BANDS, total);
    }
    let rank = |band: usize| usize::from(ranks[cell(band as u8)]);
    let mut end = first;
    while end + 1 < BANDS && rank(end + 1) <= done + WINDOW {
        end += 1;
    }
    (end, rank(end))
}

/// Puts each slot's key at the next rank of its `cell`, in a window that starts at rank `done`.
#[inline]
fn scatter(
    page: &[u8],
    ranks: &mut Ranks,
    keys: &mut [Key; WINDOW + 1],
    done: usize,
    cell: impl Fn(Slot) -> usize,
) {
    for (number, slot) in format::slots(page).enumerate() {
        let rank = &mut ranks[cell(slot)];
        keys[(usize::from(*rank) - done).min(WINDOW)] = Key::new(slot, number);
        *rank += 1;
    }
}
