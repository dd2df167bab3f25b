//! Hooks that check and count every step of every item's life.

use std::collections::HashMap;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use umalloc::{AllocFlags, HookError, Hooks};

use crate::sim::holds_nothing;

/// What the hooks have seen.
#[derive(Default)]
pub struct Book {
    /// Each item that has had `init` and not `fini`, and whether it is in use.
    pub items: HashMap<usize, bool>,
    /// Calls of `init` that succeeded.
    pub inits: usize,
    /// Calls of `fini`.
    pub finis: usize,
    /// Calls of `ctor` that succeeded.
    pub ctors: usize,
    /// Calls of `dtor`.
    pub dtors: usize,
    /// The item and argument of the latest `ctor` or `dtor`.
    pub latest: (usize, usize),
    /// `init` fails once `inits` is this.
    pub init_fails_at: Option<usize>,
    /// `ctor` fails.
    pub ctor_fails: bool,
}

/// The hooks. They never touch an item, and panic at a step out of order or under a lock.
#[derive(Clone, Default)]
pub struct Ledger(pub Arc<Mutex<Book>>);

impl Ledger {
    /// What the hooks have seen.
    pub fn book(&self) -> MutexGuard<'_, Book> {
        assert!(holds_nothing(), "a hook runs with a lock or guard held");
        // A failed test must not turn into an abort when its zone is dropped.
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Checks that every `init` has had its `fini`, and every `ctor` its `dtor`.
    pub fn assert_closed(&self) {
        let book = self.book();
        assert_eq!((book.inits, book.ctors), (book.finis, book.dtors));
        assert!(book.items.is_empty());
    }
}

impl Hooks for Ledger {
    unsafe fn init(&self, item: NonNull<u8>, _: AllocFlags) -> Result<(), HookError> {
        let mut book = self.book();
        if book.init_fails_at == Some(book.inits) {
            return Err(HookError);
        }
        assert_eq!(book.items.insert(item.addr().get(), false), None);
        book.inits += 1;
        Ok(())
    }

    unsafe fn fini(&self, item: NonNull<u8>) {
        let mut book = self.book();
        assert_eq!(book.items.remove(&item.addr().get()), Some(false));
        book.finis += 1;
    }

    unsafe fn ctor(&self, item: NonNull<u8>, arg: *mut ()) -> Result<(), HookError> {
        let mut book = self.book();
        book.latest = (item.addr().get(), arg.addr());
        if book.ctor_fails {
            return Err(HookError);
        }
        assert_eq!(book.items.insert(item.addr().get(), true), Some(false));
        book.ctors += 1;
        Ok(())
    }

    unsafe fn dtor(&self, item: NonNull<u8>, arg: *mut ()) {
        let mut book = self.book();
        book.latest = (item.addr().get(), arg.addr());
        assert_eq!(book.items.insert(item.addr().get(), false), Some(true));
        book.dtors += 1;
    }
}
