//! Compaction through a scratch page, the method of PostgreSQL 14.
//!
//! The records are copied out, and copied back in the order of their slots. That needs no sort and
//! leaves the page ordered, but moves each byte twice.

use super::compact;
use super::format::{self, Field, Slot};
use super::sort;

/// Sorting one record costs about as much as copying this many bytes a second time.
const BREAK_EVEN: usize = 240;

/// Closes every hole by the method that is quicker for this page. `scratch` is as long as `page`.
pub(super) fn quickest(page: &mut [u8], scratch: &mut [u8]) {
    let area = page.len() - Field::Upper.get(page);
    if area >= Field::Records.get(page) * BREAK_EVEN {
        compact::in_place(page);
    } else if sort::is_ordered(page) {
        compact::ordered(page);
    } else {
        copy_through(page, scratch);
    }
}

/// Closes every hole and leaves the page ordered. `scratch` is as long as `page`.
pub(super) fn copy_through(page: &mut [u8], scratch: &mut [u8]) {
    // Leading records that are already in their places stay there.
    let mut upper = page.len();
    let settled = format::slots(page)
        .take_while(|slot| {
            let stays = slot.len() == 0 || slot.range().end == upper;
            upper -= if stays { slot.len() } else { 0 };
            stays
        })
        .count();

    let area = Field::Upper.get(page)..upper;
    let moving = Field::Bytes.get(page) - (page.len() - upper);
    if moving < area.len() / 4 {
        for slot in format::slots(page).skip(settled) {
            scratch[slot.range()].copy_from_slice(&page[slot.range()]);
        }
    } else {
        scratch[area.clone()].copy_from_slice(&page[area]);
    }

    // Neighbours that stay neighbours come back in one copy.
    let mut run = upper..upper;
    for number in settled..Field::Slots.get(page) {
        let slot = Slot::get(page, number);
        if slot.len() == 0 {
            continue;
        }
        if slot.range().end != run.start {
            page[upper..upper + run.len()].copy_from_slice(&scratch[run.clone()]);
            run.end = slot.range().end;
        }
        run.start = slot.offset();
        upper -= slot.len();
        Slot::new(upper, slot.len()).set(page, number);
    }
    page[upper..upper + run.len()].copy_from_slice(&scratch[run]);
    Field::Upper.set(page, upper);
}
