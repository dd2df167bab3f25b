//! What is tried before a request fails: at a zone's limit, and out of memory.

use core::alloc::Layout;

use super::flow::Flow;
use super::reclaim::Depth;
use super::view::HeapView;
use super::{AllocError, AllocFlags};
use crate::cache::Reach;
use crate::extent::{Block, Memory};
use crate::keg::Item;
use crate::platform::{Fault, FaultKind, Platform};

/// Growths for one request. One covers it, unless other CPUs take the new memory first.
const GROWTHS: usize = 64;

/// Looks for an item that is on its way between caches, before a zone is held to be at its limit.
/// They are bounded because the caller may have interrupted the CPU that has it.
const LOOKS: usize = 1 << 10;

impl<P: Platform> HeapView<'_, P> {
    /// Makes room for `need` in `memory`, step by step, until `attempt` says that it is done:
    /// this CPU's caches, other CPUs' caches, the source, the low-memory hooks. `relieve` flushes
    /// and drains the zones that use that memory. No step waits for another CPU.
    pub(super) fn recover(
        &self,
        memory: Memory<P>,
        need: Layout,
        relieve: &dyn Fn(Reach),
        attempt: &mut dyn FnMut() -> bool,
    ) {
        if (self.claim_initial() | memory.unpark()) && attempt() {
            return;
        }
        // A request that is larger than the heap goes to the source first.
        let could_fit = need.size() < memory.extents.lock::<P>().total();
        for reach in [Reach::Own, Reach::Others]
            .into_iter()
            .filter(|_| could_fit)
        {
            relieve(reach);
            if attempt() {
                return self.grow_if_cramped(memory);
            }
        }
        if (0..GROWTHS)
            .take_while(|_| memory.grow(need).is_ok())
            .any(|_| attempt())
        {
            return;
        }
        // A cache that was busy has been asked to flush by now, and the chunks that caches pin may
        // be what the source lacks for a larger one.
        if could_fit || memory.extents.has_chunks() {
            relieve(Reach::Others);
            memory.unpark();
            if attempt() || (!could_fit && memory.grow(need).is_ok() && attempt()) {
                return;
            }
        }
        let hook_at = |index: usize| *self.shared.low_memory_hooks.lock::<P>().get(index)?;
        for hook in (0..).map_while(hook_at) {
            if !self.shared.low_memory_calls.run::<P>(&mut || hook(need)) {
                return;
            }
            // The hook may have freed to the caches, added a region or refilled the source.
            relieve(Reach::Others);
            if attempt() || (memory.grow(need).is_ok() && attempt()) {
                return;
            }
        }
    }

    /// Borrows another chunk if emptying the caches freed less than they will soon hold again, and
    /// the source expects to have plenty. A heap that just fits its workload would otherwise empty
    /// them over and over.
    fn grow_if_cramped(&self, memory: Memory<P>) {
        let wanted = self.caches().budget().min(memory.policy().plenty);
        let (free, total) = {
            let ranges = memory.extents.lock::<P>();
            (ranges.free_bytes(), ranges.total())
        };
        if free < wanted.min(total / 2) {
            // The request is served, so a refusal only costs time later.
            let _ = memory.grow(Layout::new::<u8>());
        }
    }

    /// Allocates a block of `layout`, whose size is a multiple of 8 and not 0, by every means. If
    /// it is `large`, it is tallied as such.
    pub(crate) fn alloc_block(&self, layout: Layout, large: bool) -> Option<Block> {
        let mut block = None;
        let mut attempt = || {
            let mut ranges = self.shared.extents.lock::<P>();
            block = ranges.alloc(layout.size(), layout.align());
            if large && block.is_some() {
                ranges.large += layout.size();
            }
            block.is_some()
        };
        if !attempt() {
            self.recover(
                self.memory(),
                layout,
                &|reach| self.relieve(reach),
                &mut attempt,
            );
        }
        block
    }
}

impl<P: Platform, const ANY: bool> Flow<'_, P, ANY> {
    /// Goes on with a request whose first try ended in `error`.
    #[cold]
    pub(super) fn persist(
        &self,
        mut error: AllocError,
        flags: AllocFlags,
    ) -> Result<Item, AllocError> {
        if !ANY {
            return self.out_of_memory(AllocFlags::empty());
        }
        let (mut acted, mut cross_called) = (false, false);
        loop {
            let mut result = Err(error);
            if result == Err(AllocError::LimitReached) {
                result = self.at_limit(flags, &mut acted);
            }
            if result == Err(AllocError::OutOfMemory) {
                result = self.out_of_memory(flags);
            }
            let short = matches!(
                result,
                Err(AllocError::LimitReached | AllocError::OutOfMemory)
            );
            if !(short && flags.contains(AllocFlags::WAIT)) {
                return result;
            }
            // A caller that may sleep may also wait for other CPUs, which is tried first.
            if cross_called && !P::wait() {
                P::fatal(&Fault::new(FaultKind::CannotWait, 0).in_zone(self.name));
            }
            let only = Some(&self.line).filter(|_| result == Err(AllocError::LimitReached));
            self.view.caches().flush(only, Reach::Everyone);
            cross_called = true;
            match self.retry(flags) {
                Ok(item) => return Ok(item),
                Err(again) => error = again,
            }
        }
    }

    /// Looks for free items in the caches of a zone that has its maximum, and then runs its
    /// action, unless it has `acted`.
    fn at_limit(&self, flags: AllocFlags, acted: &mut bool) -> Result<Item, AllocError> {
        let mut result = Err(AllocError::LimitReached);
        let Some(record) = self.record() else {
            return result;
        };
        for _ in 0..LOOKS {
            let settled = self.tighten();
            result = self.retry(flags);
            if result != Err(AllocError::LimitReached) {
                return result;
            }
            if settled {
                break;
            }
            P::relax();
        }
        if let Some(action) = record
            .config
            .on_limit
            .filter(|_| !core::mem::replace(acted, true))
        {
            self.view
                .shared
                .limit_calls
                .run::<P>(&mut || action(self.name));
            result = self.retry(flags);
        }
        result
    }

    /// Stops a named zone's use of buckets, and flushes them. Says whether every free item that
    /// can be reached is now in the depot, and will stay out of the CPUs' buckets.
    pub(super) fn tighten(&self) -> bool {
        let Some(limits) = self.limits() else {
            return true;
        };
        let arriving = self.line.depot.with_stats::<P, _>(|stats| {
            limits.tighten(stats);
            limits.arriving()
        });
        let caches = self.view.caches();
        let flushed = caches.flush(Some(&self.line), Reach::Others) || caches.must_ask();
        flushed && arriving == 0 && limits.is_tight()
    }

    /// Lets a tight zone use buckets again, once it is clear of its limit and its reserve is whole.
    pub(super) fn loosen(&self) {
        if let Some(limits) = self.limits().filter(|limits| limits.is_tight())
            && !self.is_over_limit()
            && self
                .keg()
                .is_none_or(|keg| keg.spec.reserve == 0 || keg.stats().free >= keg.spec.reserve)
        {
            self.line
                .depot
                .with_stats::<P, _>(|stats| limits.loosen(stats));
        }
    }

    /// Finds memory for an item, as far as `flags` allow.
    fn out_of_memory(&self, flags: AllocFlags) -> Result<Item, AllocError> {
        if ANY && (self.keg().is_none() || flags.contains(AllocFlags::NO_GROW)) {
            if super::debug::ON {
                self.lift_quarantine();
            }
            self.view.caches().flush(Some(&self.line), Reach::Others);
            return self.retry(flags);
        }
        let mut result = Err(AllocError::OutOfMemory);
        self.recover(&mut || {
            result = self.retry(flags);
            result != Err(AllocError::OutOfMemory)
        });
        result
    }

    /// Runs `work` on each named zone that uses this one's keg.
    pub(super) fn for_each_on_keg(&self, work: &dyn Fn(&Flow<P>)) {
        let own = self.keg().map(|keg| core::ptr::from_ref(keg.keg));
        self.view.for_each_named(&mut |zone| {
            if zone.keg().map(|keg| core::ptr::from_ref(keg.keg)) == own {
                work(zone);
            }
        });
    }

    /// Makes room in the keg's memory until `attempt` says that it is done.
    pub(super) fn recover(&self, attempt: &mut dyn FnMut() -> bool) {
        let Some(keg) = self.keg() else { return };
        let view = &self.view;
        let relieve = |reach| {
            if !ANY || core::ptr::eq(keg.memory.extents, &view.shared.extents) {
                return view.relieve(reach);
            }
            self.for_each_on_keg(&|zone| {
                view.caches().flush(Some(&zone.line), reach);
                if zone.is_managed() || core::ptr::eq(zone.line.depot, self.line.depot) {
                    zone.shed(Depth::All);
                }
            });
        };
        view.recover(keg.memory, keg.need(), &relieve, attempt);
    }
}
