//! Requests that may wait.

use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use umalloc::platform::Portable;
use umalloc::{AllocError, AllocFlags, Zone, ZoneConfig};

use crate::rig::{
    PLAIN, Rig, heap_of, last_words, on_all_cpus, refusal, take_all, try_take, with_hosted,
};
use crate::support::Tally;
use crate::support::pinned::{self, SLEEP, Tasks};

#[test]
fn wait_sleeps_until_another_cpu_frees_an_item() {
    static SLEEPS: Tally = Tally::new();
    let at_the_limit = (1 << 20, ZoneConfig::new("few", 64).limit(64));
    let out_of_memory = (256 << 10, ZoneConfig::new("all", 512));
    for (bytes, config) in [at_the_limit, out_of_memory] {
        let (zone, enough) = (Zone::new(heap_of::<Tasks>(bytes), config), SLEEPS.get() + 3);
        let mut items = take_all(&zone, PLAIN);
        let last = items.pop().unwrap();
        thread::scope(|scope| {
            scope.spawn(|| {
                pinned::migrate(1);
                while SLEEPS.get() < enough {
                    thread::yield_now();
                }
                drop(last);
            });
            SLEEP.set(Some(|| SLEEPS.bump()));
            assert_eq!(refusal(&zone, AllocFlags::WAIT), None);
        });
        assert!(SLEEPS.get() >= enough);
        // The last that `take_all` made was refused, and the one that waited counts once.
        let requests = cfg!(feature = "count-requests").then_some(items.len() + 3);
        assert_eq!(zone.stats().requests, requests);
    }
}

#[test]
fn a_bulk_that_could_never_be_served_does_not_wait() {
    let few = (
        ZoneConfig::new("few", 64).limit(50),
        AllocError::LimitReached,
    );
    let large = (ZoneConfig::new("large", 4096), AllocError::OutOfMemory);
    let padded = (
        ZoneConfig::new("padded", 1).align(2048),
        AllocError::OutOfMemory,
    );
    for (config, error) in [few, large, padded] {
        // Having to sleep would be fatal on this platform.
        let zone = Zone::new(heap_of::<Portable>(64 << 10), config);
        let mut places = [MaybeUninit::uninit(); 51];
        assert_eq!(zone.alloc_bulk(&mut places, AllocFlags::WAIT), Err(error));
        assert_eq!(zone.stats().used, 0);
    }
}

#[test]
fn wait_is_fatal_where_the_platform_cannot() {
    let config = ZoneConfig::new("doomed", 512);
    let zone = Zone::new(heap_of::<Portable>(64 << 10), config);
    let words = last_words(|| drop(take_all(&zone, AllocFlags::WAIT)));
    assert!(words.contains("cannot wait (zone doomed)"), "{words}");
}

/// Has every CPU take and free items, with `WAIT`, never more than `limit` between them.
fn share_the_limit<H: Rig>(heap: H) {
    for limit in [100, 4, 33] {
        let config = ZoneConfig::new("shared", 72).limit(limit);
        let zone = Zone::new(heap, config);
        let permits = AtomicUsize::new(limit);
        on_all_cpus(&|cpu| {
            SLEEP.set(Some(std::thread::yield_now));
            let (mut rng, mut held) = (fastrand::Rng::with_seed(cpu as u64), Vec::new());
            for _ in 0..5000 {
                // Acquire and release: an item is freed before its permit is used again.
                let take = |left: usize| left.checked_sub(1);
                if rng.u8(..5) < 3
                    && (permits.fetch_update(Ordering::Acquire, Ordering::Relaxed, take)).is_ok()
                {
                    held.push(try_take(&zone, AllocFlags::WAIT).unwrap());
                } else if held.pop().is_some() {
                    permits.fetch_add(1, Ordering::Release);
                }
            }
            let count = held.len();
            drop(held);
            permits.fetch_add(count, Ordering::Release);
        });
        assert_eq!((zone.stats().failures, zone.stats().used), (0, 0));
    }
}

#[test]
fn callers_that_may_wait_are_never_refused_below_the_limit() {
    share_the_limit(heap_of::<Tasks>(16 << 20));
    with_hosted(share_the_limit);
}

#[test]
fn a_caller_that_may_wait_gets_what_idle_pinned_cpus_hold() {
    // This task cannot sleep, so only a cross-call can serve it.
    for limit in [1, 8, 64, 100, 1000] {
        let config = ZoneConfig::new("shared", 72).limit(limit);
        let zone = Zone::new(heap_of::<Tasks>(16 << 20), config);
        for cpu in 0..2 * pinned::CPUS {
            pinned::migrate(cpu);
            let items = (0..limit).map(|_| try_take(&zone, AllocFlags::WAIT).unwrap());
            let _items = Vec::from_iter(items);
            assert_eq!(zone.stats().used, limit);
        }
        assert_eq!(zone.stats().failures, 0);
    }
}
