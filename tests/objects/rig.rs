//! Values whose drops are counted, and panics that are caught.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Counts drops.
#[derive(Debug, Default)]
pub struct Drops(AtomicUsize);

impl Drops {
    /// The drops so far.
    pub fn get(&self) -> usize {
        self.0.load(Relaxed)
    }

    /// A value whose drop is counted.
    pub fn of(&self, number: usize) -> Counted<'_> {
        Counted(number, self)
    }
}

/// A number whose drop is counted, and panics if it is [`BOMB`].
#[derive(Debug)]
pub struct Counted<'a>(pub usize, &'a Drops);

/// See [`Counted`].
pub const BOMB: usize = usize::MAX;

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.1.0.fetch_add(1, Relaxed);
        assert_ne!(self.0, BOMB, "a drop that panics");
    }
}

/// The message with which `work` panics.
pub fn panic_of<R>(work: impl FnOnce() -> R) -> String {
    let panic = catch_unwind(AssertUnwindSafe(work)).err().expect("a panic");
    match panic.downcast::<String>() {
        Ok(message) => *message,
        Err(panic) => panic.downcast::<&str>().unwrap().to_string(),
    }
}
