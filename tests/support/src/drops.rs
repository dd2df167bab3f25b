//! Values whose drops are counted, and panics that are caught.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// A count of drops, or of other events. Relaxed: it orders nothing.
#[derive(Debug, Default)]
pub struct Tally(AtomicUsize);

impl Tally {
    /// None yet.
    pub const fn new() -> Self {
        Self(AtomicUsize::new(0))
    }

    /// Counts one.
    pub fn bump(&self) {
        self.0.fetch_add(1, Relaxed);
    }

    /// The count.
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
pub struct Counted<'a>(pub usize, &'a Tally);

/// See [`Counted`].
pub const BOMB: usize = usize::MAX;

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.1.bump();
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
