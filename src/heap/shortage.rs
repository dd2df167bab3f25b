//! What a request does before it fails: it climbs the ladder, and with `WAIT` it sleeps.

use core::alloc::Layout;

use super::Core;
use crate::cache::Reach;
use crate::debug;
use crate::extent::{Policy, Source};
use crate::keg::Item;
use crate::platform::{Fault, FaultKind, Platform};
use crate::reclaim::{Effort, Memory, Need};
use crate::size_class;
use crate::zone::AllocFlags;

impl<P: Platform, S: Source> Core<P, S> {
    /// Makes room for `need` in `memory`, as far as `flags` allow, until `attempt` says that it is
    /// done.
    #[inline(never)]
    pub(super) fn make_room(
        &self,
        memory: impl Memory<P>,
        need: &Need,
        flags: AllocFlags,
        attempt: &mut dyn FnMut(Effort) -> bool,
    ) {
        size_class::check_cpu::<P>();
        let total = self.extents().size().0;
        let mut done = self.claim_initial() && attempt(Effort::Usual);
        if flags.contains(AllocFlags::NO_RECLAIM) {
            _ = done || attempt(Effort::Utmost);
        } else {
            // With `debug`, what has been freed is in quarantine, and no step would find it there.
            let lifted = || debug::ON && self.end_quarantines();
            done = done || (lifted() && attempt(Effort::Usual));
            _ = done
                || self.reclaimer.ladder(memory, need).any(|effort| {
                    if lifted() {
                        self.reclaimer.relieve(&self.zones);
                    }
                    attempt(effort)
                });
        }
        if self.extents().size().0 > total {
            self.zones.caches.wake();
        }
    }

    /// Lets a request with `flags` that has failed in the zone called `name` try again, if it may
    /// wait. The first time, when it has not `waited`, that is only for other CPUs to flush.
    pub(crate) fn wait(&self, flags: AllocFlags, waited: &mut bool, name: &'static str) -> bool {
        if !flags.contains(AllocFlags::WAIT) {
            return false;
        }
        if core::mem::replace(waited, true) && !P::wait() {
            P::fatal(&Fault::new(FaultKind::CannotWait, 0).in_zone(name));
        }
        true
    }

    /// Repeats `attempt` for a block of `layout` until it is served, if `flags` allow waiting, and
    /// the heap could ever hold it.
    #[cold]
    pub(crate) fn wait_for(
        &self,
        layout: Layout,
        flags: AllocFlags,
        attempt: &dyn Fn() -> Option<Item>,
    ) -> Option<Item> {
        let (mut block, mut waited) = (None, false);
        while block.is_none() && flags.contains(AllocFlags::WAIT) && self.could_ever_hold(layout) {
            self.wait(flags, &mut waited, Fault::HEAP);
            self.flush_everyone(flags);
            block = attempt();
        }
        block
    }

    /// Whether waiting could ever bring a block of `layout`.
    fn could_ever_hold(&self, layout: Layout) -> bool {
        /// No source lends more than this at once: half of what most 64-bit CPUs can address, or
        /// else half of all addresses.
        const ADDRESSABLE: usize = usize::MAX >> if usize::BITS >= 64 { 17 } else { 1 };
        let lends = Policy::of(&self.source).lends;
        layout.pad_to_align().size()
            <= if lends {
                ADDRESSABLE
            } else {
                self.extents().largest_region::<P>()
            }
    }

    /// Has every CPU flush its cache, for a request that may wait for them, if `flags` allow.
    pub(crate) fn flush_everyone(&self, flags: AllocFlags) {
        if !flags.contains(AllocFlags::NO_RECLAIM) {
            self.zones.flush(Reach::Everyone);
        }
    }
}
