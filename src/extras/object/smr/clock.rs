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
//! clear. A scan writes back each value that it finds, so it is ordered with the reader's own
//! changes to the mark, in one of two ways:
//!
//! - The scan came after the reader's exit. The exit released and the scan acquired, so the reader
//!   has finished with the item.
//! - The scan came before the reader's entry. The scan released and the entry acquired, so the
//!   reader sees the unlink, and cannot find the item.
//!
//! A scan skips the lines that no reader has ever used. It writes back the set of used lines too,
//! so a line's first readers come after it in the second way.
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

/// The bits of one phase's count in [`Marks::counts`].
const COUNT_BITS: usize = usize::BITS as usize / 2;

/// The most readers that one count holds. A reader that finds as many goes to the fatal hook.
const MOST: usize = (1 << COUNT_BITS) - 1;

/// A time, wrapping, at which a grace period will have passed.
#[derive(Clone, Copy)]
pub(crate) struct Goal(pub(crate) u32);

/// The marks of one CPU's readers.
struct Marks {
    /// For each phase, 1 while the reader that claimed this mark is inside. It is that reader's
    /// alone, so leaving is a plain store and not an atomic subtraction.
    first: [AtomicUsize; 2],
    /// The other readers of phase 0 in the low half, and those of phase 1 in the high half.
    counts: AtomicUsize,
}

/// What one reader of `phase` adds to [`Marks::counts`].
fn one_reader(phase: usize) -> usize {
    1 << (phase * COUNT_BITS)
}

/// The readers of `phase` in `counts`.
fn readers(counts: usize, phase: usize) -> usize {
    (counts >> (phase * COUNT_BITS)) & MOST
}

impl Marks {
    /// Counts a reader of the phase that `choose` picks from the counts, unless there are too many.
    #[inline]
    fn count<P: Platform>(&self, choose: impl Fn(usize) -> usize) -> bool {
        let add = |counts| {
            let phase = choose(counts);
            (readers(counts, phase) < MOST).then(|| counts + one_reader(phase))
        };
        // Acquire: a reader that enters after a scan sees the unlinks before that scan.
        rmw::update::<P>(&self.counts, Ordering::Acquire, add).is_ok()
    }

    /// Whether no reader has a mark for `phase`.
    fn scan<P: Platform>(&self, phase: usize) -> bool {
        let if_clear = |counts| (readers(counts, phase) == 0).then_some(counts);
        // AcqRel, and a write of the same value, both times: it acquires the exits before it, and
        // releases the writer's unlink to the entries after it.
        rmw::update::<P>(&self.counts, Ordering::AcqRel, if_clear).is_ok()
            && rmw::exchange::<P>(&self.first[phase], 0, 0, Ordering::AcqRel).is_ok()
    }
}

/// One reader's mark.
pub(crate) struct Section<'a> {
    mark: &'a AtomicUsize,
    /// What it added to [`Marks::counts`], or 0 if the mark is one of [`Marks::first`].
    added: usize,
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
        if self.added == 0 {
            self.mark.store(0, Ordering::Release);
        } else {
            rmw::fetch_sub::<P>(self.mark, self.added, Ordering::Release);
        }
    }
}

/// Tracks the readers of some data. CPUs numbered below `CPUS` have marks of their own, and higher
/// ones share those. A clock is always used with the same platform.
pub(crate) struct Clock<const CPUS: usize> {
    /// The time, a `u32`. It is written under `scanning`, which orders every load that matters.
    now: AtomicUsize,
    /// The [`bit`] of each line that has ever had a reader. Writers then pay for the CPUs that
    /// there are, and not for `CPUS`.
    used: AtomicUsize,
    /// Held for a scan and its step, and to set a goal. It is taken after a limbo's lock.
    scanning: Lock<()>,
    lines: [OwnLine<Marks>; CPUS],
}

/// The bit that stands for `number` in a set of one word. High numbers share those of low ones.
pub(super) fn bit(number: usize) -> usize {
    1 << (number % usize::BITS as usize)
}

impl<const CPUS: usize> Clock<CPUS> {
    /// A clock with no readers, all zeroes.
    pub(crate) const fn new() -> Self {
        const { assert!(CPUS > 0, "readers need at least one CPU") };
        Self {
            now: AtomicUsize::new(0),
            used: AtomicUsize::new(0),
            scanning: Lock::new(()),
            lines: [const {
                OwnLine(Marks {
                    first: [const { AtomicUsize::new(0) }; 2],
                    counts: AtomicUsize::new(0),
                })
            }; CPUS],
        }
    }

    /// The time. Relaxed: writers read it under `scanning`, and a reader may use either phase.
    #[inline]
    fn now(&self) -> u32 {
        self.now.load(Ordering::Relaxed) as u32
    }

    /// The marks on `line`, which every scan from now on looks at.
    #[inline]
    fn marks<P: Platform>(&self, line: usize) -> &Marks {
        // Acquire: a reader sees the unlinks before the scans that skipped its line, whether it was
        // the one to add that line or not.
        while self.used.load(Ordering::Acquire) & bit(line) == 0 {
            // Relaxed: the load above follows it.
            _ = rmw::update::<P>(&self.used, Ordering::Relaxed, |used| Some(used | bit(line)));
        }
        &self.lines[line].0
    }

    /// Sets a mark for a reader, unless there are too many to count.
    #[inline]
    pub(crate) fn enter<P: Platform>(&self) -> Option<Section<'_>> {
        let marks = self.marks::<P>(local::place::<P>(CPUS));
        let phase = phase(self.now());
        let mark = &marks.first[phase];
        // Acquire: a reader that enters after a scan sees the unlinks before that scan.
        if rmw::exchange::<P>(mark, 0, 1, Ordering::Acquire).is_ok() {
            return Some(Section { mark, added: 0 });
        }
        let (mark, added) = (&marks.counts, one_reader(phase));
        (marks.count::<P>(|_| phase)).then_some(Section { mark, added })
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
        let _scanning = self.scanning.lock::<P>();
        // A goal is set two steps ahead. So one that is not one or two steps ahead has passed, even
        // if the time has wrapped since.
        while (1..=2 * STEP).contains(&goal.0.wrapping_sub(self.now())) {
            if !self.try_step::<P>() {
                return false;
            }
        }
        true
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
        // Release, and a write of the same value: readers of the lines that are skipped see the
        // writer's unlink.
        let (Ok(mut used) | Err(mut used)) = rmw::update::<P>(&self.used, Ordering::Release, Some);
        while used != 0 {
            let lines = self.lines.iter().skip(used.trailing_zeros() as usize);
            if !(lines.step_by(usize::BITS as usize)).all(|line| line.0.scan::<P>(phase(next))) {
                return false;
            }
            used &= used - 1;
        }
        // Relaxed: the caller holds `scanning`, which orders this for other writers.
        self.now.store(next as usize, Ordering::Relaxed);
        true
    }
}

/// Read sections for C, whose readers carry no [`Section`] from entry to exit. Each passes the same
/// `place` to both. An exit cannot tell which of a line's readers it is, so all of them are counted
/// in the phase of the earliest. That count stays above 0 until the last has left.
#[cfg(feature = "capi")]
impl<const CPUS: usize> Clock<CPUS> {
    /// The phase of the readers that are in `counts`, if there are any.
    #[inline]
    fn shared_phase(counts: usize) -> Option<usize> {
        (counts != 0).then_some(usize::from(counts > MOST))
    }

    /// Counts a reader in `place`, unless there are too many.
    #[inline]
    pub(crate) fn join<P: Platform>(&self, place: usize) -> bool {
        let (marks, phase) = (self.marks::<P>(place % CPUS), phase(self.now()));
        marks.count::<P>(|counts| Self::shared_phase(counts).unwrap_or(phase))
    }

    /// Undoes [`Clock::join`], and returns false if `place` has no reader.
    ///
    /// # Safety
    ///
    /// If `place` has any readers, the caller is one of them, and no longer uses what it found.
    #[inline]
    pub(crate) unsafe fn part<P: Platform>(&self, place: usize) -> bool {
        let counts = &self.lines[place % CPUS].0.counts;
        let parted = |counts| Some(counts - one_reader(Self::shared_phase(counts)?));
        // Release: the scan that finds the count clear acquires all that the reader did.
        rmw::update::<P>(counts, Ordering::Release, parted).is_ok()
    }
}

/// The phase at `time`: 0 or 1.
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
        clock.lines[0].0.counts.store(MOST - 1, Ordering::Relaxed);
        assert!(clock.enter::<Portable>().is_some());
        assert!(clock.enter::<Portable>().is_none());
    }
}
