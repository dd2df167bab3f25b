//! Telling a request that is nested in the source from one that only meets another there.

use std::alloc::Layout;
use std::cell::Cell;
use std::ptr::NonNull;
use std::sync::{Condvar, Mutex};
use std::thread;
use std::time::Duration;

use umalloc::HeapOn;
use umalloc::platform::Platform;
use umalloc::source::{Policy, Source};

use crate::support::meter::{Cost, Metered, as_task, cost};
use crate::support::sim::{self, on_cpu};
use crate::support::{KIB, Lender, MIB, Shadow, on_both_guards};

/// A caller's CPU and task numbers.
pub type Caller = (Option<usize>, Option<usize>);

/// Runs `work` as `caller`.
fn call_as<R>((cpu, task): Caller, work: impl FnOnce() -> R) -> R {
    on_cpu(cpu, || as_task(task, work))
}

thread_local! {
    /// What this thread does when it next enters a [`Detour`].
    static INSIDE: Cell<Option<Box<dyn FnOnce()>>> = const { Cell::new(None) };
}

/// A source that never refuses, and in which a test can do something first.
struct Detour(Lender);

// SAFETY: the chunks are the lender's.
unsafe impl Source for Detour {
    fn acquire(&self, layout: Layout) -> Option<NonNull<[u8]>> {
        if let Some(work) = INSIDE.take() {
            work();
        }
        self.0.acquire(layout)
    }

    unsafe fn release(&self, chunk: NonNull<[u8]>, layout: Layout) {
        // SAFETY: the contract is the same.
        unsafe { self.0.release(chunk, layout) }
    }

    fn policy(&self) -> Policy {
        self.0.policy()
    }
}

/// An empty heap over a [`Detour`] with `policy`.
fn heap_with<P: Platform>(policy: Policy) -> &'static HeapOn<Metered<P>, Detour> {
    let source = Detour(Lender::with_policy(usize::MAX, policy));
    Box::leak(Box::new(HeapOn::with_source(source)))
}

/// Has `inner` ask for `size` bytes a little way down the stack of `outer`, which is in the source.
/// Returns whether it was served, and at what cost.
pub fn ask_from_inside<P: Platform>(
    policy: Policy,
    [outer, inner]: [Caller; 2],
    size: usize,
) -> (bool, Cost) {
    let (heap, (sender, receiver)) = (heap_with::<P>(policy), std::sync::mpsc::channel());
    INSIDE.set(Some(Box::new(move || {
        let (mut shadow, mut block) = (Shadow::new(heap), None);
        let cost = cost(|| block = call_as(inner, || shadow.alloc(size, 8)));
        sender.send((block.is_some(), cost)).unwrap();
    })));
    call_as(outer, || Shadow::new(heap).alloc_many(1, MIB));
    receiver.try_recv().unwrap()
}

/// Has `count` threads with small stacks, each as its `caller`, all be in the source at once. Every
/// one must be served.
pub fn meet_in_the_source<P: Platform>(policy: Policy, count: usize, caller: fn(usize) -> Caller) {
    let heap = heap_with::<P>(policy);
    let meeting = &*Box::leak(Box::new((Mutex::new(0), Condvar::new())));
    let arrive = move || {
        let mut arrived = meeting.0.lock().unwrap();
        *arrived += 1;
        meeting.1.notify_all();
        // The limit only ends a test in which the heap makes one thread wait for another.
        let limit = Duration::from_secs(60);
        let waited = meeting
            .1
            .wait_timeout_while(arrived, limit, |it| *it < count);
        assert!(!waited.unwrap().1.timed_out());
    };
    let ask = move |nth| {
        sim::become_cpu(None);
        INSIDE.set(Some(Box::new(arrive)));
        let served = call_as(caller(nth), || Shadow::new(heap).alloc(100 * KIB, 8));
        // A thread that never reached the source must not keep the others there.
        if let Some(arrive) = INSIDE.take() {
            arrive();
        }
        served.is_some()
    };
    let small = || thread::Builder::new().stack_size(32 * KIB);
    let threads = Vec::from_iter((0..count).map(|nth| small().spawn(move || ask(nth)).unwrap()));
    let served = threads.into_iter().map(|thread| thread.join().unwrap());
    assert_eq!(served.filter(|&served| served).count(), count);
}

fn a_nested_request_is_refused_at_once_where_there_is_a_number<P: Platform>() {
    for callers in [
        [(Some(0), Some(7)); 2],
        [(Some(0), None); 2],
        [(None, Some(7)); 2],
        // The task has moved to another CPU.
        [(Some(0), Some(7)), (Some(1), Some(7))],
    ] {
        for size in [8, 3000, MIB] {
            let (served, cost) = ask_from_inside::<P>(Policy::new(), callers, size);
            assert!(!served, "{callers:?}");
            // An empty heap has nothing to reclaim, but may look at each size class and CPU.
            assert!(cost.spins == 0 && cost.locks < 1000, "{callers:?} {cost:?}");
        }
    }
}

fn a_nested_request_is_refused_where_there_is_none<P: Platform>() {
    assert!(!ask_from_inside::<P>(Policy::new(), [(None, None); 2], 8).0);
}

fn another_number_is_never_taken_for_a_nested_request<P: Platform>() {
    for callers in [
        [(Some(0), Some(7)), (Some(0), Some(8))],
        [(None, Some(7)), (None, Some(8))],
        [(Some(0), None), (Some(1), None)],
    ] {
        for size in [8, 3000, MIB] {
            let (served, cost) = ask_from_inside::<P>(Policy::new(), callers, size);
            assert!(served && cost.spins == 0, "{callers:?} {cost:?}");
        }
    }
}

fn threads_with_numbers_are_all_served_when_they_meet_in_the_source<P: Platform>() {
    for count in [10, 80] {
        meet_in_the_source::<P>(Policy::new(), count, |nth| (None, Some(nth)));
        meet_in_the_source::<P>(Policy::new(), count, |nth| (Some(nth), None));
    }
}

on_both_guards!(
    a_nested_request_is_refused_at_once_where_there_is_a_number,
    a_nested_request_is_refused_where_there_is_none,
    another_number_is_never_taken_for_a_nested_request,
    threads_with_numbers_are_all_served_when_they_meet_in_the_source,
);
