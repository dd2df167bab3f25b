//! A handful of items on their way between two layers.

use core::mem::MaybeUninit;
use core::ptr::NonNull;

/// A pointer to an item. The allocator's caches never follow it.
pub(crate) type Item = NonNull<u8>;

/// The most items that move at once. It bounds the work done under one lock.
pub(crate) const BATCH: usize = 64;

/// Up to [`BATCH`] items, on the stack.
pub(crate) struct Batch {
    /// The first `len` are initialised.
    items: [MaybeUninit<Item>; BATCH],
    /// The number of items.
    len: usize,
}

impl Batch {
    /// No items.
    #[inline]
    pub(crate) const fn new() -> Self {
        Self {
            items: [const { MaybeUninit::uninit() }; BATCH],
            len: 0,
        }
    }

    /// Adds `item`. Every caller has counted that there is room.
    #[inline]
    pub(crate) fn push(&mut self, item: Item) {
        debug_assert!(self.len < BATCH);
        if let Some(place) = self.items.get_mut(self.len) {
            place.write(item);
            self.len += 1;
        }
    }

    /// Adds `items`. Every caller has counted that there is room.
    #[inline]
    pub(crate) fn extend(&mut self, items: &[Item]) {
        debug_assert!(self.len + items.len() <= BATCH);
        // SAFETY: every place is written.
        unsafe {
            self.fill(items.len(), |places| {
                let len = places.len();
                (places.as_mut_ptr().cast::<Item>())
                    .copy_from_nonoverlapping(items[..len].as_ptr(), len);
                len
            })
        };
    }

    /// Removes the last item.
    #[inline]
    pub(crate) fn pop(&mut self) -> Option<Item> {
        let item = *self.last()?;
        self.len -= 1;
        Some(item)
    }

    /// Forgets all but the first `len` items.
    #[inline]
    pub(crate) fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    /// Offers `fill` up to `most` places after the items, and keeps as many as it says it wrote.
    ///
    /// # Safety
    ///
    /// `fill` initialises that many places, from the first.
    #[inline]
    pub(crate) unsafe fn fill(
        &mut self,
        most: usize,
        fill: impl FnOnce(&mut [MaybeUninit<Item>]) -> usize,
    ) {
        let free = self.items.get_mut(self.len..).unwrap_or_default();
        let most = most.min(free.len());
        self.len += fill(&mut free[..most]).min(most);
    }
}

impl core::ops::Deref for Batch {
    type Target = [Item];

    #[inline]
    fn deref(&self) -> &[Item] {
        // SAFETY: the first `len` are initialised.
        unsafe { core::slice::from_raw_parts(self.items.as_ptr().cast(), self.len) }
    }
}

impl core::ops::DerefMut for Batch {
    #[inline]
    fn deref_mut(&mut self) -> &mut [Item] {
        // SAFETY: the first `len` are initialised.
        unsafe { core::slice::from_raw_parts_mut(self.items.as_mut_ptr().cast(), self.len) }
    }
}
