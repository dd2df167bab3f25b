//! The figures of [`Memory`](umalloc::Memory).

use umalloc::AllocFlags;
use umalloc::frames::Request;

use super::Machine;
use crate::support::frames::MIB;
use crate::support::{empty, fill, layout};

#[test]
fn nearly_all_is_available_once_all_is_freed() {
    let machine = Machine::new(16 * MIB);
    let fresh = machine.stats();
    assert!(fresh.total > 15 << 20 && fresh.heap_used == 0 && fresh.largest_refused == 0);
    assert_eq!([fresh.available, fresh.least_available], [fresh.total; 2]);
    let mut blocks = fill(&*machine, layout(60, 4));
    let full = machine.stats();
    assert!(full.available < 16 << 10 && full.heap_used + full.available == full.total);
    fastrand::Rng::with_seed(1).shuffle(&mut blocks);
    empty(&*machine, layout(60, 4), blocks);
    let after = machine.stats();
    assert!(after.available > fresh.total / 100 * 97, "{after}");
    assert_eq!((after.largest_refused, after.total), (60, fresh.total));
    assert!(after.least_available <= full.available);
    #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
    {
        // Asking is as cheap as it is in fresh memory.
        let ask = |machine: Machine| crate::support::stepper::instructions(|| _ = machine.stats());
        assert!(ask(machine) < 2 * ask(Machine::new(MIB)));
    }
}

#[test]
fn the_least_is_kept_whichever_side_reached_it() {
    let machine = Machine::new(64 * MIB);
    let total = machine.stats().total;
    let block = |mib: usize| {
        let block = machine.try_alloc(layout(mib << 20, 8), AllocFlags::empty());
        empty(&*machine, layout(mib << 20, 8), [block.unwrap().as_ptr()]);
    };
    let most_used = || (total - machine.stats().least_available) >> 20;
    drop(machine.frames().alloc_run(Request::bytes(10 * MIB)));
    assert_eq!(most_used(), 10);
    block(20);
    assert_eq!(most_used(), 20);
    // The heap still has those pages, and needs to borrow none.
    let run = machine.frames().alloc_run(Request::bytes(30 * MIB));
    block(15);
    drop(run);
    assert_eq!(most_used(), 45);
}

#[test]
fn the_largest_refusal_is_of_either_kind_and_all_prints() {
    let machine = Machine::new(8 * MIB);
    let text = || machine.stats().to_string();
    assert!(text().ends_with("heap 0 B, nothing refused"));
    assert!(fill(&*machine, layout(9 << 20, 8)).is_empty());
    assert_eq!(machine.stats().largest_refused, 9 << 20);
    assert!(machine.frames().alloc_run(Request::HUGE_1G).is_err());
    assert!(fill(&*machine, layout(10 << 20, 8)).is_empty());
    let kib = machine.stats().total >> 10;
    let expected = format!("{kib} KiB of {kib} KiB available (least {kib} KiB), heap 0 B,");
    assert_eq!(text(), expected + " largest refusal 1 GiB");
}

#[test]
#[cfg(target_pointer_width = "64")]
fn a_small_heap_takes_little_of_a_large_memory() {
    let machine = Machine::new(2048 * MIB);
    (machine.try_alloc(layout(64, 8), AllocFlags::empty())).unwrap();
    assert!(machine.stats().available as u64 > 2047 * MIB + MIB / 2);
}
