//! Where retired items wait for their grace period, in batches, on the CPU that retired them.

use core::marker::PhantomData;
use core::mem;
use core::ptr::NonNull;

use super::clock::{Clock, Goal};
use crate::platform::Platform;
use crate::platform::local::{self, OwnLine};
use crate::platform::lock::Lock;

/// How many items a CPU retires between two checks of the clock. A check costs a few atomic
/// operations for each CPU. While sections are short, a CPU has two to four batches waiting.
const BATCH: usize = 64;

/// The word that chains a retired item to the next. Readers never look at it.
pub(crate) struct Link(Option<NonNull<Link>>);

/// A list of retired items, chained through their links. Dropping it leaks them.
///
/// # Invariants
///
/// `first` starts a chain of `len` valid links, which only this batch uses.
pub(crate) struct Batch {
    /// The newest.
    first: Option<NonNull<Link>>,
    /// How many there are.
    len: usize,
}

// SAFETY: a batch touches only links, which are plain words. Whoever frees the items must know that
// their contents may be dropped on that CPU.
unsafe impl Send for Batch {}

impl Batch {
    /// No items.
    const EMPTY: Self = Self {
        first: None,
        len: 0,
    };

    /// All its items, leaving it empty.
    fn detach(&mut self) -> Self {
        mem::replace(self, Self::EMPTY)
    }
}

impl Iterator for Batch {
    type Item = NonNull<Link>;

    fn next(&mut self) -> Option<NonNull<Link>> {
        let link = self.first?;
        // SAFETY: by the type's invariant the link is valid, and only this batch uses it.
        self.first = unsafe { link.read() }.0;
        self.len -= 1;
        Some(link)
    }
}

/// One CPU's retired items.
struct Queue {
    /// Those whose grace period has not begun.
    open: Batch,
    /// Those that wait for `goal`.
    sealed: Batch,
    /// The end of a grace period that began after all of `sealed` were retired.
    goal: Goal,
    /// A [`Limbo::retire`] is freeing a batch of this queue.
    is_freeing: bool,
}

impl Queue {
    /// If the sealed items' grace period has passed, returns them, seals the open items and begins
    /// a grace period for those. Otherwise it returns an empty batch.
    fn turn<P: Platform, const CPUS: usize>(&mut self, clock: &Clock<CPUS>) -> Batch {
        if self.sealed.len > 0 && !clock.has_passed::<P>(self.goal) {
            return Batch::EMPTY;
        }
        if self.open.len > 0 {
            self.goal = clock.begin::<P>();
        }
        mem::replace(&mut self.sealed, self.open.detach())
    }
}

/// Clears a queue's [`is_freeing`](Queue::is_freeing) when dropped, even by a panic.
struct Freeing<'a, P: Platform>(&'a Lock<Queue>, PhantomData<P>);

impl<P: Platform> Drop for Freeing<'_, P> {
    fn drop(&mut self) {
        self.0.lock::<P>().is_freeing = false;
    }
}

/// One zone's retired items. It is always used with one clock and one platform.
///
/// Each batch that it hands out is past its grace period, and is freed with no lock held.
pub(crate) struct Limbo<const CPUS: usize>([OwnLine<Lock<Queue>>; CPUS]);

impl<const CPUS: usize> Limbo<CPUS> {
    /// No items, all zeroes.
    pub(crate) const fn new() -> Self {
        Self(
            [const {
                OwnLine(Lock::new(Queue {
                    open: Batch::EMPTY,
                    sealed: Batch::EMPTY,
                    goal: Goal(0),
                    is_freeing: false,
                }))
            }; CPUS],
        )
    }

    /// Queues an item that new readers can no longer find. After every [`BATCH`] items, it hands
    /// `free` the older ones whose grace period has passed.
    ///
    /// Items that are retired inside `free` only join the queue. Otherwise a list whose nodes each
    /// retire the next would be freed by a recursion as deep as it is long.
    ///
    /// # Safety
    ///
    /// `link` is valid and aligned, and nothing else uses it until a batch returns it.
    #[inline]
    pub(crate) unsafe fn retire<P: Platform>(
        &self,
        link: NonNull<Link>,
        clock: &Clock<CPUS>,
        free: impl FnOnce(Batch),
    ) {
        let own = &self.0[local::place::<P>(CPUS)].0;
        let mut queue = own.lock::<P>();
        // SAFETY: the caller promises that `link` is valid and aligned, and that nothing else uses
        // it.
        unsafe { link.write(Link(queue.open.first.replace(link))) };
        queue.open.len += 1;
        if queue.is_freeing || !queue.open.len.is_multiple_of(BATCH) {
            return;
        }
        let ready = queue.turn::<P, CPUS>(clock);
        if ready.len > 0 {
            queue.is_freeing = true;
            drop(queue);
            let _freeing = Freeing::<P>(own, PhantomData);
            free(ready);
        }
    }

    /// Hands `free` every item that no reader holds back, from all CPUs.
    pub(crate) fn collect<P: Platform>(&self, clock: &Clock<CPUS>, mut free: impl FnMut(Batch)) {
        // The first round seals the open items, and the second returns them.
        for queue in self.0.iter().chain(&self.0) {
            let ready = queue.0.lock::<P>().turn::<P, CPUS>(clock);
            free(ready);
        }
    }

    /// Hands `free` every item. Their grace periods may not have passed: the caller knows that
    /// they have no readers.
    pub(crate) fn empty<P: Platform>(&self, mut free: impl FnMut(Batch)) {
        for queue in &self.0 {
            let mut queue = queue.0.lock::<P>();
            let batches = [queue.sealed.detach(), queue.open.detach()];
            drop(queue);
            batches.into_iter().for_each(&mut free);
        }
    }

    /// How many items are waiting.
    pub(crate) fn len<P: Platform>(&self) -> usize {
        let waiting = |queue: &OwnLine<Lock<Queue>>| {
            let queue = queue.0.lock::<P>();
            queue.open.len + queue.sealed.len
        };
        self.0.iter().map(waiting).sum()
    }
}
