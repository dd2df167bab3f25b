//! The functions that glibc's manual asks of a replacement for `malloc`. None prints anything.

use core::ffi::{c_int, c_void};

use umalloc::Reclaim;
use umalloc::capi::{Library, Refusal};

use crate::HEAP;

/// The heap, with refusals that only set `errno`.
macro_rules! library {
    () => {
        Library {
            heap: &HEAP,
            complain: |_| (),
        }
    };
}

/// What C gets from a method of that.
macro_rules! call {
    ($method:ident($($arg:expr),*)) => {
        library!().answer("", || library!().$method($($arg),*))
    };
}

/// The size of the system's pages.
fn page_size() -> usize {
    // SAFETY: the call takes no pointers, and cannot fail for this name.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Allocates `size` bytes aligned to 16. Size 0 gives a block too. A failure sets `ENOMEM`.
#[unsafe(no_mangle)]
pub extern "C" fn malloc(size: usize) -> *mut c_void {
    call!(kmalloc(size, 0))
}

/// Frees `block`, and leaves `errno` alone.
///
/// # Safety
///
/// It is null, or a live block that is not used again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn free(block: *mut c_void) {
    // SAFETY: C requires the block to be null or live.
    unsafe { call!(kfree(block)) }
}

/// [`malloc`] of `count` times `size` zero bytes.
#[unsafe(no_mangle)]
pub extern "C" fn calloc(count: usize, size: usize) -> *mut c_void {
    call!(kcalloc(count, size, 0))
}

/// Resizes `block`. Null is allocated anew, and size 0 frees the block and returns null.
///
/// # Safety
///
/// As for [`free`], but that the block stays live if this fails.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn realloc(block: *mut c_void, size: usize) -> *mut c_void {
    // SAFETY: C requires the block to be null or live.
    unsafe { call!(krealloc(block, size, 0)) }
}

/// [`realloc`] to `count` times `size` bytes.
///
/// # Safety
///
/// As for [`realloc`].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn reallocarray(
    block: *mut c_void,
    count: usize,
    size: usize,
) -> *mut c_void {
    // SAFETY: C requires the block to be null or live. A product that overflows is too large to be served.
    unsafe { call!(krealloc(block, count.saturating_mul(size), 0)) }
}

/// [`malloc`], aligned to `align`. One that is not a power of two sets `EINVAL`.
#[unsafe(no_mangle)]
pub extern "C" fn aligned_alloc(align: usize, size: usize) -> *mut c_void {
    call!(kmalloc_aligned(size, align, 0))
}

/// [`aligned_alloc`], but `align` is rounded up to a power of two, as in glibc. If there is none that
/// large, it sets `EINVAL`.
#[unsafe(no_mangle)]
pub extern "C" fn memalign(align: usize, size: usize) -> *mut c_void {
    aligned_alloc(align.checked_next_power_of_two().unwrap_or(align), size)
}

/// [`aligned_alloc`] to at least a pointer's size. It returns its error, and then changes neither
/// `*place` nor `errno`.
///
/// # Safety
///
/// `place` is writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn posix_memalign(
    place: *mut *mut c_void,
    align: usize,
    size: usize,
) -> c_int {
    if align < size_of::<*mut c_void>() {
        return libc::EINVAL;
    }
    // SAFETY: POSIX requires a valid place for the result.
    let store = |block| unsafe { place.write(block) };
    let stored = library!().kmalloc_aligned(size, align, 0).map(store);
    stored.map_or_else(Refusal::errno, |()| 0)
}

/// [`malloc`], aligned to a page.
#[unsafe(no_mangle)]
pub extern "C" fn valloc(size: usize) -> *mut c_void {
    aligned_alloc(page_size(), size)
}

/// [`valloc`] of whole pages, and at least one.
#[unsafe(no_mangle)]
pub extern "C" fn pvalloc(size: usize) -> *mut c_void {
    let page = page_size();
    let pages = size.max(1).div_ceil(page);
    aligned_alloc(page, pages.saturating_mul(page))
}

/// Gives free memory back to the system, and returns 1 if the heap has shrunk. There is no top of the
/// heap to pad. glibc's own function would trim only its own heap, which is empty.
#[unsafe(no_mangle)]
pub extern "C" fn malloc_trim(_pad: usize) -> c_int {
    let before = HEAP.totals().total;
    HEAP.reclaim(Reclaim::DrainCpu);
    (HEAP.totals().total < before).into()
}

/// The bytes of `block` that may be used, or 0 for null.
///
/// # Safety
///
/// It is null or a live block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn malloc_usable_size(block: *mut c_void) -> usize {
    // SAFETY: C requires the block to be null or live.
    unsafe { call!(ksize(block)) }
}
