//! Guards: how a request finds its CPU's cache and gets it to itself.

mod cache;
mod hinted;
mod pinned;
#[cfg(feature = "capi")]
pub(crate) mod uncached;

pub(crate) use cache::{Cache, Cpus};
pub use hinted::Hinted;
pub use pinned::Pinned;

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

/// How to find and enter caches.
///
/// # Safety
///
/// From a successful `try_enter` on the caller's cache, or a successful `try_seize`, until the
/// matching `leave` or `unseize`, nobody else reaches the cache's table without the allocator's
/// lock. The holder sees all that earlier holders wrote. `try_enter` fails on a cache whose
/// `buckets` is still null.
pub(crate) unsafe trait Access: 'static {
    /// Whether a cache is entered between [`Platform::pin`] and [`Platform::unpin`], and can
    /// be reached from elsewhere only by [`Platform::cross_call`].
    const PINS: bool;

    /// Whether any caller can have a cache. Callers that test it link no code of caches without one,
    /// which the optimiser cannot work out through functions that are never inlined.
    const HAS_CACHES: bool = true;

    /// The caller's cache, if it has one.
    fn find<P: Platform>(cpus: &Cpus) -> Option<&Cache>;

    /// The caller's cache, for a hit. Until this CPU has called `attach`, it may be a dummy cache
    /// that cannot be entered.
    #[inline(always)]
    fn find_for_hit<P: Platform>(cpus: &Cpus) -> Option<&Cache> {
        Self::find::<P>(cpus)
    }

    /// The caller's cache, for a miss. It also sets up whatever `find_for_hit` needs on this CPU.
    #[inline]
    fn attach<P: Platform>(cpus: &Cpus) -> Option<&Cache> {
        Self::find::<P>(cpus)
    }

    /// Takes the guard of the caller's cache, unless it is held.
    fn try_enter<P: Platform>(cache: &Cache) -> bool;

    /// Undoes `try_enter`.
    ///
    /// # Safety
    ///
    /// The caller holds the guard.
    unsafe fn leave(cache: &Cache);

    /// Notes that the caller found its cache busy.
    #[inline]
    fn collided<P: Platform>(_cpus: &Cpus) {}

    /// Takes the guard of any cache, if it can be had at once. The caller holds the allocator's lock.
    fn try_seize<P: Platform>(cache: &Cache) -> bool;

    /// Whether `try_seize` succeeds on a cache that no hit is using.
    #[inline]
    fn can_seize() -> bool {
        !Self::PINS
    }

    /// Undoes `try_seize`, before the lock is opened.
    ///
    /// # Safety
    ///
    /// The caller has seized the cache.
    #[inline]
    unsafe fn unseize(_cache: &Cache) {}

    /// Every cache that may have items.
    fn all(cpus: &Cpus) -> impl Iterator<Item = &Cache> {
        cpus.by_cpu.iter()
    }
}
