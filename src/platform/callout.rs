//! Calls from the heap to a user's code that may call the heap again. Such calls may run side by
//! side, but never one inside another.
//!
//! A source or a hook may allocate, and so come back to where it was called from. That must be
//! refused, while the same call from another task must go ahead, and without waiting, since the
//! first caller may be the code that it interrupted.

use core::cell::Cell;
use core::ptr::NonNull;
use core::sync::atomic::AtomicUsize;

use super::Platform;
use super::fault::no_unwind;
use super::lock::{Lock, PATIENCE};
use super::sync::Ordering;

/// Without task numbers, a call this far down a stack from another is taken to be inside it.
const NESTED_STACK: usize = 64 << 10;
/// Without task numbers, the most calls that one CPU may have in progress.
const MOST_CALLS: usize = 64;

/// A call in progress, on its caller's stack.
struct Call {
    /// The call that began before this one.
    next: Cell<Option<NonNull<Call>>>,
    /// The caller's task.
    task: Option<usize>,
    /// The caller's CPU.
    cpu: Option<usize>,
}

impl Call {
    /// Whether this call may be running inside `outer`: it has the same task or, without task
    /// numbers, it is on the same CPU and a little deeper in the stack.
    fn is_inside(&self, outer: &Self) -> bool {
        if let (Some(this), Some(that)) = (self.task, outer.task) {
            return this == that;
        }
        let depth = (&raw const *outer)
            .addr()
            .wrapping_sub((&raw const *self).addr());
        self.cpu == outer.cpu && depth <= NESTED_STACK
    }
}

/// The calls in progress, newest first.
///
/// # Invariants
///
/// Every listed call is alive, and its link is touched only under the list's lock.
struct Calls(Cell<Option<NonNull<Call>>>);

// SAFETY: by the invariant, listed calls are alive and their links are used only under the lock.
unsafe impl Send for Calls {}

impl Calls {
    /// The listed calls.
    fn iter(&self) -> impl Iterator<Item = &Call> {
        core::iter::successors(self.0.get(), |call| {
            // SAFETY: by the invariant, listed calls are alive.
            unsafe { call.as_ref() }.next.get()
        })
        // SAFETY: by the invariant, listed calls are alive, and the lock keeps them listed.
        .map(|call| unsafe { call.as_ref() })
    }
}

/// The calls in progress to one kind of user's code, such as the source.
pub(crate) struct Callout {
    /// The calls in progress.
    calls: Lock<Calls>,
    /// How many have ended, wrapping. Relaxed: it only says when to look at the list again.
    ended: AtomicUsize,
}

impl Callout {
    /// No call in progress.
    pub(crate) const fn new() -> Self {
        Self {
            calls: Lock::new(Calls(Cell::new(None))),
            ended: AtomicUsize::new(0),
        }
    }

    /// Whether someone on `cpu` holds its lock.
    pub(crate) fn is_held_by(&self, cpu: usize) -> bool {
        self.calls.is_held_by(cpu)
    }

    /// Runs `work` with no lock held, unless the caller is already inside such a call.
    /// Returns whether it ran.
    #[inline(always)]
    pub(crate) fn run<P: Platform>(&self, work: impl FnOnce()) -> bool {
        self.run_if::<P>(true, work)
    }

    /// Like [`Callout::run`] if `may_reenter` says that `work` can call the heap. If it cannot, it
    /// needs no listing, and always runs.
    #[inline(always)]
    pub(crate) fn run_if<P: Platform>(&self, may_reenter: bool, work: impl FnOnce()) -> bool {
        let call = Call {
            next: Cell::new(None),
            task: P::task(),
            cpu: P::cpu(),
        };
        if may_reenter && !self.begin::<P>(&call) {
            return false;
        }
        // INVARIANT: nothing unwinds, so `call` is unlisted before it dies.
        no_unwind(work);
        if may_reenter {
            self.end::<P>(&call);
        }
        true
    }

    /// Lists `call` unless it is nested, and says whether it did.
    #[inline(never)]
    fn begin<P: Platform>(&self, call: &Call) -> bool {
        // Without a task or CPU number, another CPU's call on a neighbouring stack looks like an
        // outer call of ours. That one soon ends, so wait a bounded time before refusing.
        let mut patience = if call.task.or(call.cpu).is_none() {
            PATIENCE
        } else {
            0
        };
        let mut ended = self.ended.load(Ordering::Relaxed);
        while !self.try_begin::<P>(call) {
            loop {
                if patience == 0 {
                    return false;
                }
                patience -= 1;
                if core::mem::replace(&mut ended, self.ended.load(Ordering::Relaxed)) != ended {
                    break;
                }
                P::relax();
            }
        }
        true
    }

    /// Unlists `call`.
    #[inline(never)]
    fn end<P: Platform>(&self, call: &Call) {
        let calls = self.calls.lock::<P>();
        let mut links = core::iter::once(&calls.0).chain(calls.iter().map(|call| &call.next));
        if let Some(link) = links.find(|link| link.get() == Some(NonNull::from(call))) {
            link.set(call.next.get());
        }
        let ended = self.ended.load(Ordering::Relaxed);
        self.ended.store(ended.wrapping_add(1), Ordering::Relaxed);
    }

    /// In the child of a fork, unlists the calls of the other tasks. Those are gone, and their
    /// stacks, which hold the calls, will be used again.
    #[cfg(feature = "std")]
    pub(crate) fn forget_other_tasks<P: Platform>(&self) {
        let (task, calls) = (P::task(), self.calls.lock::<P>());
        // A task is never inside two calls of one kind.
        let own = calls.iter().find(|call| call.task == task);
        if let Some(call) = own {
            call.next.set(None);
        }
        calls.0.set(own.map(NonNull::from));
    }

    /// Lists `call` unless it is nested.
    fn try_begin<P: Platform>(&self, call: &Call) -> bool {
        let calls = self.calls.lock::<P>();
        // Frames larger than `NESTED_STACK` hide a recursion from `is_inside`, so the number of calls
        // on one CPU is limited too.
        let on_this_cpu = calls.iter().filter(|outer| outer.cpu == call.cpu);
        let refused = calls.iter().any(|outer| call.is_inside(outer))
            || (call.task.is_none() && on_this_cpu.count() >= MOST_CALLS);
        if !refused {
            call.next.set(calls.0.replace(Some(NonNull::from(call))));
        }
        !refused
    }
}
