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
/// `base <= top <= end` are in the slot's bucket, and the places below `top` hold items. In a
/// parked slot all three are equal, so that every request misses, and the bucket has the count.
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

    /// The bucket, for a look at its header, which no hit touches.
    fn peek(&self) -> Option<Bucket> {
        // SAFETY: the slot owns the bucket, and the port's lock is held.
        NonNull::new(self.base.get()).map(|places| unsafe { Bucket::from_places(places) })
    }

    /// The bucket, with its count brought up to date. The caller installs it again or clears the slot.
    #[cfg_attr(small_code, inline(never))]
    #[cfg_attr(not(small_code), inline)]
    fn bucket(&self) -> Option<Bucket> {
        let (mut bucket, len) = (self.peek()?, self.len());
        // SAFETY: that many places hold items.
        unsafe { bucket.set_len(len) };
        Some(bucket)
    }

    /// Whether the bucket has been parked, and not used since.
    pub(super) fn is_parked(&self) -> bool {
        !self.base.get().is_null() && self.base.get() == self.end.get()
    }

    /// Makes the next request miss. Hits leave no trace, so this is how a bucket is found unused.
    pub(super) fn park(&self) {
        if self.bucket().is_some() {
            self.top.store(self.base.get(), Ordering::Relaxed);
            self.end.set(self.base.get());
        }
    }

    /// Lets hits use the bucket again.
    pub(super) fn unpark(&self) -> &Self {
        self.with_bucket(|_| ());
        self
    }

    /// Items in the bucket.
    pub(super) fn len(&self) -> usize {
        match self.peek().filter(|_| self.is_parked()) {
            Some(bucket) => bucket.len(),
            None => {
                (self.top.load(Ordering::Relaxed).addr() - self.base.get().addr())
                    / size_of::<Item>()
            }
        }
    }

    /// Places in the bucket; 0 without one.
    pub(super) fn depth(&self) -> usize {
        self.peek().map_or(0, |bucket| bucket.depth())
    }

    /// Runs `work` on the bucket, if there is one.
    #[inline]
    pub(super) fn with_bucket<R>(&self, work: impl FnOnce(&mut Bucket) -> R) -> Option<R> {
        let mut bucket = self.bucket()?;
        let result = work(&mut bucket);
        self.install(bucket);
        Some(result)
    }

    /// Takes the bucket out, with the hits that it served.
    pub(super) fn take(&self) -> Option<(Bucket, usize)> {
        let bucket = self.bucket()?;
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
