//! Real threads that use every shared part at once. The sanitizers run these too.

mod frames;
pub mod heap;
mod objects;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Keeps other tests off the hosted heap, whose figures are exact only while nobody reclaims it.
fn take_the_hosted_heap() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}
