//! The lock.

use loom::sync::MutexGuard;

use super::plain::Clock;
use super::std::collections::BTreeMap;
use super::{in_loom, with_race};

/// A lock's stand-in.
pub(super) struct StandIn {
    /// Its place in the pool.
    index: usize,
    /// Its guard, while it is held.
    guard: Option<MutexGuard<'static, ()>>,
    /// What its last holder released.
    released: Clock,
}

/// The stand-in of the lock at each address.
pub(super) type Table = BTreeMap<usize, StandIn>;

/// Stands for the real one. Waiting blocks, so that loom sees a deadlock.
pub(crate) struct RawLock(#[allow(dead_code, reason = "gives the lock an address")] u8);

impl RawLock {
    /// An open lock.
    pub(crate) const fn new() -> Self {
        Self(0)
    }

    /// Takes the lock, waiting if need be.
    pub(crate) fn try_lock(&self, _holder: u32) -> bool {
        let address = (&raw const *self).addr();
        let lock = with_race(|race| {
            let fresh = StandIn {
                index: race.locks.len(),
                guard: None,
                released: Clock::default(),
            };
            &raw const race.pool.locks[race.locks.entry(address).or_insert(fresh).index]
        });
        if let Some(lock) = lock {
            // SAFETY: the race keeps the pool until its threads have ended and its guards are gone.
            let guard = in_loom(|| unsafe { &*lock }.lock().ok());
            with_race(|race| {
                let lock = race.locks.get_mut(&address)?;
                lock.guard = guard;
                race.plain.acquire(lock.released);
                Some(())
            });
        }
        true
    }

    /// Always nobody, so that a caller goes on to `try_lock`, which blocks, and never spins.
    pub(crate) fn holder(&self) -> u32 {
        0
    }

    /// Opens the lock.
    ///
    /// # Safety
    ///
    /// The caller holds it.
    pub(crate) unsafe fn unlock(&self) {
        let guard = with_race(|race| {
            let lock = race.locks.get_mut(&(&raw const *self).addr())?;
            lock.released = race.plain.release();
            lock.guard.take()
        });
        in_loom(|| drop(guard));
    }
}
