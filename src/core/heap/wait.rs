//! Requests that may sleep: the one loop for [`WAIT`](AllocFlags::WAIT).

use core::alloc::Layout;

use super::{Core, needed_len};
use crate::core::bucket::Reach;
use crate::core::source::Source;
use crate::core::zone::{AllocError, AllocFlags};
use crate::platform::{Fault, FaultKind, Platform};

/// Whether a free could cure `error`.
#[inline]
pub(crate) fn is_shortage(error: AllocError) -> bool {
    matches!(
        error,
        AllocError::OutOfMemory | AllocError::LimitReached | AllocError::HeldByReaders
    )
}

/// What a request may wait for.
pub(crate) trait Awaited<P> {
    /// Whether the caller has interrupted the holder of one of its locks, and so must not wait.
    fn is_interrupted(&self) -> bool;

    /// Has every CPU flush its cache, and waits for that. Only a request that may sleep can.
    fn flush_everyone(&self) {}
}

impl<P: Platform, S: Source> Awaited<P> for Core<P, S> {
    fn is_interrupted(&self) -> bool {
        !self.may_lock_any(AllocFlags::empty())
    }

    fn flush_everyone(&self) {
        self.zones.caches.flush(None, Reach::Everyone);
    }
}

impl<P: Platform, S: Source> Core<P, S> {
    /// Whether a request for a block of `layout` could be served if everything were freed.
    pub(crate) fn could_ever_serve(&self, layout: Layout) -> bool {
        Layout::from_size_align(needed_len(layout), layout.align()).is_ok_and(|it| {
            self.arena()
                .could_ever_hold::<P>(it, 0, &self.supply.source)
        })
    }

    /// [`wait`], for such a request.
    #[cold]
    #[inline(never)]
    pub(crate) fn wait_for(&self, layout: Layout, flags: AllocFlags, is_first: bool) -> bool {
        wait(
            [self],
            flags,
            Fault::HEAP,
            &|| self.could_ever_serve(layout),
            is_first,
        )
    }
}

/// Calls `attempt` until it succeeds, or only once if `flags` lack `WAIT`. Each attempt gets `flags`
/// without that. Between two it calls [`wait`] through `pause`, which hears if that is the first time.
#[inline(always)]
pub(crate) fn until_served<R>(
    flags: AllocFlags,
    pause: impl Fn(bool) -> bool,
    mut attempt: impl FnMut(AllocFlags) -> Result<R, AllocError>,
) -> Result<R, AllocError> {
    let mut is_first = true;
    loop {
        match attempt(flags - AllocFlags::WAIT) {
            Err(error)
                if flags.contains(AllocFlags::WAIT) && is_shortage(error) && pause(is_first) => {}
            result => return result,
        }
        is_first = false;
    }
}

/// Waits for memory in `heaps`, and says whether another attempt is worth making. It is not unless one
/// `could_succeed` if everything were freed. `zone` names the zone in the fault that is reported if the
/// platform cannot wait.
#[cold]
pub(crate) fn wait<'a, P: Platform, H: Awaited<P> + ?Sized + 'a>(
    heaps: impl IntoIterator<Item = &'a H> + Clone,
    flags: AllocFlags,
    zone: &'static str,
    could_succeed: &dyn Fn() -> bool,
    is_first: bool,
) -> bool {
    if heaps.clone().into_iter().any(H::is_interrupted) || !could_succeed() {
        return false;
    }
    // The first round does not sleep, since what idle pinned CPUs hold may be enough.
    if !is_first && !P::wait() {
        P::fatal(&Fault::new(FaultKind::CannotWait, 0).in_zone(zone));
    }
    if flags.may_reclaim() {
        heaps.into_iter().for_each(H::flush_everyone);
    }
    true
}
