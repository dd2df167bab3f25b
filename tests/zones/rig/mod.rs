//! The heaps that every test runs on, and what tests share.

#[path = "../../common/child.rs"]
mod child;
mod held;
mod ledger;
pub mod pinned;

use std::alloc::{GlobalAlloc, Layout};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, PoisonError, mpsc};
use std::thread;

pub use held::{Held, PLAIN, refusal, take, take_all, try_take};
pub use ledger::Ledger;
use umalloc::hosted::HostedHeap;
use umalloc::platform::Platform;
use umalloc::{HeapOn, HeapRef, Reclaim, Totals, ZoneStats};

/// A heap of `bytes` that lives for ever.
pub fn heap_of<P: Platform>(bytes: usize) -> &'static HeapOn<P> {
    let heap = Box::leak(Box::new(HeapOn::new()));
    heap.add_memory(vec![0_u8; bytes].leak()).unwrap();
    heap
}

/// What tests ask of a heap, whatever its type.
pub trait Facts: GlobalAlloc + Sync {
    /// See [`HeapOn::reclaim`].
    fn reclaim(&self, level: Reclaim);
    /// See [`HeapOn::totals`].
    fn totals(&self) -> Totals;
    /// Panics unless [`HeapOn::check`] passes.
    fn assert_consistent(&self);
    /// See [`HeapOn::contains`].
    fn has(&self, item: *const u8) -> bool;
    /// The row of the zone called `name` in [`HeapOn::zones`].
    fn row(&self, name: &str) -> Option<ZoneStats>;
    /// See [`HeapOn::zone_table`].
    fn table(&self) -> String;

    /// The bytes that are not free after a full reclaim, in a heap that is consistent.
    fn taken(&self) -> usize {
        self.assert_consistent();
        self.reclaim(Reclaim::DrainCpu);
        self.totals().total - self.totals().free
    }

    /// Allocates and frees a block of `size`, and says whether that worked.
    fn serves(&self, size: usize) -> bool {
        let layout = Layout::from_size_align(size.max(1), 8).unwrap();
        // SAFETY: the layout is not empty, and the block is freed with it.
        unsafe {
            let block = std::ptr::NonNull::new(self.alloc(layout));
            block.map(|block| self.dealloc(block.as_ptr(), layout))
        }
        .is_some()
    }
}

impl<P: Platform, S: umalloc::source::Source, const N: usize> Facts for HeapOn<P, S, N> {
    fn reclaim(&self, level: Reclaim) {
        self.reclaim(level);
    }

    fn totals(&self) -> Totals {
        self.totals()
    }

    fn assert_consistent(&self) {
        self.check().unwrap();
    }

    fn has(&self, item: *const u8) -> bool {
        self.contains(item)
    }

    fn row(&self, name: &str) -> Option<ZoneStats> {
        self.zones().find(|zone| zone.name == name)
    }

    fn table(&self) -> String {
        self.zone_table().to_string()
    }
}

/// A handle on a heap under test.
pub trait Rig: HeapRef + 'static {
    /// The heap.
    fn facts(self) -> &'static dyn Facts;
}

impl<P: Platform> Rig for &'static HeapOn<P> {
    fn facts(self) -> &'static dyn Facts {
        self
    }
}

impl Rig for HostedHeap {
    fn facts(self) -> &'static dyn Facts {
        static HEAP: HostedHeap = HostedHeap::new();
        &*HEAP
    }
}

/// Runs `test` on a new heap of `BYTES`.
pub fn with_fixed<P: Platform, const BYTES: usize>(test: fn(&'static HeapOn<P>)) {
    test(heap_of(BYTES));
}

/// Runs `test` with the process's hosted heap to itself.
pub fn with_hosted(test: fn(HostedHeap)) {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    // The thread's cache goes back when it ends, which must be within the turn.
    let outcome = thread::spawn(move || test(HostedHeap::new())).join();
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
}

/// Makes a module of tests, each of which passes its function to `$run`.
///
/// Those after `without_debug` count on freed items being used again at once, or on their spacing.
macro_rules! tests_in {
    ($module:ident, $run:expr; $($test:ident),* $(; without_debug: $($plain:ident),+)? $(,)?) => {
        mod $module {
            $(#[test]
            fn $test() {
                $run(super::$test);
            })*
            $($(#[test]
            #[cfg_attr(feature = "debug", ignore = "items are framed and quarantined")]
            fn $plain() {
                $run(super::$plain);
            })+)?
        }
    };
}

/// Makes tests of each function: on `Heap` and the pinned platform, with `bytes` of memory.
macro_rules! on_fixed_heaps {
    ($bytes:expr; $($tests:tt)+) => {
        tests_in!(on_heap, $crate::rig::with_fixed::<umalloc::platform::Portable, { $bytes }>; $($tests)+);
        tests_in!(on_pinned, $crate::rig::with_fixed::<$crate::rig::pinned::Tasks, { $bytes }>; $($tests)+);
    };
}

/// Makes tests of each function: on `Heap`, the pinned platform and `HostedHeap`.
macro_rules! on_every_heap {
    ($($tests:tt)+) => {
        on_fixed_heaps!(16 << 20; $($tests)+);
        tests_in!(on_hosted, $crate::rig::with_hosted; $($tests)+);
    };
}

/// Runs `work` on one thread for each CPU, with the CPU's number, until all have ended.
pub fn on_all_cpus(work: &(dyn Fn(usize) + Sync)) {
    thread::scope(|scope| {
        let spawn = |cpu| {
            scope.spawn(move || {
                pinned::migrate(cpu);
                work(cpu);
            })
        };
        let threads: Vec<_> = (0..pinned::CPUS).map(spawn).collect();
        // Unlike the scope's end, joining waits for thread-local destructors.
        threads.into_iter().for_each(|cpu| cpu.join().unwrap());
    });
}

/// Runs `there` on another CPU, and then `here`, while that CPU idles with its cache.
pub fn beside_idle_cpu(there: impl FnOnce() + Send, here: impl FnOnce()) {
    let (to_here, from_there) = mpsc::channel();
    let (to_there, from_here) = mpsc::channel::<()>();
    thread::scope(|scope| {
        let other = scope.spawn(move || {
            pinned::migrate(1);
            there();
            to_here.send(()).unwrap();
            from_here.recv().unwrap_err();
        });
        from_there.recv().unwrap();
        here();
        drop(to_there);
        other.join().unwrap();
    });
}

/// Runs `work` in a copy of this test in a child process, which must die, and returns what it said.
pub fn last_words(work: impl FnOnce()) -> String {
    let Some(mut child) = child::child() else {
        work();
        std::process::exit(0);
    };
    let child = child.env("RUST_BACKTRACE", "0").output().unwrap();
    // 101 is a test that failed by unwinding.
    assert!(!matches!(child.status.code(), Some(0 | 101)), "{child:?}");
    String::from_utf8_lossy(&child.stderr).into_owned()
}

/// A count of events. Relaxed: it orders nothing.
#[derive(Debug, Default)]
pub struct Count(AtomicUsize);

impl Count {
    /// None yet.
    pub const fn new() -> Self {
        Self(AtomicUsize::new(0))
    }

    /// Counts one.
    pub fn bump(&self) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }

    /// The count.
    pub fn get(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }
}

/// Counts its drop.
#[derive(Debug)]
pub struct Tracked<'a>(pub &'a Count);

impl Drop for Tracked<'_> {
    fn drop(&mut self) {
        self.0.bump();
    }
}
