//! An item's two counts. No operation waits for another, so all may run in interrupt handlers.

use crate::platform::sync::{AtomicUsize, Ordering};
use crate::platform::{Platform, rmw};

/// The highest value that either count's word may have. A CPU that finds a higher one goes to the
/// fatal hook. The upper half of the range keeps the word from wrapping if many CPUs add to it at
/// once.
const MOST: usize = isize::MAX as usize;

/// A flag in the weak word: [`Counts::is_unique`] is reading the strong count.
const PROBING: usize = 1;
/// A flag in the weak word: a strong pointer was downgraded while [`PROBING`] was set.
const DISTURBED: usize = 2;
/// What one pointer adds to the weak word, whose two low bits are the flags.
const WEAK: usize = 4;

/// A count would pass [`MOST`].
#[derive(Debug, PartialEq)]
pub(super) struct Overflow;

/// The counts of the strong and weak pointers to an item.
///
/// An increment by someone who already holds a pointer is relaxed, because it publishes nothing.
/// Every decrement releases, and the last one also acquires. So every use of the value happens
/// before its drop, and every use of the item before its free.
pub(super) struct Counts {
    /// Strong pointers.
    strong: AtomicUsize,
    /// [`WEAK`] for each weak pointer, one more `WEAK` that all the strong pointers share, and the
    /// two flags.
    weak: AtomicUsize,
}

impl Counts {
    /// The counts of an item with one weak pointer, and no value yet.
    pub(super) const fn vacant() -> Self {
        Self {
            strong: AtomicUsize::new(0),
            weak: AtomicUsize::new(WEAK),
        }
    }

    /// Makes the first strong pointer, once the value is built. The weak count that
    /// [`Counts::vacant`] began with becomes the one that the strong pointers share.
    #[inline]
    pub(super) fn publish(&self) {
        // Release: pairs with `upgrade`. Nothing else changes a strong count of zero.
        self.strong.store(1, Ordering::Release);
    }

    /// The strong pointers just now. Relaxed: it guards nothing.
    #[inline]
    pub(super) fn strong(&self) -> usize {
        self.strong.load(Ordering::Relaxed)
    }

    /// The weak pointers just now, for a caller with a strong one. Relaxed: it guards nothing.
    #[inline]
    pub(super) fn weak(&self) -> usize {
        self.weak.load(Ordering::Relaxed) / WEAK - 1
    }

    /// Counts a copy of a strong pointer.
    #[inline]
    pub(super) fn add_strong<P: Platform>(&self) -> Result<(), Overflow> {
        within_range(rmw::fetch_add::<P>(&self.strong, 1, Ordering::Relaxed))
    }

    /// Counts a copy of a weak pointer.
    #[inline]
    pub(super) fn add_weak<P: Platform>(&self) -> Result<(), Overflow> {
        within_range(rmw::fetch_add::<P>(&self.weak, WEAK, Ordering::Relaxed))
    }

    /// Counts a weak pointer made from a strong one.
    #[inline]
    pub(super) fn downgrade<P: Platform>(&self) -> Result<(), Overflow> {
        let added = |word: usize| {
            let flag = if word & PROBING != 0 { DISTURBED } else { 0 };
            (word <= MOST).then(|| (word + WEAK) | flag)
        };
        let result = rmw::update::<P>(&self.weak, Ordering::Relaxed, added);
        result.map(drop).map_err(|_| Overflow)
    }

    /// Counts a strong pointer made from a weak one, and says whether the value was there.
    #[inline]
    pub(super) fn upgrade<P: Platform>(&self) -> Result<bool, Overflow> {
        let added = |count| (1..=MOST).contains(&count).then(|| count + 1);
        // Acquire: pairs with `publish`.
        match rmw::update::<P>(&self.strong, Ordering::Acquire, added) {
            Ok(_) => Ok(true),
            Err(0) => Ok(false),
            Err(_) => Err(Overflow),
        }
    }

    /// Gives up a strong pointer, and says whether it was the last. If so, the caller owns the
    /// value and the weak count that the strong pointers shared.
    #[inline]
    pub(super) fn remove_strong<P: Platform>(&self) -> bool {
        rmw::count_down::<P>(&self.strong, 1)
    }

    /// [`Counts::remove_strong`], but only if the pointer is the last.
    #[inline]
    pub(super) fn remove_last_strong<P: Platform>(&self) -> bool {
        rmw::exchange::<P>(&self.strong, 1, 0, Ordering::Acquire).is_ok()
    }

    /// Gives up a weak count, and says whether it was the last. If so, the caller owns the item.
    #[inline]
    pub(super) fn remove_weak<P: Platform>(&self) -> bool {
        // If the caller holds the only count, nobody else can change the word, so a load does in
        // place of a decrement. The flags are clear then, since `is_unique` needs a strong pointer.
        // Acquire: pairs with the release of every earlier decrement.
        self.weak.load(Ordering::Acquire) == WEAK || rmw::count_down::<P>(&self.weak, WEAK)
    }

    /// Whether the caller's strong pointer, which it has borrowed mutably, is the only pointer of
    /// either kind.
    ///
    /// The two counts cannot be read in one step. Between the two reads, another holder could
    /// downgrade its strong pointer and drop it, and so be missed by both. So [`PROBING`] is set in
    /// the weak word meanwhile, and a downgrade that finds it sets [`DISTURBED`].
    #[inline]
    pub(super) fn is_unique<P: Platform>(&self) -> bool {
        // Acquire: whatever a weak pointer did before it was dropped, such as an upgrade, is seen.
        if rmw::exchange::<P>(&self.weak, WEAK, WEAK | PROBING, Ordering::Acquire).is_err() {
            return false;
        }
        // Acquire: whatever another strong pointer did before it was dropped, such as a downgrade,
        // is seen.
        let alone = self.strong.load(Ordering::Acquire) == 1;
        let cleared = |word| Some(word & !(PROBING | DISTURBED));
        // Relaxed: if the load above saw another holder's drop, it also acquired that holder's
        // downgrade. This update therefore comes after the downgrade, and sees its flag.
        let word = rmw::update::<P>(&self.weak, Ordering::Relaxed, cleared);
        alone && word == Ok(WEAK | PROBING)
    }
}

/// Whether a count that was at `word` could take one more.
#[inline]
fn within_range(word: usize) -> Result<(), Overflow> {
    if word > MOST { Err(Overflow) } else { Ok(()) }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use std::string::ToString;
    use std::sync::mpsc::{Sender, channel};
    use std::{cell::RefCell, thread, vec};

    use super::super::Held;
    use super::*;
    use crate::extras::object::{ArcZone, ZoneArc};
    use crate::platform::{Fault, FaultKind, Hinted};
    use crate::{HeapOn, HeapRef};

    std::thread_local! {
        /// Where this thread's fault goes.
        static REPORT: RefCell<Option<Sender<Fault>>> = const { RefCell::new(None) };
    }

    /// A platform whose fatal hook sends the fault away and halts the thread.
    struct Reporting;

    // SAFETY: the hinted guard needs no promise, and nothing unwinds.
    unsafe impl Platform for Reporting {
        type Guard = Hinted;
        type Interrupts = ();

        unsafe fn mask_interrupts() {}

        unsafe fn restore_interrupts((): ()) {}

        fn fatal(fault: &Fault) -> ! {
            let _ = REPORT.take().map(|report| report.send(*fault));
            loop {
                thread::park();
            }
        }
    }

    /// Sets both counts of `arc` as if half the address space of pointers had been forgotten.
    fn fill<H: HeapRef>(arc: &ZoneArc<'_, u8, H>) {
        // SAFETY: `arc` holds a strong count on an item of an `ArcZone<_, H>`, and is borrowed.
        let counts = unsafe { Held::<H>::of(arc.item) }.counts;
        counts.strong.store(MOST + 1, Ordering::Relaxed);
        counts.weak.store(MOST + 1, Ordering::Relaxed);
    }

    #[test]
    fn every_way_to_overflow_a_count_is_fatal() {
        for way in 0..4 {
            let (sender, faults) = channel();
            thread::spawn(move || {
                REPORT.set(Some(sender));
                let heap = HeapOn::<Reporting>::new();
                heap.add_memory(vec![0; 1 << 20].leak()).unwrap();
                let zone = ArcZone::new(&heap, "crowded");
                let strong = zone.alloc(0).unwrap();
                let weak = ZoneArc::downgrade(&strong);
                fill(&strong);
                match way {
                    0 => drop(strong.clone()),
                    1 => drop(weak.clone()),
                    2 => drop(ZoneArc::downgrade(&strong)),
                    _ => drop(weak.upgrade()),
                }
            });
            let fault = faults.recv().expect("a fault");
            assert_eq!(
                (fault.kind, fault.zone),
                (FaultKind::CountOverflow, "crowded")
            );
            assert!(fault.to_string().contains("too many pointers"));
        }
    }
}
