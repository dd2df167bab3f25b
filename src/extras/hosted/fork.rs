//! Keeps `fork` apart from the heap's locks, so that a child never inherits one that is held.
//!
//! A thread passes a gate on its way to its outermost lock, where a kernel would mask interrupts.
//! A fork shuts the gate, and waits until nobody is behind it. Hits take no lock, and go on
//! meanwhile.
//!
//! A fork handler that was registered before the heap's first use runs with the gate shut, and must
//! not wait for a thread that allocates.

use core::cell::Cell;
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering, compiler_fence};
use std::thread::yield_now;

use super::os;
use crate::platform::local::scatter;

/// A count of threads behind the gate, on a cache line of its own.
#[repr(align(128))]
struct Count(AtomicUsize);

/// The threads behind the gate. They are spread over many counts, so that they seldom meet on one.
static BEHIND: [Count; 64] = [const { Count(AtomicUsize::new(0)) }; 64];
/// The gate is shut.
static FORKING: AtomicBool = AtomicBool::new(false);
/// The handlers are registered. Release and Acquire: a thread that sees this set takes its locks
/// after the registration.
static WATCHING: AtomicBool = AtomicBool::new(false);

std::thread_local! {
    /// This thread is behind the gate, or is the one that shut it.
    static INSIDE: Cell<bool> = const { Cell::new(false) };
    /// This thread has shut the gate.
    static SHUT: Cell<bool> = const { Cell::new(false) };
    /// This thread has begun to register the handlers, which may allocate.
    static REGISTERING: Cell<bool> = const { Cell::new(false) };
}

/// The count that a thread is in, unless it was behind the gate already or there is no gate.
pub(super) type Pass = Option<&'static AtomicUsize>;

/// Passes the gate, once any fork is over. `in_child` is the handler for a child, which must call
/// [`open_in_child`].
#[inline]
pub(super) fn enter(in_child: extern "C" fn()) -> Pass {
    if !os::IS_LINUX || INSIDE.get() {
        return None;
    }
    // Threads that race here each register the handlers. If one waited for another instead, a fork could
    // leave it waiting for ever in the child. The first handler to run shuts or opens the gate, and its
    // duplicates find that done.
    if !WATCHING.load(Ordering::Acquire) && !REGISTERING.replace(true) {
        os::set_up([shut, open, in_child]);
        WATCHING.store(true, Ordering::Release);
    }
    set_inside(true);
    let Count(count) = &BEHIND[INSIDE.with(|it| scatter(it.as_ptr().addr())) % BEHIND.len()];
    loop {
        // SeqCst: a thread counts itself and then looks at the gate, and a fork shuts the gate and then
        // looks at the counts. In one total order, at least one sees the other.
        count.fetch_add(1, Ordering::SeqCst);
        if !FORKING.load(Ordering::SeqCst) {
            return Some(count);
        }
        // Relaxed: nothing was written behind the gate, and the loop looks again.
        count.fetch_sub(1, Ordering::Relaxed);
        while FORKING.load(Ordering::Relaxed) {
            yield_now();
        }
    }
}

/// Undoes [`enter`].
#[inline]
pub(super) fn leave(pass: Pass) {
    if let Some(count) = pass {
        // Release: a fork that sees this also sees the locks open.
        count.fetch_sub(1, Ordering::Release);
        set_inside(false);
    }
}

/// Sets [`INSIDE`]. SeqCst: in program order, for a signal handler that forks.
#[inline]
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
    // SeqCst, here and below: see `enter` and `leave`.
    while FORKING.swap(true, Ordering::SeqCst) {
        yield_now();
    }
    for Count(count) in &BEHIND {
        while count.load(Ordering::SeqCst) > 0 {
            yield_now();
        }
    }
}

/// After a fork: opens the gate.
extern "C" fn open() {
    if SHUT.replace(false) {
        // Relaxed: the gate guards no data, as the locks behind it do that.
        FORKING.store(false, Ordering::Relaxed);
        set_inside(false);
    }
}

/// After a fork, in the child: runs `forget_others` and opens the gate, if that was shut.
pub(super) fn open_in_child(forget_others: fn()) {
    if SHUT.get() {
        // A thread that was about to find the gate shut is still counted. Relaxed: the child has only
        // this one.
        (BEHIND.iter()).for_each(|Count(count)| count.store(0, Ordering::Relaxed));
        forget_others();
        open();
    }
}
