//! Threads that use every shared part of a heap at once.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use fastrand::Rng;
use umalloc::hosted::HostedHeap;
use umalloc::platform::{Platform, Portable};
use umalloc::source::Source;
use umalloc::{HeapOn, Reclaim, TypedZone, ZoneConfig};

use super::take_the_hosted_heap;
use crate::support::{Block, Lender, any_size, assert_all_comes_back, layout};
use crate::support::{on_threads, sim};

/// Has a thread for each of `cpus` trade blocks of every route, among reclaims, reports and zones that
/// come and go. Returns how many requests were refused.
pub fn churn<P: Platform, S: Source, const N: usize>(
    heap: &HeapOn<P, S, N>,
    cpus: &[Option<usize>],
) -> usize {
    let shelves: [Mutex<Option<Block>>; 64] = [const { Mutex::new(None) }; 64];
    let shared = TypedZone::with_config(heap, ZoneConfig::of::<usize>("shared").limit(1000));
    let refusals = AtomicUsize::new(0);
    let note = |is_served: bool| refusals.fetch_add((!is_served).into(), Ordering::Relaxed);
    on_threads(cpus.len(), &|number| {
        sim::become_cpu(cpus[number]);
        let (mut rng, mut boxes) = (Rng::with_seed(number as u64), Vec::new());
        for round in 0..3000 {
            let align = if round % 7 == 0 { 1 << rng.u8(..14) } else { 8 };
            let block = Block::marked(heap, layout(any_size(&mut rng, 16), align), round as u8);
            note(block.is_some());
            let shelf = &shelves[rng.usize(..shelves.len())];
            let traded = std::mem::replace(&mut *shelf.lock().unwrap(), block);
            match traded {
                Some(mut block) if round % 4 == 0 => {
                    note(block.resize(heap, any_size(&mut rng, 16)));
                    // SAFETY: every block on a shelf is this heap's, and the taker's alone.
                    unsafe { heap.free(block.into_raw()) };
                }
                other => other.into_iter().for_each(|block| block.free(heap)),
            }
            boxes.extend(shared.alloc(number).inspect_err(|_| _ = note(false)));
            if boxes.len() == 100 {
                assert!(boxes.drain(..).all(|value| *value == number));
            }
            match rng.u32(..200) {
                0 => heap.reclaim(Reclaim::DrainCpu),
                1 => heap.tick(),
                2 => _ = heap.totals(),
                3 => heap.flush_this_cpu(),
                4..10 => {
                    let own = TypedZone::new(heap, "own");
                    note(own.alloc([round; 9]).is_ok());
                    own.destroy().unwrap();
                }
                10..14 => thread::yield_now(),
                _ => {}
            }
        }
    });
    let blocks = shelves.map(|shelf| shelf.into_inner().unwrap());
    blocks.into_iter().flatten().for_each(|it| it.free(heap));
    shared.destroy().unwrap();
    refusals.into_inner()
}

#[test]
fn threads_share_hinted_caches() {
    let lender = Lender::new(usize::MAX);
    let heap = HeapOn::<Portable, &dyn Source, 2>::with_source(&lender);
    assert_eq!(churn(&heap, &[None; 4]), 0);
    assert_all_comes_back(&heap);
}

#[test]
fn threads_come_and_go_on_the_hosted_heap() {
    let (_turn, heap) = (take_the_hosted_heap(), HostedHeap::new());
    (0..2).for_each(|_| assert_eq!(churn(&*heap, &[None; 4]), 0));
    assert_all_comes_back(&*heap);
}
