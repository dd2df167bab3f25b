//! Hearing of a thread's end, through a thread-specific key of the system's.
//!
//! A `thread_local!` with a destructor will not do. Before Rust 1.93, `std` may allocate as it
//! registers one, and aborts if the global allocator then registers another.

#[cfg_attr(unix, path = "posix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
#[cfg_attr(not(any(unix, windows)), path = "other.rs")]
mod imp;

use core::sync::atomic::{AtomicUsize, Ordering};

use crate::extras::hosted::seat::Seat;

/// A key whose destructor gives back the ending thread's seat. It is never deleted, and the code
/// of its destructor is never unloaded.
#[derive(Clone, Copy)]
pub(in crate::extras::hosted) struct ExitKey(usize);

impl ExitKey {
    /// The process's key, if the system has one to give. The first call may allocate.
    ///
    /// Threads that race here each make a key, and all but one delete theirs. One that waited
    /// instead could be holding the loader's lock, or be in the child of a `fork`.
    pub(in crate::extras::hosted) fn get() -> Option<Self> {
        /// No system has a key with this number.
        const NONE: usize = usize::MAX;
        /// The key. Release and Acquire: its users come after the system's record of it.
        static KEY: AtomicUsize = AtomicUsize::new(NONE);

        let known = KEY.load(Ordering::Acquire);
        if known != NONE {
            return Some(Self(known));
        }
        let made = imp::create()?;
        match KEY.compare_exchange(NONE, made, Ordering::Release, Ordering::Acquire) {
            Ok(_) => Some(Self(made)),
            Err(first) => {
                // SAFETY: `made` is from `create`, and nobody else has seen it.
                unsafe { imp::delete(made) };
                Some(Self(first))
            }
        }
    }

    /// Has `seat`, which is this thread's, given back as the thread ends, and says whether it will
    /// be. It may allocate.
    pub(in crate::extras::hosted) fn arm(self, seat: &'static Seat) -> bool {
        // SAFETY: the key is from `create`, and one that `get` hands out is never deleted.
        unsafe { imp::set(self.0, seat) }
    }
}
