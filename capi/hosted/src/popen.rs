//! Keeps `popen` and `fork` from overlapping.
//!
//! glibc's `popen` allocates while it holds the lock of its list of pipes. From 2.41, `fork` takes
//! that lock after the handlers have shut the heap, so each would wait for the other. The lock is
//! private to glibc, so this `popen` wraps the real one in a lock that a handler can take first.

use core::ffi::c_char;
use core::{mem, ptr};

use libc::{FILE, PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP as UNLOCKED, pthread_mutex_t};

/// Held across `popen`, and across `fork`. It is recursive because before glibc 2.29 the one calls
/// the other. Only the functions of this file touch it.
static mut LOCK: pthread_mutex_t = UNLOCKED;

/// Takes [`LOCK`].
extern "C" fn lock() {
    // SAFETY: the static is an initialised mutex.
    unsafe { libc::pthread_mutex_lock(&raw mut LOCK) };
}

/// Undoes [`lock`].
extern "C" fn unlock() {
    // SAFETY: the static is an initialised mutex, and a recursive one refuses all but its holder.
    unsafe { libc::pthread_mutex_unlock(&raw mut LOCK) };
}

/// Opens [`LOCK`] in the child of a fork, whose thread has a new number and so is not its holder.
///
/// # Safety
///
/// The process has no other thread.
unsafe extern "C" fn reset() {
    // SAFETY: the caller promises that no other thread can be using the mutex.
    unsafe { (&raw mut LOCK).write(UNLOCKED) };
}

/// Has every fork take the lock, before the handlers that were registered earlier run.
pub(crate) fn keep_apart_from_fork() {
    // SAFETY: `reset` runs only in a new child, which has one thread.
    unsafe { libc::pthread_atfork(Some(lock), Some(unlock), Some(reset)) };
}

/// The C library's `popen`, while no fork is in progress.
///
/// # Safety
///
/// Both arguments are C strings.
#[unsafe(no_mangle)]
unsafe extern "C" fn popen(command: *const c_char, mode: *const c_char) -> *mut FILE {
    /// The function's type.
    type Popen = unsafe extern "C" fn(*const c_char, *const c_char) -> *mut FILE;
    // SAFETY: the name is a C string, and a symbol of that name is null or has this type.
    let next: Option<Popen> =
        unsafe { mem::transmute(libc::dlsym(libc::RTLD_NEXT, c"popen".as_ptr())) };
    let Some(next) = next else {
        // SAFETY: `__errno_location` gives this thread's `errno`, which is valid while it lives.
        unsafe { *libc::__errno_location() = libc::ENOSYS };
        return ptr::null_mut();
    };
    lock();
    // SAFETY: the caller promises two C strings.
    let pipe = unsafe { next(command, mode) };
    unlock();
    pipe
}
