//! Puts the heap last among all that a `fork` locks, as glibc puts its own `malloc`.
//!
//! While the heap is shut for a fork, a thread that allocates waits, and keeps whatever locks it
//! has. So the forking thread must need none of those afterwards. Handlers run in reverse order of
//! registration, and glibc locks its lists of streams and of `popen`'s pipes only after them.

use crate::HEAP;

/// Runs as the library is loaded, before other libraries can register handlers.
#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = register;

#[cfg(target_env = "gnu")]
unsafe extern "C" {
    /// Takes the lock of the list of streams, which is recursive.
    fn _IO_list_lock();
    /// Undoes that.
    fn _IO_list_unlock();
    /// Opens that lock, however often it was taken.
    fn _IO_list_resetlock();
}

/// Registers the heap's handlers, and then those that lock the streams and `popen` ahead of it.
extern "C" fn register() {
    // The heap registers its own as it takes its first lock.
    HEAP.contains(&HEAP);
    #[cfg(target_env = "gnu")]
    // SAFETY: these are the calls that `fork` makes itself, at the same three points.
    unsafe {
        libc::pthread_atfork(
            Some(_IO_list_lock),
            Some(_IO_list_unlock),
            Some(_IO_list_resetlock),
        );
    }
    #[cfg(target_env = "gnu")]
    crate::popen::keep_apart_from_fork();
}
