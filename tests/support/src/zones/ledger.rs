//! Hooks and a store that check and count every step of every item's life.

use std::collections::{HashMap, HashSet};
use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use umalloc::{AllocFlags, HookError, Hooks, ItemStore};

use crate::sim::holds_nothing;

/// A kind of call from a zone.
#[derive(Clone, Copy, PartialEq)]
#[allow(missing_docs, reason = "each is named after its method")]
pub enum Call {
    Init,
    Fini,
    Ctor,
    Dtor,
    Import,
}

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
    /// The items that the store has out.
    pub imported: HashSet<usize>,
    /// Calls of `import` that were let through.
    pub imports: usize,
}

/// Runs first in each call, and may fail one that can fail.
type Prelude = dyn Fn(Call) -> Result<(), HookError> + Send + Sync;

/// The hooks. They never touch an item, and panic at a step out of order or under a lock.
///
/// As a store it has the numbers from 1 to 1,000, at which there is no memory: touching one crashes.
#[derive(Clone, Default)]
pub struct Ledger(pub Arc<Mutex<Book>>, Option<Arc<Prelude>>);

impl Ledger {
    /// One that runs `prelude` first in each call, and fails the call if that does.
    pub fn after(prelude: impl Fn(Call) -> Result<(), HookError> + Send + Sync + 'static) -> Self {
        Self(Arc::default(), Some(Arc::new(prelude)))
    }

    /// The book, for a call from a zone.
    fn enter(&self, call: Call) -> Result<MutexGuard<'_, Book>, HookError> {
        self.1.as_ref().map_or(Ok(()), |prelude| prelude(call))?;
        Ok(self.book())
    }

    /// What the hooks have seen.
    pub fn book(&self) -> MutexGuard<'_, Book> {
        assert!(holds_nothing(), "a hook runs with a lock or guard held");
        // A failed test must not turn into an abort when its zone is dropped.
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Checks that every `init` has had its `fini`, every `ctor` its `dtor`, and every item is back.
    pub fn assert_closed(&self) {
        let book = self.book();
        assert_eq!((book.inits, book.ctors), (book.finis, book.dtors));
        assert!(book.items.is_empty() && book.imported.is_empty());
    }
}

impl Hooks for Ledger {
    unsafe fn init(&self, item: NonNull<u8>, _: AllocFlags) -> Result<(), HookError> {
        let mut book = self.enter(Call::Init)?;
        if book.init_fails_at == Some(book.inits) {
            return Err(HookError);
        }
        assert_eq!(book.items.insert(item.addr().get(), false), None);
        book.inits += 1;
        Ok(())
    }

    unsafe fn fini(&self, item: NonNull<u8>) {
        let mut book = self.enter(Call::Fini).unwrap();
        assert_eq!(book.items.remove(&item.addr().get()), Some(false));
        book.finis += 1;
    }

    unsafe fn ctor(&self, item: NonNull<u8>, arg: *mut ()) -> Result<(), HookError> {
        let mut book = self.enter(Call::Ctor)?;
        book.latest = (item.addr().get(), arg.addr());
        if book.ctor_fails {
            return Err(HookError);
        }
        assert_eq!(book.items.insert(item.addr().get(), true), Some(false));
        book.ctors += 1;
        Ok(())
    }

    unsafe fn dtor(&self, item: NonNull<u8>, arg: *mut ()) {
        let mut book = self.enter(Call::Dtor).unwrap();
        book.latest = (item.addr().get(), arg.addr());
        assert_eq!(book.items.insert(item.addr().get(), false), Some(true));
        book.dtors += 1;
    }
}

// SAFETY: it counts the places that it writes, and each number is out once at a time.
unsafe impl ItemStore for Ledger {
    fn import(&self, places: &mut [MaybeUninit<NonNull<u8>>], _: AllocFlags) -> usize {
        let Ok(mut book) = self.enter(Call::Import) else {
            return 0;
        };
        book.imports += 1;
        let numbers = (1..=1000).filter(|&number| book.imported.insert(number));
        let items = numbers.filter_map(|number| NonNull::new(ptr::without_provenance_mut(number)));
        let filled = places.iter_mut().zip(items);
        filled.map(|(place, item)| place.write(item)).count()
    }

    unsafe fn release(&self, items: &[NonNull<u8>]) {
        let imported = &mut self.book().imported;
        assert!(items.iter().all(|item| imported.remove(&item.addr().get())));
    }
}
