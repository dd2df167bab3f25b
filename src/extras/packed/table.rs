//! What a pool's handles and pages have in common: a table that grows by segments, and their errors.
//!
//! A vector would waste up to half its room, and would need ever larger pieces of the heap. Here
//! only the *spine*, an array of pointers to the segments, is ever reallocated.

use core::alloc::{GlobalAlloc, Layout};
use core::fmt;
use core::ops::{Index, IndexMut};
use core::ptr::NonNull;

use super::page::PageError;
use crate::HeapRef;

/// Why a [`PackedPool`](super::PackedPool) refused a request. Every record is as it was.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PoolError {
    /// The page size is not between 1 KiB and 32 KiB.
    BadPageSize {
        /// The size that was given.
        size: usize,
    },
    /// The record would not fit even an empty page.
    RecordTooLarge {
        /// The record's length.
        len: usize,
        /// The longest record that the pool takes.
        max: usize,
    },
    /// The handle's record was removed, or never existed.
    StaleHandle,
    /// The heap has no memory for another page, or for the pool's tables.
    OutOfMemory,
    /// The pool has as many pages (2^20) or handles (2^32 - 1) as it can number.
    PoolFull,
}

impl fmt::Display for PoolError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::BadPageSize { size } => PageError::BadPageSize { size }.fmt(f),
            Self::RecordTooLarge { len, max } => PageError::RecordTooLarge { len, max }.fmt(f),
            Self::StaleHandle => f.write_str("the handle is stale: its record was removed"),
            Self::OutOfMemory => f.write_str("the heap has no memory for the pool"),
            Self::PoolFull => f.write_str("the pool cannot number any more pages or handles"),
        }
    }
}

impl core::error::Error for PoolError {}

/// The entries in a segment.
const SEGMENT: usize = 256;

/// Entries by number. They are never dropped.
///
/// # Invariants
///
/// The spine is empty, or is an allocation of `heap`. It starts with a pointer for each segment that
/// the first `len` entries need, to an allocation of `heap` that only this table uses. Those entries
/// are initialised.
pub(super) struct Table<T, H: HeapRef> {
    heap: H,
    spine: NonNull<[NonNull<T>]>,
    len: u32,
}

// SAFETY: the table owns its entries, as a vector would.
unsafe impl<T: Send, H: HeapRef> Send for Table<T, H> {}
// SAFETY: a shared table gives out only shared entries.
unsafe impl<T: Sync, H: HeapRef> Sync for Table<T, H> {}

impl<T, H: HeapRef> Table<T, H> {
    const SEGMENT_LAYOUT: Layout = {
        assert!(size_of::<T>() != 0);
        Layout::new::<[T; SEGMENT]>()
    };

    pub(super) const fn new(heap: H) -> Self {
        let spine = NonNull::slice_from_raw_parts(NonNull::dangling(), 0);
        Self {
            heap,
            spine,
            len: 0,
        }
    }

    pub(super) fn len(&self) -> u32 {
        self.len
    }

    /// The bytes taken from the heap.
    pub(super) fn bytes(&self) -> usize {
        self.segments() * Self::SEGMENT_LAYOUT.size() + self.spine_layout().size()
    }

    pub(super) fn get(&self, number: u32) -> Option<&T> {
        // SAFETY: by the invariant the entry is initialised. The result borrows the table.
        self.place(number).map(|entry| unsafe { entry.as_ref() })
    }

    /// Adds `entry`, unless the table has `limit` already, and returns its number.
    pub(super) fn push(&mut self, entry: T, limit: u32) -> Result<u32, PoolError> {
        let number = self.len;
        if number >= limit {
            return Err(PoolError::PoolFull);
        } else if (number as usize).is_multiple_of(SEGMENT) {
            self.add_segment().ok_or(PoolError::OutOfMemory)?;
        }
        self.len += 1;
        // SAFETY: the entry's segment existed or was just added, and the entry is not in use.
        unsafe { self.place(number).unwrap_unchecked().write(entry) };
        Ok(number)
    }

    fn segments(&self) -> usize {
        (self.len as usize).div_ceil(SEGMENT)
    }

    fn spine_layout(&self) -> Layout {
        Layout::array::<NonNull<T>>(self.spine.len()).expect("the spine was allocated")
    }

    /// The address of entry `number`, if there is one.
    fn place(&self, number: u32) -> Option<NonNull<T>> {
        let (spine, at) = (self.spine.cast::<NonNull<T>>(), number as usize);
        // SAFETY: by the invariant the spine points to the segment of each entry below `len`.
        (number < self.len).then(|| unsafe { spine.add(at / SEGMENT).read().add(at % SEGMENT) })
    }

    /// Adds the segment for entry `len`, if the heap allows.
    fn add_segment(&mut self) -> Option<()> {
        let (heap, count) = (self.heap.heap(), self.segments());
        // SAFETY: no size is 0. A spine that is not empty came from this heap with `spine_layout`, and
        // is replaced only if it could be resized. After that it has room for one more pointer.
        unsafe {
            if count == self.spine.len() {
                let capacity = (2 * count).max(1);
                let new = Layout::array::<NonNull<T>>(capacity).ok()?;
                let start = match count {
                    0 => heap.alloc(new),
                    _ => heap.realloc(self.spine.as_ptr().cast(), self.spine_layout(), new.size()),
                };
                self.spine = NonNull::slice_from_raw_parts(NonNull::new(start)?.cast(), capacity);
            }
            let segment = NonNull::new(heap.alloc(Self::SEGMENT_LAYOUT))?;
            (self.spine.cast::<NonNull<T>>().add(count)).write(segment.cast());
        }
        Some(())
    }
}

impl<T, H: HeapRef> Index<u32> for Table<T, H> {
    type Output = T;

    fn index(&self, number: u32) -> &T {
        self.get(number).expect("the number came from this table")
    }
}

impl<T, H: HeapRef> IndexMut<u32> for Table<T, H> {
    fn index_mut(&mut self, number: u32) -> &mut T {
        let mut entry = self.place(number).expect("the number came from this table");
        // SAFETY: by the invariant the entry is initialised. The result borrows the table mutably.
        unsafe { entry.as_mut() }
    }
}

impl<T, H: HeapRef> Drop for Table<T, H> {
    fn drop(&mut self) {
        let (heap, spine) = (self.heap.heap(), self.spine.cast::<NonNull<u8>>());
        // SAFETY: by the invariant the segments, and a spine that is not empty, came from this heap with
        // these layouts. This is their last use, and the spine goes last.
        unsafe {
            for at in 0..self.segments() {
                heap.dealloc(spine.add(at).read().as_ptr(), Self::SEGMENT_LAYOUT);
            }
            if !self.spine.is_empty() {
                heap.dealloc(spine.as_ptr().cast(), self.spine_layout());
            }
        }
    }
}
