//! The exit key on Unix: `pthread_key_create`.

use core::ffi::c_void;
use core::ptr;

use crate::extras::hosted::os::imp::SEES_ENDED_THREADS;
use crate::extras::hosted::seat::{self, Seat};

/// Called as a thread ends, with the value that it [`set`].
extern "C" fn destructor(value: *mut c_void) {
    // macOS has reset the thread-locals by now, so only the value still names the seat. Linux has
    // not, and there the value can be stale: glibc passes one that was set after a thread's last
    // destructor on to the next thread on that stack, though the seat may have a new owner.
    if !SEES_ENDED_THREADS {
        // SAFETY: every value is a `&'static Seat` from `set`.
        seat::remember(unsafe { &*value.cast() });
    }
    seat::thread_exits();
}

/// Makes a key with that destructor.
pub(super) fn create() -> Option<usize> {
    #[cfg(any(
        target_os = "android",
        target_os = "dragonfly",
        target_os = "freebsd",
        target_os = "illumos",
        target_os = "linux",
        target_os = "netbsd",
        target_os = "solaris",
        target_vendor = "apple",
    ))]
    {
        #[path = "loader.rs"]
        mod loader;
        loader::stay_loaded(destructor as *const c_void);
    }
    let mut key = 0 as libc::pthread_key_t;
    // SAFETY: `key` is writable, and the destructor takes any value that `set` stores.
    let status = unsafe { libc::pthread_key_create(&raw mut key, Some(destructor)) };
    (status == 0).then_some(key as usize)
}

/// Deletes `key`.
///
/// # Safety
///
/// It is from [`create`], and is not used again.
pub(super) unsafe fn delete(key: usize) {
    // SAFETY: the caller promises that the key is live, and nobody else's.
    unsafe { libc::pthread_key_delete(key as libc::pthread_key_t) };
}

/// Makes `seat` this thread's value of `key`, and says whether that worked.
///
/// # Safety
///
/// The key is from [`create`], and has not been deleted.
pub(super) unsafe fn set(key: usize, seat: &'static Seat) -> bool {
    // SAFETY: the caller promises that the key is live.
    unsafe { libc::pthread_setspecific(key as _, ptr::from_ref(seat).cast()) == 0 }
}
