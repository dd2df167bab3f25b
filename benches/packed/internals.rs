//! The library's page code, compiled again so that rival sorts can be put inside it.
//!
//! A rival gathers the same keys and moves the records by the same code. Only its sort differs.

#![allow(dead_code, reason = "the rivals need only part of the library's code")]

#[path = "../../src/extras/packed/compact.rs"]
mod compact;
#[path = "../../src/extras/packed/format.rs"]
mod format;

use compact::Key;
use format::Field;
use std::cmp::Ordering;
use std::ffi::{c_int, c_void};
use std::hint::black_box;

/// A comparison as the C library takes it.
type Compare = unsafe extern "C" fn(*const c_void, *const c_void) -> c_int;

unsafe extern "C" {
    /// The C library's general sort.
    fn qsort(base: *mut c_void, count: usize, size: usize, compare: Compare);
}

/// A way to compact a page.
#[derive(Clone, Copy, Debug)]
pub enum Method {
    /// What `SlottedPage::compact` runs.
    InPlace,
    /// The C library's `qsort`, with a comparison callback.
    Qsort,
    /// `sort_unstable_by`, with a comparison callback that cannot be inlined.
    Callback,
    /// `sort_unstable`, with the comparison inlined.
    SortUnstable,
    /// Through a scratch page, whatever the page holds.
    Scratch,
    /// What `SlottedPage::compact_with` runs.
    Quickest,
}

/// Room for the methods to work in, set up outside the timing.
pub struct Workspace {
    /// The rivals' keys.
    keys: Vec<Key>,
    /// The scratch page.
    scratch: Box<Page>,
}

/// The size of every page here.
pub const PAGE_SIZE: usize = 8192;

/// A page, aligned as a kernel's would be.
#[derive(Clone)]
#[repr(align(4096))]
pub struct Page(pub [u8; PAGE_SIZE]);

impl Workspace {
    /// Room for any page.
    pub fn new() -> Self {
        Self {
            keys: vec![Key::LAST; PAGE_SIZE / 4],
            scratch: Box::new(Page([0; PAGE_SIZE])),
        }
    }

    /// Compacts `page` by `method`.
    #[inline(never)]
    pub fn compact(&mut self, method: Method, page: &mut [u8]) {
        match method {
            Method::InPlace => compact::close_holes(page, None),
            Method::Qsort => self.by_sort(page, c_sort),
            Method::Callback => self.by_sort(page, |keys| {
                keys.sort_unstable_by(black_box::<fn(&Key, &Key) -> Ordering>(Key::cmp));
            }),
            Method::SortUnstable => self.by_sort(page, <[Key]>::sort_unstable),
            Method::Scratch => compact::copy_through(page, &mut self.scratch.0),
            Method::Quickest => compact::close_holes(page, Some(&mut self.scratch.0)),
        }
    }

    /// Compacts `page`, ordering its records by `order`.
    #[inline(never)]
    fn by_sort(&mut self, page: &mut [u8], order: impl FnOnce(&mut [Key])) {
        let count = compact::collect(page, &mut self.keys);
        let keys = &mut self.keys[..count];
        order(keys);
        let mut slide = compact::Slide::new(page);
        for key in keys {
            slide.add(page, key.number());
        }
        slide.finish(page);
    }
}

/// Sorts `keys` by the C library.
fn c_sort(keys: &mut [Key]) {
    /// Compares two keys.
    ///
    /// # Safety
    /// Both must point at a [`Key`].
    unsafe extern "C" fn compare(a: *const c_void, b: *const c_void) -> c_int {
        // SAFETY: the caller's promise.
        unsafe { (*a.cast::<Key>()).cmp(&*b.cast::<Key>()) as c_int }
    }
    let (base, count) = (keys.as_mut_ptr().cast(), keys.len());
    // SAFETY: the array has that many keys, which are plain data, and `compare` is a total order.
    unsafe { qsort(base, count, size_of::<Key>(), compare) };
}

/// Rewrites the directory of `page` so that slot `n` has the record that slot `order[n]` had.
pub fn permute_slots(page: &mut [u8], order: &[usize]) {
    assert_eq!(Field::Records.get(page), order.len());
    let old: Vec<_> = format::slots(page).collect();
    for (number, &from) in order.iter().enumerate() {
        old[from].set(page, number);
    }
}

/// Replaces the record in slot `number` as `SlottedPage::update` does, but leaves any compaction
/// to `close_holes`. Returns false, having changed nothing, if the page is full.
#[inline]
pub fn update(
    page: &mut [u8],
    number: usize,
    record: &[u8],
    close_holes: impl FnOnce(&mut [u8]),
) -> bool {
    let (old, len) = (format::Slot::get(page, number), record.len());
    let lower = format::directory_end(Field::Slots.get(page));
    let others = Field::Bytes.get(page) - old.len();
    if lower + others + len > page.len() {
        return false;
    }
    let mut offset = old.offset();
    if len > old.len() {
        if Field::Upper.get(page) - lower < len {
            format::Slot::EMPTY.set(page, number);
            Field::Bytes.set(page, others);
            close_holes(page);
        }
        offset = Field::Upper.get(page) - len;
        Field::Upper.set(page, offset);
    }
    Field::Bytes.set(page, others + len);
    format::Slot::new(offset, len).set(page, number);
    page[offset..offset + len].copy_from_slice(record);
    true
}

/// The record in slot `number`.
#[inline]
pub fn get(page: &[u8], number: usize) -> &[u8] {
    &page[format::Slot::get(page, number).range()]
}
