//! A shortage: the steps that make room for a request, from the cheapest to the most drastic.
//!
//! No step waits for another CPU. A step with nothing to do takes a lock at most to search or to
//! ask the source, so a request that has just been refused is refused again at little cost.

use core::alloc::Layout;

use super::{Memory, Reclaimer};
use crate::extent::{Policy, Purpose};
use crate::platform::Platform;
use crate::policy::{BATCH, FULL_SLAB};

/// What a request needs of the free ranges.
pub(crate) struct Need {
    /// Its block, with the alignment that such blocks usually get.
    pub(crate) layout: Layout,
    /// The alignment that it cannot do without.
    pub(crate) least_align: usize,
    /// What it is for.
    pub(crate) purpose: Purpose,
}

impl From<Layout> for Need {
    fn from(layout: Layout) -> Self {
        Self {
            layout,
            least_align: layout.align(),
            purpose: Purpose::New,
        }
    }
}

/// How hard a request should try.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effort {
    /// As on its first try: the block gets its class's alignment.
    Usual,
    /// It should take any place that it can use.
    Utmost,
}

/// One step of the ladder.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    /// Look at every free range, since the quick search may miss one that barely fits.
    Search,
    /// Empty this CPU's cache, all CPUs' shelves, and the depots and unused slabs of zones without
    /// hooks.
    OwnCache,
    /// Borrow from the source, before disturbing other CPUs or running a `fini` hook.
    Borrow,
    /// Empty all caches within reach, and those of zones with hooks.
    AllCaches,
    /// Borrow again. Emptying the caches may have sent chunks back, so the source may now have
    /// enough.
    BorrowAgain,
    /// Try again for what no search finds: the ranges on both sides of a growing block, and items
    /// that another CPU's sweep has just put in slabs.
    Neighbours,
    /// Settle for the alignment that was asked for, and use the free space that was set aside in
    /// the chunks of very large blocks.
    AnyPlace,
    /// Dissolve a slab.
    Dissolve,
    /// Run the next low-memory hook, and empty the caches that it may have freed into.
    Hook,
    /// Borrow what that hook may have given the source.
    BorrowAfterHook,
}

/// The ladder for one request. It yields after each step that may have made room. The caller then
/// tries again, and stops if it is served.
pub(crate) struct Ladder<'a, P, M> {
    /// The heap's reclaimer.
    reclaimer: &'a Reclaimer<P>,
    /// What the request is short of.
    memory: M,
    /// What it needs.
    need: &'a Need,
    /// The next step.
    step: Step,
    /// Times that a step has been repeated, because other CPUs took the room that it made.
    repeats: u8,
    /// The next low-memory hook.
    hook: u8,
}

impl<P: Platform> Reclaimer<P> {
    /// The ladder for a request that has not found what it `need`s in `memory`.
    pub(crate) fn ladder<'a, M: Memory<P>>(
        &'a self,
        memory: M,
        need: &'a Need,
    ) -> Ladder<'a, P, M> {
        Ladder {
            reclaimer: self,
            memory,
            need,
            step: Step::Search,
            repeats: 0,
            hook: 0,
        }
    }
}

impl<P: Platform, M: Memory<P>> Iterator for Ladder<'_, P, M> {
    type Item = Effort;

    #[inline(always)]
    fn next(&mut self) -> Option<Effort> {
        use Step::*;
        loop {
            let (step, memory, extents) = (self.step, &self.memory, self.memory.extents());
            let (size, (total, free)) = (self.need.layout.size(), extents.size());
            let effort = if step < Neighbours {
                Effort::Usual
            } else {
                Effort::Utmost
            };
            let own = match &self.need.purpose {
                Purpose::Growing(block) => block.len(),
                _ => 0,
            };
            let helped = match step {
                Search => {
                    let discards = Policy::of(memory.source()).discards;
                    (discards && extents.take_back_discarded::<P>()) | self.search(effort)
                }
                OwnCache | AllCaches | Hook => {
                    if step == Hook {
                        self.reclaimer
                            .run_hook(self.hook.into(), self.need.layout)?;
                    }
                    // Emptying caches cannot serve a request that is larger than the heap, unless
                    // that lets the source have chunks back.
                    let useful = size < total || (step != OwnCache && extents.has_chunks());
                    let freed = useful && memory.empty_caches(self.reclaimer, step != OwnCache);
                    if freed && step == OwnCache && memory.is_cramped() {
                        // The request can be served already. This only spares later ones a
                        // shortage, so a refusal is ignored.
                        self.borrow();
                    }
                    freed || step == Hook
                }
                Borrow | BorrowAgain | BorrowAfterHook => self.borrow(),
                Neighbours => {
                    if Policy::of(memory.source()).discards {
                        extents.take_back_discarded::<P>();
                    }
                    true
                }
                AnyPlace => {
                    // Turn the caches off for a while, since they would only be emptied again. A
                    // request for more than all free memory is no reason for that.
                    if size <= free.max(FULL_SLAB) {
                        extents.strain(size);
                    }
                    if Policy::of(memory.source()).lends {
                        extents.share_chunks::<P>();
                    }
                    self.search(effort)
                }
                Dissolve => memory.dissolve(size.saturating_sub(free + own)),
            };
            if helped && matches!(step, OwnCache | AllCaches | Dissolve | Hook) {
                self.search(effort);
            }
            self.advance(helped);
            if helped {
                return Some(effort);
            }
        }
    }
}

impl<P: Platform, M: Memory<P>> Ladder<'_, P, M> {
    /// Chooses the step after the present one, which may have `helped`.
    fn advance(&mut self, helped: bool) {
        use Step::*;
        self.step = match self.step {
            // These made room for certain, so if the request comes back, another CPU took it.
            Search | Borrow | BorrowAgain | AnyPlace
                if helped && usize::from(self.repeats) < BATCH =>
            {
                self.repeats += 1;
                self.step
            }
            Search => OwnCache,
            OwnCache => Borrow,
            Borrow => AllCaches,
            AllCaches if helped => BorrowAgain,
            AllCaches | BorrowAgain => Neighbours,
            Neighbours => AnyPlace,
            AnyPlace => Dissolve,
            Dissolve if helped => Dissolve,
            Dissolve => Hook,
            // What the hook has freed may lie in slabs.
            BorrowAfterHook => Dissolve,
            Hook => {
                self.hook += 1;
                BorrowAfterHook
            }
        };
    }

    /// Borrows a chunk, and says whether there was one.
    fn borrow(&self) -> bool {
        let Need {
            layout, purpose, ..
        } = self.need;
        let source = self.memory.source();
        Policy::of(source).lends
            && self
                .memory
                .extents()
                .grow_from::<P, _>(source, *layout, purpose)
                .is_ok()
    }

    /// Looks everywhere for a free range, and leaves it where the next try finds it.
    fn search(&self, effort: Effort) -> bool {
        let Need {
            layout,
            least_align,
            ..
        } = self.need;
        let align = if effort == Effort::Utmost {
            *least_align
        } else {
            layout.align()
        };
        self.memory.extents().search::<P>(layout.size(), align)
    }
}
