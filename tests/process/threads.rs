//! Threads that come and go.

use std::cell::RefCell;
use std::hint::black_box;
use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use umalloc::{Reclaim, ZoneStats};

use crate::{HEAP, alone};
use umalloc_support::on_threads;

/// A size class that the test harness has little use for.
const SIZE: usize = 1920;

/// A block of that class.
type Block = Box<[u8; SIZE]>;

/// The figures of that class, once its depot is empty: `cached` is then what threads have.
fn class() -> ZoneStats {
    HEAP.reclaim(Reclaim::Drain);
    HEAP.zones().find(|zone| zone.size == SIZE).unwrap()
}

/// Runs `test` alone, after which the class must hold no more than the harness had in it.
fn leaving_nothing(test: impl FnOnce()) {
    alone(|| {
        let before = class();
        test();
        let after = class();
        assert!(
            after.cached <= before.cached && after.bytes <= before.bytes,
            "{before:?} became {after:?}"
        );
    });
}

/// Allocates, checks and frees `count` blocks.
fn work(count: usize, tag: u8) {
    let blocks: Vec<Block> = black_box((0..count).map(|_| Box::new([tag; SIZE])).collect());
    assert!(blocks.iter().all(|block| **block == [tag; SIZE]));
}

#[test]
fn a_threads_cache_is_given_back_when_it_ends() {
    leaving_nothing(|| {
        on_threads(1, &|_| {
            let before = class().cached;
            work(100, 1);
            assert!(class().cached > before);
        });
    });
}

#[test]
fn thread_local_destructors_may_allocate_and_free() {
    /// Uses the heap as its thread ends.
    struct Late(Vec<Block>);

    impl Drop for Late {
        fn drop(&mut self) {
            work(50, 2);
            DROPPED.fetch_add(1, Relaxed);
        }
    }

    static DROPPED: AtomicUsize = AtomicUsize::new(0);
    thread_local! {
        static FIRST: RefCell<Late> = const { RefCell::new(Late(Vec::new())) };
        static SECOND: RefCell<Late> = const { RefCell::new(Late(Vec::new())) };
    }

    leaving_nothing(|| {
        on_threads(8, &|nth| {
            FIRST.with(|_| ());
            if nth % 2 == 0 {
                work(10, 3);
            }
            SECOND.with_borrow_mut(|late| late.0.push(Box::new([4; SIZE])));
        });
        assert_eq!(DROPPED.load(Relaxed), 16);
    });
}

#[cfg(unix)]
#[test]
fn a_destructor_that_runs_after_the_cache_is_gone_may_allocate() {
    static KEY: std::sync::OnceLock<libc::pthread_key_t> = std::sync::OnceLock::new();
    static ROUNDS: AtomicUsize = AtomicUsize::new(0);

    /// Has the destructor called, in its next round.
    fn arm() {
        // SAFETY: the key is live, and its value is never read.
        let status = unsafe { libc::pthread_setspecific(*KEY.wait(), std::ptr::dangling()) };
        assert_eq!(status, 0);
    }

    extern "C" fn destructor(_: *mut libc::c_void) {
        work(50, 5);
        if ROUNDS.fetch_add(1, Relaxed) < 2 {
            arm();
        }
    }

    leaving_nothing(|| {
        let mut key = 0;
        // SAFETY: `key` is writable.
        let status = unsafe { libc::pthread_key_create(&mut key, Some(destructor)) };
        assert_eq!(status, 0);
        KEY.set(key).unwrap();
        on_threads(1, &|_| {
            work(10, 6);
            arm();
        });
        assert_eq!(ROUNDS.load(Relaxed), 3);
    });
}

#[test]
fn thousands_of_threads_leave_nothing_behind() {
    leaving_nothing(|| {
        HEAP.reclaim(Reclaim::DrainCpu);
        let before = HEAP.totals();
        for _ in 0..2 {
            let all_alive = Barrier::new(1000);
            on_threads(1000, &|nth| {
                work(3, nth as u8);
                all_alive.wait();
            });
        }
        HEAP.reclaim(Reclaim::Drain);
        let after = HEAP.totals();
        assert!(
            after.used < before.used + (64 << 10),
            "{before:?} became {after:?}"
        );
    });
}

#[test]
fn a_full_reclaim_reaches_an_idle_thread_where_the_system_allows() {
    leaving_nothing(|| {
        let (meeting, kept) = (Barrier::new(2), AtomicUsize::new(0));
        on_threads(2, &|nth| {
            work(100 * nth, 7);
            meeting.wait();
            if nth == 0 {
                HEAP.reclaim(Reclaim::DrainCpu);
                kept.store(class().cached, Relaxed);
            }
            meeting.wait();
            work(100, 8);
        });
        let has_barrier = cfg!(all(target_os = "linux", not(umalloc_portable)));
        assert_eq!(kept.into_inner() == 0, has_barrier);
    });
}

#[test]
fn reclaims_do_not_disturb_busy_threads() {
    leaving_nothing(|| {
        let busy = AtomicUsize::new(3);
        on_threads(4, &|nth| {
            if nth > 0 {
                (0..3000).for_each(|round| work(round % 20, nth as u8));
                busy.fetch_sub(1, Relaxed);
            }
            while nth == 0 && busy.load(Relaxed) > 0 {
                HEAP.reclaim(Reclaim::DrainCpu);
            }
        });
    });
}
