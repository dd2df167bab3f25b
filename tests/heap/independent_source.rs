//! A source that never uses its heap: no call is taken for a nested one.

use umalloc::platform::Platform;
use umalloc::source::{LinkedListSource, Policy, Source};

use crate::nesting::{ask_from_inside, meet_in_the_source};
use crate::support::{MIB, on_both_guards};

/// Such a source's policy.
const POLICY: Policy = Policy::new().never_uses_heap();

fn threads_without_numbers_are_all_served_when_they_meet_in_it<P: Platform>() {
    for count in [2, 10, 80] {
        meet_in_the_source::<P>(POLICY, count, |_| (None, None));
    }
}

fn a_handler_that_interrupts_it_is_served_at_once<P: Platform>() {
    for caller in [(None, None), (Some(0), None), (Some(0), Some(7))] {
        for size in [8, 3000, MIB] {
            let (served, cost) = ask_from_inside::<P>(POLICY, [caller; 2], size);
            assert!(served && cost.spins == 0, "{caller:?} {cost:?}");
        }
    }
}

on_both_guards!(
    threads_without_numbers_are_all_served_when_they_meet_in_it,
    a_handler_that_interrupts_it_is_served_at_once,
);

#[test]
fn the_shipped_sources_say_so() {
    let list: LinkedListSource = LinkedListSource::new();
    assert_eq!(list.policy(), list.policy().never_uses_heap());
    // Elsewhere it asks the system's allocator, which may be this heap.
    if cfg!(all(target_os = "linux", not(umalloc_portable))) {
        let system = umalloc::hosted::HostedHeap::new().source().policy();
        assert_eq!(system, system.never_uses_heap());
    }
    assert_ne!(Policy::new(), POLICY);
}
