//! The functions of smr(9): contexts, their readers, and grace periods. Their contracts are those
//! in the header.

#![allow(
    clippy::missing_safety_doc,
    reason = "each has the contract of the C function that calls it"
)]

use core::alloc::{GlobalAlloc, Layout};
use core::ffi::{c_char, c_int};
use core::ptr::{self, NonNull};

use super::abi::{SMR_SEQ_INVALID, smr_seq_t, smr_t};
use super::{Library, Names, Refusal};
use crate::extent::Source;
use crate::object::smr::clock::{Clock, Goal};
use crate::platform::guard::Access;
use crate::platform::sync::{AtomicUsize, Ordering};
use crate::platform::{Fault, FaultKind, Platform, local, rmw};
use crate::zone::AllocError;

/// The cache lines of a context's readers, and the queues of a zone's freed items. It is as many as
/// `libumalloc.a` has CPUs; the hosted heap has no count to go by. Loom has two CPUs.
pub(super) const PLACES: usize = if cfg!(loom) { 2 } else { 64 };

/// What an `smr_t` points to.
pub(super) struct Context {
    /// Its readers.
    pub(super) clock: Clock<PLACES>,
    /// Its zones, and the caller of `smr_create` until `smr_destroy`. The last frees it.
    holders: AtomicUsize,
    /// It was made by `smr_create`, and not for a zone.
    is_callers: bool,
    /// Its name, for a fault.
    name: &'static str,
}

impl Context {
    /// The context behind `handle`, which is null or a live context of this library.
    #[inline(always)]
    pub(super) unsafe fn of<'a>(handle: smr_t) -> Result<&'a Self, Refusal> {
        // SAFETY: by the caller's promise.
        unsafe { handle.cast::<Self>().as_ref() }.ok_or(Refusal::Invalid("the context is NULL"))
    }

    /// Counts one more holder. Relaxed: the caller is one, or stands in for one, already.
    pub(super) fn hold<P: Platform>(&self) {
        rmw::fetch_add::<P>(&self.holders, 1, Ordering::Relaxed);
    }
}

/// The caller's place, which is the same from a reader's entry to its exit. A pinned CPU's number
/// is, and so is a task's. A kernel that has neither keeps the reader on its CPU.
#[inline]
fn place<P: Platform>() -> usize {
    if !P::Guard::PINS
        && let Some(task) = P::task()
    {
        return local::scatter(task);
    }
    P::cpu().unwrap_or(0)
}

impl<P: Platform, S: Source, const CPUS: usize> Library<P, S, CPUS> {
    /// Moves what `make` returns to a block of its own. `T` is not zero-sized.
    #[inline(always)]
    pub(super) fn boxed<T>(self, make: impl FnOnce() -> T) -> Result<NonNull<T>, Refusal> {
        // SAFETY: the layout is not empty.
        let block = NonNull::new(unsafe { self.heap.alloc(Layout::new::<T>()) }.cast());
        let block = block.ok_or(Refusal::Failed(AllocError::OutOfMemory))?;
        // SAFETY: the block is fresh, and has the layout of a `T`.
        unsafe { block.write(make()) };
        Ok(block)
    }

    /// Frees a block from [`Library::boxed`], which is not used again, without dropping its value.
    pub(super) unsafe fn unbox<T>(self, block: NonNull<T>) {
        // SAFETY: the caller gives up a live block of this layout.
        unsafe { self.heap.dealloc(block.as_ptr().cast(), Layout::new::<T>()) }
    }

    /// A context called `name`, whose one holder is the caller.
    pub(super) fn new_context(
        self,
        name: &'static str,
        is_callers: bool,
    ) -> Result<NonNull<Context>, Refusal> {
        // A constant is copied straight to its block, and spares a small stack.
        let context = self.boxed(|| {
            const {
                Context {
                    clock: Clock::new(),
                    holders: AtomicUsize::new(1),
                    is_callers: false,
                    name: "",
                }
            }
        })?;
        // SAFETY: nobody else has seen the context.
        unsafe { ((*context.as_ptr()).name, (*context.as_ptr()).is_callers) = (name, is_callers) };
        Ok(context)
    }

    /// Gives up the caller's hold on `context`.
    pub(super) unsafe fn let_go(self, context: NonNull<Context>) {
        // SAFETY: the hold keeps the context until it is given up, and the last holder owns it.
        unsafe {
            if rmw::count_down::<P>(&(*context.as_ptr()).holders, 1) {
                self.unbox(context);
            }
        }
    }

    /// `smr_create`.
    pub unsafe fn smr_create(
        self,
        names: &'static Names,
        name: *const c_char,
        flags: c_int,
    ) -> smr_t {
        let create = || {
            if flags != 0 {
                return Err(Refusal::Flags(flags as u32));
            }
            // SAFETY: the name is null or a C string, and `names` is this heap's.
            let name = unsafe { self.config(names, name, 0) }?.name;
            Ok(self.new_context(name, true)?.as_ptr().cast())
        };
        self.answer("smr_create", create(), ptr::null_mut())
    }

    /// `smr_destroy`.
    pub unsafe fn smr_destroy(self, handle: smr_t) {
        let Some(context) = NonNull::new(handle.cast::<Context>()) else {
            return;
        };
        // SAFETY: the context is live, and if it is the caller's, this gives up that hold.
        unsafe {
            if !context.as_ref().is_callers {
                let refusal = Refusal::Invalid("the context is a zone's, and ends with it");
                return refusal.explain("smr_destroy", self.complain);
            }
            self.let_go(context);
        }
    }

    /// `smr_enter`.
    #[inline(always)]
    pub unsafe fn smr_enter(self, handle: smr_t) {
        // SAFETY: the handle is null or a live context.
        let entered = unsafe { Context::of(handle) }.map(|context| {
            if P::Guard::PINS {
                P::pin();
            }
            if !context.clock.join::<P>(place::<P>()) {
                P::fatal(&Fault::new(FaultKind::CountOverflow, 0).in_zone(context.name));
            }
        });
        self.answer("smr_enter", entered, ());
    }

    /// `smr_exit`.
    #[inline(always)]
    pub unsafe fn smr_exit(self, handle: smr_t) {
        // SAFETY: the handle is null or a live context. The caller entered it in this place and
        // has finished reading, and that entry took the pin.
        let exit = || unsafe {
            if !Context::of(handle)?.clock.part::<P>(place::<P>()) {
                return Err(Refusal::Invalid("the caller is in no section"));
            }
            if P::Guard::PINS {
                P::unpin();
            }
            Ok(())
        };
        self.answer("smr_exit", exit(), ());
    }

    /// `smr_advance`. A goal is even, so its lowest bit can tell it from `SMR_SEQ_INVALID`.
    pub unsafe fn smr_advance(self, handle: smr_t) -> smr_seq_t {
        // SAFETY: the handle is null or a live context.
        let goal = unsafe { Context::of(handle) }.map(|context| context.clock.begin::<P>().0 | 1);
        self.answer("smr_advance", goal, SMR_SEQ_INVALID)
    }

    /// `smr_poll`, or another `call` that is made of it.
    pub unsafe fn smr_poll(
        self,
        call: &'static str,
        handle: smr_t,
        goal: smr_seq_t,
        wait: bool,
    ) -> c_int {
        let poll = || {
            // SAFETY: the handle is null or a live context.
            let clock = &unsafe { Context::of(handle) }?.clock;
            if goal & 1 == 0 {
                return Err(Refusal::Invalid("the goal is not from smr_advance"));
            }
            if wait {
                clock.wait::<P>(Goal(goal - 1));
            }
            Ok(wait || clock.has_passed::<P>(Goal(goal - 1)))
        };
        self.answer(call, poll(), false).into()
    }

    /// `smr_synchronize`.
    pub unsafe fn smr_synchronize(self, handle: smr_t) {
        // SAFETY: the handle is null or a live context.
        let done = unsafe { Context::of(handle) }.map(|context| context.clock.synchronize::<P>());
        self.answer("smr_synchronize", done, ());
    }
}
