//! Calls out to a user's code that may call back in: run side by side, but never nested.
//!
//! A source or a hook may allocate, and so come back to where it was called from. That must be
//! refused, while the same call from another task must go ahead, and without waiting, since the
//! first caller may be the code that it interrupted.

use core::cell::Cell;
use core::ptr::NonNull;
use core::sync::atomic::AtomicUsize;

use super::Platform;
use super::fault::no_unwind;
use super::lock::Lock;
use super::sync::Ordering;
use crate::policy::{BATCH, NESTED_STACK, PATIENCE};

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
    /// Whether this call may be running inside `outer`.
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

// SAFETY: by the invariant, the calls are used only under the lock.
unsafe impl Send for Calls {}

impl Calls {
    /// The listed calls.
    fn iter(&self) -> impl Iterator<Item = &Call> {
        core::iter::successors(self.0.get(), |call| {
            // SAFETY: listed calls are alive.
            unsafe { call.as_ref() }.next.get()
        })
        // SAFETY: as above.
        .map(|call| unsafe { call.as_ref() })
    }
}

/// One kind of call out.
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

    /// Runs `work` with no lock held, unless the caller is already inside such a call.
    /// Returns whether it ran.
    #[inline(always)]
    pub(crate) fn run<P: Platform>(&self, work: impl FnOnce()) -> bool {
        self.run_if::<P>(true, work)
    }

    /// [`Callout::run`] if `work` `may_reenter`, and otherwise just runs it.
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

    /// Lists `call` unless it is nested, or still seems so after a while.
    #[inline(never)]
    fn begin<P: Platform>(&self, call: &Call) -> bool {
        // A caller with no number at all may be another CPU on a neighbouring stack, whose call soon
        // ends. With one, the heap can tell, and never waits.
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

    /// Unlists the calls of other tasks, which a fork has left behind, before their stacks are used
    /// again.
    #[cfg(feature = "std")]
    pub(crate) fn forget_other_tasks<P: Platform>(&self) {
        let (task, calls) = (P::task(), self.calls.lock::<P>());
        // A task is never inside two calls of one kind.
        let own = calls.iter().find(|call| call.task == task);
        own.inspect(|call| call.next.set(None));
        calls.0.set(own.map(NonNull::from));
    }

    /// Lists `call` unless it is nested.
    fn try_begin<P: Platform>(&self, call: &Call) -> bool {
        let calls = self.calls.lock::<P>();
        // A recursion whose frames are too large for the stack test is stopped by its depth.
        let on_this_cpu = calls.iter().filter(|outer| outer.cpu == call.cpu);
        let refused = calls.iter().any(|outer| call.is_inside(outer))
            || (call.task.is_none() && on_this_cpu.count() >= BATCH);
        if !refused {
            call.next.set(calls.0.replace(Some(NonNull::from(call))));
        }
        !refused
    }
}
