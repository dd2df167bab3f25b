//! Atomics and locks for `--cfg loom`, under which loom schedules the real code.
//!
//! Loom's own types cannot be built in a `const` or from zeroed memory, as the allocator's are. So
//! these have the real layout, and during a [`race`] each address in use gets a loom object that
//! stands in for it. Loom then chooses the interleaving, and which store each load sees. Plain
//! memory is not modelled: a race on it shows only by what it breaks.

extern crate std;

use core::cell::RefCell;
use core::marker::PhantomData;
use core::sync::atomic::{self, Ordering};
use std::boxed::Box;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::vec::Vec;

use loom::sync::{Mutex, MutexGuard};

/// The most atomics, and the most locks, that one race may use.
const STAND_INS: usize = 256;

/// The stack of a modelled CPU.
const STACK: usize = 1 << 17;

/// Loom's objects for one race. They are made before its threads, as loom requires.
struct Pool {
    /// Each holds the bits in which its atomic differs from its first value.
    atomics: Vec<loom::sync::atomic::AtomicUsize>,
    /// The locks.
    locks: Vec<Mutex<()>>,
}

/// An atomic's stand-in.
#[derive(Clone, Copy)]
struct StandIn {
    /// Its place in the pool.
    index: usize,
    /// The atomic's value when it was first seen.
    first: usize,
    /// The last value stored. If memory holds another, it has been reused.
    last: usize,
}

/// A race in progress.
struct Race {
    /// The place in the pool of the lock at each address, and its guard while it is held.
    locks: BTreeMap<usize, (usize, Option<MutexGuard<'static, ()>>)>,
    /// The stand-in of the atomic at each address.
    atomics: BTreeMap<usize, StandIn>,
    /// Atomics taken from the pool.
    taken: usize,
    /// The pool, which outlives the guards.
    pool: Rc<Pool>,
}

std::thread_local! {
    /// The race in progress. Loom runs all of a model's threads on one real one.
    static RACE: RefCell<Option<Race>> = const { RefCell::new(None) };
}

/// Runs `work`, which does not call loom, on the race in progress.
fn with_race<R>(work: impl FnOnce(&mut Race) -> R) -> Option<R> {
    RACE.with_borrow_mut(|race| race.as_mut().map(work))
}

/// Starts a modelled CPU.
pub fn spawn<R: Send + 'static>(
    work: impl FnOnce() -> R + Send + 'static,
) -> loom::thread::JoinHandle<R> {
    let builder = loom::thread::Builder::new().stack_size(STACK);
    builder.spawn(work).expect("loom can always spawn")
}

/// Runs `other` on a new thread and `own` on this one, under loom's control. What comes before and
/// after runs unobserved.
pub fn race<A: Send + 'static, B>(
    other: Box<dyn FnOnce() -> A + Send>,
    own: impl FnOnce() -> B,
) -> (A, B) {
    let pool = Rc::new(Pool {
        atomics: (0..STAND_INS).map(|_| Default::default()).collect(),
        locks: (0..STAND_INS).map(|_| Mutex::new(())).collect(),
    });
    RACE.set(Some(Race {
        locks: BTreeMap::new(),
        atomics: BTreeMap::new(),
        taken: 0,
        pool,
    }));
    let other = spawn(other);
    let own = own();
    let other = other.join().expect("a panic ends the model");
    RACE.take();
    (other, own)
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
word!([T] *mut T, <*mut T>::expose_provenance, core::ptr::with_exposed_provenance_mut);

/// An atomic `T`, in one word.
#[repr(transparent)]
pub(crate) struct Atomic<T>(atomic::AtomicUsize, PhantomData<fn(T) -> T>);

/// Stands for core's.
pub(crate) type AtomicBool = Atomic<bool>;
/// Stands for core's.
pub(crate) type AtomicU8 = Atomic<u8>;
/// Stands for core's.
pub(crate) type AtomicUsize = Atomic<usize>;
/// Stands for core's.
pub(crate) type AtomicPtr<T> = Atomic<*mut T>;

impl<T: Word> Atomic<T> {
    /// An atomic that holds `value`, which is null if it is a pointer.
    pub(crate) const fn new(value: T) -> Self {
        // SAFETY: a value is one byte, or one word without provenance.
        let word = unsafe {
            match size_of::<T>() {
                1 => core::mem::transmute_copy::<T, u8>(&value) as usize,
                _ => core::mem::transmute_copy(&value),
            }
        };
        Self(atomic::AtomicUsize::new(word), PhantomData)
    }

    /// The pool and this atomic's stand-in, during a race.
    fn stand_in(&self) -> Option<(Rc<Pool>, StandIn)> {
        let (address, value) = (self.0.as_ptr().addr(), self.0.load(Ordering::Relaxed));
        with_race(|race| {
            if race
                .atomics
                .get(&address)
                .is_none_or(|known| known.last != value)
            {
                let (index, first, last) = (race.taken, value, value);
                race.taken += 1;
                race.atomics.insert(address, StandIn { index, first, last });
            }
            (race.pool.clone(), race.atomics[&address])
        })
    }

    /// Puts `word` in memory, where plain copies and the code after the race find it.
    fn write_through(&self, word: usize) {
        self.0.store(word, Ordering::Relaxed);
        let address = self.0.as_ptr().addr();
        with_race(|race| {
            race.atomics
                .get_mut(&address)
                .map(|known| known.last = word)
        });
    }

    /// As core's.
    pub(crate) fn load(&self, order: Ordering) -> T {
        T::from_word(match self.stand_in() {
            Some((pool, it)) => pool.atomics[it.index].load(order) ^ it.first,
            None => self.0.load(order),
        })
    }

    /// As core's.
    pub(crate) fn store(&self, value: T, order: Ordering) {
        if let Some((pool, it)) = self.stand_in() {
            pool.atomics[it.index].store(value.to_word() ^ it.first, order);
        }
        self.write_through(value.to_word());
    }

    /// Replaces the word by `change` of it, in one step, and returns what it was.
    ///
    /// One that changes nothing is only a load, or loom could order it after a later store.
    fn modify(&self, order: Ordering, change: impl Fn(usize) -> usize) -> T {
        let old = match self.stand_in() {
            Some((pool, it)) => {
                let step =
                    |bits| Some(change(bits ^ it.first) ^ it.first).filter(|&new| new != bits);
                let (Ok(bits) | Err(bits)) =
                    pool.atomics[it.index].fetch_update(order, Ordering::Relaxed, step);
                bits ^ it.first
            }
            None => self.0.load(Ordering::Relaxed),
        };
        if change(old) != old {
            self.write_through(change(old));
        }
        T::from_word(old)
    }

    /// As core's.
    pub(crate) fn swap(&self, value: T, order: Ordering) -> T {
        self.modify(order, |_| value.to_word())
    }

    /// As core's.
    pub(crate) fn fetch_add(&self, amount: usize, order: Ordering) -> T {
        self.modify(order, |word| word.wrapping_add(amount))
    }
}

/// Stands for `spin`'s, as far as the allocator uses it. Waiting blocks, so that loom sees a deadlock.
pub(crate) struct SpinMutex<T>(
    #[allow(dead_code, reason = "gives the lock an address")] u8,
    PhantomData<T>,
);

impl SpinMutex<()> {
    /// An open lock.
    pub(crate) const fn new((): ()) -> Self {
        Self(0, PhantomData)
    }

    /// Takes the lock, waiting if need be.
    pub(crate) fn try_lock(&self) -> Option<()> {
        let address = (&raw const *self).addr();
        let lock = with_race(|race| {
            let next = race.locks.len();
            &raw const race.pool.locks[race.locks.entry(address).or_insert((next, None)).0]
        });
        if let Some(lock) = lock {
            // SAFETY: the race keeps the pool until its threads have ended and its guards are gone.
            let guard = unsafe { &*lock }.lock().ok();
            with_race(|race| race.locks.get_mut(&address).map(|lock| lock.1 = guard));
        }
        Some(())
    }

    /// Nobody spins.
    pub(crate) fn is_locked(&self) -> bool {
        false
    }

    /// Opens the lock.
    ///
    /// # Safety
    ///
    /// The caller holds it.
    pub(crate) unsafe fn force_unlock(&self) {
        let address = (&raw const *self).addr();
        drop(with_race(|race| race.locks.get_mut(&address)?.1.take()));
    }
}
