//! A place for a C function that may be set at any time, and a claim for what is set only once.

use core::marker::PhantomData;
use core::mem::transmute_copy;
use core::ptr;
use core::sync::atomic::{AtomicBool, AtomicPtr, Ordering};

/// Holds an `F`.
///
/// # Invariants
///
/// `F` is an optional function pointer, and the place holds one.
pub(crate) struct Hook<F>(AtomicPtr<()>, PhantomData<fn(F) -> F>);

impl<F: Copy> Hook<F> {
    /// No function.
    ///
    /// # Safety
    ///
    /// `F` is an `Option` of a function pointer.
    pub(crate) const unsafe fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()), PhantomData)
    }

    /// Replaces the function. Release: whoever calls it sees what was set up for it.
    pub(crate) fn set(&self, function: F) {
        // SAFETY: by the invariant, it has the layout of a pointer.
        (self.0).store(unsafe { transmute_copy(&function) }, Ordering::Release);
    }

    /// The function. Acquire: pairs with [`Hook::set`].
    #[inline(always)]
    pub(crate) fn get(&self) -> F {
        // SAFETY: by the invariant, the place holds an `F`, of which null is `None`.
        unsafe { transmute_copy(&self.0.load(Ordering::Acquire)) }
    }
}

/// The right to do something that may succeed only once.
pub(crate) struct Claim(AtomicBool);

impl Claim {
    /// Nobody has it.
    pub(crate) const fn new() -> Self {
        Self(AtomicBool::new(false))
    }

    /// Whether the caller gets it. Acquire: it sees what a holder did who then gave up.
    pub(crate) fn take(&self) -> bool {
        !self.0.swap(true, Ordering::Acquire)
    }

    /// Lets another caller try. Release: pairs with [`Claim::take`].
    pub(crate) fn give_up(&self) {
        self.0.store(false, Ordering::Release);
    }
}

/// Declares an empty [`Hook`] for each type, which must be an optional function pointer.
macro_rules! hooks {
    ($($(#[$doc:meta])* $name:ident: $function:ty;)*) => {$(
        $(#[$doc])*
        // SAFETY: every use of this macro names an optional function pointer.
        pub(crate) static $name: $crate::hook::Hook<$function> = unsafe { $crate::hook::Hook::new() };
    )*};
}

pub(crate) use hooks;
