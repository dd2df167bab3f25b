//! A slot: one zone's bucket on one CPU, laid out for the hit path.

use core::cell::Cell;
use core::ops::Range;
use core::ptr::{self, NonNull};

use super::bucket::Bucket;
use crate::keg::{Item, Place};
use crate::platform::sync::{AtomicPtr, AtomicUsize, Ordering};

/// A place, as another CPU may read it. It lies in plain memory, so loom cannot model it.
type PlaceAtomic = core::sync::atomic::AtomicPtr<u8>;

/// Cursors into a bucket. All zeroes is a slot without one, which is both empty and full.
///
/// A hit changes `top`, `requests` and one place under the guard. Those stores are atomic, and
/// relaxed, only so that statistics and the check can read them from another CPU. Every other
/// change is made under the port's lock as well.
///
/// A bucket is far shorter than 4 GiB, so the low 32 bits of an address tell its places apart. The
/// bounds keep only those, and four slots fit in a cache line.
///
/// # Invariants
///
/// `top` is in the slot's bucket, from `base` to `end`, and the places below it hold items.
#[repr(C)]
pub(crate) struct Slot {
    /// The place for the next item freed.
    top: AtomicPtr<Item>,
    /// The low bits of the first place's address.
    base: Cell<u32>,
    /// The low bits of the address after the last place.
    end: Cell<u32>,
    /// Hits since the bucket was installed, if they are counted.
    requests: [AtomicUsize; cfg!(feature = "count-requests") as usize],
}

/// The low bits of the address of `place`.
#[inline(always)]
fn low(place: *mut Item) -> u32 {
    place.addr() as u32
}

/// The number of places between two addresses in one bucket, given their low 32 bits.
#[inline(always)]
fn distance(from: u32, to: u32) -> usize {
    to.wrapping_sub(from) as usize / size_of::<Item>()
}

impl Slot {
    /// A slot that has no bucket.
    pub(super) const fn without_bucket() -> Self {
        Self {
            top: AtomicPtr::new(ptr::null_mut()),
            base: Cell::new(0),
            end: Cell::new(0),
            requests: [const { AtomicUsize::new(0) }; cfg!(feature = "count-requests") as usize],
        }
    }

    /// The first place, or null.
    #[inline]
    fn base(&self) -> *mut Item {
        let top = self.top.load(Ordering::Relaxed);
        top.wrapping_byte_sub(low(top).wrapping_sub(self.base.get()) as usize)
    }

    /// Makes the slot span `depth` places from `base`, of which the first `len` hold items.
    #[inline]
    fn span(&self, base: *mut Item, len: usize, depth: usize) {
        self.top.store(base.wrapping_add(len), Ordering::Relaxed);
        self.base.set(low(base));
        self.end.set(low(base.wrapping_add(depth)));
    }

    /// Takes the newest item, if it `fits`: a pre-decrement load.
    #[inline(always)]
    pub(crate) fn pop(&self, fits: impl FnOnce(Item) -> bool) -> Option<Item> {
        let top = self.top.load(Ordering::Relaxed);
        if low(top) == self.base.get() {
            return None;
        }
        // SAFETY: `top` is above `base`, so by the invariant the place below it holds an item.
        let (top, item) = unsafe { (top.sub(1), top.sub(1).read()) };
        if !fits(item) {
            return None;
        }
        self.top.store(top, Ordering::Relaxed);
        Some(item)
    }

    /// Adds `item` if there is room: a post-increment store.
    #[inline(always)]
    pub(crate) fn push(&self, item: Item) -> bool {
        let top = self.top.load(Ordering::Relaxed);
        if low(top) == self.end.get() {
            return false;
        }
        // SAFETY: `top` is not `end`, so by the invariant it is a place in the bucket. A place has
        // the layout of an atomic pointer.
        unsafe {
            PlaceAtomic::from_ptr(top.cast()).store(item.as_ptr(), Ordering::Relaxed);
            self.top.store(top.add(1), Ordering::Relaxed);
        }
        true
    }

    /// Makes the `depth` places at `base` an empty bucket, which has no header.
    ///
    /// # Safety
    ///
    /// The places are the slot's for as long as it is used, and from now on it is used only for
    /// hits and for its [`len`](Self::len).
    pub(crate) unsafe fn install_places(&self, base: *mut Item, depth: usize) {
        self.span(base, 0, depth);
    }

    /// Sets the number of items in a bucket from [`install_places`](Self::install_places).
    ///
    /// # Safety
    ///
    /// That many places hold items, and the caller holds the guard.
    #[inline]
    pub(crate) unsafe fn set_len(&self, len: usize) {
        (self.top).store(self.base().wrapping_add(len), Ordering::Relaxed);
    }

    /// Counts a hit, if the feature is on.
    #[inline(always)]
    pub(super) fn count_request(&self) {
        if let Some(requests) = self.requests.first() {
            requests.store(self.requests().wrapping_add(1), Ordering::Relaxed);
        }
    }

    /// Hits since the bucket was installed.
    #[inline]
    pub(super) fn requests(&self) -> usize {
        (self.requests.first()).map_or(0, |requests| requests.load(Ordering::Relaxed))
    }

    /// The base, the top and the end, for the consistency check.
    #[inline]
    pub(super) fn cursors(&self) -> [*mut Item; 3] {
        let base = self.base();
        let end = base.wrapping_byte_add(self.end.get().wrapping_sub(self.base.get()) as usize);
        [base, self.top.load(Ordering::Relaxed), end]
    }

    /// Items in the bucket.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        distance(self.base.get(), low(self.top.load(Ordering::Relaxed)))
    }

    /// Places in the bucket; 0 without one.
    #[inline]
    pub(super) fn depth(&self) -> usize {
        distance(self.base.get(), self.end.get())
    }

    /// The addresses that the bucket holds, or held a moment ago if hits are running.
    pub(super) fn addresses(&self) -> impl Iterator<Item = usize> {
        // SAFETY: these are places, which were zeroed with the bucket, and which only a hit's
        // atomic store changes while the port's lock is held.
        let place = |index| unsafe { PlaceAtomic::from_ptr(self.base().add(index).cast()) };
        (0..self.len()).map(move |index| place(index).load(Ordering::Relaxed).addr())
    }

    /// Offers `fill` up to `count` vacant places. It writes items to the first of them, and returns
    /// how many.
    ///
    /// # Safety
    ///
    /// No hit is using the slot, and `fill` has written as many places as it returns.
    #[inline]
    pub(super) unsafe fn fill(&self, count: usize, fill: impl FnOnce(&mut [Place]) -> usize) {
        let (top, count) = (
            self.top.load(Ordering::Relaxed),
            count.min(self.depth() - self.len()),
        );
        if count > 0 {
            // SAFETY: the places from `top` to `end` are vacant, and the caller keeps hits out.
            let filled = fill(unsafe { core::slice::from_raw_parts_mut(top.cast(), count) });
            self.top.store(top.wrapping_add(filled), Ordering::Relaxed);
        }
    }

    /// Offers `take` the items at the positions `offered`. It returns how many of the first it
    /// took, and those are removed from the bucket.
    ///
    /// # Safety
    ///
    /// No hit is using the slot, which has a bucket with items at those positions.
    #[inline(always)]
    pub(super) unsafe fn drain(&self, offered: Range<usize>, take: impl FnOnce(&[Item]) -> usize) {
        // SAFETY: the caller keeps hits out, and promises that `offered` is below the length. The
        // copy moves only items that lie between the taken ones and `top`.
        unsafe {
            let (base, len) = (self.base(), self.len());
            let first = base.add(offered.start);
            let taken = take(core::slice::from_raw_parts(first, offered.len())).min(offered.len());
            first.copy_from(first.add(taken), len - offered.start - taken);
            self.top.store(base.add(len - taken), Ordering::Relaxed);
        }
    }

    /// Notes whether the latest miss found the bucket full, and says whether the one before found
    /// the opposite.
    #[inline]
    pub(super) fn has_swung(&self, overflowed: bool) -> bool {
        self.bucket().is_some_and(|mut bucket| {
            core::mem::replace(&mut bucket.label().overflowed, overflowed) != overflowed
        })
    }

    /// A second handle to the slot's bucket. The caller must not keep it, unless it also clears the
    /// slot.
    #[inline]
    fn bucket(&self) -> Option<Bucket> {
        // SAFETY: the slot owns the bucket, the port's lock is held, and no hit touches a header.
        NonNull::new(self.base()).map(|places| unsafe { Bucket::from_places(places) })
    }

    /// Takes the bucket out. No hit is using the slot.
    pub(super) fn take(&self) -> Option<Bucket> {
        let mut bucket = self.bucket()?;
        // SAFETY: by the invariant, that many places hold items.
        unsafe { bucket.set_len(self.len()) };
        self.span(ptr::null_mut(), 0, 0);
        Some(bucket)
    }

    /// Takes the count of hits out. No hit is using the slot.
    pub(super) fn take_requests(&self) -> usize {
        let requests = self.requests();
        if let Some(count) = self.requests.first() {
            count.store(0, Ordering::Relaxed);
        }
        requests
    }

    /// Makes `bucket` the slot's, which has none.
    #[inline]
    pub(super) fn install(&self, bucket: Bucket) {
        self.span(bucket.places().as_ptr(), bucket.len(), bucket.depth());
    }
}
