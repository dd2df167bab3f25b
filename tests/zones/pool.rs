//! Pools, whose objects stay constructed.

use std::cell::Cell;
use std::sync::{Arc, LazyLock};

use umalloc::init::{self, Init};
use umalloc::{
    AllocError, AllocFlags, Heap, HookError, Pool, PoolBox, Pooled, Reclaim, ZoneConfig, ZoneError,
    ZoneFlags, in_place,
};

use crate::rig::{Rig, heap_of, on_all_cpus};

on_every_heap!(
    objects_are_made_and_dropped_on_any_cpu,
    a_failing_create_fails_the_request,
    a_pool_refuses_zeroing,
    a_pool_keeps_what_is_on_loan;
    without_debug:
    objects_stay_constructed_between_uses,
);

thread_local! {
    /// Every object made on this thread holds a clone.
    static FAMILY: Arc<()> = Arc::new(());
    /// Objects that this thread may still make.
    static ALLOWANCE: Cell<usize> = const { Cell::new(usize::MAX) };
}

/// The objects made on this thread that have not been dropped.
fn alive() -> usize {
    FAMILY.with(Arc::strong_count) - 1
}

/// A pooled object, which is `Send` but not `Sync`.
struct Buffer {
    /// Counts it as alive.
    _family: Arc<()>,
    /// Cleared between uses.
    text: String,
    /// Kept between uses.
    uses: Cell<usize>,
}

impl Pooled for Buffer {
    fn create() -> Result<impl Init<Self>, HookError> {
        ALLOWANCE.set(ALLOWANCE.get().checked_sub(1).ok_or(HookError)?);
        Ok(Self {
            _family: FAMILY.with(Arc::clone),
            text: String::new(),
            uses: Cell::new(0),
        })
    }

    fn recycle(&mut self) {
        self.text.clear();
        self.uses.update(|uses| uses + 1);
    }
}

fn objects_stay_constructed_between_uses<H: Rig>(heap: H) {
    let pool = Pool::<Buffer, H>::new(heap, "buffer");
    pool.get().unwrap().text.push_str("first");
    let (made, allowance) = (alive(), ALLOWANCE.get());
    (0..999).for_each(|_| pool.get().unwrap().text.push_str("again"));
    assert_eq!((alive(), ALLOWANCE.get()), (made, allowance));
    let all = Vec::from_iter((0..made).map(|_| pool.get_with_flags(AllocFlags::NO_GROW).unwrap()));
    assert_eq!(
        all.iter().map(|buffer| buffer.uses.get()).sum::<usize>(),
        1000
    );
    assert!(all.iter().all(|buffer| buffer.text.is_empty()));
    drop(all);
    heap.facts().reclaim(Reclaim::DrainCpu);
    assert_eq!(alive(), 0);
}

fn objects_are_made_and_dropped_on_any_cpu<H: Rig>(heap: H) {
    let pool = Pool::<Buffer, H>::create(heap, ZoneConfig::of::<Buffer>("buffer")).unwrap();
    let families = std::sync::Mutex::new(Vec::new());
    on_all_cpus(&|cpu| {
        families.lock().unwrap().push(FAMILY.with(Arc::downgrade));
        for round in 0..30 {
            let mut loans = Vec::from_iter((0..10 * round).map(|_| pool.get().unwrap()));
            loans.iter_mut().for_each(|buffer| buffer.text.push('x'));
            if round % 4 == cpu {
                pool.reclaim(Reclaim::DrainCpu);
            }
            assert!(loans.iter().all(|buffer| buffer.text == "x"));
        }
    });
    pool.destroy().unwrap();
    let families = families.into_inner().unwrap();
    assert!(families.iter().all(|family| family.strong_count() == 0));
}

fn a_failing_create_fails_the_request<H: Rig>(heap: H) {
    let pool = Pool::<Buffer, H>::new(heap, "buffer");
    ALLOWANCE.set(0);
    assert_eq!(
        (pool.get().err(), alive()),
        (Some(AllocError::InitFailed), 0)
    );
    ALLOWANCE.set(usize::MAX);
    pool.reserve(10).unwrap();
    ALLOWANCE.set(0);
    let loans = std::iter::from_fn(|| pool.get_with_flags(AllocFlags::USE_RESERVE).ok());
    assert_eq!(Vec::from_iter(loans).len(), alive());
    assert!(alive() >= 10);
}

fn a_pool_refuses_zeroing<H: Rig>(heap: H) {
    let config = ZoneConfig::of::<Buffer>("buffer");
    let zeroed = Pool::<Buffer, H>::create(heap, config.flags(ZoneFlags::ZERO_FIRST));
    assert_eq!(zeroed.err(), Some(ZoneError::ZeroingRefused));
    let pool = Pool::<Buffer, H>::with_config(heap, config);
    assert_eq!(
        pool.get_with_flags(AllocFlags::ZERO).err(),
        Some(AllocError::ZeroingRefused)
    );
}

fn a_pool_keeps_what_is_on_loan<H: Rig>(heap: H) {
    let pool = Pool::<Buffer, H>::new(heap, "buffer");
    let mut kept = pool.get().unwrap();
    kept.text.push_str("kept");
    let kept = PoolBox::into_raw(kept);
    let pool = pool.destroy().unwrap_err().into_zone();
    // SAFETY: the pointer is from a box of this pool.
    assert_eq!(unsafe { PoolBox::from_raw(kept, &pool) }.text, "kept");
    drop(pool);
    assert_eq!(alive(), 0);
}

#[test]
fn large_objects_are_built_in_place() {
    struct Stack {
        words: [u64; 1 << 16],
    }

    impl Pooled for Stack {
        fn create() -> Result<impl Init<Self>, HookError> {
            Ok(in_place!(Stack {
                words: init::array(|_| 0xcc)
            }))
        }
    }

    let pool = Pool::<Stack, &Heap>::new(heap_of(16 << 20), "stack");
    let thread = std::thread::Builder::new().stack_size(64 << 10);
    let last = thread.spawn(move || pool.get().unwrap().words[65_535]);
    assert_eq!(last.unwrap().join().unwrap(), 0xcc);
}

#[test]
fn an_object_counts_against_the_limit_until_it_has_been_dropped() {
    /// Asks for another object as it is dropped, as another CPU might just then.
    struct Only;

    impl Pooled for Only {
        fn create() -> Result<impl Init<Self>, HookError> {
            Ok(Self)
        }
    }

    impl Drop for Only {
        fn drop(&mut self) {
            ANSWER.set(POOL.get_with_flags(AllocFlags::NO_RECLAIM).err());
        }
    }

    thread_local!(static ANSWER: Cell<Option<AllocError>> = const { Cell::new(None) });
    static POOL: LazyLock<Pool<Only, &Heap>> = LazyLock::new(|| {
        Pool::with_config(heap_of(1 << 20), ZoneConfig::of::<Only>("only").limit(1))
    });
    for _ in 0..2 {
        drop(POOL.get().unwrap());
        POOL.reclaim(Reclaim::DrainCpu);
        assert_eq!(ANSWER.take(), Some(AllocError::LimitReached));
    }
}
