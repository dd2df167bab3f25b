//! A value in one of loom's cells, so that a drop which is not ordered after every read fails the
//! model, even in a schedule where it comes later.

use std::mem::ManuallyDrop;

use loom::cell::UnsafeCell;

/// A number whose reads and writes loom checks for races. Its drop is a write.
pub struct Watched(&'static UnsafeCell<usize>);

// SAFETY: loom fails the model if two accesses race.
unsafe impl Send for Watched {}
// SAFETY: as above.
unsafe impl Sync for Watched {}

impl Watched {
    /// The cell is leaked, so that a late reader meets loom's check and not freed memory.
    pub fn new(number: usize) -> Self {
        Self(Box::leak(Box::new(UnsafeCell::new(number))))
    }

    /// The number, which must not have been dropped.
    pub fn get(&self) -> usize {
        // SAFETY: loom checks the access.
        let number = self.0.with(|number| unsafe { *number });
        assert_ne!(number, 0, "a value was read after its drop");
        number
    }

    /// A way to write the number even after its drop, as the next user of its memory would.
    pub fn reuser(&self) -> impl FnOnce() + Send + use<> {
        let twin = ManuallyDrop::new(Self(self.0));
        move || twin.set(1)
    }

    /// Writes the number.
    pub fn set(&self, new: usize) {
        // SAFETY: loom checks the access.
        self.0.with_mut(|number| unsafe { *number = new });
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        self.get();
        self.set(0);
    }
}
