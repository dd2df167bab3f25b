//! The exit key on Windows: fiber-local storage, which unlike the thread-local kind has destructors.

use core::ffi::c_void;
use core::ptr;

use crate::extras::hosted::seat::{self, Seat};

/// `FlsAlloc`'s failure.
const FLS_OUT_OF_INDEXES: u32 = u32::MAX;
/// For `GetModuleHandleExW`: the module stays loaded until the process ends.
const PIN: u32 = 1;
/// For `GetModuleHandleExW`: the name is an address in the module.
const FROM_ADDRESS: u32 = 4;

#[link(name = "kernel32")]
unsafe extern "system" {
    /// Makes a key.
    safe fn FlsAlloc(destructor: extern "system" fn(*const c_void)) -> u32;
    /// Deletes a key.
    fn FlsFree(key: u32) -> i32;
    /// Sets the running fiber's value of a key.
    fn FlsSetValue(key: u32, value: *const c_void) -> i32;
    /// Finds a loaded module.
    fn GetModuleHandleExW(flags: u32, name: *const u16, module: *mut *mut c_void) -> i32;
}

/// Called as a thread ends, or by a thread that deletes a fiber. In that case the value may be the
/// seat of another thread that is still using it, so the caller gives back its own.
extern "system" fn destructor(_value: *const c_void) {
    seat::thread_exits();
}

/// Makes a key with that destructor, and keeps `FreeLibrary` from unmapping it.
pub(super) fn create() -> Option<usize> {
    let (code, mut module) = (destructor as *const u16, ptr::null_mut());
    // SAFETY: with `FROM_ADDRESS` the name is not read, and `module` is writable.
    if unsafe { GetModuleHandleExW(PIN | FROM_ADDRESS, code, &raw mut module) } == 0 {
        return None;
    }
    let key = FlsAlloc(destructor);
    (key != FLS_OUT_OF_INDEXES).then_some(key as usize)
}

/// Deletes `key`.
///
/// # Safety
///
/// It is from [`create`], and is not used again.
pub(super) unsafe fn delete(key: usize) {
    // SAFETY: the caller promises that the key is live, and nobody else's.
    unsafe { FlsFree(key as u32) };
}

/// Makes `seat` this thread's value of `key`, and says whether that worked.
///
/// # Safety
///
/// The key is from [`create`], and has not been deleted.
pub(super) unsafe fn set(key: usize, seat: &'static Seat) -> bool {
    // SAFETY: the caller promises that the key is live.
    unsafe { FlsSetValue(key as u32, ptr::from_ref(seat).cast()) != 0 }
}
