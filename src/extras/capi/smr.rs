//! The functions of smr(9): contexts, their readers, and grace periods.

use core::ffi::{c_char, c_int};
use core::ptr::NonNull;

use super::abi::{smr_seq_t, smr_t};
use super::{Answer, Argument, Library, Refusal, allow};
use crate::core::source::Source;
use crate::extras::object::smr::clock::{Clock, Goal};
use crate::platform::guard::Access;
use crate::platform::sync::AtomicUsize;
use crate::platform::{Fault, FaultKind, Platform, local, rmw};

/// How many cache lines a context has for readers: one for each CPU of `libumalloc.a`, or of a loom
/// model.
pub(super) const LINES: usize = if cfg!(loom) { 2 } else { 64 };

/// What an `smr_t` points to.
pub struct Context {
    /// Its readers.
    pub(super) clock: Clock<LINES>,
    /// Its zones, and the caller of `smr_create` until `smr_destroy`. The last frees it.
    pub(super) holders: AtomicUsize,
    /// It was made by `smr_create`, and not for a zone.
    is_callers: bool,
}

impl Argument<smr_t> for &Context {
    #[inline]
    unsafe fn from_c(smr: smr_t) -> Answer<Self> {
        // SAFETY: the caller promises that the handle is null or live.
        unsafe { smr.cast::<Context>().as_ref() }.ok_or(Refusal::Invalid("the context is NULL"))
    }
}

/// The number that chooses a reader's cache line. It must be the same at `smr_exit` as at `smr_enter`,
/// or the exit could clear another reader's mark. A pinned CPU's number is, and so is a task's. The
/// number of a CPU that the reader may leave is not, so without those all readers share one line.
#[inline]
fn line<P: Platform>() -> usize {
    if P::Guard::PINS {
        P::cpu().unwrap_or(0)
    } else {
        P::task().map_or(0, local::scatter)
    }
}

/// The goal that `smr_advance` gave C as `number`. A goal is even, so C's has its lowest bit set, and
/// differs from `SMR_SEQ_INVALID`.
fn goal(number: smr_seq_t) -> Answer<Goal> {
    if number & 1 == 0 {
        return Err(Refusal::Invalid("the goal is not from smr_advance"));
    }
    Ok(Goal(number - 1))
}

impl<P: Platform, S: Source, const CPUS: usize> Library<P, S, CPUS> {
    /// A context whose one holder is the caller.
    pub(super) fn new_context(self, is_callers: bool) -> Answer<NonNull<Context>> {
        let context = self.alloc_part::<Context>()?;
        let place = context.as_ptr();
        // SAFETY: the block is fresh, and has a context's layout. Every field is written.
        unsafe {
            // A clock is too large for a small stack. As a constant of zeroes it needs none.
            (&raw mut (*place).clock).write(const { Clock::new() });
            (&raw mut (*place).holders).write(AtomicUsize::new(1));
            (&raw mut (*place).is_callers).write(is_callers);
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

    pub fn smr_create(self, name: *const c_char, _limit: c_int, flags: c_int) -> Answer<smr_t> {
        allow(flags as u32, 0)?;
        if name.is_null() {
            return Err(Refusal::Invalid("the name is NULL"));
        }
        Ok(self.new_context(true)?.as_ptr().cast())
    }

    pub unsafe fn smr_destroy(self, smr: smr_t) -> Answer {
        // SAFETY: the header requires a null or live context, and allows one `smr_destroy` for the
        // hold that `smr_create` gave.
        unsafe {
            match NonNull::new(smr.cast::<Context>()) {
                None => {}
                Some(context) if context.as_ref().is_callers => self.let_go(context),
                _ => {
                    return Err(Refusal::Invalid(
                        "the context is a zone's, and ends with it",
                    ));
                }
            }
        }
        Ok(())
    }

    #[inline]
    pub fn smr_enter(self, context: &Context) -> Answer {
        if P::Guard::PINS {
            P::pin();
        }
        if !context.clock.join::<P>(line::<P>()) {
            let address = core::ptr::from_ref(context).addr();
            P::fatal(&Fault::new(FaultKind::CountOverflow, address).in_zone("smr"));
        }
        Ok(())
    }

    #[inline]
    pub unsafe fn smr_exit(self, context: &Context) -> Answer {
        // SAFETY: the header requires the caller to have entered the context, which was on this line,
        // and to have finished reading. That entry took the pin.
        unsafe {
            if !context.clock.part::<P>(line::<P>()) {
                return Err(Refusal::Invalid("the caller is in no section"));
            }
            if P::Guard::PINS {
                P::unpin();
            }
        }
        Ok(())
    }

    pub fn smr_advance(self, context: &Context) -> Answer<smr_seq_t> {
        Ok(context.clock.begin::<P>().0 | 1)
    }

    pub fn smr_poll(self, context: &Context, number: smr_seq_t, wait: c_int) -> Answer<c_int> {
        if wait != 0 {
            return self.smr_wait(context, number).map(|()| 1);
        }
        Ok(context.clock.has_passed::<P>(goal(number)?).into())
    }

    pub fn smr_wait(self, context: &Context, number: smr_seq_t) -> Answer {
        goal(number).map(|goal| context.clock.wait::<P>(goal))
    }

    pub fn smr_synchronize(self, context: &Context) -> Answer {
        context.clock.synchronize::<P>();
        Ok(())
    }
}
