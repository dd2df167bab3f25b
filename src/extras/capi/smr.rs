//! The functions of smr(9): contexts, their readers, and grace periods. Their contracts are those
//! in the header.

#![allow(
    clippy::missing_safety_doc,
    reason = "each has the contract of the C function that calls it"
)]

use core::alloc::Layout;
use core::ffi::{c_char, c_int};
use core::ptr::{self, NonNull};

use super::abi::{SMR_SEQ_INVALID, smr_seq_t, smr_t};
use super::{Library, Names, Refusal};
use crate::core::AllocError;
use crate::core::source::Source;
use crate::extras::object::smr::clock::{Clock, Goal};
use crate::platform::guard::Access;
use crate::platform::sync::{AtomicUsize, Ordering};
use crate::platform::{Fault, FaultKind, Platform, local, rmw};

/// How many cache lines a context has for readers: one for each CPU of `libumalloc.a`, or of a loom
/// model.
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
    /// The context behind `handle`.
    ///
    /// # Safety
    ///
    /// `handle` is null, or a context of this library that lives for `'a`.
    #[inline(always)]
    pub(super) unsafe fn of<'a>(handle: smr_t) -> Result<&'a Self, Refusal> {
        // SAFETY: the caller promises that the handle is null or live.
        unsafe { handle.cast::<Self>().as_ref() }.ok_or(Refusal::Invalid("the context is NULL"))
    }

    /// Counts one more holder. Relaxed: another hold keeps the context alive during this call.
    pub(super) fn hold<P: Platform>(&self) {
        rmw::fetch_add::<P>(&self.holders, 1, Ordering::Relaxed);
    }
}

/// The number that chooses a reader's cache line. It must be the same at `smr_exit` as at `smr_enter`,
/// or the exit could clear another reader's mark. A pinned CPU's number is, and so is a task's. The
/// number of a CPU that the reader may leave is not, so without those all readers share one line.
#[inline]
fn place<P: Platform>() -> usize {
    if P::Guard::PINS {
        P::cpu().unwrap_or(0)
    } else {
        P::task().map_or(0, local::scatter)
    }
}

impl<P: Platform, S: Source, const CPUS: usize> Library<P, S, CPUS> {
    /// A context called `name`, whose one holder is the caller.
    pub(super) fn new_context(
        self,
        name: &'static str,
        is_callers: bool,
    ) -> Result<NonNull<Context>, Refusal> {
        let block = self.alloc_part(Layout::new::<Context>());
        let context: NonNull<Context> = block
            .ok_or(Refusal::Failed(AllocError::OutOfMemory))?
            .cast();
        let place = context.as_ptr();
        // SAFETY: the block is fresh, and has a context's layout. Every field is written.
        unsafe {
            // A clock is too large for a small stack. As a constant of zeroes it needs none.
            (&raw mut (*place).clock).write(const { Clock::new() });
            (&raw mut (*place).holders).write(AtomicUsize::new(1));
            (&raw mut (*place).is_callers).write(is_callers);
            (&raw mut (*place).name).write(name);
        }
        Ok(context)
    }

    /// Gives up a hold on `context`, and frees it if that was the last.
    ///
    /// # Safety
    ///
    /// The caller has that hold, and does not use the context again.
    pub(super) unsafe fn let_go(self, context: NonNull<Context>) {
        // SAFETY: the hold keeps the context until it is given up, and the last holder owns it.
        unsafe {
            if rmw::count_down::<P>(&(*context.as_ptr()).holders, 1) {
                self.free_part(context);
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
            // SAFETY: the header requires the name to be null or a C string.
            let name = unsafe { self.keep_name(names, name) }?;
            Ok(self.new_context(name, true)?.as_ptr().cast())
        };
        self.answer("smr_create", create(), ptr::null_mut())
    }

    /// `smr_destroy`.
    pub unsafe fn smr_destroy(self, handle: smr_t) {
        let Some(context) = NonNull::new(handle.cast::<Context>()) else {
            return;
        };
        // SAFETY: the header requires a live context, and allows one `smr_destroy` for the hold that
        // `smr_create` gave.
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
        // SAFETY: the header requires the handle to be null or a live context.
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
        // SAFETY: the header requires the handle to be null or a live context, and the caller to
        // have entered it in this place and finished reading. That entry took the pin.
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
        // SAFETY: the header requires the handle to be null or a live context.
        let goal = unsafe { Context::of(handle) }.map(|context| context.clock.begin::<P>().0 | 1);
        self.answer("smr_advance", goal, SMR_SEQ_INVALID)
    }

    /// `smr_poll` or `smr_wait`, as `call` says.
    pub unsafe fn smr_poll(
        self,
        call: &'static str,
        handle: smr_t,
        goal: smr_seq_t,
        wait: bool,
    ) -> c_int {
        let poll = || {
            // SAFETY: the header requires the handle to be null or a live context.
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
        // SAFETY: the header requires the handle to be null or a live context.
        let done = unsafe { Context::of(handle) }.map(|context| context.clock.synchronize::<P>());
        self.answer("smr_synchronize", done, ());
    }
}
