//! The shortage: what a request does before it fails.

use core::alloc::Layout;
use core::fmt;

use super::{Core, HeapOn, Reclaim};
use crate::core::arena::{Arena, Need};
use crate::core::size_class;
use crate::core::source::{Claimable, Policy, Source};
use crate::core::zone::{AllocFlags, Deferred};
use crate::platform::Platform;
use crate::platform::callout::Callout;
use crate::platform::lock::{Impatient, Lock, Suspects};

/// A heap or a frame allocator has no room for another low-memory hook.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct TooManyHooks;

impl fmt::Display for TooManyHooks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("there are eight hooks already")
    }
}

impl core::error::Error for TooManyHooks {}

/// The caches that stand between some requests and their arena. By default there are none.
pub(super) trait Cached {
    /// Frees what costs others little, and runs no hook.
    fn empty_own(&self) {}

    /// Frees all that is within reach, without waiting for another CPU.
    fn empty_all(&self) {}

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

    /// Makes room for `need` in `arena`, until `attempt` says that it is done or nothing is left to try.
    /// The steps are ordered by what they cost others, and no lock is held between them.
    ///
    /// `borrows` is false if the request is for frames, which the heap is to give up, not take.
    #[inline(always)]
    pub(super) fn shortage<P: Platform, S: Source + ?Sized>(
        &self,
        arena: &Arena,
        source: &S,
        caches: &(impl Cached + ?Sized),
        need: &Need,
        borrows: bool,
        attempt: &mut dyn FnMut() -> bool,
    ) {
        let lends = borrows && Policy::of(source).lends;
        let borrow = |attempt: &mut dyn FnMut() -> bool| {
            lends && borrow_for::<P, S>(arena, source, need, attempt)
        };
        // Frames can go back page by page, so a heap on frames borrows first. Any other empties
        // this CPU's cache first. Both borrow before they empty the caches that others are using.
        let has_pages = source.pages().is_some();
        if has_pages && borrow(attempt) {
            return;
        }
        caches.empty_own();
        if (!arena.is_nearly_spent() && attempt()) || (!has_pages && borrow(attempt)) {
            return;
        }
        let (mut next_hook, mut rounds, mut most_room) = (0, 0, 0);
        loop {
            caches.empty_all();
            if attempt() {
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
            if (arena.rejoin::<P>() || dissolved > 0) && attempt() {
                return;
            }
            // Memory that is too short for the request may join in the source.
            if lends {
                arena.give_back::<P, S>(source, false);
                // The last attempt finds what another CPU has just borrowed.
                if borrow(attempt) || attempt() {
                    return;
                }
            }
            // On frames, what a hook frees need not lie in a row, nor fill pages. So it runs again for as
            // long as it makes room, unless no amount would do.
            let room =
                (source.pages()).map_or(0, |it| it.available().saturating_add(arena.available()));
            let is_hopeless = || borrows && !arena.could_ever_hold::<P>(need.block, 0, source);
            if rounds > 0 && (!has_pages || room <= most_room || is_hopeless()) {
                (next_hook, rounds) = (next_hook + 1, 0);
            }
            most_room = most_room.max(room);
            while let Some(pages) = source.pages().filter(|_| lends && rounds == 0)
                && arena.borrow_gap::<P>(pages, need.block)
            {
                if attempt() {
                    return;
                }
            }
            // Last, the kernel gives up something that it would rather have kept. A round costs more than
            // a call does, so it comes after ever more of them.
            let times = 1 + rounds / 4;
            rounds += 1;
            if !self.run::<P>(next_hook, times, need) || attempt() || (has_pages && borrow(attempt))
            {
                return;
            }
        }
    }

    /// Runs the `nth` hook so many `times`, if there is one and the caller is in none, and says whether it did.
    #[inline(never)] // Its frame would lie on the stack under every other step too.
    fn run<P: Platform>(&self, nth: usize, times: usize, need: &Need) -> bool {
        let hook = self.hooks.lock::<P>().get(nth).copied().flatten();
        hook.is_some_and(|hook| {
            self.calls
                .run::<P>(|| (0..times).for_each(|_| hook(need.block)))
        })
    }
}

/// Has `arena` borrow for `need` until `attempt` succeeds, and says whether it did. Another CPU may take
/// the new memory first.
#[inline]
pub(super) fn borrow_for<P: Platform, S: Source + ?Sized>(
    arena: &Arena,
    source: &S,
    need: &Need,
    attempt: &mut dyn FnMut() -> bool,
) -> bool {
    while arena.borrow::<P, S>(source, need).is_ok() {
        if attempt() {
            return true;
        }
    }
    false
}

/// Where a heap gets memory besides the regions that are added to it.
pub(crate) struct Supply<S> {
    /// Its source.
    pub(crate) source: S,
    /// Memory to claim on first use.
    pub(super) initial: Option<&'static Claimable>,
    /// Its low-memory hooks.
    pub(super) hooks: LowMemory,
    /// Its blocks whose free had to wait.
    pub(super) deferred: Deferred,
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
            deferred: Deferred::new(),
        }
    }
}

impl<S: Source> Supply<S> {
    /// Whether one of `who` holds any lock that the shortage of `arena` takes.
    pub(super) fn is_held_by(&self, arena: &Arena, who: Suspects) -> bool {
        arena.is_busy_on(&self.source, who)
            || self.hooks.hooks.is_held_by(who)
            || self.hooks.calls.is_held_by(who)
    }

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
        arena: &Arena,
        caches: &(impl Cached + ?Sized),
        need: &Need,
        flags: AllocFlags,
        attempt: &mut dyn FnMut() -> bool,
    ) {
        let is_served = self.claim::<P>(arena, None) && attempt();
        if !is_served && flags.may_reclaim() {
            self.hooks
                .shortage::<P, S>(arena, &self.source, caches, need, true, attempt);
        } else if !is_served && self.source.pages().is_some() {
            borrow_for::<P, S>(arena, &self.source, need, attempt);
        }
    }
}

/// `attempt`, as a shortage calls it: it says whether it has given something, and leaves that in `result`.
#[inline(always)]
pub(super) fn keeping<'a, T>(
    result: &'a mut Option<T>,
    mut attempt: impl FnMut() -> Option<T> + 'a,
) -> impl FnMut() -> bool + 'a {
    move || {
        *result = attempt();
        result.is_some()
    }
}

impl<P: Platform, S: Source> Core<P, S> {
    /// What `attempt` gives, at once or after room is made for a block of `need` as far as `flags` allow.
    #[inline(always)]
    pub(super) fn despite_shortage<T>(
        &self,
        need: impl Into<Need>,
        flags: AllocFlags,
        attempt: impl FnMut() -> Option<T>,
    ) -> Option<T> {
        let mut result = None;
        self.shortage(&need.into(), flags, &mut keeping(&mut result, attempt));
        result
    }

    /// Tells the frame allocator, if that is the source, how much is free here. It is called before
    /// memory comes back, which is when there is least.
    #[inline(always)]
    pub(super) fn note_available(&self) {
        if let Some(pages) = self.supply.source.pages() {
            pages.note_available(self.arena().available());
        }
    }

    /// Tells it that a request for `bytes` has been refused.
    pub(super) fn note_refusal(&self, bytes: usize) {
        if let Some(pages) = self.supply.source.pages() {
            pages.note_refusal(bytes);
        }
    }

    /// The one copy of the heap's shortage, which follows if a first `attempt` fails.
    #[cold]
    #[inline(never)]
    pub(super) fn shortage(
        &self,
        need: &Need,
        flags: AllocFlags,
        attempt: &mut dyn FnMut() -> bool,
    ) {
        if attempt() || !self.may_lock_any(flags) {
            return;
        }
        let total = self.arena().total.get();
        self.note_available();
        self.supply
            .shortage::<P>(self.arena(), self, need, flags, attempt);
        if self.arena().total.get() > total {
            self.zones.caches.refresh_share();
        }
    }
}

/// A heap that has borrowed pages, as the frame allocator sees it.
pub(crate) trait Borrower: Sync {
    /// The bytes that are free in it. This takes no lock.
    fn available(&self) -> usize;

    /// Gives pages back until `attempt`, at a request for frames that is like `need`, succeeds. It goes
    /// to the same lengths as for a request of its own, waits for no other CPU, and says whether it did.
    fn give_way(&self, need: Layout, attempt: &mut dyn FnMut() -> bool) -> bool;

    /// Gives back every page that it can without a low-memory hook or a wait for another CPU.
    fn give_all(&self);
}

impl<P: Platform, S: Source, const CPUS: usize> Borrower for HeapOn<P, S, CPUS> {
    fn available(&self) -> usize {
        self.arena().available()
    }

    fn give_way(&self, need: Layout, attempt: &mut dyn FnMut() -> bool) -> bool {
        let (core, source, mut is_served) = (self.core(), &self.supply().source, false);
        let attempt = &mut || {
            core.arena().give_back::<P, S>(source, false);
            is_served = attempt();
            is_served
        };
        if core.may_lock_any(AllocFlags::empty()) && !attempt() {
            let need = &need.into();
            (core.supply.hooks).shortage::<P, S>(core.arena(), source, core, need, false, attempt);
        }
        is_served
    }

    fn give_all(&self) {
        if self.core().may_lock_any(AllocFlags::empty()) {
            self.reclaim(Reclaim::Drain);
        }
    }
}
