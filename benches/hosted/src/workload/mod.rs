//! The workloads. Sizes are run-time values, random numbers are drawn beforehand, and the first
//! byte of each block is written.

mod churn;
mod grow;
mod handoff;
mod sockets;

use std::fmt;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use self::churn::{Churn, Server};
use self::grow::Grow;
pub use self::sockets::{Pair, SOCKET_SIZES, Sockets};
use crate::subject::Subject;

/// One thread's part in a workload.
pub trait Worker: Send {
    /// Does `steps` steps. The workers of one workload are all asked for the same number.
    fn run(&mut self, steps: u64);

    /// The blocks that one step allocates or reallocates.
    fn pairs(&self) -> u64;

    /// The steps that it takes to reach a steady state, in which it touches few new pages.
    fn settling_steps(&self) -> u64 {
        0
    }
}

/// The workers of one workload, each of which wants a thread.
pub type Team = Vec<Box<dyn Worker>>;

/// A team of `threads` workers. `make` is given each one's number.
pub fn team<W: Worker + 'static>(threads: u64, make: impl Fn(u64) -> W) -> Team {
    (0..threads).map(|n| Box::new(make(n)) as _).collect()
}

/// A pattern of requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Workload {
    /// Allocate and free 64 bytes.
    Pair,
    /// Open and close a socket of three objects.
    Sock1,
    /// Open 10 sockets, then close them.
    Sock10,
    /// Open 100 sockets, then close them.
    Sock100,
    /// Open 1,000 sockets, then close them.
    Sock1000,
    /// Replace one of 4,096 blocks of up to 1 KiB at random.
    Churn1k,
    /// Replace one of 4,096 blocks of up to 32 KiB at random.
    Churn32k,
    /// Double 16 vectors in turn from 16 bytes to 64 KiB.
    Grow,
    /// sock100 on two threads.
    #[value(name = "2x-sock100")]
    #[serde(rename = "2x-sock100")]
    TwoSock100,
    /// churn1k on two threads.
    #[value(name = "2x-churn1k")]
    #[serde(rename = "2x-churn1k")]
    TwoChurn1k,
    /// One thread allocates 256-byte blocks and another frees them.
    Handoff,
    /// Two lines of short-lived threads, each of which inherits its blocks from the last.
    Server,
}

impl Workload {
    /// Whether it is one of the eleven that the geometric means are taken over.
    pub fn is_standard(self) -> bool {
        self != Self::Server
    }

    /// The workers that run it on `S`.
    pub fn team<S: Subject>(self) -> Team {
        let sockets = |threads, depth| team(threads, |_| Sockets::<S>::new(depth));
        let churn = |threads, largest| team(threads, |seed| Churn::<S>::new(seed, largest));
        match self {
            Self::Pair => team(1, |_| Pair::<S>::new(&[64])),
            Self::Sock1 => sockets(1, 1),
            Self::Sock10 => sockets(1, 10),
            Self::Sock100 => sockets(1, 100),
            Self::Sock1000 => sockets(1, 1000),
            Self::Churn1k => churn(1, 1 << 10),
            Self::Churn32k => churn(1, 32 << 10),
            Self::Grow => team(1, |_| Grow::<S>::new()),
            Self::TwoSock100 => sockets(2, 100),
            Self::TwoChurn1k => churn(2, 1 << 10),
            Self::Handoff => handoff::team::<S>(),
            Self::Server => team(2, Server::<S>::new),
        }
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

/// Room for `count` values that shares no cache line with the vector allocated after it.
pub fn padded<T>(count: usize) -> Vec<T> {
    Vec::with_capacity(count + 128usize.div_ceil(size_of::<T>()))
}

#[cfg(test)]
mod tests {
    use std::alloc::{GlobalAlloc, Layout, System};
    use std::collections::BTreeMap;
    use std::sync::Mutex;

    use super::*;

    /// Checks each free against its allocation, and counts requests.
    struct Ledger(Mutex<(BTreeMap<usize, Layout>, u64)>);

    // SAFETY: the system allocator does the work.
    unsafe impl GlobalAlloc for Ledger {
        unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
            // SAFETY: the same contract.
            let block = unsafe { System.alloc(layout) };
            let (live, requests) = &mut *self.0.lock().unwrap();
            live.insert(block.addr(), layout);
            *requests += 1;
            block
        }

        unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
            assert_eq!(self.0.lock().unwrap().0.remove(&block.addr()), Some(layout));
            // SAFETY: the same contract.
            unsafe { System.dealloc(block, layout) }
        }
    }

    static LEDGER: Ledger = Ledger(Mutex::new((BTreeMap::new(), 0)));

    impl Subject for Ledger {
        fn allocator() -> &'static (impl GlobalAlloc + Sync) {
            &LEDGER
        }
    }

    #[test]
    fn workloads_do_the_work_they_report_and_free_it_all() {
        let requests = || LEDGER.0.lock().unwrap().1;
        for workload in Workload::value_variants() {
            let mut team = workload.team::<Ledger>();
            team.iter_mut().for_each(|worker| worker.run(1));
            let before = requests();
            team.iter_mut().for_each(|worker| worker.run(2));
            let reported: u64 = team.iter().map(|worker| 2 * worker.pairs()).sum();
            assert_eq!(requests() - before, reported, "{workload}");
            drop(team);
            assert!(LEDGER.0.lock().unwrap().0.is_empty(), "{workload} leaks");
        }
    }
}
