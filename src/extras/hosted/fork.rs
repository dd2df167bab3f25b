//! Keeps `fork` apart from the heap's locks, so that a child never inherits one that is held.
//!
//! A thread passes a gate on its way to its outermost lock, where a kernel would mask interrupts.
//! A fork shuts the gate, and waits until nobody is behind it. Hits take no lock, and go on
//! meanwhile. If a thread is in mid-hit at the fork, the child never uses that thread's cache.
//!
//! A fork handler that was registered before the heap's first use runs with the gate shut, and must
//! not wait for a thread that allocates.

use core::cell::Cell;
use core::ptr;
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering, compiler_fence, fence};
use std::thread::yield_now;

use super::seat::{self, Seat};
use super::{HEAP, os};

/// The handlers are registered. Release and Acquire: a thread that sees this set takes its locks
/// after the registration.
static WATCHING: AtomicBool = AtomicBool::new(false);
/// The gate is shut.
static FORKING: AtomicBool = AtomicBool::new(false);
/// Threads behind the gate that have no seat to mark.
static STANDING: AtomicUsize = AtomicUsize::new(0);

std::thread_local! {
    /// This thread is behind the gate, or is the one that shut it.
    static INSIDE: Cell<bool> = const { Cell::new(false) };
    /// This thread has shut the gate.
    static SHUT: Cell<bool> = const { Cell::new(false) };
    /// This thread has begun to register the handlers, which may allocate.
    static REGISTERING: Cell<bool> = const { Cell::new(false) };
}

/// How a thread passed the gate.
#[derive(Clone, Copy, Debug)]
pub struct Pass(Way);

/// See [`Pass`].
#[derive(Clone, Copy, Debug)]
enum Way {
    /// It was behind the gate already, or this system has no gate.
    Already,
    /// It set this mark of its seat.
    Marked(&'static AtomicBool),
    /// It counts in [`STANDING`].
    Counted,
}

/// Passes the gate, once any fork is over.
///
/// A thread announces itself and then looks at the gate; a fork shuts the gate and then looks for
/// threads. With a full barrier between the two steps of each, at least one sees the other. Where
/// `membarrier` works, the fork makes every thread run that barrier, so a seated thread needs only
/// a compiler fence.
#[inline]
pub(super) fn enter() -> Pass {
    if !os::FORKS || INSIDE.get() {
        return Pass(Way::Already);
    }
    if let Some(Seat { inside, .. }) = seat::own() {
        set_inside(true);
        inside.store(true, Ordering::Relaxed);
        if os::has_barrier() {
            compiler_fence(Ordering::SeqCst);
        } else {
            fence(Ordering::SeqCst);
        }
        // Relaxed: the gate guards no data, as the locks behind it do that.
        if !FORKING.load(Ordering::Relaxed) {
            return Pass(Way::Marked(inside));
        }
        inside.store(false, Ordering::Relaxed);
    }
    enter_slowly()
}

/// Sets up the handlers, before the caller begins anything that a fork must not cut off.
///
/// Threads that race here each register them. If one waited for another instead, a fork could leave
/// it waiting for ever in the child. Duplicates are harmless: the first handler to run shuts or
/// opens the gate, and the rest find that done.
pub(super) fn watch() {
    if !WATCHING.load(Ordering::Acquire) && !REGISTERING.replace(true) {
        os::at_fork(shut, open, open_in_child);
        WATCHING.store(true, Ordering::Release);
    }
}

/// Passes the gate without a seat's mark. A thread comes here before it has a seat, so the handlers
/// are set up before any lock is taken.
#[cold]
fn enter_slowly() -> Pass {
    watch();
    set_inside(true);
    loop {
        // SeqCst: the barrier of `enter`'s comment.
        STANDING.fetch_add(1, Ordering::SeqCst);
        if !FORKING.load(Ordering::SeqCst) {
            return Pass(Way::Counted);
        }
        // Relaxed: nothing was written behind the gate, and the loop looks again.
        STANDING.fetch_sub(1, Ordering::Relaxed);
        while FORKING.load(Ordering::Relaxed) {
            yield_now();
        }
    }
}

/// Undoes [`enter`]. Release: a fork that sees this also sees the locks open.
#[inline]
pub(super) fn leave(Pass(way): Pass) {
    match way {
        Way::Already => return,
        Way::Marked(inside) => inside.store(false, Ordering::Release),
        Way::Counted => _ = STANDING.fetch_sub(1, Ordering::Release),
    }
    set_inside(false);
}

/// Sets [`INSIDE`], in program order for a signal handler that forks.
#[inline(always)]
fn set_inside(inside: bool) {
    compiler_fence(Ordering::SeqCst);
    INSIDE.set(inside);
    compiler_fence(Ordering::SeqCst);
}

/// Before a fork: shuts the gate for every other thread, and waits for those behind it.
///
/// A signal handler that has interrupted its thread behind the gate would wait for itself, so its
/// fork goes unguarded.
extern "C" fn shut() {
    if INSIDE.replace(true) {
        return;
    }
    SHUT.set(true);
    // The barrier below may call `watch`, which must then do nothing: some C libraries deadlock if a
    // fork handler registers another.
    WATCHING.store(true, Ordering::Release);
    // SeqCst, here and below: see `enter` and `leave`.
    while FORKING.swap(true, Ordering::SeqCst) {
        yield_now();
    }
    fence(Ordering::SeqCst);
    os::barrier_on_all_threads();
    while STANDING.load(Ordering::SeqCst) > 0 {
        yield_now();
    }
    for seat in seat::all() {
        while seat.inside.load(Ordering::SeqCst) {
            yield_now();
        }
    }
}

/// After a fork: opens the gate.
extern "C" fn open() {
    if SHUT.replace(false) {
        // Relaxed: see `enter`.
        FORKING.store(false, Ordering::Relaxed);
        set_inside(false);
    }
}

/// After a fork, in the child: forgets the other threads, which are gone, and opens the gate.
extern "C" fn open_in_child() {
    if !SHUT.get() {
        return;
    }
    // A thread that had announced itself, and was about to find the gate shut, is still counted or
    // marked. Relaxed: the child has only this thread.
    STANDING.store(0, Ordering::Relaxed);
    seat::all().for_each(|seat| seat.inside.store(false, Ordering::Relaxed));
    let is_own = |seat: &Seat| seat::own().is_some_and(|own| ptr::eq(own, seat));
    let is_cut_off = |seat: &Seat| !seat.port.ready.load(Ordering::Relaxed);
    seat::vacate_only(|seat| !is_own(seat) && !is_cut_off(seat));
    if let Some(seat) = seat::own() {
        seat.claim();
    }
    HEAP.core().forget_other_tasks();
    open();
}
