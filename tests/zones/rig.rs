//! The heaps that every test runs on, and what tests share.

use std::sync::{Mutex, PoisonError, mpsc};
use std::thread;

use umalloc::HeapOn;
use umalloc::hosted::HostedHeap;
use umalloc::platform::Platform;

use crate::support::on_threads;
pub use crate::support::process::last_words;
pub use crate::support::zones::*;
pub use crate::support::{heap_of, pinned};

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
        tests_in!(on_pinned, $crate::rig::with_fixed::<$crate::support::pinned::Tasks, { $bytes }>; $($tests)+);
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
    on_threads(pinned::CPUS, &|cpu| {
        pinned::migrate(cpu);
        work(cpu);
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
