//! A slot: one zone's bucket on one CPU, laid out for the hit path.

use core::cell::Cell;
use core::ptr::{self, NonNull};

use super::bucket::Bucket;
use crate::keg::Item;
use crate::platform::sync::{AtomicPtr, AtomicUsize, Ordering};

/// Cursors into a bucket. All zeroes is a slot without one, which is both empty and full.
///
/// A hit changes `top` and `requests` under the guard. They are atomic, and relaxed, only so that
/// statistics can read them from another CPU. The rest changes under the port's lock as well.
///
/// # Invariants
///
/// `base <= top <= end` are in the slot's bucket, and the places below `top` hold items.
#[repr(C)]
pub(super) struct Slot {
    /// The place for the next item freed.
    top: AtomicPtr<Item>,
    /// The first place.
    base: Cell<*mut Item>,
    /// The end of the places.
    end: Cell<*mut Item>,
    /// Hits since the bucket was installed, if they are counted.
    requests: AtomicUsize,
}

impl Slot {
    /// Takes the newest item: a pre-decrement load.
    #[inline(always)]
    pub(super) fn pop(&self) -> Option<Item> {
        let top = self.top.load(Ordering::Relaxed);
        if top == self.base.get() {
            return None;
        }
        // SAFETY: the place below `top` holds an item.
        unsafe {
            let top = top.sub(1);
            self.top.store(top, Ordering::Relaxed);
            Some(top.read())
        }
    }

    /// Adds `item` if there is room: a post-increment store.
    #[inline(always)]
    pub(super) fn push(&self, item: Item) -> bool {
        let top = self.top.load(Ordering::Relaxed);
        if top == self.end.get() {
            return false;
        }
        // SAFETY: `top` is below `end`, so it is a place.
        unsafe {
            top.write(item);
            self.top.store(top.add(1), Ordering::Relaxed);
        }
        true
    }

    /// Counts a hit, if the feature is on.
    #[inline(always)]
    pub(super) fn count_request(&self) {
        if cfg!(feature = "count-requests") {
            self.requests
                .store(self.requests().wrapping_add(1), Ordering::Relaxed);
        }
    }

    /// Hits since the bucket was installed.
    #[inline]
    pub(super) fn requests(&self) -> usize {
        self.requests.load(Ordering::Relaxed)
    }

    /// The base, the top and the end, for the consistency check.
    pub(super) fn cursors(&self) -> [*mut Item; 3] {
        [
            self.base.get(),
            self.top.load(Ordering::Relaxed),
            self.end.get(),
        ]
    }

    /// Items in the bucket.
    pub(super) fn len(&self) -> usize {
        (self.top.load(Ordering::Relaxed).addr() - self.base.get().addr()) / size_of::<Item>()
    }

    /// Places in the bucket; 0 without one.
    pub(super) fn depth(&self) -> usize {
        (self.end.get().addr() - self.base.get().addr()) / size_of::<Item>()
    }

    /// Runs `work` on the bucket, if there is one.
    #[inline]
    pub(super) fn with_bucket<R>(&self, work: impl FnOnce(&mut Bucket) -> R) -> Option<R> {
        // SAFETY: the slot owns the bucket, and `install` takes it back.
        let mut bucket = unsafe { Bucket::from_places(NonNull::new(self.base.get())?, self.len()) };
        let result = work(&mut bucket);
        self.install(bucket);
        Some(result)
    }

    /// Takes the bucket out, with the hits that it served.
    pub(super) fn take(&self) -> Option<(Bucket, usize)> {
        // SAFETY: the slot owns the bucket, and forgets it here.
        let bucket = unsafe { Bucket::from_places(NonNull::new(self.base.get())?, self.len()) };
        let requests = self.requests();
        self.top.store(ptr::null_mut(), Ordering::Relaxed);
        self.base.set(ptr::null_mut());
        self.end.set(ptr::null_mut());
        self.requests.store(0, Ordering::Relaxed);
        Some((bucket, requests))
    }

    /// Makes `bucket` the slot's.
    #[inline]
    pub(super) fn install(&self, bucket: Bucket) {
        let base = bucket.places().as_ptr();
        self.top
            .store(base.wrapping_add(bucket.len()), Ordering::Relaxed);
        self.base.set(base);
        self.end.set(base.wrapping_add(bucket.depth()));
    }
}
