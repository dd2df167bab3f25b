//! Threads that use every shared part of a heap at once. ThreadSanitizer runs these too.

use std::alloc::Layout;
use std::sync::Mutex;
use std::thread;

use umalloc::platform::{Platform, Portable};
use umalloc::source::Source;
use umalloc::{HeapOn, Reclaim, TypedZone, ZoneConfig};

use crate::support::{Block, Lender, assert_all_comes_back};

/// Threads at a time.
const THREADS: u64 = 4;

/// Trades blocks of every route between threads, among reclaims, reports and zones that come and go.
fn churn<P: Platform, S: Source, const CPUS: usize>(heap: &HeapOn<P, S, CPUS>) {
    let shelves: [Mutex<Option<Block>>; 64] = [const { Mutex::new(None) }; 64];
    let shared = TypedZone::with_config(heap, ZoneConfig::of::<u64>("shared").limit(1000));
    let work = |seed: u64| {
        let (mut random, mut boxes) = (fastrand::Rng::with_seed(seed), Vec::new());
        for round in 0..1500_u64 {
            let size = random.usize(1..32 << (round % 12));
            let layout = Layout::from_size_align(size.min(300 << (round % 9)), 8).unwrap();
            let block = Block::marked(heap, layout, round as u8);
            let shelf = &shelves[random.usize(..shelves.len())];
            let traded = shelf.lock().unwrap().replace(block.unwrap());
            match traded {
                Some(mut block) if round % 4 == 0 => {
                    assert!(block.resize(heap, size));
                    // SAFETY: every block on a shelf is this heap's, and the taker's alone.
                    unsafe { heap.free(block.into_raw()) };
                }
                other => other.into_iter().for_each(|block| block.free(heap)),
            }
            boxes.push(shared.alloc(seed).unwrap());
            if boxes.len() == 100 {
                assert!(boxes.drain(..).all(|value| *value == seed));
            }
            match random.u32(..200) {
                0 => heap.reclaim(Reclaim::DrainCpu),
                1 => heap.tick(),
                2 => assert!(heap.totals().total > 0),
                3 => heap.flush_this_cpu(),
                4..10 => {
                    let own = TypedZone::new(heap, "own");
                    assert_eq!(*own.alloc([round; 9]).unwrap(), [round; 9]);
                    own.destroy().unwrap();
                }
                _ => {}
            }
        }
    };
    for generation in 0..2 {
        thread::scope(|scope| {
            let start = |number| scope.spawn(move || work(generation * THREADS + number));
            let threads: Vec<_> = (0..THREADS).map(start).collect();
            // Joining also waits for thread-local destructors, which a scope does not.
            threads
                .into_iter()
                .for_each(|thread| thread.join().unwrap());
        });
    }
    let blocks = shelves
        .into_iter()
        .filter_map(|shelf| shelf.into_inner().unwrap());
    blocks.for_each(|block| block.free(heap));
    shared.destroy().unwrap();
    assert_all_comes_back(heap);
}

#[test]
fn threads_share_hinted_caches() {
    churn(&HeapOn::<Portable, _, 2>::with_source(Lender::new(
        usize::MAX,
    )));
}

#[cfg(feature = "std")]
#[test]
fn threads_come_and_go_on_the_hosted_heap() {
    churn(&*umalloc::hosted::HostedHeap::new());
}
