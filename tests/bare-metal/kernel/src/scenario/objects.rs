//! Counted, deferred and per-CPU values, which tasks and timer handlers share.

use core::fmt::Debug;
use core::hint::black_box;
use core::sync::atomic::{AtomicBool, Ordering};

use spin::Once;
use spin::mutex::SpinMutex;
use umalloc::{
    AllocFlags, ArcZone, Count, PerCpuZone, SmrCell, SmrZone, ZoneArc, ZoneWeak, unsize,
};

use super::counter::Counter;
use super::worker::Worker;
use crate::heap::{HEAP, Heap};
use crate::{arch, smp};

/// How zones reach the heap.
type H = &'static Heap;

/// Things that have been made, and those that have been dropped.
static MADE: Counter = Counter::new();
/// See [`MADE`].
static DROPPED: Counter = Counter::new();

/// Words that agree, until they are dropped.
#[derive(Debug)]
struct Words([usize; 3]);

impl Words {
    /// Words that no others equal.
    fn new() -> Self {
        Self([MADE.add(1); 3])
    }

    /// Their value. Panics if they have been dropped or overwritten.
    fn check(&self) -> usize {
        let [first, second, third] = black_box(self).0;
        assert!(first == second && first == third, "a value died in use");
        first
    }
}

impl Drop for Words {
    fn drop(&mut self) {
        self.check();
        self.0[0] += 1;
        black_box(self);
        DROPPED.add(1);
    }
}

/// A counted value that knows itself.
#[derive(Debug)]
struct Process {
    /// Its contents.
    words: Words,
    /// Itself.
    me: ZoneWeak<'static, Process, H>,
}

/// The counted values.
static PROCESSES: ArcZone<Process, H> = ArcZone::new(&HEAP, "process");
/// Where tasks leave them for each other.
static SHELF: SpinMutex<Option<ZoneArc<Process, H>>> = SpinMutex::new(None);

/// The deferred values.
static ROUTES: SmrZone<Words, H> = SmrZone::new(&HEAP, "route");
/// The one that everybody reads and replaces.
static ROUTE: SmrCell<Words, H> = SmrCell::new(&ROUTES);

/// The per-CPU counters, for as many CPUs as the machine has.
static COUNTERS: Once<PerCpuZone<Count, H>> = Once::new();
/// The one that everybody adds to.
static EVENTS: Once<umalloc::Counter<H>> = Once::new();
/// What has been added to it.
static ADDED: Counter = Counter::new();

/// Whether handlers take part. Relaxed: meetings and a cross-call order it.
static ACTIVE: AtomicBool = AtomicBool::new(false);
/// Times that they have.
static HANDLED: Counter = Counter::new();

/// Sets the zones up, so that their records are in the heap's opening accounts.
pub fn prepare(cpus: usize) {
    drop(PROCESSES.alloc_cyclic(new_process, AllocFlags::empty()));
    drop(ROUTES.alloc(Words::new()));
    let counters = PerCpuZone::create(&HEAP, "counter", cpus).expect("a per-CPU zone");
    let counters = COUNTERS.call_once(|| counters);
    EVENTS.call_once(|| umalloc::Counter::new(counters).expect("a counter"));
}

/// The timer handler's part: all three kinds of step, on top of whichever the task was taking.
pub fn on_tick() {
    if ACTIVE.load(Ordering::Relaxed) {
        share_a_process();
        read_and_replace_the_route();
        count_an_event();
        HANDLED.add(1);
    }
}

/// Repeats `step` on every task until plenty of handlers have run, then checks that nothing is left.
fn among_handlers(worker: &mut Worker, step: fn()) {
    /// How many handlers are plenty.
    const PLENTY: usize = 100;

    let before = HANDLED.get();
    worker.one_does(|| ACTIVE.store(true, Ordering::Relaxed));
    (0..100).for_each(|_| step());
    while HANDLED.get() - before < PLENTY {
        step();
    }
    worker.one_does(|| {
        ACTIVE.store(false, Ordering::Relaxed);
        // Interrupts do not nest, so a CPU that answers has left any handler that it was in.
        smp::call_others(&|| {});
        let last = SHELF.lock().take();
        drop(last);
        ROUTE.replace(None);
        assert_eq!(ROUTES.collect(), 0);
        assert_eq!((PROCESSES.stats().used, ROUTES.stats().used), (0, 0));
        assert_eq!(
            (DROPPED.get(), EVENTS.wait().sum()),
            (MADE.get(), ADDED.get())
        );
    });
}

/// The value for the item that `me` points to.
fn new_process(me: &ZoneWeak<'static, Process, H>) -> Process {
    Process {
        words: Words::new(),
        me: me.clone(),
    }
}

/// Makes a process, and trades it for one that another CPU may be dropping just now.
fn share_a_process() {
    // A handler must expect to be refused.
    let Ok(own) = PROCESSES.alloc_cyclic(new_process, AllocFlags::empty()) else {
        return;
    };
    let other = arch::without_interrupts(|| SHELF.lock().replace(own.clone()));
    if let Some(other) = other {
        let weak = other.me.clone();
        assert!(
            weak.upgrade()
                .is_some_and(|again| ZoneArc::ptr_eq(&again, &other))
        );
        drop(unsize!(other => dyn Debug));
        if let Some(survivor) = weak.upgrade() {
            survivor.words.check();
        }
    }
    own.words.check();
}

/// Replaces the route, and checks that the old one lasts as long as the section.
fn read_and_replace_the_route() {
    let guard = ROUTES.enter();
    let seen = ROUTE.load(&guard).map(|route| (route, route.check()));
    // A reader that is preempted holds everything back, so memory may run out.
    if let Ok(route) = ROUTES.alloc(Words::new()) {
        ROUTE.replace(route);
    }
    if let Some((route, before)) = seen {
        if before.is_multiple_of(16) {
            ROUTES.collect();
        }
        assert_eq!(route.check(), before, "an item was reused under its reader");
    }
}

/// Adds to the shared counter, by way of one that comes and goes.
fn count_an_event() {
    if let Ok(own) = umalloc::Counter::new(COUNTERS.wait()) {
        own.add(3);
        own.sub(1);
        EVENTS.wait().add(own.sum());
        ADDED.add(2);
    }
}

/// Counted pointers, strong and weak.
pub fn counted(worker: &mut Worker) {
    among_handlers(worker, share_a_process);
}

/// Readers and writers of one cell.
pub fn deferred(worker: &mut Worker) {
    among_handlers(worker, read_and_replace_the_route);
}

/// Counters. Then each CPU shows that its own part is the one that it changes.
pub fn per_cpu(worker: &mut Worker) {
    among_handlers(worker, count_an_event);
    worker.one_does(|| {
        let numbers = umalloc::Counter::new(COUNTERS.wait()).expect("a counter");
        smp::call_all(&|| numbers.add(arch::cpu_number() + 1));
        assert!(
            numbers
                .iter()
                .map(Count::get)
                .eq(1..=crate::machine().cpus.len())
        );
    });
}
