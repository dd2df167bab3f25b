//! An intrusive list, for a context's blocks and for its children.

use core::cell::Cell;
use core::ptr::NonNull;

/// A member's place in a [`List`].
pub(super) struct Links<T> {
    /// The newer neighbour.
    prev: Cell<Option<NonNull<T>>>,
    /// The older neighbour.
    next: Cell<Option<NonNull<T>>>,
}

impl<T> Links<T> {
    /// In no list.
    pub(super) const fn new() -> Self {
        Self {
            prev: Cell::new(None),
            next: Cell::new(None),
        }
    }

    /// The next older member.
    pub(super) fn next(&self) -> Option<NonNull<T>> {
        self.next.get()
    }
}

/// Members, newest first.
///
/// # Invariants
/// Every member is live, and its links are in this list only.
pub(super) struct List<T>(Cell<Option<NonNull<T>>>);

impl<T: AsRef<Links<T>>> List<T> {
    /// No members.
    pub(super) const fn new() -> Self {
        Self(Cell::new(None))
    }

    /// The newest member.
    pub(super) fn first(&self) -> Option<NonNull<T>> {
        self.0.get()
    }

    /// Adds `member`.
    ///
    /// # Safety
    /// It is in no list, and stays live and in place until it is removed.
    pub(super) unsafe fn push(&self, member: NonNull<T>) {
        let next = self.0.replace(Some(member));
        // SAFETY: the caller promises that `member` is live, and by the type's invariant so is the
        // old first member.
        let links = |member: NonNull<T>| unsafe { member.as_ref() }.as_ref();
        links(member).prev.set(None);
        links(member).next.set(next);
        if let Some(next) = next {
            links(next).prev.set(Some(member));
        }
    }

    /// Takes `member` out.
    ///
    /// # Safety
    /// It is in this list.
    pub(super) unsafe fn remove(&self, member: NonNull<T>) {
        // SAFETY: the caller promises that `member` is in this list, so by the type's invariant it
        // and its neighbours are live.
        let links = |member: NonNull<T>| unsafe { member.as_ref() }.as_ref();
        let (prev, next) = (links(member).prev.get(), links(member).next.get());
        prev.map_or(&self.0, |prev| &links(prev).next).set(next);
        if let Some(next) = next {
            links(next).prev.set(prev);
        }
    }
}
