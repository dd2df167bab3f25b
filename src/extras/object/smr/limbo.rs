//! Where one zone's retired items wait for their grace period.

use core::ptr::NonNull;

use super::clock::{Clock, Goal};
use crate::platform::Platform;
use crate::platform::lock::Lock;
use crate::platform::sync::{AtomicUsize, Ordering};

/// The word that chains a retired item to the next. Readers never look at it.
pub(crate) struct Link(Option<NonNull<Link>>);

/// The retired items.
///
/// # Invariants
///
/// `open` and `sealed` each start a chain of valid links, which only this value uses.
struct Lists {
    /// Those whose grace period has not begun.
    open: Option<NonNull<Link>>,
    /// Those that wait for `goal`, or have reached it.
    sealed: Option<NonNull<Link>>,
    /// The end of a grace period that began after all of `sealed` were retired.
    goal: Goal,
}

// SAFETY: the lists touch only links, which are plain words. Whoever frees the items must know that
// their contents may be dropped on that CPU.
unsafe impl Send for Lists {}

/// One zone's retired items. It is always used with one clock and one platform. Dropping it leaks
/// them.
pub(crate) struct Limbo {
    /// The items.
    lists: Lock<Lists>,
    /// How many there are. Relaxed: it is written under the lock, and is only a figure outside it.
    len: AtomicUsize,
    /// A bit for each task that is freeing items. Relaxed: it guards no data.
    pub(super) sweepers: AtomicUsize,
}

impl Limbo {
    /// No items, all zeroes.
    pub(crate) const fn new() -> Self {
        Self {
            lists: Lock::new(Lists {
                open: None,
                sealed: None,
                goal: Goal(0),
            }),
            len: AtomicUsize::new(0),
            sweepers: AtomicUsize::new(0),
        }
    }

    /// How many items are waiting.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len.load(Ordering::Relaxed)
    }

    /// Adds an item that new readers can no longer find.
    ///
    /// # Safety
    ///
    /// `link` is valid and aligned, and nothing else uses it until [`Limbo::pop`] returns it.
    pub(super) unsafe fn push<P: Platform>(&self, link: NonNull<Link>) {
        let mut lists = self.lists.lock::<P>();
        // SAFETY: the caller gives the list a link that is valid and aligned.
        unsafe { link.write(Link(lists.open.replace(link))) };
        self.len.store(self.len() + 1, Ordering::Relaxed);
    }

    /// Takes an item whose grace period has passed on `clock`. Once the sealed items are gone, it
    /// seals the open ones and begins a grace period for them.
    pub(super) fn pop<P: Platform, const CPUS: usize>(
        &self,
        clock: &Clock<CPUS>,
    ) -> Option<NonNull<Link>> {
        let mut lists = self.lists.lock::<P>();
        if lists.sealed.is_none() {
            lists.sealed = Some(lists.open.take()?);
            lists.goal = clock.begin::<P>();
        }
        if !clock.has_passed::<P>(lists.goal) {
            return None;
        }
        let link = lists.sealed?;
        // SAFETY: by the invariant of `Lists` the link is valid, and only they use it.
        lists.sealed = unsafe { link.read() }.0;
        self.len.store(self.len() - 1, Ordering::Relaxed);
        Some(link)
    }
}
