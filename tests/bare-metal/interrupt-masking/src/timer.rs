//! Lending a closure to the timer's interrupt handler.

use core::ptr;
use core::sync::atomic::{AtomicPtr, Ordering};

use crate::arch;

/// What an interrupt runs. It starts the timer again if it wants another.
type Handler<'a> = &'a mut (dyn FnMut() + Send);

/// The handler that is on loan, or null. SeqCst: on one CPU, that orders it against all else.
static HANDLER: AtomicPtr<()> = AtomicPtr::new(ptr::null_mut());

/// Runs `work`, during which each timer interrupt runs `handler`.
pub fn with_handler(mut handler: Handler<'_>, work: impl FnOnce()) {
    HANDLER.store((&raw mut handler).cast(), Ordering::SeqCst);
    work();
    HANDLER.store(ptr::null_mut(), Ordering::SeqCst);
    // A last interrupt must not reach the next handler.
    outlast();
}

/// Spins for longer than any delay that the checks set.
pub fn outlast() {
    for turn in 0..20_000 {
        core::hint::black_box(turn);
    }
}

/// Runs the handler. The architecture's entry calls it, with interrupts masked.
pub fn interrupt() {
    let handler = HANDLER.load(Ordering::SeqCst).cast::<Handler<'_>>();
    // SAFETY: `with_handler` keeps it alive and untouched while it is set, and interrupts do not nest.
    if let Some(handler) = unsafe { handler.as_mut() } {
        handler();
    }
    assert!(!arch::are_interrupts_on(), "the handler was unmasked");
}
