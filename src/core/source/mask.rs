//! A heap's way to mask interrupts, lent to a source whose own platform masks nothing.
//!
//! `KernelHeap<AnyCpu, LinkedListSource>` leaves the source on its default platform, which masks
//! nothing. A handler that grew the heap could then spin on a lock that it had interrupted. So the
//! heap offers its mask before it borrows, and from then on the source masks with it whenever it
//! takes its lock, whoever the caller is.

use core::any::TypeId;

use crate::platform::lock::Masked;
use crate::platform::{Platform, Portable};

/// Runs its argument with interrupts masked.
type Masking = fn(&mut dyn FnMut());

/// A platform's mask, unless it masks nothing. Other crates cannot name this type.
#[derive(Clone, Copy, Debug)]
pub struct Mask(
    #[cfg_attr(not(feature = "linked_list_allocator"), expect(dead_code))] Option<Masking>,
);

impl Mask {
    /// That of `P`.
    #[inline]
    pub(crate) fn of<P: Platform>() -> Self {
        if TypeId::of::<P>() == TypeId::of::<Portable>() {
            return Self(None);
        }
        Self(Some(|work| {
            let _masked = Masked::<P>::new();
            work();
        }))
    }
}

#[cfg(feature = "linked_list_allocator")]
pub(super) use adopted::Adopted;

/// The source's side.
#[cfg(feature = "linked_list_allocator")]
mod adopted {
    use core::marker::PhantomData;
    use core::sync::atomic::fence;
    use core::{mem, ptr};

    use super::{Mask, Masking};
    use crate::platform::Platform;
    use crate::platform::sync::{self, AtomicPtr, AtomicUsize, Ordering};

    /// The mask that a source on platform `P` has taken from its heap, if it needs one.
    ///
    /// A user counts itself and then looks for a mask; a heap stores its mask and then looks for
    /// users. A sequentially consistent fence lies between the two on each side, so at least one
    /// sees the other. Nothing else is published here, so the accesses themselves are relaxed.
    pub(in crate::core::source) struct Adopted<P> {
        /// Null, or for ever a [`Masking`].
        mask: AtomicPtr<()>,
        /// The users that are at work unmasked, because they came before the mask.
        unmasked: AtomicUsize,
        /// The source's own platform.
        platform: PhantomData<fn() -> P>,
    }

    /// A user that is counted as unmasked while this lives.
    struct Unmasked<'a, P: Platform>(&'a Adopted<P>);

    impl<P: Platform> Drop for Unmasked<'_, P> {
        fn drop(&mut self) {
            // Whoever sees the lower count, even a handler on this CPU, sees the lock open.
            fence(Ordering::Release);
            sync::add::<P>(&self.0.unmasked, usize::MAX);
        }
    }

    impl<P: Platform> Adopted<P> {
        /// No mask yet.
        pub(in crate::core::source) const fn new() -> Self {
            Self {
                mask: AtomicPtr::new(ptr::null_mut()),
                unmasked: AtomicUsize::new(0),
                platform: PhantomData,
            }
        }

        /// Takes a heap's `mask`. Returns `false` while an earlier user is still at work unmasked:
        /// the heap's caller may have interrupted it, and must not wait for it.
        pub(in crate::core::source) fn adopt(&self, mask: Mask) -> bool {
            let (Some(masking), None) = (mask.0, Mask::of::<P>().0) else {
                return true;
            };
            if self.masking().is_none() {
                self.mask.store(masking as *mut (), Ordering::Relaxed);
            }
            fence(Ordering::SeqCst);
            self.unmasked.load(Ordering::Relaxed) == 0
        }

        /// Runs `work` under the adopted mask, if there is one.
        pub(in crate::core::source) fn run<R>(&self, work: impl FnOnce() -> R) -> R {
            if Mask::of::<P>().0.is_some() {
                return work();
            }
            let masking = loop {
                if let Some(masking) = self.masking() {
                    break masking;
                }
                sync::add::<P>(&self.unmasked, 1);
                let _counted = Unmasked(self);
                fence(Ordering::SeqCst);
                if self.masking().is_none() {
                    return work();
                }
            };
            let (mut work, mut result) = (Some(work), None);
            masking(&mut || result = work.take().map(|work| work()));
            result.expect("a mask runs its work once")
        }

        /// The adopted mask.
        fn masking(&self) -> Option<Masking> {
            // SAFETY: the word is null or was made from a `Masking`, and null is `None`.
            unsafe { mem::transmute::<*mut (), Option<Masking>>(self.mask.load(Ordering::Relaxed)) }
        }
    }
}
