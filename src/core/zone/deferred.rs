//! [`Deferred`]: items whose free has to wait, since it could take no lock.

use core::ptr::NonNull;

use crate::core::arena::Item;
use crate::core::region::pointer;
use crate::platform::sync::{AtomicUsize, Ordering};
use crate::platform::{Platform, asan, rmw};

/// A list without a lock, linked through each item's first word. All zeroes is empty.
pub(crate) struct Deferred(AtomicUsize);

impl Deferred {
    /// An empty one.
    pub(crate) const fn new() -> Self {
        Self(AtomicUsize::new(0))
    }

    /// Adds `item`.
    ///
    /// # Safety
    ///
    /// It starts with an aligned word of a region, and the caller gives it up.
    pub(crate) unsafe fn push<P: Platform>(&self, item: Item) {
        let at = item.addr().get();
        // Release: publishes the link, and the owner's last use.
        _ = rmw::update::<P>(&self.0, Ordering::Release, |next| {
            // SAFETY: the word is the caller's until the exchange succeeds.
            unsafe { asan::write(pointer(at).as_ptr(), next) };
            Some(at)
        });
    }

    /// Takes all of its items, for the caller to free.
    #[inline]
    pub(crate) fn take<P: Platform>(&self) -> impl Iterator<Item = Item> + use<P> {
        // Acquire: see `push`.
        let first = rmw::update::<P>(&self.0, Ordering::Acquire, |at| (at != 0).then_some(0));
        let mut next = first.unwrap_or(0);
        core::iter::from_fn(move || {
            let item = NonNull::new(core::ptr::with_exposed_provenance_mut::<usize>(next))?;
            // SAFETY: the item is ours, and `push` wrote its link.
            next = unsafe { asan::read(item.as_ptr()) };
            Some(item.cast())
        })
    }
}
