//! Hearing of a thread's end, through a thread-specific key of the system's.
//!
//! A `thread_local!` with a destructor will not do. Before Rust 1.93, `std` may allocate as it
//! registers one, and aborts if the global allocator then registers another.

use core::ffi::c_void;
use core::marker::PhantomData;
use core::sync::atomic::{AtomicUsize, Ordering};

/// What is done as a thread ends. There is one in the process.
pub(super) trait Destructor {
    /// Does it, with a value that the key was armed with.
    fn run(value: *const c_void);
}

/// A key with the destructor `D`. It is never deleted, and that code is never unloaded.
pub(super) struct Key<D>(usize, PhantomData<D>);

impl<D: Destructor> Key<D> {
    /// The process's key, if the system has one to give. The first call may allocate.
    ///
    /// Threads that race here each make a key, and all but one delete theirs. One that waited
    /// instead could be holding the loader's lock, or be in the child of a `fork`.
    pub(super) fn get() -> Option<Self> {
        /// No system has a key with this number.
        const NONE: usize = usize::MAX;
        /// The key. Release and Acquire: its users come after the system's record of it.
        static KEY: AtomicUsize = AtomicUsize::new(NONE);

        if KEY.load(Ordering::Acquire) == NONE {
            let made = system::create::<D>()?;
            if (KEY.compare_exchange(NONE, made, Ordering::Release, Ordering::Relaxed)).is_err() {
                // SAFETY: `made` is from `create`, and nobody else has seen it.
                unsafe { system::delete(made) };
            }
        }
        Some(Self(KEY.load(Ordering::Acquire), PhantomData))
    }

    /// Has the destructor run with `value` as this thread ends, and says whether it will. It may allocate.
    pub(super) fn arm(self, value: *const c_void) -> bool {
        // SAFETY: the key is from `create`, and one that `get` hands out is never deleted.
        unsafe { system::set(self.0, value) }
    }
}

/// In each `system`, `delete` and `set` require a key that is from `create`, and has not been deleted.
#[cfg(unix)]
mod system {
    use super::{Destructor, c_void};

    extern "C" fn destructor<D: Destructor>(value: *mut c_void) {
        D::run(value);
    }

    pub(super) fn create<D: Destructor>() -> Option<usize> {
        stay_loaded(destructor::<D> as *const c_void);
        let mut key = 0 as libc::pthread_key_t;
        // SAFETY: `key` is writable, and the destructor is a safe function.
        let status = unsafe { libc::pthread_key_create(&raw mut key, Some(destructor::<D>)) };
        (status == 0).then_some(key as usize)
    }

    pub(super) unsafe fn delete(key: usize) {
        // SAFETY: the caller promises that the key is live.
        unsafe { libc::pthread_key_delete(key as libc::pthread_key_t) };
    }

    pub(super) unsafe fn set(key: usize, value: *const c_void) -> bool {
        // SAFETY: the caller promises that the key is live.
        unsafe { libc::pthread_setspecific(key as libc::pthread_key_t, value) == 0 }
    }

    /// If `_code` is in a shared library, keeps `dlclose` from unmapping it, where there is `RTLD_NOLOAD`.
    ///
    /// Deleting the key as the library goes would not be enough: a thread may be in the destructor.
    fn stay_loaded(_code: *const c_void) {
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
        // SAFETY: the block is from `malloc`, is never touched, and is freed once. `Dl_info` is all
        // pointers, which may be null, and `dladdr` writes only to it. The name is the loader's own
        // string, and with `RTLD_NOLOAD` no new code runs.
        unsafe {
            // The process's `malloc` is never unloaded. It must also stay out of the loader, which may
            // be its caller.
            let block = libc::malloc(1);
            let is_malloc = crate::extras::hosted::HEAP.contains(block);
            libc::free(block);
            let mut own: libc::Dl_info = core::mem::zeroed();
            if is_malloc || libc::dladdr(_code, &raw mut own) == 0 {
                return;
            }
            // Nor is the program itself, for whose name the loader would search the disk.
            #[cfg(target_os = "linux")]
            {
                let headers =
                    core::ptr::without_provenance(libc::getauxval(libc::AT_PHDR) as usize);
                let mut program: libc::Dl_info = core::mem::zeroed();
                if libc::dladdr(headers, &raw mut program) != 0
                    && program.dli_fbase == own.dli_fbase
                {
                    return;
                }
            }
            // The handle is never closed, and so holds the library.
            if libc::dlopen(own.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD).is_null() {
                libc::dlerror();
            }
        }
    }
}

/// Fiber-local storage, which unlike the thread-local kind has destructors.
#[cfg(windows)]
mod system {
    use super::{Destructor, c_void};

    /// `FlsAlloc`'s failure.
    const FLS_OUT_OF_INDEXES: u32 = u32::MAX;
    /// For `GetModuleHandleExW`: the module stays loaded until the process ends.
    const PIN: u32 = 1;
    /// For `GetModuleHandleExW`: the name is an address in the module.
    const FROM_ADDRESS: u32 = 4;

    #[link(name = "kernel32")]
    unsafe extern "system" {
        safe fn FlsAlloc(destructor: extern "system" fn(*const c_void)) -> u32;
        fn FlsFree(key: u32) -> i32;
        fn FlsSetValue(key: u32, value: *const c_void) -> i32;
        fn GetModuleHandleExW(flags: u32, name: *const u16, module: *mut *mut c_void) -> i32;
    }

    extern "system" fn destructor<D: Destructor>(value: *const c_void) {
        D::run(value);
    }

    pub(super) fn create<D: Destructor>() -> Option<usize> {
        let (code, mut module) = (destructor::<D> as *const u16, core::ptr::null_mut());
        // SAFETY: with `FROM_ADDRESS` the name is not read, and `module` is writable.
        if unsafe { GetModuleHandleExW(PIN | FROM_ADDRESS, code, &raw mut module) } == 0 {
            return None;
        }
        let key = FlsAlloc(destructor::<D>);
        (key != FLS_OUT_OF_INDEXES).then_some(key as usize)
    }

    pub(super) unsafe fn delete(key: usize) {
        // SAFETY: the caller promises that the key is live.
        unsafe { FlsFree(key as u32) };
    }

    pub(super) unsafe fn set(key: usize, value: *const c_void) -> bool {
        // SAFETY: the caller promises that the key is live.
        unsafe { FlsSetValue(key as u32, value) != 0 }
    }
}

/// No keys. Threads get no caches, since each would be lost as its thread ended, unless the system has
/// only one thread.
#[cfg(not(any(unix, windows)))]
mod system {
    pub(super) fn create<D: super::Destructor>() -> Option<usize> {
        let _never_called = D::run;
        let has_one_thread = cfg!(any(
            all(target_family = "wasm", not(target_feature = "atomics")),
            target_os = "uefi",
        ));
        has_one_thread.then_some(0)
    }

    pub(super) unsafe fn delete(_: usize) {}

    pub(super) unsafe fn set(_: usize, _: *const super::c_void) -> bool {
        true
    }
}
