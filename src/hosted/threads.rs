//! The hosted platform: a port for each thread.

use core::cell::Cell;
use core::ptr;
use std::io::Write;
use std::time::Duration;

use super::{HEAP, os};
use crate::extent::PAGE;
use crate::platform::guard::Access;
use crate::platform::guard::{Port, PortState, Ports};
use crate::platform::lock::Lock;
use crate::platform::sync::{AtomicPtr, Ordering, compiler_fence};
use crate::platform::{Fault, Guard, Platform};

/// A port that one thread has at a time. Seats are never freed, so that other threads can visit
/// one even if its thread ends without notice.
#[repr(C, align(128))]
struct Seat {
    /// The port; first, so that a pointer to the seat is one to the port.
    port: Port,
    /// The seat made before this one.
    older: Option<&'static Seat>,
    /// The next vacant seat. Relaxed: it is used under the lock of [`VACANT`].
    next_vacant: AtomicPtr<Seat>,
}

impl Seat {
    /// A seat with a closed port.
    const fn new(older: Option<&'static Seat>) -> Self {
        Self {
            port: Port::new(),
            older,
            next_vacant: AtomicPtr::new(ptr::null_mut()),
        }
    }
}

/// The seat of every thread that has none. Its port never opens, so each hit misses.
static NO_SEAT: Seat = Seat::new(None);
/// The newest seat.
static NEWEST: AtomicPtr<Seat> = AtomicPtr::new(ptr::null_mut());
/// The first seat that no thread has.
static VACANT: Lock<Option<&'static Seat>> = Lock::new(None);

std::thread_local! {
    /// This thread's seat.
    static SEAT: Cell<&'static Seat> = const { Cell::new(&NO_SEAT) };
    /// This thread has tried for a seat, and will not again: it has one, or is ending.
    static ASKED: Cell<bool> = const { Cell::new(false) };
}

/// This thread's seat.
#[inline(always)]
fn seat() -> &'static Seat {
    SEAT.try_with(Cell::get).unwrap_or(&NO_SEAT)
}

/// Adds `seat` to the `vacant` ones.
fn vacate(vacant: &mut Option<&'static Seat>, seat: &'static Seat) {
    let next = vacant.replace(seat).map_or(ptr::null(), ptr::from_ref);
    seat.next_vacant.store(next.cast_mut(), Ordering::Relaxed);
}

/// Takes a vacant seat, making a page of them if there is none.
fn take_seat() -> Option<&'static Seat> {
    loop {
        {
            let mut vacant = VACANT.lock::<Threads>();
            if let Some(seat) = *vacant {
                // SAFETY: seats live for ever.
                *vacant = unsafe { seat.next_vacant.load(Ordering::Relaxed).as_ref() };
                return Some(seat);
            }
        }
        let page = os::map(PAGE)?.cast::<Seat>();
        let mut vacant = VACANT.lock::<Threads>();
        for index in 0..PAGE / size_of::<Seat>() {
            // SAFETY: the page is fresh, aligned and never unmapped. Relaxed: the lock orders writers.
            let seat = unsafe {
                page.add(index)
                    .write(Seat::new(NEWEST.load(Ordering::Relaxed).as_ref()));
                page.add(index).as_ref()
            };
            // Release: publishes the seat to `Access::all`.
            NEWEST.store(ptr::from_ref(seat).cast_mut(), Ordering::Release);
            vacate(&mut vacant, seat);
        }
    }
}

/// Gives this thread a seat, the first time that it asks.
#[cold]
fn sit_down() {
    // Registering the exit call may allocate, which must find that the thread has asked.
    if ASKED.try_with(|asked| asked.replace(true)) == Ok(false)
        && os::at_thread_exit()
        && let Some(seat) = take_seat()
        && SEAT.try_with(|own| own.set(seat)).is_err()
    {
        vacate(&mut VACANT.lock::<Threads>(), seat);
    }
}

/// Gives back this thread's cache and seat. Its later requests go straight to the depots.
pub(super) fn thread_exits() {
    let seat = seat();
    if !ptr::eq(seat, &NO_SEAT) {
        HEAP.flush_this_cpu();
        if SEAT.try_with(|own| own.set(&NO_SEAT)).is_ok() {
            vacate(&mut VACANT.lock::<Threads>(), seat);
        }
    }
}

/// The platform of [`HostedHeap`](super::HostedHeap), which is the only heap that it works for.
#[derive(Debug)]
#[non_exhaustive]
pub struct Threads;

// SAFETY: its guard makes its own arrangements, targets with `std` have compare-and-swap, and
// nothing unwinds or allocates.
unsafe impl Platform for Threads {
    type Guard = Seated;
    type Interrupts = ();

    #[inline]
    unsafe fn mask_interrupts() {}

    #[inline]
    unsafe fn restore_interrupts((): ()) {}

    fn task() -> Option<usize> {
        ASKED.try_with(|asked| ptr::from_ref(asked).addr()).ok()
    }

    fn relax() {
        std::thread::yield_now();
    }

    fn wait() -> bool {
        std::thread::sleep(Duration::from_millis(1));
        true
    }

    fn fatal(fault: &Fault) -> ! {
        // The process is about to abort, so a failed write changes nothing.
        let _ = writeln!(std::io::stderr(), "{fault}");
        std::process::abort()
    }
}

/// The pinned guard for threads: a thread is a CPU that nothing else runs on.
#[derive(Debug)]
pub struct Seated;

impl Guard for Seated {}

// SAFETY: only a seat's thread enters its port, and never twice, as nothing interrupts it to
// allocate. Another thread closes the port and makes every thread run a full barrier. After that,
// either the owner's `busy` is seen, or the owner's next load of `open` sees zero; the owner needs
// only to keep that store and load in order. The release store of `busy` publishes its work.
// Seats are the hosted heap's, so any other heap with this guard finds none and has no caches.
unsafe impl Access for Seated {
    const PINS: bool = false;

    #[inline(always)]
    fn find<P: Platform>(ports: &Ports) -> Option<&Port> {
        ptr::addr_eq(ports, HEAP.domain().ports).then(|| &seat().port)
    }

    fn attach<P: Platform>(ports: &Ports) -> Option<&Port> {
        let is_seated = |port: &&Port| !ptr::eq(*port, &NO_SEAT.port);
        Some(Self::find::<P>(ports)?).filter(is_seated).or_else(|| {
            sit_down();
            Self::find::<P>(ports).filter(is_seated)
        })
    }

    #[inline(always)]
    fn try_enter<P: Platform>(port: &Port) -> bool {
        port.busy.store(true, Ordering::Relaxed);
        compiler_fence(Ordering::SeqCst);
        true
    }

    #[inline(always)]
    unsafe fn leave(port: &Port) {
        port.busy.store(false, Ordering::Release);
    }

    fn try_seize<P: Platform>(port: &Port, state: &mut PortState) -> bool {
        if !state.quiet {
            port.close(state);
            state.quiet = os::barrier_on_all_threads() && !port.busy.load(Ordering::Acquire);
        }
        state.quiet
    }

    fn can_seize() -> bool {
        os::has_barrier()
    }

    fn all(ports: &Ports) -> impl Iterator<Item = &Port> {
        // SAFETY: seats live for ever. Acquire: pairs with `take_seat`.
        let newest = unsafe { NEWEST.load(Ordering::Acquire).as_ref() };
        let newest = newest.filter(|_| ptr::addr_eq(ports, HEAP.domain().ports));
        core::iter::successors(newest, |seat| seat.older).map(|seat| &seat.port)
    }
}
