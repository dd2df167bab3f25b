//! [`Bucket`]: a stack of pointers to free items, and [`Node`], the block that holds them.

use core::cell::Cell;
use core::ptr::{self, NonNull};
use core::slice;

use crate::core::arena::{Item, Place, Ranges};
use crate::core::region::{padded, pointer};
use crate::core::size_class::QUANTUM;
use crate::platform::sync::{AtomicPtr, AtomicUsize, Ordering};

/// A place, as another CPU may read it. It lies in plain memory, so loom cannot model it.
type AtomicPlace = core::sync::atomic::AtomicPtr<u8>;

/// The header of a bucket's places, which follow it in one block.
#[repr(C)]
pub(super) struct Node {
    /// How many places hold items, while it is in a depot.
    pub(super) len: u32,
    /// How many places there are.
    pub(super) depth: u32,
    /// In a depot, the next node. On a CPU, its named zone's depot, or null for a size class.
    pub(super) link: *mut (),
}

impl Node {
    /// The length of the block of a node with `depth` places.
    pub(super) const fn bytes(depth: usize) -> usize {
        padded(size_of::<Self>() + depth * size_of::<Item>())
    }

    /// Allocates an empty node with `depth` places, if memory is at hand.
    pub(super) fn alloc(ranges: &mut Ranges, depth: usize) -> Option<NonNull<Self>> {
        let (at, _) = ranges.alloc_row(Self::bytes(depth), QUANTUM, 1)?;
        // SAFETY: the block is fresh, and has that length.
        Some(unsafe { Self::write(pointer(at), depth) })
    }

    /// Makes an empty node with `depth` places of `block`.
    ///
    /// # Safety
    ///
    /// It is a fresh block of [`Node::bytes`].
    pub(super) unsafe fn write(block: Item, depth: usize) -> NonNull<Self> {
        let (depth, link) = (depth as u32, ptr::null_mut());
        // SAFETY: the caller promises room for the header.
        unsafe {
            block.cast().write(Self {
                len: 0,
                depth,
                link,
            })
        };
        block.cast()
    }

    /// Frees `node`.
    ///
    /// # Safety
    ///
    /// It is a block of these `ranges`, and is not used again.
    pub(super) unsafe fn free(node: NonNull<Self>, ranges: &mut Ranges) {
        // SAFETY: the caller gives up the block, whose length follows from its depth.
        unsafe { ranges.release(node.addr().get(), Self::bytes(node.as_ref().depth as usize)) }
    }

    /// The first place of `node`.
    #[inline]
    pub(super) fn places(node: NonNull<Self>) -> *mut Item {
        node.as_ptr().wrapping_add(1).cast()
    }
}

/// One zone's free items on one CPU. All zeroes has no places, and so is both empty and full.
///
/// Only the holder of the CPU's guard changes it, and its places are replaced only under the arena's
/// lock too. `top` and `requests` are atomic, and relaxed, only so that reports can read them under
/// that lock alone.
///
/// A bucket is far shorter than 4 GiB, so the low 32 bits of an address tell its places apart. The
/// bounds keep only those, and four buckets fit in a cache line.
///
/// # Invariants
///
/// `top` lies from `base` to `end`, the places below it hold items, and the word before the first
/// place is readable.
#[repr(C)]
pub(crate) struct Bucket {
    /// The place for the next item freed.
    top: AtomicPtr<Item>,
    /// The low bits of the first place's address.
    base: Cell<u32>,
    /// The low bits of the address after the last place.
    end: Cell<u32>,
    /// Hits since it got its places, if they are counted.
    requests: [AtomicUsize; cfg!(feature = "count-requests") as usize],
}

/// The low bits of the address of `place`.
#[inline(always)]
fn low(place: *mut Item) -> u32 {
    place.addr() as u32
}

/// The number of places between two addresses in one bucket, given their low bits.
#[inline(always)]
fn distance(from: u32, to: u32) -> usize {
    to.wrapping_sub(from) as usize / size_of::<Item>()
}

impl Bucket {
    /// A bucket without places.
    pub(super) const fn new() -> Self {
        Self {
            top: AtomicPtr::new(ptr::null_mut()),
            base: Cell::new(0),
            end: Cell::new(0),
            requests: [const { AtomicUsize::new(0) }; cfg!(feature = "count-requests") as usize],
        }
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

    /// Adds `item` by a post-increment store, unless there is no room or it repeats the newest.
    #[inline(always)]
    pub(crate) fn push(&self, item: Item) -> bool {
        let top = self.top.load(Ordering::Relaxed);
        // SAFETY: if `top` is not `end`, it is a place, and by the invariant the word below it is
        // readable. A place has the layout of an atomic pointer.
        unsafe {
            if low(top) == self.end.get() || top.cast::<*mut u8>().sub(1).read() == item.as_ptr() {
                return false;
            }
            AtomicPlace::from_ptr(top.cast()).store(item.as_ptr(), Ordering::Relaxed);
            self.top.store(top.add(1), Ordering::Relaxed);
        }
        true
    }

    /// How many items it has.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        distance(self.base.get(), low(self.top.load(Ordering::Relaxed)))
    }

    /// How many places it has.
    #[inline]
    pub(super) fn depth(&self) -> usize {
        distance(self.base.get(), self.end.get())
    }

    /// The first place, or null.
    #[inline]
    fn base(&self) -> *mut Item {
        let top = self.top.load(Ordering::Relaxed);
        top.wrapping_byte_sub(low(top).wrapping_sub(self.base.get()) as usize)
    }

    /// Makes the `depth` places at `base` the bucket's. It is then empty.
    ///
    /// # Safety
    ///
    /// They are its own for as long as it has them, and the word before them is readable.
    pub(crate) unsafe fn install_places(&self, base: *mut Item, depth: usize) {
        self.top.store(base, Ordering::Relaxed);
        self.base.set(low(base));
        self.end.set(low(base.wrapping_add(depth)));
    }

    /// Sets the number of items.
    ///
    /// # Safety
    ///
    /// That many places hold items, and the caller holds the guard.
    #[inline]
    pub(crate) unsafe fn set_len(&self, len: usize) {
        (self.top).store(self.base().wrapping_add(len), Ordering::Relaxed);
    }

    /// Up to `most` of the newest items. The caller holds the guard, and changes nothing meanwhile.
    #[inline]
    pub(super) fn newest(&self, most: usize) -> &[Item] {
        let (top, count) = (self.top.load(Ordering::Relaxed), most.min(self.len()));
        if count == 0 {
            return &[];
        }
        // SAFETY: by the invariant, the places below `top` hold items.
        unsafe { slice::from_raw_parts(top.sub(count), count) }
    }

    /// Offers `fill` up to `most` vacant places. It writes items to the first, and returns how many.
    ///
    /// # Safety
    ///
    /// The bucket has places, the caller holds the guard, and `fill` is truthful.
    #[inline(always)]
    pub(super) unsafe fn fill(&self, most: usize, fill: impl FnOnce(&mut [Place]) -> usize) {
        let (top, count) = (
            self.top.load(Ordering::Relaxed),
            most.min(self.depth() - self.len()),
        );
        // SAFETY: the places from `top` to `end` are vacant, and the guard keeps others out.
        let filled = fill(unsafe { slice::from_raw_parts_mut(top.cast(), count) });
        self.top.store(top.wrapping_add(filled), Ordering::Relaxed);
    }

    /// The node that its places are in, if they were installed from one.
    pub(super) fn node(&self) -> Option<NonNull<Node>> {
        NonNull::new(self.base())
            .and_then(|base| NonNull::new(base.as_ptr().cast::<Node>().wrapping_sub(1)))
    }

    /// Counts a hit, if the feature is on.
    #[inline(always)]
    pub(super) fn count_request(&self) {
        self.set_requests(self.requests().wrapping_add(1));
    }

    /// The hits that have been counted.
    #[inline(always)]
    pub(super) fn requests(&self) -> usize {
        (self.requests.first()).map_or(0, |requests| requests.load(Ordering::Relaxed))
    }

    /// Changes that count.
    #[inline(always)]
    pub(super) fn set_requests(&self, count: usize) {
        if let Some(requests) = self.requests.first() {
            requests.store(count, Ordering::Relaxed);
        }
    }
}
