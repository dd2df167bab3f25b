//! Linux: `mmap`, fork handlers and `membarrier`.

use core::ffi::c_int;
use core::ptr::{self, NonNull};
use std::sync::OnceLock;

/// Runs `call`, and leaves `errno` as it was: C's `free` must not change it.
fn keeping_errno<T>(call: impl FnOnce() -> T) -> T {
    // SAFETY: `__errno_location` gives this thread's `errno`, which is valid while it lives.
    unsafe {
        let errno = libc::__errno_location();
        let (saved, result) = (*errno, call());
        *errno = saved;
        result
    }
}

/// [`map`] goes straight to the kernel, and so never calls back into the heap.
pub(super) const MAPS_DIRECTLY: bool = true;

/// [`at_fork`] works, so threads must pass the fork gate.
pub(in crate::extras::hosted) const FORKS: bool = true;

/// Has these called `before` every fork, and after it in the `parent` and the `child`. If there is
/// no memory for that, a child may wait for ever for a lock.
pub(in crate::extras::hosted) fn at_fork(
    before: extern "C" fn(),
    parent: extern "C" fn(),
    child: extern "C" fn(),
) {
    // SAFETY: the handlers are safe functions, which anyone may call at any time.
    keeping_errno(|| unsafe { libc::pthread_atfork(Some(before), Some(parent), Some(child)) });
}

/// Runs a `membarrier` command, and says whether it worked.
fn membarrier(command: c_int) -> bool {
    // SAFETY: the call takes no pointers.
    keeping_errno(|| unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 })
}

/// [`has_ended`] can tell, so one thread may vacate the seat of another.
pub(super) const SEES_ENDED_THREADS: bool = true;

/// The numbers of this process and this thread.
pub(in crate::extras::hosted) fn this_thread() -> [i32; 2] {
    // SAFETY: the calls take no pointers.
    unsafe { [libc::getpid(), libc::syscall(libc::SYS_gettid) as i32] }
}

/// Whether these are the numbers of a thread of this process that is certainly gone.
pub(in crate::extras::hosted) fn has_ended([process, thread]: [i32; 2]) -> bool {
    // SAFETY: the calls take no pointers, and signal 0 is checked but never sent.
    keeping_errno(|| unsafe {
        process == libc::getpid()
            && libc::syscall(libc::SYS_tgkill, process, thread, 0) != 0
            && *libc::__errno_location() == libc::ESRCH
    })
}

/// Whether [`barrier_on_all_threads`] can work.
///
/// The first call takes milliseconds if there are several threads by then. It comes with the
/// process's first request, when there is usually one.
#[inline]
pub(in crate::extras::hosted) fn has_barrier() -> bool {
    /// Whether the kernel has registered this process for barriers.
    static REGISTERED: OnceLock<bool> = OnceLock::new();
    if let Some(&registered) = REGISTERED.get() {
        return registered;
    }
    // With the handlers in place, a fork comes here too and waits for the cell to be filled. A child
    // that inherited it half filled would wait for ever.
    crate::extras::hosted::fork::watch();
    *REGISTERED.get_or_init(|| membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED))
}

/// Runs a full memory barrier on every running thread of the process, and says whether it did.
pub(in crate::extras::hosted) fn barrier_on_all_threads() -> bool {
    has_barrier() && membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED)
}

/// The size of the system's pages.
fn page_size() -> usize {
    // SAFETY: the call takes no pointers.
    usize::try_from(unsafe { libc::sysconf(libc::_SC_PAGESIZE) }).unwrap_or(64 << 10)
}

/// Maps `len` zeroed bytes.
pub(in crate::extras::hosted) fn map(len: usize) -> Option<NonNull<u8>> {
    let (access, flags) = (
        libc::PROT_READ | libc::PROT_WRITE,
        libc::MAP_PRIVATE | libc::MAP_ANONYMOUS,
    );
    // SAFETY: a new anonymous mapping disturbs nothing.
    let start = keeping_errno(|| unsafe { libc::mmap(ptr::null_mut(), len, access, flags, -1, 0) });
    if start == libc::MAP_FAILED {
        return None;
    }
    NonNull::new(start.cast())
}

/// Unmaps `memory`.
///
/// # Safety
///
/// It is from [`map`], and is not used again.
pub(super) unsafe fn unmap(memory: NonNull<[u8]>) {
    if !memory.is_empty() {
        // SAFETY: the caller promises that nothing uses these pages again. A failure only leaks.
        keeping_errno(|| unsafe { libc::munmap(memory.as_ptr().cast(), memory.len()) });
    }
}

/// Drops the whole pages in `memory`.
///
/// # Safety
///
/// It is mapped, and its contents do not matter.
pub(super) unsafe fn discard(memory: NonNull<[u8]>) {
    let page = page_size();
    let before = memory.addr().get().wrapping_neg() % page;
    let len = memory.len().saturating_sub(before) / page * page;
    if len > 0 {
        // SAFETY: the pages are within `memory`, which the caller promises is mapped and holds
        // nothing of value. A failure only leaves them resident.
        keeping_errno(|| unsafe {
            libc::madvise(
                memory.cast::<u8>().add(before).as_ptr().cast(),
                len,
                libc::MADV_DONTNEED,
            )
        });
    }
}
