//! What a request does before it fails: it climbs the ladder, and with `WAIT` it sleeps.

use core::alloc::Layout;

use super::Core;
use crate::cache::Reach;
use crate::debug;
use crate::extent::{Policy, Source};
use crate::platform::{Fault, FaultKind, Platform};
use crate::reclaim::{Effort, Ladder, Memory, Need};
use crate::size_class;
use crate::zone::AllocFlags;

/// A request that has found no memory. It yields whenever another try is worth making.
pub(super) struct Shortage<'a, P, S, M> {
    /// The heap.
    core: &'a Core<P, S>,
    /// The steps that make room.
    ladder: Ladder<'a, P, M>,
    /// The request may take those steps: it lacks `NO_RECLAIM`.
    may_reclaim: bool,
    /// How many times this iterator has been asked for another try.
    tries: u8,
}

impl<P: Platform, S: Source, M: Memory<P>> Iterator for Shortage<'_, P, S, M> {
    type Item = Effort;

    #[inline(never)]
    fn next(&mut self) -> Option<Effort> {
        let (core, total) = (self.core, self.core.extents().size().0);
        // With `debug`, what has been freed is in quarantine, where no step would find it.
        let lift = || debug::ON && self.may_reclaim && core.end_quarantines();
        let effort = if self.tries == 0 && (core.claim_initial() || lift()) {
            Some(Effort::Usual)
        } else if self.may_reclaim {
            let effort = self.ladder.next();
            if effort.is_some() && lift() {
                core.reclaimer.relieve(&core.zones);
            }
            effort
        } else {
            self.tries += u8::from(self.tries == 0);
            (self.tries == 1).then_some(Effort::Utmost)
        };
        self.tries = self.tries.saturating_add(1);
        if core.extents().size().0 > total {
            core.zones.caches.wake();
        }
        effort
    }
}

impl<P: Platform, S: Source> Core<P, S> {
    /// The shortage of a request with `flags`, which has not found what it `need`s in `memory`.
    #[inline]
    pub(super) fn shortage<'a, M: Memory<P>>(
        &'a self,
        memory: M,
        need: &'a Need,
        flags: AllocFlags,
    ) -> Shortage<'a, P, S, M> {
        size_class::check_cpu::<P>();
        Shortage {
            core: self,
            ladder: self.reclaimer.ladder(memory, need),
            may_reclaim: !flags.contains(AllocFlags::NO_RECLAIM),
            tries: 0,
        }
    }

    /// Says whether a request with `flags` that has failed in the zone called `name` should try
    /// again, which it does if it may wait. The first time, before it has `waited`, it does not
    /// sleep: the caller has other CPUs flush their caches, which may be enough.
    #[inline(never)]
    pub(crate) fn wait(&self, flags: AllocFlags, waited: &mut bool, name: &'static str) -> bool {
        if !flags.contains(AllocFlags::WAIT) {
            return false;
        }
        if core::mem::replace(waited, true) && !P::wait() {
            P::fatal(&Fault::new(FaultKind::CannotWait, 0).in_zone(name));
        }
        true
    }

    /// [`Core::wait`] for a block of `layout`, unless the heap could never hold it.
    #[cold]
    pub(crate) fn wait_for(&self, layout: Layout, flags: AllocFlags, waited: &mut bool) -> bool {
        let waits = flags.contains(AllocFlags::WAIT) && self.could_ever_hold(layout);
        if waits {
            self.wait(flags, waited, Fault::HEAP);
            self.flush_everyone(flags);
        }
        waits
    }

    /// Whether waiting could ever bring a block of `layout`.
    pub(crate) fn could_ever_hold(&self, layout: Layout) -> bool {
        self.extents()
            .could_ever_hold::<P>(layout, Policy::of(&self.source))
    }

    /// Has every CPU flush its cache, for a request that may wait for them, if `flags` allow.
    pub(crate) fn flush_everyone(&self, flags: AllocFlags) {
        if !flags.contains(AllocFlags::NO_RECLAIM) {
            self.zones.flush(Reach::Everyone);
        }
    }
}
