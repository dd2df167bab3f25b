//! Grace periods. A grace period has passed once every reader that was inside a section when it
//! began has left.
//!
//! The clock is in one of two phases. A reader sets a mark for the phase that it saw, on its CPU's
//! cache line, and clears the same mark when it leaves. The clock steps into the other phase once a
//! scan finds all of that phase's marks clear. So two steps scan every mark.
//!
//! # Why two steps are enough
//!
//! A writer unlinks an item and then reads the clock, under the lock that scans hold. So the unlink
//! comes before both of the next two scans. Take any reader, and the scan that found its mark
//! clear. A scan is a compare-and-swap that writes back the value it finds, so it is ordered with
//! the reader's own changes to the mark, in one of two ways:
//!
//! - The scan came after the reader's exit. The exit released and the scan acquired, so the reader
//!   has finished with the item.
//! - The scan came before the reader's entry. The scan released and the entry acquired, so the
//!   reader sees the unlink, and cannot find the item.
//!
//! The argument uses neither the phase that a reader saw nor its CPU number. So both may be stale,
//! and readers may nest, sleep or move. Phases only keep new readers from holding up a scan for
//! ever.

use crate::platform::local::{self, OwnLine};
use crate::platform::lock::Lock;
use crate::platform::sync::{AtomicUsize, Ordering};
use crate::platform::{Platform, rmw};

/// One step of the clock. Times are even, so the C interface can set the low bit to tell a goal
/// from 0, which means none.
const STEP: u32 = 2;

/// The most readers that one mark counts. A reader that finds more goes to the fatal hook. The
/// upper half of the range keeps the mark from wrapping if many enter at once.
const MOST: usize = isize::MAX as usize;

/// A time, wrapping, at which a grace period will have passed.
#[derive(Clone, Copy)]
pub(crate) struct Goal(pub(crate) u32);

/// The marks of one CPU's readers.
struct Marks {
    /// For each phase, 1 while the reader that claimed this mark is inside. It is that reader's
    /// alone, so leaving is a plain store and not an atomic subtraction.
    first: [AtomicUsize; 2],
    /// For each phase, a count of the readers that found `first` taken.
    others: [AtomicUsize; 2],
    /// For C's readers, which keep no [`Section`]: twice their count, plus the phase that the
    /// earliest of them saw.
    joined: AtomicUsize,
}

impl Marks {
    /// Whether no reader has a mark for `phase`.
    fn scan<P: Platform>(&self, phase: usize) -> bool {
        // AcqRel, and a write of the same value: it acquires the exits before it, and releases the
        // writer's unlink to the entries after it. The module's comment has the argument.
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
    /// Whether the mark is one of [`Marks::first`], and not a count.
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
        // Release: the scan that finds the mark clear acquires all that the reader did.
        if self.is_first {
            self.mark.store(0, Ordering::Release);
        } else {
            rmw::fetch_sub::<P>(self.mark, 1, Ordering::Release);
        }
    }
}

/// Tracks the readers of some data. CPUs numbered below `CPUS` have marks of their own, and higher
/// ones share those. A clock is always used with the same platform.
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

    /// The time. Relaxed: writers read it under `scanning`, and a reader may use either phase.
    #[inline]
    fn now(&self) -> u32 {
        self.now.load(Ordering::Relaxed) as u32
    }

    /// Sets a mark for a reader, unless there are too many to count.
    #[inline]
    pub(crate) fn enter<P: Platform>(&self) -> Option<Section<'_>> {
        let (marks, phase) = (&self.marks[local::place::<P>(CPUS)].0, phase(self.now()));
        // Acquire, both times: a reader that enters after a scan sees the unlinks before that scan.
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
            // A goal is set two steps ahead. So one that is not one or two steps ahead has passed,
            // even if the time has wrapped since.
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
            // Relaxed: the caller holds `scanning`, which orders this for other writers.
            self.now.store(next as usize, Ordering::Relaxed);
        }
        clear
    }
}

/// Read sections for C, whose readers carry no value from entry to exit. Each passes the same
/// `place` to both. Readers that overlap in a place share one mark, which keeps the phase of the
/// earliest until all have left. So it still holds up one of any two scans in a row.
#[cfg(feature = "capi")]
impl<const CPUS: usize> Clock<CPUS> {
    /// Counts a reader in `place`, unless there are too many.
    #[inline]
    pub(crate) fn join<P: Platform>(&self, place: usize) -> bool {
        let phase = phase(self.now());
        let joined = |word: usize| if word < 2 { phase } else { word }.checked_add(2);
        let mark = &self.marks[place % CPUS].0.joined;
        // Acquire: a reader that enters after a scan sees the unlinks before that scan.
        rmw::update::<P>(mark, Ordering::Acquire, joined).is_ok()
    }

    /// Undoes [`Clock::join`], and returns false if `place` has no reader.
    ///
    /// # Safety
    ///
    /// If `place` has any readers, the caller is one of them, and no longer uses what it found.
    #[inline]
    pub(crate) unsafe fn part<P: Platform>(&self, place: usize) -> bool {
        let parted = |word: usize| word.checked_sub(2);
        let mark = &self.marks[place % CPUS].0.joined;
        // Release: the scan that finds the mark clear acquires all that the reader did.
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
            // SAFETY: this is the section's only exit, and the reader has loaded nothing.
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
