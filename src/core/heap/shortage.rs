//! The shortage: what a request does before it fails, and how it waits.

use core::alloc::Layout;
use core::fmt;

use super::Core;
use crate::core::arena::{Arena, Need};
use crate::core::bucket::Reach;
use crate::core::zone::{AllocError, AllocFlags};
use crate::platform::callout::Callout;
use crate::platform::lock::{Impatient, Lock};
use crate::platform::{Fault, FaultKind, Platform};
use crate::size_class;
use crate::source::{Claimable, Policy, Source};

/// A heap has no room for another low-memory hook.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct TooManyHooks;

impl fmt::Display for TooManyHooks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the heap already has eight low-memory hooks")
    }
}

impl core::error::Error for TooManyHooks {}

/// The caches that stand between some requests and their arena. By default there are none.
pub(super) trait Cached {
    /// Frees what costs others little, and runs no hook.
    fn empty_own(&self) {}

    /// Frees all that is within reach, without waiting for another CPU. Says whether the source may
    /// have more to lend as a result.
    fn empty_all(&self) -> bool {
        false
    }

    /// Dissolves a slab that has free items, and says whether there was one.
    fn dissolve_one(&self) -> bool {
        false
    }
}

impl Cached for () {}

/// A hook that is called with the layout of a request, before that fails.
type Hook = fn(Layout);

/// A heap's low-memory hooks.
pub(crate) struct LowMemory {
    /// The hooks, in the order given.
    hooks: Lock<[Option<Hook>; 8]>,
    /// Their calls in progress.
    pub(super) calls: Callout,
}

impl LowMemory {
    /// Adds `hook`.
    pub(super) fn add<P: Platform>(&self, hook: fn(Layout)) -> Result<(), TooManyHooks> {
        let mut hooks = self.hooks.lock::<P>();
        *hooks
            .iter_mut()
            .find(|it| it.is_none())
            .ok_or(TooManyHooks)? = Some(hook);
        Ok(())
    }

    /// Makes room for a block of `need` in `arena`, until `attempt` says that it is done or nothing is
    /// left to try. The steps are ordered by what they cost others, and no lock is held between them.
    #[inline(always)]
    pub(super) fn shortage<P: Platform, S: Source + ?Sized>(
        &self,
        (arena, source, caches): (&Arena, &S, &(impl Cached + ?Sized)),
        need: Need,
        attempt: &mut dyn FnMut() -> bool,
    ) {
        let lends = Policy::of(source).lends;
        let borrow = |attempt: &mut dyn FnMut() -> bool| {
            // Another CPU may take the new chunk first.
            while lends && arena.borrow::<P, S>(source, need).is_ok() {
                if attempt() {
                    return true;
                }
            }
            false
        };
        // A heap should not grow over its own garbage. But other CPUs are using their caches, so the
        // source comes before those.
        caches.empty_own();
        if (!arena.is_nearly_spent() && attempt()) || borrow(attempt) {
            return;
        }
        for next_hook in 0_usize.. {
            let has_released = caches.empty_all();
            if attempt() {
                return;
            }
            // Chunks that are too short for the request may join in the source.
            let has_released = (lends && arena.give_back::<P, S>(source, false)) || has_released;
            if (has_released || next_hook > 0) && borrow(attempt) {
                return;
            }
            // A search costs more than a slab does, so it comes after ever more of them.
            let mut dissolved = 0_usize;
            while caches.dissolve_one() {
                dissolved += 1;
                if dissolved.is_power_of_two() && attempt() {
                    return;
                }
            }
            if dissolved > 0 && attempt() {
                return;
            }
            // Last, the kernel gives up something that it would rather have kept.
            let hook = self.hooks.lock::<P>().get(next_hook).copied().flatten();
            if !hook.is_some_and(|hook| self.calls.run::<P>(|| hook(need.block))) || attempt() {
                return;
            }
        }
    }
}

/// Where a heap gets memory besides the regions that are added to it.
pub(crate) struct Supply<S> {
    /// Its source.
    pub(crate) source: S,
    /// Memory to claim on first use.
    pub(super) initial: Option<&'static Claimable>,
    /// Its low-memory hooks.
    pub(super) hooks: LowMemory,
}

impl<S> Supply<S> {
    /// One without hooks.
    pub(super) const fn new(source: S, initial: Option<&'static Claimable>) -> Self {
        Self {
            source,
            initial,
            hooks: LowMemory {
                hooks: Lock::new([None; 8]),
                calls: Callout::new(),
            },
        }
    }
}

impl<S: Source> Supply<S> {
    /// Gives `arena` the static memory that its heap was made with, if that is still to do, and says
    /// whether the heap has any.
    #[inline]
    pub(crate) fn claim<P: Platform>(&self, arena: &Arena, patience: Option<&Impatient>) -> bool {
        size_class::check_cpu::<P>();
        let memory = self.initial.or_else(|| self.source.static_memory());
        if let Some(memory) = memory.filter(|memory| !memory.is_claimed())
            && let Some(mut held) = arena.try_lock::<P>(patience)
        {
            held.claim(memory);
        }
        memory.is_some()
    }

    /// The shortage of a request with `flags` to a heap with this supply.
    #[inline(always)]
    pub(super) fn shortage<P: Platform>(
        &self,
        (arena, caches): (&Arena, &(impl Cached + ?Sized)),
        (need, flags): (Need, AllocFlags),
        attempt: &mut dyn FnMut() -> bool,
    ) {
        let is_served = self.claim::<P>(arena, None) && attempt();
        if !is_served && flags.may_reclaim() {
            self.hooks
                .shortage::<P, S>((arena, &self.source, caches), need, attempt);
        }
    }
}

/// What `attempt` gives in the end, if `shortage` is left to call it until it gives something.
#[inline(always)]
pub(super) fn first_result<T>(
    mut attempt: impl FnMut() -> Option<T>,
    shortage: impl FnOnce(&mut dyn FnMut() -> bool),
) -> Option<T> {
    let mut result = None;
    shortage(&mut || {
        result = attempt();
        result.is_some()
    });
    result
}

impl<P: Platform, S: Source> Core<P, S> {
    /// Makes room for a block of `need` as far as `flags` allow, until `attempt` gives something.
    #[inline(always)]
    pub(super) fn after_shortage<T>(
        &self,
        need: impl Into<Need>,
        flags: AllocFlags,
        attempt: impl FnMut() -> Option<T>,
    ) -> Option<T> {
        first_result(attempt, |attempt| {
            self.shortage(need.into(), flags, attempt)
        })
    }

    /// The one copy of the heap's shortage.
    #[cold]
    #[inline(never)]
    pub(super) fn shortage(
        &self,
        need: Need,
        flags: AllocFlags,
        attempt: &mut dyn FnMut() -> bool,
    ) {
        let total = self.arena().total.get();
        self.supply
            .shortage::<P>((self.arena(), self), (need, flags), attempt);
        if self.arena().total.get() > total {
            self.zones.caches.refresh_share();
        }
    }
}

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
    /// Whether it could hold a block of `layout` if everything were freed.
    fn could_ever_hold(&self, layout: Layout) -> bool;

    /// Has every CPU flush its cache, and waits for that. Only a request that may sleep can.
    fn flush_everyone(&self) {}
}

impl<P: Platform, S: Source> Awaited<P> for Core<P, S> {
    fn could_ever_hold(&self, layout: Layout) -> bool {
        self.arena()
            .could_ever_hold::<P>(layout, Policy::of(&self.supply.source))
    }

    fn flush_everyone(&self) {
        self.zones.caches.flush(None, Reach::Everyone);
    }
}

/// The one loop for [`WAIT`](AllocFlags::WAIT): calls `attempt` until it succeeds, or only once if
/// `flags` lack that. Each attempt gets `flags` without it.
///
/// The attempts use `heaps`. If they `need` a block that none of those could ever hold, waiting would
/// not help, and the error is returned. `zone` names the zone in the fault that is reported if the
/// platform cannot wait.
#[inline(always)]
pub(crate) fn until_served<'a, P: Platform, H: Awaited<P> + ?Sized + 'a, R>(
    heaps: impl IntoIterator<Item = &'a H> + Clone,
    flags: AllocFlags,
    (need, zone): (Option<Layout>, &'static str),
    mut attempt: impl FnMut(AllocFlags) -> Result<R, AllocError>,
) -> Result<R, AllocError> {
    let mut has_flushed = false;
    loop {
        let error = match attempt(flags - AllocFlags::WAIT) {
            Err(error) if flags.contains(AllocFlags::WAIT) && is_shortage(error) => error,
            result => return result,
        };
        if need.is_some_and(|need| !heaps.clone().into_iter().any(|it| it.could_ever_hold(need))) {
            return Err(error);
        }
        // The first round does not sleep, since what idle pinned CPUs hold may be enough.
        if core::mem::replace(&mut has_flushed, true) && !P::wait() {
            P::fatal(&Fault::new(FaultKind::CannotWait, 0).in_zone(zone));
        }
        if flags.may_reclaim() {
            heaps.clone().into_iter().for_each(H::flush_everyone);
        }
    }
}
