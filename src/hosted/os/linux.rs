//! Linux: `mmap`, a thread-specific key, fork handlers and `membarrier`.

use core::ffi::{c_int, c_void};
use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicUsize, Ordering};
use std::sync::OnceLock;

use crate::extent::GRANULE;

/// The size of a transparent huge page on most systems; at most half a granule.
const HUGE_PAGE: usize = 2 << 20;

/// The first so many bytes that a process maps keep small pages: rounding up to huge ones would
/// add much to a small program's memory.
const SMALL_START: usize = 16 << 20;

/// What is set up once for the process, by the first thread to want a cache.
struct Process {
    /// The key whose destructor runs as a thread ends.
    key: Option<libc::pthread_key_t>,
    /// The kernel will run barriers on this process's threads.
    barrier: bool,
}

/// See [`Process`].
#[inline]
fn process() -> &'static Process {
    /// Called as a thread ends.
    extern "C" fn destructor(_value: *mut c_void) {
        crate::hosted::seat::thread_exits();
    }

    /// The one value.
    static PROCESS: OnceLock<Process> = OnceLock::new();
    if let Some(process) = PROCESS.get() {
        return process;
    }
    // A fork's handler comes here too, and so waits. Its child would otherwise wait for ever.
    crate::hosted::fork::watch();
    PROCESS.get_or_init(|| {
        let mut key = 0;
        // SAFETY: `key` is writable, and the destructor ignores its value.
        let made = unsafe { libc::pthread_key_create(&raw mut key, Some(destructor)) } == 0;
        Process {
            key: made.then_some(key),
            // Registering takes milliseconds once there are several threads, so it is done early.
            barrier: membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED),
        }
    })
}

/// Runs `call`, and leaves `errno` as it was: C's `free` must not change it.
fn keeping_errno<T>(call: impl FnOnce() -> T) -> T {
    // SAFETY: this is the calling thread's `errno`.
    unsafe {
        let errno = libc::__errno_location();
        let (saved, result) = (*errno, call());
        *errno = saved;
        result
    }
}

/// A mapping does not come from an allocator.
pub(super) const MAPS_DIRECTLY: bool = true;

/// Forks are watched.
pub(in crate::hosted) const FORKS: bool = true;

/// Has these called `before` every fork, and after it in the `parent` and the `child`. If there is
/// no memory for that, a child may wait for ever for a lock.
pub(in crate::hosted) fn at_fork(
    before: extern "C" fn(),
    parent: extern "C" fn(),
    child: extern "C" fn(),
) {
    // SAFETY: the handlers are safe to call.
    keeping_errno(|| unsafe { libc::pthread_atfork(Some(before), Some(parent), Some(child)) });
}

/// Runs a `membarrier` command, and says whether it worked.
fn membarrier(command: c_int) -> bool {
    // SAFETY: the call takes no pointers.
    keeping_errno(|| unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 })
}

/// Has `thread_exits` called as this thread ends, after Rust's thread-local destructors. Says
/// whether it will be.
pub(in crate::hosted) fn at_thread_exit() -> bool {
    // SAFETY: the key is live, and any value but null arms its destructor.
    process()
        .key
        .is_some_and(|key| unsafe { libc::pthread_setspecific(key, ptr::dangling()) } == 0)
}

/// The numbers of this process and this thread.
pub(in crate::hosted) fn this_thread() -> [i32; 2] {
    // SAFETY: the calls take no pointers.
    unsafe { [libc::getpid(), libc::syscall(libc::SYS_gettid) as i32] }
}

/// Whether these are the numbers of a thread of this process that is certainly gone.
pub(in crate::hosted) fn has_ended([process, thread]: [i32; 2]) -> bool {
    // SAFETY: the calls take no pointers, and signal 0 is only a question.
    keeping_errno(|| unsafe {
        process == libc::getpid()
            && libc::syscall(libc::SYS_tgkill, process, thread, 0) != 0
            && *libc::__errno_location() == libc::ESRCH
    })
}

/// Whether [`barrier_on_all_threads`] can work.
#[inline]
pub(in crate::hosted) fn has_barrier() -> bool {
    process().barrier
}

/// Runs a full memory barrier on every running thread of the process, and says whether it did.
pub(in crate::hosted) fn barrier_on_all_threads() -> bool {
    has_barrier() && membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED)
}

/// The size of the system's pages.
fn page_size() -> usize {
    // SAFETY: the call takes no pointers.
    usize::try_from(unsafe { libc::sysconf(libc::_SC_PAGESIZE) }).unwrap_or(GRANULE)
}

/// Maps `len` zeroed bytes anywhere.
fn map_anywhere(len: usize) -> Option<NonNull<u8>> {
    let (access, flags) = (
        libc::PROT_READ | libc::PROT_WRITE,
        libc::MAP_PRIVATE | libc::MAP_ANONYMOUS,
    );
    // SAFETY: a new anonymous mapping disturbs nothing.
    let start = keeping_errno(|| unsafe { libc::mmap(ptr::null_mut(), len, access, flags, -1, 0) });
    NonNull::new(start.cast()).filter(|_| start != libc::MAP_FAILED)
}

/// Takes back the request for huge pages in a new `mapping`, few of whose pages may be touched.
pub(super) fn keep_small_pages(mapping: NonNull<[u8]>) {
    // SAFETY: the advice changes no contents. A failure only costs memory.
    unsafe { advise(mapping.cast(), mapping.len(), libc::MADV_NOHUGEPAGE) };
}

/// Maps `len` zeroed bytes. A large mapping starts on a granule if address space allows, so that
/// no two compete for the heap's quick lookup, and asks for huge pages.
pub(in crate::hosted) fn map(len: usize) -> Option<NonNull<u8>> {
    /// Bytes of large mappings so far. Relaxed: it only picks a page size.
    static MAPPED: AtomicUsize = AtomicUsize::new(0);

    let len = len.checked_next_multiple_of(page_size())?;
    let padded = len
        .checked_add(GRANULE)
        .filter(|_| len >= GRANULE)
        .and_then(map_anywhere);
    let Some(padded) = padded else {
        return map_anywhere(len);
    };
    let before = padded.addr().get().wrapping_neg() % GRANULE;
    // SAFETY: these are the unused ends of the new mapping, in whole pages. The advice changes no
    // contents.
    unsafe {
        let start = padded.add(before);
        unmap(NonNull::slice_from_raw_parts(padded, before));
        unmap(NonNull::slice_from_raw_parts(
            start.add(len),
            GRANULE - before,
        ));
        // Both ends keep small pages, as a few words there are written at once. A failure only
        // costs time.
        let small = SMALL_START.saturating_sub(MAPPED.fetch_add(len, Ordering::Relaxed));
        let small = small.max(HUGE_PAGE).min(len - HUGE_PAGE);
        advise(
            start.add(small),
            len - HUGE_PAGE - small,
            libc::MADV_HUGEPAGE,
        );
        Some(start)
    }
}

/// Gives the kernel `advice` on the `len` bytes at `start`.
///
/// # Safety
///
/// They are whole mapped pages, and the caller can bear what the advice does to them.
unsafe fn advise(start: NonNull<u8>, len: usize, advice: c_int) {
    // SAFETY: by the caller's promise.
    keeping_errno(|| unsafe { libc::madvise(start.as_ptr().cast(), len, advice) });
}

/// Unmaps `memory`.
///
/// # Safety
///
/// It is from [`map`], and is not used again.
pub(super) unsafe fn unmap(memory: NonNull<[u8]>) {
    if !memory.is_empty() {
        // SAFETY: by the caller's promise. A failure only leaks.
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
        // SAFETY: the pages are within `memory`. A failure only leaves them resident.
        unsafe { advise(memory.cast().add(before), len, libc::MADV_DONTNEED) };
    }
}
