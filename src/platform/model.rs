//! Atomics, locks and plain memory for `--cfg loom`, under which loom schedules the real code.
//!
//! Loom's own types cannot be built in a `const` or from zeroed memory, as the allocator's are. So
//! these have the real layout, and during a [`race`] each address in use gets a loom object that
//! stands in for it. Loom then chooses the interleaving, and which store each load sees.
//!
//! Plain memory that a race is told of is as stale as the orderings allow: a CPU does not see the
//! other's writes until it has acquired them. So a missing ordering breaks what it protects.

extern crate std;

mod atomic;
mod lock;
mod plain;
mod weaken;

use core::cell::RefCell;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicUsize as Counter, Ordering};
use std::boxed::Box;
use std::rc::Rc;
use std::sync::Arc;

pub(crate) use atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicUsize};
pub(crate) use lock::RawLock;
use plain::{Clock, Plain};

/// The most atomics that one race may use.
const ATOMICS: usize = 320;
/// The most locks that one race may use.
const LOCKS: usize = 256;
/// The stack of a modelled CPU.
const STACK: usize = 1 << 17;

/// Loom's objects for one race. They are made before its threads, as loom requires.
struct Pool {
    /// Each holds the number of a store to the atomic that it stands in for.
    atomics: Box<[loom::sync::atomic::AtomicUsize]>,
    /// For each of those, one for each CPU that its loads and the other's stores touch.
    conflicts: Box<[[loom::sync::atomic::AtomicUsize; 2]]>,
    /// The locks.
    locks: Box<[loom::sync::Mutex<()>]>,
}

/// A race in progress.
struct Race {
    /// The locks that have been used. They hold guards, so they are dropped before the pool.
    locks: lock::Table,
    /// The atomics that have been used.
    atomics: atomic::Table,
    /// Plain memory, and which CPU is running.
    plain: Plain,
    /// The writes that full barriers have published so far.
    fenced: Clock,
    /// Loom's objects.
    pool: Rc<Pool>,
}

std::thread_local! {
    /// The race in progress. Loom runs all of a model's threads on one real one.
    static RACE: RefCell<Option<Race>> = const { RefCell::new(None) };
}

/// Runs `work`, which does not call loom, on the race in progress.
fn with_race<R>(work: impl FnOnce(&mut Race) -> R) -> Option<R> {
    RACE.with_borrow_mut(|race| race.as_mut().map(work))
}

/// Runs `call`, in which loom may let the other CPU run, and restores this one's view of memory.
fn in_loom<R>(call: impl FnOnce() -> R) -> R {
    let cpu = with_race(|race| race.plain.running());
    let result = call();
    if let Some(cpu) = cpu {
        with_race(|race| race.plain.switch_to(cpu));
    }
    result
}

/// Starts a modelled CPU.
fn spawn<R: Send + 'static>(
    work: impl FnOnce() -> R + Send + 'static,
) -> loom::thread::JoinHandle<R> {
    let builder = loom::thread::Builder::new().stack_size(STACK);
    builder.spawn(work).expect("loom can always spawn")
}

/// Runs `model`, which has a [`race`], for every schedule with up to `preemptions`.
///
/// # Panics
///
/// If a run does, or if there is only one schedule.
pub fn explore(preemptions: usize, model: impl Fn() + Copy + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = builder.preemption_bound.or(Some(preemptions));
    builder.max_branches = 100_000;
    let runs = Arc::new(Counter::new(0));
    let counter = runs.clone();
    builder.check(move || {
        // Relaxed: all of a model runs on one real thread.
        counter.fetch_add(1, Ordering::Relaxed);
        spawn(model).join().expect("a panic ends the model");
    });
    let runs = runs.load(Ordering::Relaxed);
    std::println!("{runs} schedules");
    assert!(runs > 1);
}

/// Runs `first` on this thread and `second` on a new one, under loom's control. What comes before
/// and after runs unobserved.
///
/// # Safety
///
/// `memory` is initialised and writable throughout, and only these two use it. No reference to it
/// is held that a stale value would invalidate.
pub unsafe fn race<A, B: Send>(
    memory: NonNull<[u8]>,
    first: impl FnOnce() -> A,
    second: impl FnOnce() -> B + Send,
) -> (A, B) {
    RACE.set(Some(Race {
        locks: lock::Table::new(),
        atomics: atomic::Table::default(),
        // SAFETY: the caller promises initialised, writable memory for this call, and the `Plain` is
        // dropped before it returns.
        plain: unsafe { Plain::new(memory) },
        fenced: Clock::default(),
        pool: Rc::new(Pool {
            atomics: (0..ATOMICS).map(|_| Default::default()).collect(),
            conflicts: (0..ATOMICS).map(|_| Default::default()).collect(),
            locks: (0..LOCKS).map(|_| Default::default()).collect(),
        }),
    }));
    let mut result = None;
    let second: Box<dyn FnOnce() -> Option<Clock> + Send + '_> = Box::new(|| {
        with_race(|race| race.plain.switch_to(1));
        result = Some(second());
        with_race(|race| race.plain.release())
    });
    // SAFETY: only the lifetime changes, and the thread is joined before the borrows end.
    let second: Box<dyn FnOnce() -> Option<Clock> + Send> = unsafe { core::mem::transmute(second) };
    let thread = in_loom(|| spawn(second));
    let first = first();
    let end = in_loom(|| thread.join()).ok().flatten();
    with_race(|race| race.plain.acquire(end.expect("a panic ends the model")));
    RACE.take();
    (first, result.expect("the thread has ended"))
}

/// Lets the other CPU run, for one that waits for it.
pub fn yield_now() {
    in_loom(loom::thread::yield_now);
}

/// Lets both CPUs see the word at `address`, which has just been stored to as an atomic that loom does
/// not model.
pub(crate) fn stored_atomically(address: usize) {
    with_race(|race| race.plain.stored_atomically(address));
}

/// Half of an asymmetric barrier: one thread's compiler fence, or the `membarrier` by which another
/// makes it a full barrier. As a pair they order what two full barriers do.
#[cfg(feature = "std")]
#[track_caller]
pub(crate) fn half_barrier(order: Ordering) {
    if weaken::here(order) != Ordering::Relaxed && with_race(|_| ()).is_some() {
        in_loom(|| loom::sync::atomic::fence(order));
        with_race(|race| {
            race.plain.acquire(race.fenced);
            race.fenced = race.plain.release();
        });
    }
}
