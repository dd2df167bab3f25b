//! Grace periods: when every reader that was inside at some moment has left.
//!
//! The clock is in one of two phases. A reader sets a mark for the phase that it saw, on its CPU's
//! cache line, and clears the same mark when it leaves. The clock steps into the other phase once a
//! scan finds all of that phase's marks clear. So two steps scan every mark.
//!
//! # Why two steps are enough
//!
//! A writer unlinks an item and then reads the clock, under the lock that scans hold. So the unlink
//! comes before both of the next two scans. Take any reader, and the scan that found its mark clear.
//! A scan *writes* the value that it finds, so it has a place among the mark's changes:
//!
//! - After the reader's exit. The exit released and the scan acquired: the reader has finished.
//! - Before the reader's entry. The scan released and the entry acquired: the reader sees the
//!   unlink, and cannot find the item.
//!
//! Neither the phase that a reader saw nor its CPU number enters into this. They may be stale, and
//! readers may nest, sleep or move. Phases only keep new readers from holding up a scan for ever.

use crate::platform::local::{self, OwnLine};
use crate::platform::lock::Lock;
use crate::platform::sync::{AtomicUsize, Ordering};
use crate::platform::{Platform, rmw};

/// One step of the clock. Times are even, which leaves C a bit to tell a time from none.
const STEP: u32 = 2;

/// The most readers that one mark counts. The rest of its range is room for those who pass this at
/// once, each of whom goes to the fatal hook.
const MOST: usize = isize::MAX as usize;

/// A time, wrapping, at which a grace period will have passed.
#[derive(Clone, Copy)]
pub(crate) struct Goal(pub(crate) u32);

/// The marks of one CPU's readers.
struct Marks {
    /// For each phase, 1 while its first reader is inside. That one leaves by a plain store.
    first: [AtomicUsize; 2],
    /// For each phase, a count of the readers that found `first` taken.
    others: [AtomicUsize; 2],
    /// Twice the count of readers that keep no [`Section`], plus the phase that the earliest saw.
    joined: AtomicUsize,
}

impl Marks {
    /// Whether no reader has a mark for `phase`.
    fn scan<P: Platform>(&self, phase: usize) -> bool {
        // AcqRel, and a write: see the module's comment.
        let holds = |mark, value| rmw::exchange::<P>(mark, value, value, Ordering::AcqRel).is_ok();
        // Relaxed: only a guess, which `holds` checks.
        let joined = self.joined.load(Ordering::Relaxed);
        holds(&self.first[phase], 0)
            && holds(&self.others[phase], 0)
            && (joined < 2 || joined & 1 != phase)
            && holds(&self.joined, joined)
    }
}

/// One reader's mark.
pub(crate) struct Section<'a> {
    /// Where it is.
    mark: &'a AtomicUsize,
    /// It is one of [`Marks::first`].
    is_first: bool,
}

impl Section<'_> {
    /// Clears the mark.
    ///
    /// # Safety
    ///
    /// It is called once, and the reader no longer uses what it found.
    #[inline]
    pub(crate) unsafe fn leave<P: Platform>(&self) {
        // Release: see the module's comment.
        if self.is_first {
            self.mark.store(0, Ordering::Release);
        } else {
            rmw::fetch_sub::<P>(self.mark, 1, Ordering::Release);
        }
    }
}

/// The readers of some data, on CPUs numbered below `CPUS`; others share their marks. One clock is
/// always used with one platform.
pub(crate) struct Clock<const CPUS: usize> {
    /// The time, a `u32`. It is written under `scanning`, which orders every load that matters.
    now: AtomicUsize,
    /// Held for a scan and its step, and to set a goal. It is taken after a limbo's lock.
    scanning: Lock<()>,
    /// Each CPU's marks.
    marks: [OwnLine<Marks>; CPUS],
}

impl<const CPUS: usize> Clock<CPUS> {
    /// A clock with no readers, all zeroes.
    pub(crate) const fn new() -> Self {
        const { assert!(CPUS > 0, "readers need at least one CPU") };
        Self {
            now: AtomicUsize::new(0),
            scanning: Lock::new(()),
            marks: [const {
                OwnLine(Marks {
                    first: [const { AtomicUsize::new(0) }; 2],
                    others: [const { AtomicUsize::new(0) }; 2],
                    joined: AtomicUsize::new(0),
                })
            }; CPUS],
        }
    }

    /// The time. Relaxed: see the field, and a reader may see any phase.
    #[inline]
    fn now(&self) -> u32 {
        self.now.load(Ordering::Relaxed) as u32
    }

    /// Sets a mark for a reader, unless there are too many to count.
    #[inline]
    pub(crate) fn enter<P: Platform>(&self) -> Option<Section<'_>> {
        let (marks, phase) = (&self.marks[local::place::<P>(CPUS)].0, phase(self.now()));
        // Acquire, both times: see the module's comment.
        let mark = &marks.first[phase];
        if rmw::exchange::<P>(mark, 0, 1, Ordering::Acquire).is_ok() {
            let is_first = true;
            return Some(Section { mark, is_first });
        }
        let (mark, is_first) = (&marks.others[phase], false);
        let before = rmw::fetch_add::<P>(mark, 1, Ordering::Acquire);
        (before <= MOST).then_some(Section { mark, is_first })
    }

    /// Begins a grace period, for everything that the caller has unlinked or seen unlinked.
    pub(crate) fn begin<P: Platform>(&self) -> Goal {
        let _scanning = self.scanning.lock::<P>();
        let goal = Goal(self.now().wrapping_add(2 * STEP));
        // New readers take the other phase from now on, so the next step is likely to succeed.
        self.try_step::<P>();
        goal
    }

    /// Whether the grace period of `goal` has passed. It steps the clock if it can, and never waits
    /// for a reader.
    pub(crate) fn has_passed<P: Platform>(&self, goal: Goal) -> bool {
        loop {
            let _scanning = self.scanning.lock::<P>();
            // A goal is never further ahead than this, so any other is behind, however old.
            if !(1..=2 * STEP).contains(&goal.0.wrapping_sub(self.now())) {
                return true;
            }
            if !self.try_step::<P>() {
                return false;
            }
        }
    }

    /// Waits until the grace period of `goal` has passed, asleep if the platform can.
    pub(crate) fn wait<P: Platform>(&self, goal: Goal) {
        while !self.has_passed::<P>(goal) {
            if !P::wait() {
                P::relax();
            }
        }
    }

    /// Waits until every reader that is inside now has left.
    pub(crate) fn synchronize<P: Platform>(&self) {
        self.wait::<P>(self.begin::<P>());
    }

    /// Steps into the other phase, if no reader has a mark for it. The lock is held.
    fn try_step<P: Platform>(&self) -> bool {
        let next = self.now().wrapping_add(STEP);
        let clear = (self.marks.iter()).all(|marks| marks.0.scan::<P>(phase(next)));
        if clear {
            // Relaxed: see the field.
            self.now.store(next as usize, Ordering::Relaxed);
        }
        clear
    }
}

/// For C, whose readers keep nothing from entry to exit. Each names a `place`, the same both times.
/// Readers that overlap in a place share the mark of the earliest, which keeps its phase until all
/// have left. So it still holds up one of any two scans.
#[cfg(feature = "capi")]
impl<const CPUS: usize> Clock<CPUS> {
    /// Counts a reader in `place`, unless there are too many.
    #[inline]
    pub(crate) fn join<P: Platform>(&self, place: usize) -> bool {
        let phase = phase(self.now());
        let joined = |word: usize| if word < 2 { phase } else { word }.checked_add(2);
        let mark = &self.marks[place % CPUS].0.joined;
        // Acquire: see the module's comment.
        rmw::update::<P>(mark, Ordering::Acquire, joined).is_ok()
    }

    /// Undoes [`Clock::join`], unless `place` has no reader.
    ///
    /// # Safety
    ///
    /// If it has any, the caller is one, and no longer uses what it found.
    #[inline]
    pub(crate) unsafe fn part<P: Platform>(&self, place: usize) -> bool {
        let parted = |word: usize| word.checked_sub(2);
        let mark = &self.marks[place % CPUS].0.joined;
        // Release: see the module's comment.
        rmw::update::<P>(mark, Ordering::Release, parted).is_ok()
    }
}

/// The phase at `time`: 0 or 1.
#[inline]
fn phase(time: u32) -> usize {
    (time / STEP % 2) as usize
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use crate::platform::Portable;

    #[test]
    fn a_reader_holds_up_a_goal_across_the_wrap() {
        for steps_left in 1..=4_u32 {
            let clock = Clock::<2>::new();
            let start = (steps_left * STEP).wrapping_neg();
            clock.now.store(start as usize, Ordering::Relaxed);
            let section = clock.enter::<Portable>().unwrap();
            let goal = clock.begin::<Portable>();
            assert!(!clock.has_passed::<Portable>(goal));
            // SAFETY: it leaves once.
            unsafe { section.leave::<Portable>() };
            assert!(clock.has_passed::<Portable>(goal));
        }
    }

    #[test]
    fn a_reader_too_many_is_refused() {
        let clock = Clock::<1>::new();
        let _first = clock.enter::<Portable>().unwrap();
        clock.marks[0].0.others[0].store(MOST, Ordering::Relaxed);
        assert!(clock.enter::<Portable>().is_some());
        assert!(clock.enter::<Portable>().is_none());
    }
}
