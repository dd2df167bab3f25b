//! Guards: how a request finds its CPU's cache and gets it to itself.

mod hinted;
mod pinned;
mod port;
#[cfg(feature = "capi")]
pub(crate) mod uncached;

pub use hinted::Hinted;
pub use pinned::Pinned;
pub(crate) use port::{Port, Ports};

use super::Platform;

/// What protects a CPU's cache: [`Hinted`] or [`Pinned`]. This trait is sealed.
///
/// ```compile_fail,E0624
/// fn mechanism<G: umalloc::platform::Guard>() -> bool {
///     G::can_seize()
/// }
/// ```
#[expect(private_bounds, reason = "it seals the trait, and hides the mechanism")]
pub trait Guard: Access {}

/// How to find and enter ports.
///
/// # Safety
///
/// From a successful `try_enter` on the caller's port, or a successful `try_seize`, until the
/// matching `leave` or `unseize`, nobody else reaches the port's table without the allocator's lock. The holder sees all that
/// earlier holders wrote. `try_enter` fails on a port whose `gate` is still null.
pub(crate) unsafe trait Access: 'static {
    /// Whether a port is entered between [`Platform::pin`] and [`Platform::unpin`], and can
    /// be reached from elsewhere only by [`Platform::cross_call`].
    const PINS: bool;

    /// Whether any caller can have a port. Callers that test it link no code of caches without one,
    /// which the optimiser cannot work out through functions that are never inlined.
    const HAS_PORTS: bool = true;

    /// The caller's port, if it has one.
    fn find<P: Platform>(ports: &Ports) -> Option<&Port>;

    /// The caller's port, for a hit. Until this CPU has called `attach`, it may be a dummy port
    /// that cannot be entered.
    #[inline(always)]
    fn find_for_hit<P: Platform>(ports: &Ports) -> Option<&Port> {
        Self::find::<P>(ports)
    }

    /// The caller's port, for a miss. It also sets up whatever `find_for_hit` needs on this CPU.
    #[inline]
    fn attach<P: Platform>(ports: &Ports) -> Option<&Port> {
        Self::find::<P>(ports)
    }

    /// Takes the guard of the caller's port, unless it is held.
    fn try_enter<P: Platform>(port: &Port) -> bool;

    /// Undoes `try_enter`.
    ///
    /// # Safety
    ///
    /// The caller holds the guard.
    unsafe fn leave(port: &Port);

    /// Notes that the caller found its port busy.
    #[inline]
    fn collided<P: Platform>(_ports: &Ports) {}

    /// Takes the guard of any port, if it can be had at once. The caller holds the allocator's lock.
    fn try_seize<P: Platform>(port: &Port) -> bool;

    /// Whether `try_seize` succeeds on a port that no hit is using.
    #[inline]
    fn can_seize() -> bool {
        !Self::PINS
    }

    /// Undoes `try_seize`, before the lock is opened.
    ///
    /// # Safety
    ///
    /// The caller has seized the port.
    #[inline]
    unsafe fn unseize(_port: &Port) {}

    /// Every port that may have a cache.
    fn all(ports: &Ports) -> impl Iterator<Item = &Port> {
        ports.by_cpu.iter()
    }
}
