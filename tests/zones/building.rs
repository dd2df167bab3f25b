//! Objects are built as they are needed, and never beyond the limit.

use std::alloc::Layout;
use std::cell::Cell;
use std::ptr::NonNull;

use umalloc::init::Init;
use umalloc::{AllocError, HookError, Pool, Pooled};

use crate::rig::{Facts, Rig};

on_fixed_heaps!(
    crate::thrift::AMPLE;
    a_pool_builds_no_more_than_its_limit,
    a_pool_builds_about_as_many_as_are_in_use,
);

/// Tests on heaps that hold few objects.
mod short {
    use super::a_request_succeeds_if_one_object_fits;

    on_fixed_heaps!(4 << 20; ; without_debug: a_request_succeeds_if_one_object_fits);
}

thread_local! {
    /// The heap from which each object takes a buffer, and the buffer's size.
    static SUPPLY: Cell<Option<(&'static dyn Facts, usize)>> = const { Cell::new(None) };
    /// Objects built on this thread.
    static BUILT: Cell<usize> = const { Cell::new(0) };
}

/// A small object that owns a large buffer.
struct Owner(&'static dyn Facts, NonNull<u8>, Layout);

// SAFETY: it owns the buffer, which any CPU may free.
unsafe impl Send for Owner {}

impl Pooled for Owner {
    fn create() -> Result<impl Init<Self>, HookError> {
        let (heap, size) = SUPPLY.get().unwrap();
        let layout = Layout::from_size_align(size, 8).unwrap();
        // SAFETY: the layout is not empty.
        let buffer = NonNull::new(unsafe { heap.alloc(layout) }).ok_or(HookError)?;
        BUILT.set(BUILT.get() + 1);
        Ok(Self(heap, buffer, layout))
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        // SAFETY: `create` allocated it from this heap, with this layout.
        unsafe { self.0.dealloc(self.1.as_ptr(), self.2) };
    }
}

/// A pool of objects that each own `size` bytes of `heap`.
fn owners<H: Rig>(heap: H, size: usize, limit: Option<usize>) -> Pool<Owner, H> {
    SUPPLY.set(Some((heap.facts(), size)));
    BUILT.set(0);
    let pool = Pool::new(heap, "owners");
    pool.set_limit(limit).unwrap();
    pool
}

fn a_pool_builds_no_more_than_its_limit<H: Rig>(heap: H) {
    for (size, limit) in [(512 << 10, 4), (64 << 10, 4), (1 << 20, 1), (4096, 100)] {
        let pool = owners(heap, size, Some(limit));
        for _ in 0..3 {
            let loans = Vec::from_iter((0..limit).map(|_| pool.get().unwrap()));
            assert_eq!(pool.get().err(), Some(AllocError::LimitReached));
            drop(loans);
        }
        assert_eq!(BUILT.get(), limit, "objects that own {size}");
    }
}

fn a_pool_builds_about_as_many_as_are_in_use<H: Rig>(heap: H) {
    for limit in [None, Some(100_000)] {
        let (pool, mut loans) = (owners(heap, 64 << 10, limit), Vec::new());
        while loans.len() < 300 {
            loans.push(pool.get().unwrap());
            let (built, used) = (BUILT.get(), loans.len());
            assert!(built <= 2 * used + 8, "{built} built for {used}");
        }
    }
}

fn a_request_succeeds_if_one_object_fits<H: Rig>(heap: H) {
    for (size, fitting) in [(3 << 20, 1), (1 << 20, 3), (512 << 10, 7), (100 << 10, 39)] {
        let pool = owners(heap, size, None);
        let loans = Vec::from_iter(std::iter::from_fn(|| pool.get().ok()));
        assert!(loans.len() >= fitting, "{} that own {size}", loans.len());
        assert_eq!(pool.get().err(), Some(AllocError::InitFailed));
    }
}
