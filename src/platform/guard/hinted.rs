//! The hinted guard.

use super::Access;
use super::port::ROUTES;
use super::{Guard, Port, Ports};
use crate::platform::sync::{self, AtomicU8, Ordering};
use crate::platform::{Platform, stack_address};

/// Stack addresses that agree above this many bits are taken for one stack.
const STACK_BITS: u32 = 14;

/// An atomic try-lock for each cache. It needs no promise: a stale or wrong CPU number only costs
/// time. Numbers may be sparse or large, and without one the cache is chosen by stack address.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Hinted;

/// The entry of the route table that holds the port number for a `cpu` that has no port of its own, or
/// without a number, for the caller's stack.
///
/// All start on port 0, and move to the next port when they find theirs busy. So one CPU has one cache
/// however many stacks it runs, and many CPUs spread out. Relaxed accesses are enough for an entry,
/// since anyone may use any port.
#[inline(always)]
fn route(ports: &Ports, cpu: Option<usize>) -> &AtomicU8 {
    let key = cpu.unwrap_or(stack_address() >> STACK_BITS) as u32;
    // Multiplying by 2^32 over the golden ratio spreads evenly spaced keys.
    let hash = key.wrapping_mul(0x9e37_79b9) >> (u32::BITS - ROUTES.ilog2());
    &ports.routes[hash as usize]
}

impl Guard for Hinted {}

// SAFETY: `ready` is a lock, taken with acquire and opened with release ordering.
unsafe impl Access for Hinted {
    const PINS: bool = false;

    #[inline(always)]
    fn find<P: Platform>(ports: &Ports) -> Option<&Port> {
        let cpu = P::cpu();
        (cpu.and_then(|cpu| ports.numbered(cpu)))
            .or_else(|| ports.numbered(route(ports, cpu).load(Ordering::Relaxed).into()))
    }

    #[inline(always)]
    fn try_enter<P: Platform>(port: &Port) -> bool {
        sync::replace::<P>(&port.ready, false)
    }

    #[inline(always)]
    unsafe fn leave(port: &Port) {
        // Release: publishes the cache to the next `try_enter`.
        port.ready.store(true, Ordering::Release);
    }

    fn collided<P: Platform>(ports: &Ports) {
        let route = route(ports, P::cpu());
        let next = route.load(Ordering::Relaxed).wrapping_add(1);
        let exists = usize::from(next) < ports.by_cpu.len();
        route.store(if exists { next } else { 0 }, Ordering::Relaxed);
    }

    fn try_seize<P: Platform>(port: &Port) -> bool {
        Self::try_enter::<P>(port)
    }

    unsafe fn unseize(port: &Port) {
        // SAFETY: the caller promises a successful `try_seize`, which took the guard by
        // `try_enter`.
        unsafe { Self::leave(port) };
    }
}
