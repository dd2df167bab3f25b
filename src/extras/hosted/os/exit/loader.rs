//! Keeping the exit key's destructor mapped, on the Unix systems that have `RTLD_NOLOAD`.

use core::ffi::c_void;

/// If `code` is in a shared library, keeps `dlclose` from unmapping it.
///
/// Deleting the key as the library goes would not be enough: a thread may be in the destructor.
pub(super) fn stay_loaded(code: *const c_void) {
    /// The loaded file that holds `address`.
    fn file_at(address: *const c_void) -> Option<libc::Dl_info> {
        // SAFETY: `Dl_info` is all pointers, which may be null, and `dladdr` writes only to it.
        unsafe {
            let mut file = core::mem::zeroed();
            (libc::dladdr(address, &raw mut file) != 0).then_some(file)
        }
    }

    // The process's `malloc` is never unloaded. It must also stay out of the loader, which may be
    // its caller.
    // SAFETY: the block is from `malloc`, is never touched, and is freed once.
    let is_malloc = unsafe {
        let block = libc::malloc(1);
        let is_ours = crate::extras::hosted::HEAP.contains(block);
        libc::free(block);
        is_ours
    };
    if is_malloc {
        return;
    }
    let Some(own) = file_at(code) else {
        return;
    };
    // Nor is the program itself, for whose name the loader would search the disk.
    #[cfg(target_os = "linux")]
    {
        // SAFETY: the call takes no pointers.
        let headers =
            core::ptr::without_provenance(unsafe { libc::getauxval(libc::AT_PHDR) } as usize);
        if file_at(headers).is_some_and(|program| program.dli_fbase == own.dli_fbase) {
            return;
        }
    }
    // SAFETY: the name is the loader's own string, and with `RTLD_NOLOAD` no new code runs.
    unsafe {
        // The handle is never closed, and so holds the library.
        if libc::dlopen(own.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD).is_null() {
            libc::dlerror();
        }
    }
}
