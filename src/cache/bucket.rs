//! A bucket: an array of item pointers, in the heap's own memory.

use core::ptr::NonNull;

use super::depot::Depot;
use crate::extent::{Extents, Owner};
use crate::keg::{Item, Place};
use crate::platform::{CACHE_LINE, Platform};

/// What a CPU keeps about its bucket, off the hit path.
#[derive(Clone, Copy)]
pub(super) struct Label {
    /// The depot of a named zone. A size class's may move, and is found by its slot.
    pub(super) depot: Option<NonNull<Depot>>,
    /// What each place costs the CPU's budget.
    pub(super) weight: u32,
    /// The last miss found the bucket full, not empty.
    pub(super) overflowed: bool,
}

impl Label {
    /// The label of a bucket that was made for a depot, and so is on no CPU's budget.
    pub(super) const DEPOT: Self = Self {
        depot: None,
        weight: 0,
        overflowed: false,
    };
}

/// What comes before the places.
#[repr(C)]
struct Header {
    /// The next bucket in a depot's list.
    next: Option<Bucket>,
    /// See [`Label`].
    label: Label,
    /// Places.
    depth: u16,
    /// Places that hold items, from the first.
    len: u16,
}

/// The owner of a bucket. Dropping one leaks it.
pub(super) struct Bucket(NonNull<Header>);

impl Bucket {
    /// The size of a bucket with `depth` places: whole cache lines, which no other CPU shares.
    const fn bytes(depth: usize) -> usize {
        (size_of::<Header>() + depth * size_of::<Item>()).next_multiple_of(CACHE_LINE)
    }

    /// An empty bucket with `depth` places, at most [`MAX_DEPTH`](crate::policy::MAX_DEPTH), if
    /// memory is free.
    pub(super) fn new<P: Platform>(extents: &Extents, depth: usize, label: Label) -> Option<Self> {
        let header = extents
            .alloc_metadata::<P>(Self::bytes(depth), CACHE_LINE)?
            .cast::<Header>();
        // SAFETY: the block is fresh, aligned and large enough.
        unsafe {
            // Statistics may read any place from another CPU, so none is left uninitialised.
            header.cast::<u8>().write_bytes(0, Self::bytes(depth));
            header.write(Header {
                next: None,
                label,
                depth: depth as u16,
                len: 0,
            });
        }
        Some(Self(header))
    }

    /// Frees the bucket, which came from `extents`, and forgets its items.
    pub(super) fn free<P: Platform>(self, extents: &Extents) {
        // SAFETY: we own the block, and `new` gave it this size.
        unsafe { extents.free_metadata::<P>(self.0.cast(), Self::bytes(self.depth())) }
    }

    /// The bucket whose places start at `places`.
    ///
    /// # Safety
    ///
    /// The caller owns that bucket.
    #[inline]
    pub(super) unsafe fn from_places(places: NonNull<Item>) -> Self {
        // SAFETY: the caller promises a bucket's places, and its header is just before them.
        Self(unsafe { places.cast::<Header>().sub(1) })
    }

    /// Notes that the first `len` places hold items.
    ///
    /// # Safety
    ///
    /// That many places hold items.
    #[inline]
    pub(super) unsafe fn set_len(&mut self, len: usize) {
        self.header_mut().len = len as u16;
    }

    /// The depth and the weight of the bucket whose places start at `places`, which may be any
    /// pointer, if the address map has a block of that bucket's size there.
    ///
    /// # Safety
    ///
    /// If there is such a block, nobody is writing to its header.
    pub(super) unsafe fn inspect<P: Platform>(
        extents: &Extents,
        places: *mut Item,
    ) -> Option<(usize, usize)> {
        let header = places.cast::<Header>().wrapping_sub(1);
        let Ok(Owner::Block(size @ CACHE_LINE..)) = extents.owner_under_lock::<P>(header.addr())
        else {
            return None;
        };
        // SAFETY: the address map has a block here with room for a header, and the caller promises
        // that nobody is writing to it.
        let (depth, weight) = unsafe { ((*header).depth.into(), (*header).label.weight) };
        (Self::bytes(depth) == size).then_some((depth, weight as usize))
    }

    /// [`Bucket::places`] of a bucket that may be no more than a damaged link.
    pub(super) fn unchecked_places(&self) -> *mut Item {
        self.0.as_ptr().wrapping_add(1).cast()
    }

    /// The header.
    #[inline]
    fn header(&self) -> &Header {
        // SAFETY: we own the bucket.
        unsafe { self.0.as_ref() }
    }

    /// The header, to change.
    #[inline]
    fn header_mut(&mut self) -> &mut Header {
        // SAFETY: we own the bucket.
        unsafe { self.0.as_mut() }
    }

    /// The first place.
    #[inline]
    pub(super) fn places(&self) -> NonNull<Item> {
        // SAFETY: the places follow the header.
        unsafe { self.0.add(1).cast() }
    }

    /// What its CPU keeps about it.
    #[inline]
    pub(super) fn label(&mut self) -> &mut Label {
        &mut self.header_mut().label
    }

    /// Places.
    #[inline]
    pub(super) fn depth(&self) -> usize {
        self.header().depth.into()
    }

    /// Items.
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.header().len.into()
    }

    /// The items, oldest first.
    #[inline]
    pub(super) fn items(&self) -> &[Item] {
        // SAFETY: the header's `len` counts the places that hold items, from the first.
        unsafe { core::slice::from_raw_parts(self.places().as_ptr(), self.len()) }
    }

    /// Adds as many of the first of `items` as there is room for, and returns how many.
    #[inline]
    pub(super) fn append(&mut self, items: &[Item]) -> usize {
        let count = items.len().min(self.depth() - self.len());
        // SAFETY: there is room, and `items` is borrowed, so it is not in this bucket.
        unsafe {
            (self.places().add(self.len()).as_ptr()).copy_from_nonoverlapping(items.as_ptr(), count)
        };
        self.header_mut().len += count as u16;
        count
    }

    /// Moves its newest items to the first of `places`, and returns how many.
    #[inline]
    pub(super) fn take_newest(&mut self, places: &mut [Place]) -> usize {
        let count = places.len().min(self.len());
        self.header_mut().len -= count as u16;
        // SAFETY: these were the last items, and `places` is borrowed, so it is not in this bucket.
        unsafe {
            (self.places().add(self.len()).as_ptr())
                .copy_to_nonoverlapping(places.as_mut_ptr().cast(), count)
        };
        count
    }
}

/// A stack of buckets.
pub(super) struct BucketList(Option<Bucket>);

impl BucketList {
    /// An empty stack.
    pub(super) const fn new() -> Self {
        Self(None)
    }

    /// The buckets, newest first. A bucket's link is read only when the next one is asked for.
    pub(super) fn iter(&self) -> impl Iterator<Item = &Bucket> {
        let mut last: Option<&Bucket> = None;
        core::iter::from_fn(move || {
            last = Some(last.map_or(&self.0, |last| &last.header().next).as_ref()?);
            last
        })
    }

    /// The newest bucket.
    #[inline]
    pub(super) fn first(&mut self) -> Option<&mut Bucket> {
        self.0.as_mut()
    }

    /// Adds `bucket`.
    #[inline]
    pub(super) fn push(&mut self, mut bucket: Bucket) {
        bucket.header_mut().next = self.0.take();
        self.0 = Some(bucket);
    }

    /// Removes the newest bucket.
    #[inline]
    pub(super) fn pop(&mut self) -> Option<Bucket> {
        let mut bucket = self.0.take()?;
        self.0 = bucket.header_mut().next.take();
        Some(bucket)
    }
}
