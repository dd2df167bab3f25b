//! The one kind of lock: a spin lock held with interrupts masked.
//!
//! Locks are taken in this order, at most one of each kind, and dropped in reverse:
//! the `debug` ledger, an arena, a depot. The registry of zones, the callout lists and the
//! low-memory hooks are each locked alone.
//! An SMR zone's limbo comes before its clock, and neither is held with any other; the locks of
//! per-CPU zones, of domains and of recorders are each taken alone.
//! No hook, source or fatal report runs under any of them.

use core::cell::{Cell, UnsafeCell};
use core::marker::PhantomData;
use core::ops::{Deref, DerefMut};
use core::sync::atomic::AtomicUsize;

use super::sync::{Ordering, RawLock, compiler_fence};
use super::{Platform, stack_address};

/// How often a caller looks for another CPU to finish something short. It cannot simply wait,
/// because it may have interrupted that work.
pub(crate) const PATIENCE: usize = 1 << 16;

/// A call this far down a stack from another is taken to be inside it.
pub(super) const NESTED_STACK: usize = 64 << 10;

/// Spins between two calls of [`Platform::relax`].
const SPINS: u32 = 64;

/// The low bits of a lock's record of its holder, which say where its stack is. The rest are for its CPU:
/// on 64 bits, enough for any APIC id or MPIDR.
const STACK_BITS: u32 = 20;

/// Stacks are told apart in steps of this many bytes.
const STACK_STEP: usize = 4096;

/// `steps`, in the bits that a record has for it.
#[inline(always)]
const fn stack_part(steps: usize) -> usize {
    steps % (1 << STACK_BITS)
}

/// What a lock records of the caller, on `cpu`. It is never 0.
#[inline(always)]
fn holder(cpu: Option<usize>) -> usize {
    cpu.map_or(1, |cpu| {
        (cpu << 1 | 1) << STACK_BITS | stack_part(stack_address() / STACK_STEP)
    })
}

/// The holders of locks that a caller may have interrupted.
#[derive(Clone, Copy)]
pub struct Suspects {
    /// Their CPU's number.
    pub(crate) cpu: usize,
    /// Only those are meant that are a little further up the caller's stack.
    pub(crate) on_this_stack: bool,
}

impl Suspects {
    /// Whether the holder with this `record`, if that is not 0, is one of them.
    #[inline(always)]
    pub(crate) fn include(self, record: usize) -> bool {
        let apart = || stack_part(record.wrapping_sub(stack_address() / STACK_STEP));
        (record ^ holder(Some(self.cpu))) >> STACK_BITS == 0
            && (!self.on_this_stack || apart() <= NESTED_STACK / STACK_STEP)
    }
}

/// Spins while `is_busy`, for `rounds` at most, and says whether it still is.
#[cold]
#[inline(never)]
pub(crate) fn spin_while<P: Platform>(rounds: usize, is_busy: &dyn Fn() -> bool) -> bool {
    (1..=rounds).all(|round| {
        if round.is_multiple_of(SPINS as usize) {
            P::relax();
        }
        core::hint::spin_loop();
        is_busy()
    })
}

/// Interrupts are masked while this lives. Values are dropped in reverse order of creation.
pub(crate) struct Masked<P: Platform> {
    /// The state to restore.
    saved: P::Interrupts,
    /// The state belongs to this CPU.
    _not_send: PhantomData<*mut ()>,
}

impl<P: Platform> Masked<P> {
    /// Masks interrupts.
    #[inline]
    pub(crate) fn new() -> Self {
        Self {
            // SAFETY: the drop undoes this, on this CPU as the type is not `Send`. This crate drops
            // each `Masked` before any that was made earlier.
            saved: unsafe { P::mask_interrupts() },
            _not_send: PhantomData,
        }
    }
}

impl<P: Platform> Drop for Masked<P> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: this crate drops each `Masked` before any that was made earlier, so `saved` is from
        // the latest mask that has not been undone.
        unsafe { P::restore_interrupts(self.saved) }
    }
}

/// A value behind a lock. One lock is always used with one platform.
pub(crate) struct Lock<T> {
    /// Keeps other CPUs out.
    raw: RawLock,
    /// Touched only by the holder.
    value: UnsafeCell<T>,
}

// SAFETY: the lock hands the value to one holder at a time.
unsafe impl<T: Send> Sync for Lock<T> {}

impl<T> Lock<T> {
    /// An open lock around `value`.
    pub(crate) const fn new(value: T) -> Self {
        Self {
            raw: RawLock::new(),
            value: UnsafeCell::new(value),
        }
    }

    /// Masks interrupts and takes the lock.
    #[inline]
    pub(crate) fn lock<P: Platform>(&self) -> Locked<'_, T, P> {
        self.lock_by((), acquire)
    }

    /// [`Lock::lock`] without a call, for the few paths where that is worth its code.
    #[inline(always)]
    pub(crate) fn lock_inline<P: Platform>(&self) -> Locked<'_, T, P> {
        self.lock_by((), acquire_inline)
    }

    /// [`Lock::lock`], for one of many that a CPU might hold. That CPU's `flag` has its record of the
    /// holder meanwhile.
    #[inline]
    pub(crate) fn lock_flagged<'a, P: Platform>(
        &'a self,
        flag: impl FnOnce(usize) -> Option<&'a AtomicUsize>,
    ) -> Locked<'a, T, P, Flag<'a>> {
        let (masked, flag) = (Masked::new(), P::cpu().and_then(flag));
        // Relaxed: only this CPU's own handlers need to see it, and the fence keeps it before the lock.
        flag.inspect(|flag| flag.store(holder(P::cpu()), Ordering::Relaxed));
        compiler_fence(Ordering::SeqCst);
        self.lock_by(Flag(flag), |raw| {
            take::<P>(raw);
            masked
        })
    }

    /// Whether anyone seems to hold it.
    #[inline]
    pub(crate) fn is_held(&self) -> bool {
        self.raw.holder() != 0
    }

    /// Whether one of `who` holds it.
    #[inline]
    pub(crate) fn is_held_by(&self, who: Suspects) -> bool {
        who.include(self.raw.holder())
    }

    /// Has `acquire` take the lock.
    #[inline(always)]
    fn lock_by<P: Platform, F>(
        &self,
        flag: F,
        acquire: impl FnOnce(&RawLock) -> Masked<P>,
    ) -> Locked<'_, T, P, F> {
        #[cfg(feature = "_trace-locks")]
        P::lock_taken((&raw const *self).addr(), core::any::type_name::<T>());
        Locked {
            lock: self,
            _flag: flag,
            _masked: acquire(&self.raw),
        }
    }
}

/// Takes locks for a caller that cannot count on their being opened: a panic handler may have
/// interrupted the holder, or halted its CPU.
///
/// It spins for [`PATIENCE`] rounds in all. After that it takes only locks that are open. Since it
/// never waits for ever, it may take them in any order.
pub(crate) struct Impatient {
    /// The rounds that are left.
    rounds: Cell<usize>,
    /// It has given up on some lock.
    gave_up: Cell<bool>,
}

impl Impatient {
    /// With all of its patience.
    pub(crate) const fn new() -> Self {
        Self {
            rounds: Cell::new(PATIENCE),
            gave_up: Cell::new(false),
        }
    }

    /// Masks interrupts and takes `lock`, unless it stays held.
    pub(crate) fn lock<'a, T, P: Platform>(&self, lock: &'a Lock<T>) -> Option<Locked<'a, T, P>> {
        let masked = Masked::new();
        while lock.is_held() || !lock.raw.try_lock(holder(P::cpu())) {
            let Some(rounds) = self.rounds.get().checked_sub(1) else {
                self.gave_up.set(true);
                return None;
            };
            self.rounds.set(rounds);
            if rounds.is_multiple_of(SPINS as usize) {
                P::relax();
            }
            core::hint::spin_loop();
        }
        Some(lock.lock_by((), |_| masked))
    }

    /// Whether it has given up on any lock.
    pub(crate) fn gave_up(&self) -> bool {
        self.gave_up.get()
    }
}

/// Masks interrupts and takes `raw`.
#[inline(never)]
fn acquire<P: Platform>(raw: &RawLock) -> Masked<P> {
    acquire_inline(raw)
}

/// [`acquire`], without a call.
#[inline(always)]
fn acquire_inline<P: Platform>(raw: &RawLock) -> Masked<P> {
    let masked = Masked::new();
    take::<P>(raw);
    masked
}

/// Takes `raw`, once interrupts are masked.
#[inline(always)]
fn take<P: Platform>(raw: &RawLock) {
    if !raw.try_lock(holder(P::cpu())) {
        contend::<P>(raw);
    }
}

/// Spins until `raw` is taken.
#[cold]
fn contend<P: Platform>(raw: &RawLock) {
    loop {
        for _ in 0..SPINS {
            if raw.holder() == 0 && raw.try_lock(holder(P::cpu())) {
                return;
            }
            core::hint::spin_loop();
        }
        P::relax();
    }
}

/// The flag of [`Lock::lock_flagged`], which is cleared when this is dropped.
pub(crate) struct Flag<'a>(Option<&'a AtomicUsize>);

impl Drop for Flag<'_> {
    #[inline]
    fn drop(&mut self) {
        // Relaxed: as when it was set. The fence keeps it after the lock is opened.
        compiler_fence(Ordering::SeqCst);
        self.0.inspect(|flag| flag.store(0, Ordering::Relaxed));
    }
}

/// Proof that a [`Lock`] is held.
pub(crate) struct Locked<'a, T, P: Platform, F = ()> {
    /// The held lock.
    lock: &'a Lock<T>,
    /// Dropped after the lock is opened.
    _flag: F,
    /// Dropped last.
    _masked: Masked<P>,
}

impl<T, P: Platform, F> Deref for Locked<'_, T, P, F> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: a `Locked` exists only while its lock is held, so nobody else touches the value.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T, P: Platform, F> DerefMut for Locked<'_, T, P, F> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: a `Locked` exists only while its lock is held, and this one is borrowed mutably.
        unsafe { &mut *self.lock.value.get() }
    }
}

impl<T, P: Platform, F> Drop for Locked<'_, T, P, F> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: this `Locked` took the lock, and only its drop opens it.
        unsafe { self.lock.raw.unlock() }
    }
}

#[cfg(all(test, not(loom), target_pointer_width = "64"))]
mod tests {
    use super::*;

    #[test]
    fn cpus_whose_numbers_differ_in_any_field_of_an_mpidr_are_told_apart() {
        let numbers = [0, 1, 1 << 8, 1 << 16, 1 << 32];
        for (cpu, other) in numbers.into_iter().flat_map(|a| numbers.map(|b| (a, b))) {
            let on_this_stack = false;
            let suspects = Suspects { cpu, on_this_stack };
            assert_eq!(suspects.include(holder(Some(other))), cpu == other);
            assert!(!suspects.include(0) && !suspects.include(holder(None)));
        }
    }
}
