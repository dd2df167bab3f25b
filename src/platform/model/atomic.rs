//! The atomics.

use core::marker::PhantomData;
use core::ptr::{with_exposed_provenance_mut, without_provenance_mut};
use core::sync::atomic::{self, Ordering};

use super::plain::Clock;
use super::std::collections::BTreeMap;
use super::std::rc::Rc;
use super::std::vec::Vec;
use super::{Pool, in_loom, weaken, with_race};

/// One store to an atomic.
#[derive(Clone, Copy)]
struct Store {
    /// What it stored.
    word: usize,
    /// The writes that become visible to a load that acquires this store.
    released: Clock,
}

/// The atomics of a race.
#[derive(Default)]
pub(super) struct Table {
    /// The place in the pool of the atomic at each address, and the word last stored there. If
    /// memory holds another, it has been reused.
    known: BTreeMap<usize, (usize, usize)>,
    /// For each place in the pool, the atomic's first value and its stores. Loom has their numbers.
    stores: Vec<Vec<Store>>,
}

/// An atomic's place in the pool of the race in progress.
struct StandIn(Rc<Pool>, usize);

impl StandIn {
    /// Loom's atomic.
    fn atomic(&self) -> &loom::sync::atomic::AtomicUsize {
        &self.0.atomics[self.1]
    }

    /// Tells loom that this CPU's load, or its store, conflicts with the other's stores or loads.
    ///
    /// Loom remembers only an atomic's last access. A CPU that loads and then stores would hide the
    /// other's earlier load, and the schedule in which that comes second would never be tried.
    fn announce(&self, is_store: bool) {
        if let Some(cpu) = with_race(|race| race.plain.running()) {
            let reader = if is_store { 1 - cpu } else { cpu };
            in_loom(|| self.0.conflicts[self.1][reader].store(0, Ordering::Relaxed));
        }
    }

    /// The number of the store that a load with `order` finds.
    fn load(&self, order: Ordering) -> usize {
        self.announce(false);
        in_loom(|| self.atomic().load(order))
    }

    /// The number of the newest store, which is what a read-modify-write operation finds.
    fn newest(&self) -> usize {
        self.announce(false);
        let (none, order) = (usize::MAX, Ordering::Relaxed);
        in_loom(|| self.atomic().compare_exchange(none, none, order, order)).unwrap_err()
    }

    /// The store with this `number`, as a load with `order` finds it.
    fn read(&self, number: usize, order: Ordering) -> Store {
        let store = with_race(|race| {
            let store = race.atomics.stores[self.1][number];
            if !matches!(order, Ordering::Relaxed | Ordering::Release) {
                race.plain.acquire(store.released);
            }
            store
        });
        store.expect("a stand-in is used within its race")
    }

    /// Records a store of `word` with `order`, and returns its number. A read-modify-write gives what
    /// the store before it `released`, which this one then publishes too.
    fn write(&self, word: usize, order: Ordering, mut released: Clock) -> usize {
        self.announce(true);
        let number = with_race(|race| {
            if !matches!(order, Ordering::Relaxed | Ordering::Acquire) {
                let own = race.plain.release();
                released = [0, 1].map(|cpu| released[cpu].max(own[cpu]));
            }
            let stores = &mut race.atomics.stores[self.1];
            stores.push(Store { word, released });
            stores.len() - 1
        });
        number.expect("a stand-in is used within its race")
    }
}

/// A value that fits an atomic word.
pub(crate) trait Word: Copy {
    /// The value's bits.
    fn to_word(self) -> usize;
    /// The value with these bits.
    fn from_word(word: usize) -> Self;
}

/// Implements [`Word`] for a type, by its two conversions.
macro_rules! word {
    ([$($generics:tt)*] $type:ty, $to:expr, $from:expr) => {
        impl<$($generics)*> Word for $type {
            fn to_word(self) -> usize {
                $to(self)
            }

            fn from_word(word: usize) -> Self {
                $from(word)
            }
        }
    };
}

word!([] usize, usize::from, usize::from);
word!([] bool, usize::from, |word| word != 0);
word!([] u8, usize::from, |word| word as u8);
word!([] u32, |value| value as usize, |word| word as u32);
word!([T] *mut T, <*mut T>::expose_provenance, with_exposed_provenance_mut);

/// An atomic `T`, in one word. That is kept as a pointer, since a constant cannot make a number of one.
#[repr(transparent)]
pub(crate) struct Atomic<T>(atomic::AtomicPtr<u8>, PhantomData<fn(T) -> T>);

/// Stands for core's.
pub(crate) type AtomicBool = Atomic<bool>;
/// Stands for core's.
pub(crate) type AtomicU8 = Atomic<u8>;
/// Stands for core's.
pub(crate) type AtomicUsize = Atomic<usize>;
/// Stands for core's.
pub(crate) type AtomicPtr<T> = Atomic<*mut T>;

impl<T: Word> Default for Atomic<T> {
    fn default() -> Self {
        Self::new(T::from_word(0))
    }
}

impl<T: Word> Atomic<T> {
    /// An atomic that holds `value`.
    pub(crate) const fn new(value: T) -> Self {
        // SAFETY: each `Word` is one byte, four bytes or one word, with no padding, and is read at its
        // own size. Any word is a valid raw pointer.
        let word = unsafe {
            match size_of::<T>() {
                1 => without_provenance_mut(core::mem::transmute_copy::<T, u8>(&value) as usize),
                4 => without_provenance_mut(core::mem::transmute_copy::<T, u32>(&value) as usize),
                _ => core::mem::transmute_copy(&value),
            }
        };
        Self(atomic::AtomicPtr::new(word), PhantomData)
    }

    /// The word that is in memory.
    fn in_memory(&self, order: Ordering) -> usize {
        self.0.load(order).expose_provenance()
    }

    /// This atomic's stand-in, during a race.
    fn stand_in(&self) -> Option<StandIn> {
        let (address, word) = (self.0.as_ptr().addr(), self.in_memory(Ordering::Relaxed));
        with_race(|race| {
            let Table { known, stores } = &mut race.atomics;
            if known.get(&address).is_none_or(|&(_, last)| last != word) {
                known.insert(address, (stores.len(), word));
                let released = Clock::default();
                stores.push([Store { word, released }].into());
            }
            StandIn(race.pool.clone(), known[&address].0)
        })
    }

    /// Puts `word` in memory, where plain copies and the code after the race find it.
    fn write_through(&self, word: usize) {
        self.0
            .store(with_exposed_provenance_mut(word), Ordering::Relaxed);
        let address = self.0.as_ptr().addr();
        with_race(|race| {
            race.plain.stored_atomically(address);
            (race.atomics.known.entry(address)).and_modify(|(_, last)| *last = word);
        });
    }

    /// As core's.
    #[track_caller]
    pub(crate) fn load(&self, order: Ordering) -> T {
        let order = weaken::here(order);
        T::from_word(match self.stand_in() {
            Some(it) => it.read(it.load(order), order).word,
            None => self.in_memory(order),
        })
    }

    /// As core's.
    #[track_caller]
    pub(crate) fn store(&self, value: T, order: Ordering) {
        let order = weaken::here(order);
        if let Some(it) = self.stand_in() {
            let number = it.write(value.to_word(), order, Clock::default());
            in_loom(|| it.atomic().store(number, order));
        }
        self.write_through(value.to_word());
    }

    /// Replaces the word by `change` of it, in one step, and returns what it was.
    ///
    /// One that changes nothing is only a load, or loom could order it after a later store.
    #[track_caller]
    fn modify(&self, order: Ordering, change: impl Fn(usize) -> usize) -> T {
        self.try_modify(order, |word| Some(change(word)).filter(|&new| new != word))
    }

    /// Stores `change` of the word, if there is one, in one step, and returns what it was.
    #[track_caller]
    fn try_modify(&self, order: Ordering, change: impl Fn(usize) -> Option<usize>) -> T {
        let order = weaken::here(order);
        let old = match self.stand_in() {
            Some(it) => {
                let mut number = it.newest();
                loop {
                    let Store { word, released } = it.read(number, Ordering::Relaxed);
                    let Some(new) = change(word) else {
                        break word;
                    };
                    let (new, failure) = (it.write(new, order, released), Ordering::Relaxed);
                    match in_loom(|| it.atomic().compare_exchange(number, new, order, failure)) {
                        Ok(_) => break it.read(number, order).word,
                        Err(newer) => number = newer,
                    }
                }
            }
            None => self.in_memory(Ordering::Relaxed),
        };
        if let Some(new) = change(old) {
            self.write_through(new);
        }
        T::from_word(old)
    }

    /// As core's.
    #[track_caller]
    pub(crate) fn swap(&self, value: T, order: Ordering) -> T {
        self.modify(order, |_| value.to_word())
    }

    /// As core's.
    #[track_caller]
    pub(crate) fn fetch_add(&self, amount: usize, order: Ordering) -> T {
        self.modify(order, |word| word.wrapping_add(amount))
    }

    /// As core's, where a failure is relaxed. Success is a store even if it changes nothing, so it
    /// can release.
    #[track_caller]
    pub(crate) fn compare_exchange(
        &self,
        old: T,
        new: T,
        order: Ordering,
        _failure: Ordering,
    ) -> Result<T, T> {
        let is_old = |word| word == old.to_word();
        let found = self.try_modify(order, |word| is_old(word).then(|| new.to_word()));
        if is_old(found.to_word()) {
            Ok(found)
        } else {
            Err(found)
        }
    }

    /// As core's.
    #[track_caller]
    pub(crate) fn fetch_or(&self, bits: usize, order: Ordering) -> T {
        self.modify(order, |word| word | bits)
    }

    /// As core's.
    #[track_caller]
    pub(crate) fn fetch_and(&self, bits: usize, order: Ordering) -> T {
        self.modify(order, |word| word & bits)
    }
}
