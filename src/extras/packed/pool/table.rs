//! An array that grows by segments.
//!
//! A vector would waste up to half its room, and would need ever larger pieces of the heap. Here
//! only the *spine*, an array of pointers to the segments, is ever reallocated.

use super::PoolError;
use crate::HeapRef;
use core::alloc::{GlobalAlloc, Layout};
use core::ops::{Index, IndexMut};
use core::ptr::NonNull;

/// The entries in a segment.
const SEGMENT: usize = 256;

/// Entries by number. They are never dropped.
///
/// # Invariants
/// Unless `capacity` is 0, the spine is an allocation of `heap` for that many pointers. The first
/// `segments` of them lead to allocations of `heap` with [`LAYOUT`](Self::LAYOUT), which only this
/// table uses. The first `len` entries lie in those, and are initialised.
pub(super) struct Table<T, H: HeapRef> {
    /// Where the spine and the segments come from.
    heap: H,
    /// The segments' addresses.
    spine: NonNull<NonNull<T>>,
    /// The room in the spine.
    capacity: usize,
    /// The number of segments.
    segments: usize,
    /// The number of entries.
    len: u32,
}

// SAFETY: the table owns its entries, as a vector would.
unsafe impl<T: Send, H: HeapRef> Send for Table<T, H> {}
// SAFETY: a shared table gives out only shared entries.
unsafe impl<T: Sync, H: HeapRef> Sync for Table<T, H> {}

impl<T, H: HeapRef> Table<T, H> {
    /// The layout of a segment.
    const LAYOUT: Layout = {
        assert!(size_of::<T>() != 0);
        Layout::new::<[T; SEGMENT]>()
    };

    /// No entries and no memory.
    pub(super) const fn new(heap: H) -> Self {
        Self {
            heap,
            spine: NonNull::dangling(),
            capacity: 0,
            segments: 0,
            len: 0,
        }
    }

    /// The number of entries.
    pub(super) fn len(&self) -> u32 {
        self.len
    }

    /// The bytes taken from the heap.
    pub(super) fn bytes(&self) -> usize {
        self.segments * Self::LAYOUT.size() + self.capacity * size_of::<NonNull<T>>()
    }

    /// Entry `number`, if there is one.
    #[inline]
    pub(super) fn get(&self, number: u32) -> Option<&T> {
        // SAFETY: `number` is below `len`, so by the type's invariant its segment exists and the
        // entry is initialised. The result borrows the table.
        (number < self.len).then(|| unsafe { self.place(number).as_ref() })
    }

    /// Adds `entry`, unless the table has `limit` already, and returns its number.
    pub(super) fn push(&mut self, entry: T, limit: u32) -> Result<u32, PoolError> {
        let number = self.len;
        if number >= limit {
            return Err(PoolError::PoolFull);
        }
        if number as usize / SEGMENT == self.segments {
            self.add_segment().ok_or(PoolError::OutOfMemory)?;
        }
        // SAFETY: the segment for entry `len` existed or was just added, and that entry is not in
        // use.
        unsafe { self.place(number).write(entry) };
        self.len += 1;
        Ok(number)
    }

    /// The address of entry `number`.
    ///
    /// # Safety
    /// `number / SEGMENT` is below `segments`.
    #[inline]
    unsafe fn place(&self, number: u32) -> NonNull<T> {
        let number = number as usize;
        // SAFETY: the caller promises that the segment exists. By the type's invariant the spine
        // has its pointer, and it has room for `SEGMENT` entries.
        unsafe {
            self.spine
                .add(number / SEGMENT)
                .read()
                .add(number % SEGMENT)
        }
    }

    /// Adds a segment, if the heap allows.
    #[cold]
    fn add_segment(&mut self) -> Option<()> {
        if self.segments == self.capacity {
            let capacity = (self.capacity * 2).max(1);
            let layout = Layout::array::<NonNull<T>>(capacity).ok()?;
            // SAFETY: `capacity` is at least 1, so the size is not zero.
            let spine = NonNull::new(unsafe { self.heap.heap().alloc(layout) })?.cast();
            // SAFETY: the new spine is a separate allocation with room for more than `segments`
            // pointers. The old one is replaced on the next line, so it is not used again.
            unsafe {
                self.spine.copy_to_nonoverlapping(spine, self.segments);
                self.free_spine();
            }
            (self.spine, self.capacity) = (spine, capacity);
        }
        // SAFETY: `LAYOUT` asserts that its size is not zero. `segments` is now below `capacity`,
        // so the spine has room.
        unsafe {
            let segment = NonNull::new(self.heap.heap().alloc(Self::LAYOUT))?;
            self.spine.add(self.segments).write(segment.cast());
        }
        self.segments += 1;
        Some(())
    }

    /// Frees the spine, if there is one.
    ///
    /// # Safety
    /// The spine is not used again.
    unsafe fn free_spine(&self) {
        if let Ok(layout) = Layout::array::<NonNull<T>>(self.capacity)
            && layout.size() != 0
        {
            // SAFETY: by the type's invariant the spine came from `heap` with this layout, and the
            // caller promises that it is not used again.
            unsafe { self.heap.heap().dealloc(self.spine.cast().as_ptr(), layout) };
        }
    }
}

impl<T, H: HeapRef> Index<u32> for Table<T, H> {
    type Output = T;

    #[inline]
    fn index(&self, number: u32) -> &T {
        self.get(number).expect("the number came from this table")
    }
}

impl<T, H: HeapRef> IndexMut<u32> for Table<T, H> {
    #[inline]
    fn index_mut(&mut self, number: u32) -> &mut T {
        assert!(number < self.len, "the number came from this table");
        // SAFETY: `number` is below `len`, so by the type's invariant its segment exists and the
        // entry is initialised. The result borrows the table mutably.
        unsafe { self.place(number).as_mut() }
    }
}

impl<T, H: HeapRef> Drop for Table<T, H> {
    fn drop(&mut self) {
        // SAFETY: by the type's invariant the spine has `segments` pointers to allocations of
        // `heap` with `LAYOUT`. This is the table's last use, and the spine is freed last.
        unsafe {
            for at in 0..self.segments {
                let segment = self.spine.add(at).read();
                self.heap
                    .heap()
                    .dealloc(segment.cast().as_ptr(), Self::LAYOUT);
            }
            self.free_spine();
        }
    }
}
