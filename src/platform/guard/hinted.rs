//! The hinted guard.

use super::Access;
use super::cache::ROUTES;
use super::{Cache, Cpus, Guard};
use crate::platform::sync::{self, AtomicU8, Ordering};
use crate::platform::{Platform, stack_address};

/// Stack addresses that agree above this many bits are taken for one stack.
const STACK_BITS: u32 = 14;

/// An atomic try-lock for each cache. It needs no promise: a stale or wrong CPU number only costs
/// time. Numbers may be sparse or large, and without one the cache is chosen by stack address.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Hinted;

/// The entry of the route table that holds the cache number for a `cpu` that has no cache of its own, or
/// without a number, for the caller's stack.
///
/// All start on cache 0, and move to the next cache when they find theirs busy. So one CPU has one cache
/// however many stacks it runs, and many CPUs spread out. Relaxed accesses are enough for an entry,
/// since anyone may use any cache.
#[inline(always)]
fn route(cpus: &Cpus, cpu: Option<usize>) -> &AtomicU8 {
    let key = cpu.unwrap_or(stack_address() >> STACK_BITS) as u32;
    // Multiplying by 2^32 over the golden ratio spreads evenly spaced keys.
    let hash = key.wrapping_mul(0x9e37_79b9) >> (u32::BITS - ROUTES.ilog2());
    &cpus.routes[hash as usize]
}

impl Guard for Hinted {}

// SAFETY: `ready` is a lock, taken with acquire and opened with release ordering.
unsafe impl Access for Hinted {
    const PINS: bool = false;

    #[inline(always)]
    fn find<P: Platform>(cpus: &Cpus) -> Option<&Cache> {
        let cpu = P::cpu();
        (cpu.and_then(|cpu| cpus.numbered(cpu)))
            .or_else(|| cpus.numbered(route(cpus, cpu).load(Ordering::Relaxed).into()))
    }

    #[inline(always)]
    fn try_enter<P: Platform>(cache: &Cache) -> bool {
        sync::replace::<P>(&cache.ready, false)
    }

    #[inline(always)]
    unsafe fn leave(cache: &Cache) {
        // Release: publishes the cache to the next `try_enter`.
        cache.ready.store(true, Ordering::Release);
    }

    fn collided<P: Platform>(cpus: &Cpus) {
        let route = route(cpus, P::cpu());
        let next = route.load(Ordering::Relaxed).wrapping_add(1);
        let exists = usize::from(next) < cpus.by_cpu.len();
        route.store(if exists { next } else { 0 }, Ordering::Relaxed);
    }

    fn try_seize<P: Platform>(cache: &Cache) -> bool {
        Self::try_enter::<P>(cache)
    }

    unsafe fn unseize(cache: &Cache) {
        // SAFETY: the caller promises a successful `try_seize`, which took the guard by
        // `try_enter`.
        unsafe { Self::leave(cache) };
    }
}
