//! Searches in large memory, and over many ranges.

use umalloc::frames::{FrameConfig, FrameError, Request};

use crate::Rig;
use crate::support::frames::{FRAME, GIB, MIB};
use crate::support::sim::cost;

/// Where the memory starts.
const BASE: u64 = 4 * GIB;

/// The result of `request`, and its holds of the lock. A search opens the lock after a
/// fixed number of steps, so few holds mean few steps.
fn ask(rig: &Rig, request: Request) -> (Result<u64, FrameError>, usize) {
    let mut result = Err(FrameError::ZeroSize);
    let holds = cost(|| result = rig.take(request)).locks;
    (result, holds)
}

/// Checks that `request` has the `expected` result from either end, in few holds of the lock.
#[track_caller]
fn assert_quick(rig: &Rig, request: Request, count: u64, expected: Result<u64, FrameError>) {
    for request in [request, request.lasting()] {
        let (result, holds) = ask(rig, request);
        assert_eq!(result, expected, "{request:?}");
        assert!(holds <= 8, "{holds} holds for {request:?}");
        if let Ok(run) = result {
            rig.put(run, count).unwrap();
        }
    }
}

/// An allocator of 16 GiB in which, in each 2 MiB, only `count` frames from `offset` are free.
fn with_holes(offset: u64, count: u64) -> Rig {
    let rig = Rig::new(&[BASE..BASE + 16 * GIB]);
    rig.take(Request::bytes(16 * GIB)).unwrap();
    for page in (BASE..BASE + 16 * GIB - 2 * MIB).step_by(2 * MIB as usize) {
        rig.put(page + offset * FRAME, count).unwrap();
    }
    rig
}

#[test]
fn holes_that_are_too_short_are_not_visited() {
    // The second lies across the ends of blocks.
    for offset in [100, 510] {
        let (rig, five) = (with_holes(offset, 4), Request::frames(5));
        assert_quick(&rig, five, 5, Err(FrameError::NoFit));
        let hole = BASE + 9 * GIB + offset * FRAME;
        rig.put(hole + 4 * FRAME, 1).unwrap();
        // That frame is in a bucket, until a request has needed it.
        drop(rig.alloc_run(five).unwrap());
        assert_quick(&rig, five, 5, Ok(hole));
        let too_low = five.below(hole + 4 * FRAME);
        assert_quick(&rig, too_low, 5, Err(FrameError::NoFit));
    }
}

#[test]
fn holes_that_lie_askew_are_not_visited_for_a_power_of_two() {
    let (rig, eight) = (with_holes(1, 14), Request::frames(8));
    assert_quick(&rig, eight.align(8 * FRAME), 8, Err(FrameError::NoFit));
    assert_quick(&rig, eight.boundary(8 * FRAME), 8, Err(FrameError::NoFit));
}

#[test]
fn a_long_search_opens_the_lock_and_loses_no_place() {
    let (rig, request) = (with_holes(508, 8), Request::frames(6).boundary(16 * FRAME));
    assert_eq!(ask(&rig, request).0, Err(FrameError::NoFit));
    // Wherever a search may have paused, the hole there is found.
    for page in (1..300).chain(7900..8191) {
        let edge = BASE + page * 2 * MIB;
        rig.put(edge + 4 * FRAME, 2).unwrap();
        let from_the_near_end = [request, request.lasting()][usize::from(page >= 300)];
        let (result, holds) = ask(&rig, from_the_near_end);
        assert_eq!(result, Ok(edge));
        assert!(page != 299 || holds > 2);
        rig.put(edge, 4).unwrap();
    }
}

#[test]
fn thousands_of_ranges_are_searched_as_one() {
    for (gap, cause) in [(0, FrameError::NoFit), (MIB, FrameError::Impossible)] {
        let rig = Rig::empty(FrameConfig::new());
        let start = |n: u64| BASE + n * (MIB + gap);
        for n in 0..8000 {
            rig.add(&[start(n)..start(n) + MIB], &[]).unwrap();
            rig.take(Request::frames(200).at(start(n))).unwrap();
        }
        let request = Request::frames(100);
        assert_quick(&rig, request, 100, Err(FrameError::NoFit));
        assert_quick(&rig, Request::HUGE_2M, 512, Err(cause));
        rig.put(start(5000) + 156 * FRAME, 44).unwrap();
        assert_quick(&rig, request, 100, Ok(start(5000) + 156 * FRAME));
        assert_eq!(rig.used(), 8000 * 200 - 44);
    }
}

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
#[test]
fn adding_a_range_costs_about_the_same_among_thousands() {
    let rig = Rig::empty(FrameConfig::new());
    let add = |n: u64| {
        assert_eq!(
            rig.add(&[BASE + n * MIB..BASE + (n + 1) * MIB], &[]),
            Ok(256)
        )
    };
    let [few, many] = [0..100, 101..8000].map(|ranges| {
        ranges.clone().for_each(add);
        crate::support::stepper::instructions(|| add(ranges.end))
    });
    assert!(many < 2 * few, "{few} and {many}");
}
