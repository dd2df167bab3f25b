//! A pinned per-thread bucket with only the system allocator behind it: the limit of umalloc's
//! design, and the bench on which single parts of the hit path are swapped.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::{Ordering, compiler_fence};

use crate::classes::{Classify, LARGEST, class_size};
use crate::subject::Subject;

/// Classes in a cache: enough for either set.
const CLASSES: usize = 72;

/// Slots for each class. Odd, so that the buckets do not all start in one set of the CPU's cache.
const SLOTS: usize = 2051;

/// The only alignment that is cached.
const ALIGN: usize = 8;

/// A place in a bucket.
type Cursor = *mut *mut u8;

/// A way to put an item in a bucket.
pub trait Store: 'static {
    /// Stores `item` at `top` and raises the cursor.
    ///
    /// # Safety
    /// `cursor` holds `top`, which is a free slot.
    unsafe fn push(cursor: *mut Cursor, top: Cursor, item: *mut u8);
}

/// `*top++ = item`, as umalloc does it.
pub struct PostIncrement;

/// `*top = item; top++`. The store may have changed the cursor for all the compiler knows, so it
/// loads the cursor again.
pub struct Reload;

impl Store for PostIncrement {
    #[inline(always)]
    unsafe fn push(cursor: *mut Cursor, top: Cursor, item: *mut u8) {
        // SAFETY: `top` is a slot of the bucket.
        unsafe {
            *top = item;
            *cursor = top.add(1);
        }
    }
}

impl Store for Reload {
    #[inline(always)]
    unsafe fn push(cursor: *mut Cursor, top: Cursor, item: *mut u8) {
        // SAFETY: `top` is a slot of the bucket, and the cursor still holds it.
        unsafe {
            *top = item;
            *cursor = (*cursor).add(1);
        }
    }
}

/// One thread's buckets.
#[repr(C, align(128))]
struct Cache {
    /// The first free slot of each class.
    top: [Cursor; CLASSES],
    /// The end of each class's slots.
    end: [Cursor; CLASSES],
    /// The slots. The first of each class stays null, to mark the bucket as empty.
    slots: [[*mut u8; SLOTS]; CLASSES],
}

/// Owns a thread's cache for one set of classes, and empties it when the thread ends.
struct Owner(*mut Cache, bool);

thread_local! {
    /// The cache for umalloc's classes, and that for powers of two. Null while it is in use, which
    /// is the pinned guard.
    static CACHES: [Cell<*mut Cache>; 2] = const { [const { Cell::new(ptr::null_mut()) }; 2] };

    /// Fills in [`CACHES`] when it is first touched.
    static OWNERS: [Owner; 2] = [false, true].map(Owner::new);
}

impl Owner {
    /// Makes and installs this thread's cache for one set of classes.
    fn new(powers: bool) -> Self {
        let layout = Layout::new::<Cache>();
        // SAFETY: a cache is not empty. It is all pointers, so zeroes are valid.
        let cache = unsafe { std::alloc::alloc_zeroed(layout) }.cast::<Cache>();
        if cache.is_null() {
            std::alloc::handle_alloc_error(layout);
        }
        for class in 0..CLASSES {
            // SAFETY: the cache is ours, and both cursors stay within the class's slots.
            unsafe {
                let slots: Cursor = (&raw mut (*cache).slots[class]).cast();
                (*cache).top[class] = slots.add(1);
                (*cache).end[class] = slots.add(SLOTS);
            }
        }
        CACHES.with(|caches| caches[usize::from(powers)].set(cache));
        Self(cache, powers)
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        CACHES.with(|caches| caches[usize::from(self.1)].set(ptr::null_mut()));
        // SAFETY: `new` made the box, and nothing else can reach it now.
        let cache = unsafe { Box::from_raw(self.0) };
        for (class, slots) in cache.slots.iter().enumerate() {
            let used = (cache.top[class].addr() - slots.as_ptr().addr()) / size_of::<Cursor>();
            for &item in &slots[1..used] {
                // SAFETY: the slots below the cursor hold the system's blocks of this class.
                unsafe { System.dealloc(item, class_layout(self.1, class)) };
            }
        }
    }
}

/// The layout that the system knows the blocks of `class` by.
fn class_layout(powers: bool, class: usize) -> Layout {
    Layout::from_size_align(class_size(powers, class), ALIGN).expect("a class is small")
}

/// The bare bucket, finding classes by `C` and storing by `S`.
pub struct Bare<C, S = PostIncrement>(PhantomData<fn() -> (C, S)>);

impl<C: Classify, S: Store> Bare<C, S> {
    /// The class of `layout`, if it is cached.
    #[inline(always)]
    fn class(layout: Layout) -> Option<usize> {
        let cached = layout.size().wrapping_sub(1) < LARGEST && layout.align() <= ALIGN;
        cached.then(|| C::class(layout.size()))
    }

    /// Runs `hit` on this thread's cache, if it has one, under the guard.
    #[inline(always)]
    fn guarded<T>(hit: impl FnOnce(*mut Cache) -> Option<T>) -> Option<T> {
        let index = usize::from(C::POWERS);
        let cache = CACHES.with(|caches| caches[index].get());
        if cache.is_null() {
            return None;
        }
        // The fences order the guard against a signal on this thread, as a kernel's must be.
        CACHES.with(|caches| caches[index].set(ptr::null_mut()));
        compiler_fence(Ordering::SeqCst);
        let outcome = hit(cache);
        compiler_fence(Ordering::SeqCst);
        CACHES.with(|caches| caches[index].set(cache));
        outcome
    }

    /// The layout to use with the system for `layout`. Gives this thread a cache on the way.
    fn backing(layout: Layout) -> Layout {
        // A thread that is ending does without.
        let _ = OWNERS.try_with(|_| ());
        Self::class(layout).map_or(layout, |class| class_layout(C::POWERS, class))
    }

    /// Allocates from the system.
    ///
    /// # Safety
    /// `layout` is not empty.
    #[cold]
    #[inline(never)]
    unsafe fn miss(layout: Layout) -> *mut u8 {
        // SAFETY: nor is its class.
        unsafe { System.alloc(Self::backing(layout)) }
    }

    /// Frees to the system.
    ///
    /// # Safety
    /// `item` is a live block of `layout`.
    #[cold]
    #[inline(never)]
    unsafe fn overflow(item: *mut u8, layout: Layout) {
        // SAFETY: `miss` allocated it with this backing.
        unsafe { System.dealloc(item, Self::backing(layout)) }
    }
}

// SAFETY: a block is the system's, at its class's size, and is either live or in one bucket.
unsafe impl<C: Classify, S: Store> GlobalAlloc for Bare<C, S> {
    #[inline(always)]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let hit = Self::class(layout).and_then(|class| {
            // SAFETY: the guard makes the cache ours, `Classify` keeps the class in range, and
            // there is always a slot below the cursor.
            Self::guarded(|cache| unsafe {
                let cursor = (&raw mut (*cache).top).cast::<Cursor>().add(class);
                let below = (*cursor).sub(1);
                let item = ptr::NonNull::new(*below)?;
                *cursor = below;
                Some(item)
            })
        });
        // SAFETY: the caller's layout is not empty.
        hit.map_or_else(|| unsafe { Self::miss(layout) }, ptr::NonNull::as_ptr)
    }

    #[inline(always)]
    unsafe fn dealloc(&self, item: *mut u8, layout: Layout) {
        let hit = Self::class(layout).and_then(|class| {
            // SAFETY: the guard makes the cache ours, `Classify` keeps the class in range, and a
            // cursor short of the end is a free slot.
            Self::guarded(|cache| unsafe {
                let cursor = (&raw mut (*cache).top).cast::<Cursor>().add(class);
                let (top, end) = (
                    *cursor,
                    *(&raw const (*cache).end).cast::<Cursor>().add(class),
                );
                (top != end).then(|| S::push(cursor, top, item))
            })
        });
        if hit.is_none() {
            // SAFETY: the caller's block is live.
            unsafe { Self::overflow(item, layout) }
        }
    }
}

impl<C: Classify, S: Store> Subject for Bare<C, S> {
    #[inline(always)]
    fn allocator() -> &'static (impl GlobalAlloc + Sync) {
        &Self(PhantomData)
    }
}
