//! Requests that land inside the heap: a timer's signal, which no mask keeps away.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::{Cell, RefCell};
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicUsize, Ordering};

use umalloc::platform::Platform;
use umalloc::{AllocFlags, BareHeap, Memory, Reclaim, Zone, ZoneConfig, ZoneFlags};

use crate::support::frames::Ram;
use crate::support::sim::{HintedSim, PinnedSim, become_cpu};
use crate::support::zones::try_take;
use crate::support::{KIB, MIB, heap_of, layout, memory, on_both_guards};

thread_local! {
    /// What the signal runs.
    static HANDLER: Cell<Option<*const dyn Fn()>> = const { Cell::new(None) };
}

/// Runs `work` with `handler` interrupting it, each time some microseconds after it has returned.
fn storm(work: impl FnOnce(), handler: &dyn Fn()) {
    extern "C" fn on_signal(_: libc::c_int) {
        // SAFETY: `storm` withdraws the closure before it dies.
        HANDLER.get().inspect(|&handler| unsafe { (*handler)() });
    }

    // SAFETY: zeroes are valid for these structures, and the timer signals only this thread, and only
    // while it is armed. The transmutation lengthens a lifetime, until the timer has been deleted.
    unsafe {
        let (mut event, mut timer): (libc::sigevent, _) = (std::mem::zeroed(), ptr::null_mut());
        (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_THREAD_ID, libc::SIGUSR2);
        event.sigev_notify_thread_id = libc::gettid();
        libc::signal(libc::SIGUSR2, on_signal as *const () as usize);
        let failed = libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut timer);
        assert_eq!(failed, 0);
        let mut once: libc::itimerspec = std::mem::zeroed();
        once.it_value.tv_nsec = 50_000;
        let arm = || _ = libc::timer_settime(timer, 0, &once, ptr::null_mut());
        let run: &dyn Fn() = &|| (handler(), arm()).0;
        let run = std::mem::transmute::<&dyn Fn(), &'static dyn Fn()>(run);
        HANDLER.set(Some(run));
        arm();
        work();
        libc::timer_delete(timer);
        HANDLER.set(None);
    }
}

/// The sizes that are asked for: of a slab's items, of a class's blocks, and of large ones.
const SIZES: [usize; 3] = [48, 3000, 40 * KIB];

/// Runs `work` again and again while a handler frees blocks and allocates others with `alloc`, until many
/// have been served and many refused. Then frees them all.
fn under_fire(
    heap: &dyn GlobalAlloc,
    alloc: &dyn Fn(Layout, AllocFlags) -> Option<NonNull<u8>>,
    work: impl Fn(),
    also: &dyn Fn(),
) {
    // No cross-call may change the number of this CPU.
    become_cpu(Some(0));
    let take = |nth: usize, flags| {
        let block = alloc(layout(SIZES[nth % 3], 8), flags)?;
        // SAFETY: the block is ours, and is longer than this.
        unsafe { block.cast().write([nth; 4]) };
        Some((block, nth))
    };
    // SAFETY: the block is live, and `take` wrote to it.
    let put = |(block, nth): (NonNull<u8>, usize)| unsafe {
        assert_eq!(block.cast::<[usize; 4]>().read(), [nth; 4]);
        heap.dealloc(block.as_ptr(), layout(SIZES[nth % 3], 8));
    };
    let held: Vec<_> = (0..30).map(|it| take(it, AllocFlags::empty())).collect();
    let (held, signals) = (RefCell::new(held), Cell::new(0));
    // The requests that were served, and those that were refused with each of the flags.
    let counts = [const { AtomicUsize::new(0) }; 3];
    let is_short = |(count, goal): (&AtomicUsize, usize)| count.load(Ordering::Relaxed) < goal;
    let work = || {
        while counts.iter().zip([1000, 1000, 10]).any(is_short) {
            work();
        }
    };
    storm(work, &|| {
        let nth = signals.replace(signals.get() + 1);
        let waits = usize::from(nth % 101 == 0);
        let new = take(nth, [AllocFlags::NO_RECLAIM, AllocFlags::WAIT][waits]);
        counts[new.map_or(1 + waits, |_| 0)].fetch_add(1, Ordering::Relaxed);
        std::mem::replace(&mut held.borrow_mut()[nth % 29], new).map(put);
        also();
    });
    held.into_inner().into_iter().flatten().for_each(put);
}

/// Allocates, resizes and frees a block of each size.
fn churn(heap: &dyn GlobalAlloc) {
    for size in SIZES {
        // SAFETY: the layouts are not empty, and each block is freed with its own.
        unsafe {
            let block = heap.realloc(heap.alloc(layout(size, 8)), layout(size, 8), 2 * size);
            heap.dealloc(block, layout(2 * size, 8));
        }
    }
}

fn a_heap_and_a_zone_serve_or_refuse_and_lose_no_free<P: Platform>() {
    let heap = heap_of::<P>(8 * MIB);
    let config = ZoneConfig::new("event", 100).flags(ZoneFlags::NO_BUCKETS);
    let zone = Zone::new(heap, config);
    let work = || {
        churn(heap);
        heap.reclaim(Reclaim::DrainCpu);
    };
    let kept = Cell::new(None);
    let toggle = || {
        if kept.take().is_none() {
            kept.set(try_take(&zone, AllocFlags::NO_RECLAIM).ok());
        }
    };
    let alloc = |layout, flags| heap.try_alloc(layout, flags).ok();
    under_fire(heap, &alloc, work, &toggle);
    drop(kept);
    assert_eq!((heap.totals().used, heap.check()), (0, Ok(())));
    zone.destroy().unwrap();
}

on_both_guards!(a_heap_and_a_zone_serve_or_refuse_and_lose_no_free);

#[test]
fn so_does_a_heap_that_is_moving_pages() {
    let (ram, heap) = (Ram::new(16 << 20), Memory::<PinnedSim, 1>::new());
    // SAFETY: the RAM is ours and outlives the heap, which stays here.
    unsafe { heap.init(0, || [ram.addresses()], &[]) }.unwrap();
    let work = || {
        churn(&heap);
        heap.reclaim(Reclaim::Drain);
        drop(heap.frames().alloc());
    };
    let alloc = |layout, flags| heap.try_alloc(layout, flags).ok();
    under_fire(&heap, &alloc, work, &|| ());
    heap.reclaim(Reclaim::DrainCpu);
    assert_eq!((heap.frames().totals().used, heap.check()), (0, Ok(())));
}

#[test]
fn so_does_a_bare_heap() {
    let heap = BareHeap::<HintedSim>::new();
    heap.add_memory(memory(4 * MIB)).unwrap();
    let alloc = |layout, flags| heap.try_alloc(layout, flags).ok();
    under_fire(&heap, &alloc, || churn(&heap), &|| ());
    assert_eq!(heap.totals().used, 0);
}
