//! Checks an image from outside, so that everything else may trust a page.

use super::error::Corruption;
use super::format::{self, Field, MAGIC, Slot};

/// Bytes of the page that one round of the search for overlaps covers. Each takes one bit of stack.
const SPAN: usize = 8192;

/// Checks every rule of the format on an image of a valid size.
pub(super) fn image(page: &[u8]) -> Result<(), Corruption> {
    header(page)?;
    directory(page)?;
    (0..page.len())
        .step_by(SPAN)
        .try_for_each(|base| overlaps(page, base))
}

/// Checks what must hold before the directory can be read.
fn header(page: &[u8]) -> Result<(), Corruption> {
    if !page.starts_with(&MAGIC) {
        return Err(Corruption::Magic);
    }
    if Field::Size.get(page) != page.len() {
        return Err(Corruption::PageSize);
    }
    let (lower, upper) = (
        format::directory_end(Field::Slots.get(page)),
        Field::Upper.get(page),
    );
    if lower > upper || upper > page.len() {
        return Err(Corruption::Bounds);
    }
    Ok(())
}

/// Checks each slot, and that the header's counts agree with the slots.
fn directory(page: &[u8]) -> Result<(), Corruption> {
    let (slots, search) = (Field::Slots.get(page), Field::Search.get(page));
    let (mut records, mut bytes) = (0, 0);
    for (number, slot) in format::slots(page).enumerate() {
        if slot == Slot::VACANT {
            if number < search || number + 1 == slots {
                return Err(Corruption::Counts);
            }
            continue;
        }
        let inside = slot.offset() >= Field::Upper.get(page) && slot.range().end <= page.len();
        if slot != Slot::EMPTY && (slot.len() == 0 || !inside) {
            let slot = number as u16;
            return Err(Corruption::OutOfBounds { slot });
        }
        records += 1;
        bytes += slot.len();
    }
    if (records, bytes) != (Field::Records.get(page), Field::Bytes.get(page)) || search > slots {
        return Err(Corruption::Counts);
    }
    Ok(())
}

/// Checks that no two records share any of the [`SPAN`] bytes from `base`.
fn overlaps(page: &[u8], base: usize) -> Result<(), Corruption> {
    let mut taken = [0u64; SPAN / 64];
    for (number, slot) in format::slots(page).enumerate() {
        let mut at = slot.offset().saturating_sub(base);
        let end = slot.range().end.saturating_sub(base).min(SPAN);
        while at < end {
            let count = (64 - at % 64).min(end - at);
            let bits = (u64::MAX >> (64 - count)) << (at % 64);
            if taken[at / 64] & bits != 0 {
                let slot = number as u16;
                return Err(Corruption::Overlap { slot });
            }
            taken[at / 64] |= bits;
            at += count;
        }
    }
    Ok(())
}
