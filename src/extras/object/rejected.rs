//! A failed allocation that still has its value.

use core::fmt;

use crate::core::AllocError;

/// A value for which a zone had no item. `?` turns it into its [`AllocError`].
pub struct Rejected<T> {
    /// The value, untouched.
    pub(crate) value: T,
    /// The cause.
    pub(crate) error: AllocError,
}

impl<T> Rejected<T> {
    /// Why there was no item.
    pub fn error(&self) -> AllocError {
        self.error
    }

    /// The value, untouched.
    pub fn into_value(self) -> T {
        self.value
    }
}

impl<T> From<Rejected<T>> for AllocError {
    fn from(rejected: Rejected<T>) -> Self {
        rejected.error
    }
}

impl<T> fmt::Debug for Rejected<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rejected")
            .field("error", &self.error)
            .finish_non_exhaustive()
    }
}

impl<T> fmt::Display for Rejected<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl<T> core::error::Error for Rejected<T> {}
