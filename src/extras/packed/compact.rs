//! Compaction in place: order the records by falling offset, and slide each to the page's end.

use super::counting;
use super::format::{Field, Slot};
use super::sort::{self, Key, SHELL_MAX};

/// Whether there is a hole among the records.
#[inline]
pub(super) fn has_holes(page: &[u8]) -> bool {
    Field::Upper.get(page) + Field::Bytes.get(page) != page.len()
}

/// Closes every hole, with no memory but a bounded piece of stack.
pub(super) fn in_place(page: &mut [u8]) {
    if Field::Records.get(page) <= SHELL_MAX {
        few(page);
    } else if sort::is_ordered(page) {
        ordered(page);
    } else {
        many(page);
    }
}

/// Compacts a page whose offsets fall as its slot numbers rise.
pub(super) fn ordered(page: &mut [u8]) {
    let mut slide = Slide::new(page);
    for number in 0..Field::Slots.get(page) {
        if Slot::get(page, number).len() != 0 {
            slide.record(page, number);
        }
    }
    slide.finish(page);
}

/// Compacts a page of at most [`SHELL_MAX`] records.
fn few(page: &mut [u8]) {
    let mut keys = [Key::LAST; SHELL_MAX + 1];
    let keys = sort::shell_sort(page, &mut keys);
    let mut slide = Slide::new(page);
    slide.records(page, keys);
    slide.finish(page);
}

/// Compacts a page of any number of records. It is not inlined, so that the other cases do not pay
/// for its large stack frame.
#[inline(never)]
fn many(page: &mut [u8]) {
    let mut slide = Slide::new(page);
    counting::sort(page, |page, keys| slide.records(page, keys));
    slide.finish(page);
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
    #[inline]
    pub(super) fn new(page: &[u8]) -> Self {
        let end = page.len();
        Self {
            start: end,
            end,
            upper: end,
        }
    }

    /// Adds the records of `keys`, in that order.
    #[inline]
    pub(super) fn records(&mut self, page: &mut [u8], keys: &[Key]) {
        for key in keys {
            self.record(page, key.number());
        }
    }

    /// Adds the record in slot `number` to the waiting run. If a hole lies between them, it first
    /// moves that run and starts a new one.
    #[inline]
    fn record(&mut self, page: &mut [u8], number: usize) {
        let slot = Slot::get(page, number);
        if slot.range().end != self.start {
            self.copy_run(page);
            self.end = slot.range().end;
        }
        self.start = slot.offset();
        self.upper -= slot.len();
        Slot::new(self.upper, slot.len()).set(page, number);
    }

    /// Moves the waiting run, unless it is in its place.
    #[inline]
    fn copy_run(&self, page: &mut [u8]) {
        if self.upper != self.start {
            page.copy_within(self.start..self.end, self.upper);
        }
    }

    /// Moves the last run and records where the gap now ends.
    #[inline]
    pub(super) fn finish(self, page: &mut [u8]) {
        self.copy_run(page);
        Field::Upper.set(page, self.upper);
    }
}
