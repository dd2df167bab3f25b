//! Linux: `mmap`, fork handlers and `membarrier`.

use core::ffi::c_int;
use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicBool, Ordering};

/// These are the calls of Linux, and not the stand-ins of other systems.
pub const IS_LINUX: bool = true;

/// The kernel has registered this process for barriers. Relaxed: it guards no data, and a thread that
/// reads it too early only does without a barrier.
static HAS_BARRIER: AtomicBool = AtomicBool::new(false);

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

/// Runs a `membarrier` command, and says whether it worked.
fn membarrier(command: c_int) -> bool {
    // SAFETY: the call takes no pointers.
    keeping_errno(|| unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 })
}

/// Has the handlers called before every fork, after it in the parent, and in the child. If there is no
/// memory for that, a child may wait for ever for a lock.
///
/// It also registers for barriers, which takes milliseconds once there are several threads.
pub fn set_up([before, parent, child]: [extern "C" fn(); 3]) {
    // SAFETY: the handlers are safe functions, which anyone may call at any time.
    keeping_errno(|| unsafe { libc::pthread_atfork(Some(before), Some(parent), Some(child)) });
    let is_registered = membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
    HAS_BARRIER.fetch_or(is_registered, Ordering::Relaxed);
}

/// Whether [`barrier_on_all_threads`] can work.
pub fn has_barrier() -> bool {
    HAS_BARRIER.load(Ordering::Relaxed)
}

/// Runs a full memory barrier on every running thread of the process, and says whether it did.
pub fn barrier_on_all_threads() -> bool {
    has_barrier() && membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED)
}

/// The numbers of this process and this thread.
pub fn this_thread() -> [i32; 2] {
    // SAFETY: the calls take no pointers.
    unsafe { [libc::getpid(), libc::syscall(libc::SYS_gettid) as i32] }
}

/// Whether these are the numbers of a thread of this process that is certainly gone.
pub fn has_ended([process, thread]: [i32; 2]) -> bool {
    // SAFETY: the calls take no pointers, and signal 0 is checked but never sent.
    keeping_errno(|| unsafe {
        process == libc::getpid()
            && libc::syscall(libc::SYS_tgkill, process, thread, 0) != 0
            && *libc::__errno_location() == libc::ESRCH
    })
}

/// Maps `len` zeroed bytes.
pub fn map(len: usize) -> Option<NonNull<u8>> {
    let access = libc::PROT_READ | libc::PROT_WRITE;
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: a new anonymous mapping disturbs nothing.
    let start = keeping_errno(|| unsafe { libc::mmap(ptr::null_mut(), len, access, flags, -1, 0) });
    NonNull::new(start.cast()).filter(|_| start != libc::MAP_FAILED)
}

/// Unmaps `memory`.
///
/// # Safety
///
/// It is from [`map`], and is not used again.
pub unsafe fn unmap(memory: NonNull<[u8]>) {
    // SAFETY: the caller promises that nothing uses these pages again. A failure only leaks.
    keeping_errno(|| unsafe { libc::munmap(memory.as_ptr().cast(), memory.len()) });
}

/// Drops the whole pages in `memory`.
///
/// # Safety
///
/// It is mapped, and its contents do not matter.
pub unsafe fn discard(memory: NonNull<[u8]>) {
    // SAFETY: `sysconf` takes no pointers. The pages are within `memory`, which the caller promises is
    // mapped and holds nothing of value. A failure only leaves them resident.
    keeping_errno(|| unsafe {
        let page = usize::try_from(libc::sysconf(libc::_SC_PAGESIZE)).unwrap_or(64 << 10);
        let before = memory.addr().get().wrapping_neg() % page;
        let len = memory.len().saturating_sub(before) / page * page;
        if len > 0 {
            let first = memory.cast::<u8>().add(before);
            libc::madvise(first.as_ptr().cast(), len, libc::MADV_DONTNEED);
        }
    });
}
