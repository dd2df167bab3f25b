//! An intrusive list, doubly linked.

use core::cell::Cell;
use core::ptr::NonNull;

/// A member's place in a [`List`].
pub(super) struct Links<T> {
    newer: Cell<Option<NonNull<T>>>,
    older: Cell<Option<NonNull<T>>>,
}

impl<T> Links<T> {
    pub(super) const fn new() -> Self {
        Self {
            newer: Cell::new(None),
            older: Cell::new(None),
        }
    }

    /// The next older member.
    pub(super) fn next(&self) -> Option<NonNull<T>> {
        self.older.get()
    }
}

/// Members, newest first.
///
/// # Invariants
///
/// Every member is live, and its links are in this list only.
pub(super) struct List<T>(Cell<Option<NonNull<T>>>);

impl<T: AsRef<Links<T>>> List<T> {
    pub(super) const fn new() -> Self {
        Self(Cell::new(None))
    }

    pub(super) fn first(&self) -> Option<NonNull<T>> {
        self.0.get()
    }

    /// # Safety
    ///
    /// `member` is in no list, and stays live and in place until it is removed.
    pub(super) unsafe fn push(&self, member: NonNull<T>) {
        // SAFETY: the caller promises that `member` is live, and by the invariant so is the old
        // first member.
        let links = |member: NonNull<T>| unsafe { member.as_ref() }.as_ref();
        let older = self.0.replace(Some(member));
        links(member).newer.set(None);
        links(member).older.set(older);
        if let Some(older) = older {
            links(older).newer.set(Some(member));
        }
    }

    /// # Safety
    ///
    /// `member` is in this list.
    pub(super) unsafe fn remove(&self, member: NonNull<T>) {
        // SAFETY: `member` is in this list, so by the invariant it and its neighbours are live.
        let links = |member: NonNull<T>| unsafe { member.as_ref() }.as_ref();
        let (newer, older) = (links(member).newer.get(), links(member).older.get());
        newer.map_or(&self.0, |it| &links(it).older).set(older);
        if let Some(older) = older {
            links(older).newer.set(newer);
        }
    }
}
