//! Peak memory and latency, measured in a fresh process for each allocator and workload.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::RefCell;
use std::env;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use umalloc_measure::region::PAGE;
use umalloc_measure::subject::Subject;
use umalloc_measure::trial::Trial;
use umalloc_measure::workload::Workload;

use crate::contender::Contender;
use crate::resident;

/// The pairs in each of the two measurements.
const PAIRS: u64 = 200_000;

/// The longest that either measurement goes on. Only allocators with linear searches reach it.
const LIMIT: Duration = Duration::from_millis(400);

/// What the child process measures.
#[derive(clap::Args)]
pub struct Args {
    /// The workload.
    workload: Workload,
    /// The allocator.
    allocator: Contender,
}

/// One allocator's memory and latency on one workload.
#[derive(Serialize, Deserialize)]
pub struct Observation {
    /// The workload.
    pub workload: Workload,
    /// The allocator.
    pub allocator: String,
    /// The most that the process had resident, where the system says. Every page of every block
    /// is written, as a program would.
    pub peak_kib: Option<u64>,
    /// The median time of a call.
    pub median_ns: u32,
    /// The time that 99.9% of calls stay within.
    pub tail_ns: u32,
    /// The longest time.
    pub worst_ns: u32,
    /// The median time of nothing, which the three above include.
    pub clock_ns: u32,
}

/// Measures `allocator` on `workload` in a child process.
pub fn run(workload: Workload, allocator: Contender) -> Result<Observation> {
    let output = Command::new(env::current_exe()?)
        .args(["observe", &workload.to_string(), &allocator.to_string()])
        .stderr(Stdio::inherit())
        .output()
        .context("cannot start a child process")?;
    let status = output.status;
    ensure!(
        status.success(),
        "{allocator} failed on {workload} ({status})"
    );
    Ok(serde_json::from_slice(&output.stdout)?)
}

/// Measures memory, then latency on the warm heap, and prints an [`Observation`].
pub fn child(args: &Args) -> Result<()> {
    let (workload, allocator) = (args.workload, args.allocator);
    let inner = allocator.entry()?.allocator;
    INNER.get_or_init(|| inner);
    let mut trial = Trial::new(workload.team::<Observed>());
    repeat(&mut trial);
    let peak_kib = resident::peak_kib();

    TIMING.store(true, Ordering::Relaxed);
    repeat(&mut trial);
    TIMING.store(false, Ordering::Relaxed);
    drop(trial);
    drop(OWN_TIMES.take());
    let mut times = ALL_TIMES.lock().expect("no thread panics");
    times.sort_unstable();
    let mut clock: Vec<_> = (0..1001).map(|_| timed(|| ()).1).collect();
    clock.sort_unstable();

    let observation = Observation {
        workload,
        allocator: allocator.to_string(),
        peak_kib,
        median_ns: times[times.len() / 2],
        tail_ns: times[times.len() * 999 / 1000],
        worst_ns: times[times.len() - 1],
        clock_ns: clock[clock.len() / 2],
    };
    println!("{}", serde_json::to_string(&observation)?);
    Ok(())
}

/// Runs about [`PAIRS`] pairs, or until [`LIMIT`].
fn repeat(trial: &mut Trial) {
    let (start, steps) = (Instant::now(), PAIRS.div_ceil(trial.pairs()));
    let slice = steps.div_ceil(8);
    for _ in 0..steps.div_ceil(slice) {
        trial.time(slice);
        if start.elapsed() > LIMIT {
            break;
        }
    }
}

/// The allocator under observation.
static INNER: OnceLock<&(dyn GlobalAlloc + Sync)> = OnceLock::new();

/// Whether calls are timed, or else their blocks written. Relaxed: it changes only between slices,
/// and the channels that start and end those order it.
static TIMING: AtomicBool = AtomicBool::new(false);

/// The times from threads that have ended.
static ALL_TIMES: Mutex<Vec<u32>> = Mutex::new(Vec::new());

/// One thread's times, which join [`ALL_TIMES`] on drop.
#[derive(Default)]
struct Times(Vec<u32>);

impl Drop for Times {
    fn drop(&mut self) {
        (ALL_TIMES.lock().expect("no thread panics")).append(&mut self.0);
    }
}

thread_local! {
    /// This thread's times.
    static OWN_TIMES: RefCell<Times> = RefCell::default();
}

/// The result of `call`, and the nanoseconds that it took.
fn timed<T>(call: impl FnOnce() -> T) -> (T, u32) {
    let start = Instant::now();
    let result = call();
    (
        result,
        start.elapsed().as_nanos().try_into().unwrap_or(u32::MAX),
    )
}

/// Passes requests to [`INNER`], and either times them or writes every page of their blocks.
struct Observed;

impl Observed {
    /// Makes a call.
    ///
    /// # Safety
    /// `call` gives null, or a block of at least `size` bytes.
    unsafe fn observe(size: usize, call: impl FnOnce(&dyn GlobalAlloc) -> *mut u8) -> *mut u8 {
        let inner = *INNER.get().expect("the child sets it first");
        if TIMING.load(Ordering::Relaxed) {
            let (block, time) = timed(|| call(inner));
            OWN_TIMES.with_borrow_mut(|times| times.0.push(time));
            return block;
        }
        let block = call(inner);
        if !block.is_null() {
            for offset in (0..size).step_by(PAGE).chain(size.checked_sub(1)) {
                // SAFETY: the offset is inside the block. No workload reads its blocks.
                unsafe { block.add(offset).write_volatile(1) };
            }
        }
        block
    }
}

// SAFETY: the inner allocator does the work. Contents do not survive `realloc`, but this type is
// private, and only workloads, which never read a block, use it.
unsafe impl GlobalAlloc for Observed {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the same contract.
        unsafe { Self::observe(layout.size(), |inner| inner.alloc(layout)) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the same contract, and a size of 0 writes nothing.
        unsafe {
            Self::observe(0, |inner| {
                inner.dealloc(block, layout);
                block
            })
        };
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the same contract.
        unsafe { Self::observe(size, |inner| inner.realloc(block, layout, size)) }
    }
}

impl Subject for Observed {
    fn allocator() -> &'static (impl GlobalAlloc + Sync) {
        &Self
    }
}
