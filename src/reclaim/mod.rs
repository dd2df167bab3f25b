//! Reclaim: sending memory back down, when asked to, and before a request fails.
//!
//! There are four moves, each from one layer to the next:
//!
//! | move | from | to |
//! |---|---|---|
//! | flush | CPUs' buckets | depots |
//! | drain | depots | kegs |
//! | trim | kegs | free ranges |
//! | release | free ranges | the source |

mod ladder;
mod memory;
mod sweep;
#[cfg(all(test, not(loom)))]
mod tests;

use core::alloc::Layout;

pub(crate) use ladder::{Effort, Ladder, Need};
pub(crate) use memory::{HeapMemory, Memory, ZoneMemory};
use sweep::SweepNamed;

use crate::platform::Platform;
use crate::platform::callout::Callout;
use crate::platform::lock::Lock;
use crate::platform::sync::Gauge;

/// How hard to reclaim. Each level does all that the ones before it do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reclaim {
    /// Trim depots to their working set: free the items that no CPU has needed since the last
    /// trim, and unused slabs. Give back the chunks that have stayed wholly free as long.
    Trim,
    /// Empty the depots, and give back every wholly free chunk.
    Drain,
    /// Flush all CPUs' caches first. With the pinned guard this makes a
    /// [cross-call](crate::platform::Platform::cross_call), and so waits for other CPUs.
    DrainCpu,
}

/// A hook that is called with the layout of a request, before that fails.
type LowMemoryHook = fn(Layout);

/// Calls a hook, unless the caller is inside one, and says whether it did.
type CallHook<P> = fn(&Reclaimer<P>, LowMemoryHook, Layout) -> bool;

/// What a reclaimer's lock guards.
struct Calls<P> {
    /// What to call before a request fails.
    hooks: [Option<LowMemoryHook>; 8],
    /// Set when the first of those is added, so that a kernel with none links none of their code.
    call_hook: Option<CallHook<P>>,
    /// Set when the first named zone is made, so that a kernel with none does not link their sweep.
    sweep_named: Option<SweepNamed<P>>,
}

/// What a heap needs to reclaim, besides its zones and its source.
pub(crate) struct Reclaimer<P> {
    /// What it calls.
    calls: Lock<Calls<P>>,
    /// How many low-memory hooks there are.
    hooks: Gauge,
    /// Calls of those hooks in progress.
    hook_calls: Callout,
    /// Sweeps in progress that run `fini` hooks.
    fini_calls: Callout,
}

impl<P> Reclaimer<P> {
    /// No hooks, all zeroes.
    pub(crate) const fn new() -> Self {
        Self {
            calls: Lock::new(Calls {
                hooks: [None; 8],
                call_hook: None,
                sweep_named: None,
            }),
            hooks: Gauge::new(0),
            hook_calls: Callout::new(),
            fini_calls: Callout::new(),
        }
    }
}

impl<P: Platform> Reclaimer<P> {
    /// Adds a low-memory hook, if there is room.
    pub(crate) fn add_hook(&self, hook: LowMemoryHook) -> Option<()> {
        let mut calls = self.calls.lock::<P>();
        *calls.hooks.get_mut(self.hooks.get())? = Some(hook);
        calls.call_hook = Some(|this, hook, need| this.hook_calls.run::<P>(|| hook(need)));
        self.hooks.add(1);
        Some(())
    }

    /// Runs the low-memory hook at `index`, unless there is none or the caller is inside one.
    #[inline(never)]
    pub(crate) fn run_hook(&self, index: usize, need: Layout) -> Option<()> {
        if index >= self.hooks.get() {
            return None;
        }
        let calls = self.calls.lock::<P>();
        let (call, hook) = (calls.call_hook?, (*calls.hooks.get(index)?)?);
        drop(calls);
        call(self, hook, need).then_some(())
    }

    /// After a fork, forgets the hook calls that other threads were in, since the child lacks those
    /// threads.
    #[cfg(feature = "std")]
    pub(crate) fn forget_other_tasks(&self) {
        self.hook_calls.forget_other_tasks::<P>();
        self.fini_calls.forget_other_tasks::<P>();
    }
}
