//! The exit key on systems that have none. Their threads get no caches, since each would be lost
//! as its thread ended, unless the system has only one thread.

use crate::extras::hosted::seat::Seat;

/// A key that does nothing, if no thread ends before the program does.
pub(super) fn create() -> Option<usize> {
    let has_one_thread = cfg!(any(
        all(target_family = "wasm", not(target_feature = "atomics")),
        target_os = "uefi",
    ));
    has_one_thread.then_some(0)
}

/// Does nothing.
///
/// # Safety
///
/// None is needed here.
pub(super) unsafe fn delete(_key: usize) {}

/// Does nothing, which is all that the only thread needs.
///
/// # Safety
///
/// None is needed here.
pub(super) unsafe fn set(_key: usize, _seat: &'static Seat) -> bool {
    true
}
