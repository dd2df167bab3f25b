//! Seats: the port of each thread, from its first request to its end.

use core::cell::Cell;
use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicBool, AtomicI32};

use super::os::{self, ExitKey};
use super::{HEAP, Threads};
use crate::core::source::PAGE;
use crate::platform::guard::Port;
use crate::platform::lock::Lock;
use crate::platform::sync::{AtomicPtr, Ordering};

/// A port that one thread has at a time. Seats are never freed, so that other threads can visit
/// one even if its thread ends without notice.
#[repr(C, align(128))]
pub(super) struct Seat {
    /// The port; first, so that a pointer to the seat is one to the port.
    pub(super) port: Port,
    /// Its thread is behind the [gate](super::fork).
    pub(super) inside: AtomicBool,
    /// Its thread's process and number, or zeroes. Relaxed: they are used under the lock of
    /// [`VACANT`], or by a process's only thread.
    owner: [AtomicI32; 2],
    /// The seat made before this one.
    older: Option<&'static Seat>,
    /// The next vacant seat. Relaxed: it is used under the lock of [`VACANT`].
    next_vacant: AtomicPtr<Seat>,
}

impl Seat {
    /// A seat with a closed port.
    const fn new(older: Option<&'static Seat>) -> Self {
        Self {
            port: Port::closed(),
            inside: AtomicBool::new(false),
            owner: [const { AtomicI32::new(0) }; 2],
            older,
            next_vacant: AtomicPtr::new(ptr::null_mut()),
        }
    }

    /// Records that `thread` has the seat.
    fn set_owner(&self, thread: [i32; 2]) {
        (self.owner.iter().zip(thread))
            .for_each(|(part, value)| part.store(value, Ordering::Relaxed));
    }

    /// Records that the caller has the seat.
    pub(super) fn claim(&self) {
        self.set_owner(os::this_thread());
    }
}

/// The seat of every thread that has none. Its port never opens, so each hit misses.
static NO_SEAT: Seat = Seat::new(None);
/// The newest seat.
static NEWEST: AtomicPtr<Seat> = AtomicPtr::new(ptr::null_mut());
/// The first seat that no thread has.
static VACANT: Lock<Option<&'static Seat>> = Lock::new(None);

std::thread_local! {
    /// This thread's seat. It is a pointer because Rust 1.88 refuses a reference to the static here.
    static SEAT: Cell<NonNull<Seat>> = const { Cell::new(NonNull::new((&raw const NO_SEAT).cast_mut()).unwrap()) };
    /// This thread has tried for a seat, and will not again: it has one, or is ending.
    static ASKED: Cell<bool> = const { Cell::new(false) };
}

/// This thread's seat, or [`NO_SEAT`].
#[inline(always)]
pub(super) fn current() -> &'static Seat {
    // SAFETY: `SEAT` only ever holds the address of a seat, and seats are never freed.
    SEAT.try_with(|own| unsafe { own.get().as_ref() })
        .unwrap_or(&NO_SEAT)
}

/// This thread's seat, if it has one.
#[inline]
pub(super) fn own() -> Option<&'static Seat> {
    Some(current()).filter(|&seat| !ptr::eq(seat, &NO_SEAT))
}

/// Every seat, taken or vacant.
pub(super) fn all() -> impl Iterator<Item = &'static Seat> {
    // SAFETY: `NEWEST` is null or a seat, and seats are never freed. Acquire: pairs with the store
    // in `take_seat`, so the seat is initialised.
    let newest = unsafe { NEWEST.load(Ordering::Acquire).as_ref() };
    core::iter::successors(newest, |seat| seat.older)
}

/// A number that no other live thread has.
pub(super) fn thread_number() -> Option<usize> {
    ASKED.try_with(|asked| ptr::from_ref(asked).addr()).ok()
}

/// Rebuilds the list of vacant seats from those that `is_free` picks, which no thread may have.
pub(super) fn vacate_only(is_free: impl Fn(&Seat) -> bool) {
    let mut vacant = VACANT.lock::<Threads>();
    *vacant = None;
    (all().filter(|seat| is_free(seat))).for_each(|seat| vacate(&mut vacant, seat));
}

/// Adds `seat` to the `vacant` ones.
fn vacate(vacant: &mut Option<&'static Seat>, seat: &'static Seat) {
    seat.set_owner([0; 2]);
    let next = vacant.replace(seat).map_or(ptr::null(), ptr::from_ref);
    seat.next_vacant.store(next.cast_mut(), Ordering::Relaxed);
}

/// Vacates the seats of threads that ended without notice, and says whether there were any. Their
/// next threads inherit the caches.
///
/// glibc may call `free` after a thread's last destructor. If that is the thread's first request, it
/// takes a seat that no destructor will give back.
fn vacate_abandoned() -> bool {
    let vacated = all().filter(|seat| {
        let mut vacant = VACANT.lock::<Threads>();
        let owner = seat
            .owner
            .each_ref()
            .map(|part| part.load(Ordering::Relaxed));
        // Acquire: pairs with the end of the thread's last hit.
        let is_abandoned = os::has_ended(owner) && seat.port.ready.load(Ordering::Acquire);
        if is_abandoned {
            vacate(&mut vacant, seat);
        }
        is_abandoned
    });
    vacated.count() > 0
}

/// Takes a vacant seat, making a page of them if there is none.
fn take_seat() -> Option<&'static Seat> {
    loop {
        {
            let mut vacant = VACANT.lock::<Threads>();
            if let Some(seat) = *vacant {
                // SAFETY: the link is null or a seat, and seats are never freed.
                *vacant = unsafe { seat.next_vacant.load(Ordering::Relaxed).as_ref() };
                seat.claim();
                return Some(seat);
            }
        }
        // The search for abandoned seats visits them all. Making it only when their number has
        // doubled keeps its average cost for each new thread constant.
        if all().count().is_power_of_two() && vacate_abandoned() {
            continue;
        }
        let page = os::map(PAGE)?.cast::<Seat>();
        let mut vacant = VACANT.lock::<Threads>();
        for index in 0..PAGE / size_of::<Seat>() {
            // SAFETY: `map` gave a fresh, aligned page, which is never unmapped, and `NEWEST` is null
            // or a seat. Relaxed: the lock orders its writers.
            let seat = unsafe {
                page.add(index)
                    .write(Seat::new(NEWEST.load(Ordering::Relaxed).as_ref()));
                page.add(index).as_ref()
            };
            // Release: publishes the seat to `all`.
            NEWEST.store(ptr::from_ref(seat).cast_mut(), Ordering::Release);
            vacate(&mut vacant, seat);
        }
    }
}

/// Gives this thread a seat, the first time that it asks.
#[cold]
pub(super) fn sit_down() {
    // The key's calls may allocate, and that request must find that the thread has asked.
    if ASKED.try_with(|asked| asked.replace(true)) == Ok(false)
        && let Some(key) = ExitKey::get()
        && let Some(seat) = take_seat()
    {
        if SEAT.try_with(|own| own.set(seat.into())).is_err() {
            vacate(&mut VACANT.lock::<Threads>(), seat);
        } else if !key.arm(seat) {
            thread_exits();
        }
    }
}

/// Restores this thread's record that it has `seat`, in case the system has already reset its
/// thread-locals. No other live thread has that seat.
#[cfg(unix)]
pub(super) fn remember(seat: &'static Seat) {
    // Where a thread-local is out of reach, the thread has no way into the seat, which only leaks.
    let _ = ASKED.try_with(|asked| asked.set(true));
    let _ = SEAT.try_with(|own| own.set(seat.into()));
}

/// Gives back this thread's cache and seat. Its later requests go straight to the depots.
pub(super) fn thread_exits() {
    if let Some(seat) = own() {
        HEAP.flush_this_cpu();
        if SEAT.try_with(|own| own.set((&NO_SEAT).into())).is_ok() {
            vacate(&mut VACANT.lock::<Threads>(), seat);
        }
    }
}

#[cfg(all(test, unix, any(umalloc_portable, not(target_os = "linux"))))]
mod tests {
    use super::*;

    /// macOS does this to a thread before it runs the destructors of keys.
    #[test]
    fn a_seat_comes_back_though_thread_locals_were_reset() {
        let thread = std::thread::spawn(|| {
            sit_down();
            let seat = own().unwrap();
            SEAT.set((&NO_SEAT).into());
            ASKED.set(false);
            seat
        });
        let seat = thread.join().unwrap();
        let first_vacant = *VACANT.lock::<Threads>();
        assert!(first_vacant.is_some_and(|vacant| ptr::eq(vacant, seat)));
    }
}
