//! Sets of domains.

use std::alloc::{GlobalAlloc, Layout, System};
use std::{iter, ptr, slice};

use umalloc::context::{Context, ContextConfig};
use umalloc::domain::Placement::{self, Local, LocalOnly, Only, Prefer, RoundRobin};
use umalloc::domain::{DomainError, DomainZone, Domains};
use umalloc::platform::{Platform, Portable};
use umalloc::{AllocError, AllocFlags, ArcZone, Reclaim, RegionError, ZoneConfig};

use crate::support::pinned::{SLEEP, Tasks, migrate};
use crate::support::sim::{HintedSim, PinnedSim, cost, on_cpu};
use crate::support::{MIB, empty, fill, memory, on_threads};

/// A small block.
const SMALL: Layout = Layout::new::<[u64; 8]>();
/// One of which a domain of 1 MiB holds one.
const HUGE: Layout = Layout::new::<[u8; 600 << 10]>();

/// A set with no memory, that lives for ever.
fn new_set<P: Platform, const N: usize>() -> &'static Domains<P, N> {
    Box::leak(Box::default())
}

/// A set with 1 MiB in each domain, `apart` bytes from start to start. CPU `n`'s home is domain `n`.
fn set_of<P: Platform, const N: usize>(apart: usize) -> &'static Domains<P, N> {
    // SAFETY: the layout is not empty.
    let start = unsafe { System.alloc(Layout::from_size_align(N * apart, 64 * MIB).unwrap()) };
    let set = new_set();
    for domain in 0..N {
        // SAFETY: that part of the block is used for nothing else, and is never freed.
        unsafe { set.add_region(domain, start.wrapping_add(domain * apart), MIB) }.unwrap();
        set.set_home(domain, domain).unwrap();
    }
    set
}

/// The domains of up to ten blocks of `layout`, which are then freed.
fn served<P: Platform, const N: usize>(
    set: &Domains<P, N>,
    layout: Layout,
    placement: Placement,
) -> Vec<usize> {
    let blocks = iter::from_fn(|| set.try_alloc(layout, placement, AllocFlags::empty()).ok());
    let blocks: Vec<_> = blocks.take(10).collect();
    let free = |block: ptr::NonNull<u8>| {
        // SAFETY: the block is live, with this layout.
        unsafe { set.dealloc(block.as_ptr(), layout) };
        set.domain_of(block.as_ptr()).unwrap()
    };
    blocks.into_iter().map(free).collect()
}

/// Checks that every block has gone back to its own domain.
fn assert_all_home<P: Platform, const N: usize>(set: &Domains<P, N>) {
    set.reclaim(Reclaim::DrainCpu);
    set.check().unwrap();
    for domain in 0..N {
        let totals = set.domain(domain).totals();
        assert_eq!((totals.used, totals.cached), (0, 0), "domain {domain}");
    }
}

#[test]
fn each_placement_tries_its_domains_in_order() {
    let set = set_of::<HintedSim, 4>(MIB);
    on_cpu(Some(2), || {
        assert_eq!(served(set, SMALL, Local), [2; 10]);
        assert_eq!(served(set, HUGE, Local), [2, 3, 0, 1]);
        assert_eq!(set.spills(), [0, 0, 3, 0]);
        assert_eq!(served(set, HUGE, LocalOnly), [2]);
        assert_eq!(served(set, HUGE, Prefer(1)), [1, 2, 3, 0]);
        assert_eq!(served(set, HUGE, Only(3)), [3]);
        assert_eq!(
            served(set, SMALL, RoundRobin),
            [0, 1, 2, 3, 0, 1, 2, 3, 0, 1]
        );

        set.set_fallbacks(2, &[1, 3]).unwrap();
        assert_eq!(served(set, HUGE, Local), [2, 1, 3]);
        set.set_fallbacks(2, &[]).unwrap();
        assert_eq!(served(set, HUGE, Local), [2]);
    });
    set.set_home(0, 3).unwrap();
    for cpu in [None, Some(32), Some(usize::MAX)] {
        assert_eq!(on_cpu(cpu, || served(set, SMALL, LocalOnly)), [3; 10]);
    }
    assert_all_home(set);
}

#[test]
fn a_kept_domain_serves_only_those_who_name_it() {
    let set = set_of::<HintedSim, 3>(MIB);
    assert_eq!(set.keep(1), Err(DomainError::HomeOf(1)));
    set.set_home(1, 0).unwrap();
    set.set_fallbacks(2, &[1, 0]).unwrap();
    set.keep(1).unwrap();
    assert_eq!(served(set, HUGE, Local), [0, 2]);
    assert_eq!(served(set, HUGE, Prefer(2)), [2, 0]);
    assert_eq!(served(set, SMALL, RoundRobin), [0, 2].repeat(5));
    assert_eq!(served(set, HUGE, Only(1)), [1]);
    assert_eq!(served(set, HUGE, Prefer(1)), [1, 2, 0]);
    assert_eq!(set.set_home(0, 1), Err(DomainError::Kept(1)));
    assert_eq!(set.set_fallbacks(0, &[1]), Err(DomainError::Kept(1)));
}

#[test]
fn the_round_leaves_out_domains_without_memory() {
    let set = new_set::<Portable, 5>();
    assert_eq!(served(set, SMALL, RoundRobin), [0; 0]);
    for domain in [0, 3] {
        set.add_memory(domain, memory(MIB)).unwrap();
    }
    assert_eq!(served(set, SMALL, RoundRobin), [3, 0].repeat(5));
}

#[test]
fn bad_input_names_the_cause_and_changes_nothing() {
    let set = set_of::<HintedSim, 3>(MIB);
    let missing = Err(DomainError::NoSuchDomain(3));
    assert_eq!(set.add_memory(3, memory(MIB)), missing);
    assert_eq!(set.set_home(0, 3), missing);
    assert_eq!(set.keep(3), missing);
    assert_eq!(set.set_fallbacks(3, &[]), missing);
    assert_eq!(set.set_fallbacks(0, &[2, 3]), missing);
    assert_eq!(
        DomainError::NoSuchDomain(3).to_string(),
        "the set has no domain 3"
    );
    for placement in [Only(3), Prefer(3)] {
        assert_eq!(set.placed(placement).map(drop), missing);
        let refused = set.try_alloc(SMALL, placement, AllocFlags::WAIT);
        assert_eq!(refused, Err(AllocError::NoSuchDomain));
    }
    assert_eq!(set.set_home(32, 0), Err(DomainError::NoSuchCpu(32)));
    assert_eq!(set.set_fallbacks(0, &[2, 0]), Err(DomainError::Repeated(0)));
    assert_eq!(
        set.set_fallbacks(0, &[2, 1, 2]),
        Err(DomainError::Repeated(2))
    );

    for (start, len, error) in [
        (0, MIB, RegionError::Null),
        (4096, 0, RegionError::TooSmall),
        (4096, 16, RegionError::TooSmall),
        (4096, usize::MAX / 2 + 1, RegionError::TooLarge),
        (usize::MAX - 4095, MIB, RegionError::Wraps),
    ] {
        // SAFETY: each is refused.
        let added = unsafe { set.add_region(0, ptr::without_provenance_mut(start), len) };
        assert_eq!(added, Err(error.into()));
    }
    assert_eq!(served(set, HUGE, Local), [0, 1, 2]);
}

#[test]
fn a_leaked_block_cannot_become_another_domains_memory() {
    let set = new_set::<Portable, 2>();
    (0..80).for_each(|_| set.add_memory(0, memory(16 << 10)).unwrap());
    let layout = Layout::new::<[u8; 12 << 10]>();
    let blocks = iter::from_fn(|| set.try_alloc(layout, Only(0), AllocFlags::ZERO).ok());
    let offer = |block: ptr::NonNull<u8>| {
        // SAFETY: the block is zeroed, and is never freed.
        let leaked = unsafe { slice::from_raw_parts_mut(block.as_ptr(), layout.size()) };
        assert_eq!(set.add_memory(1, leaked), Err(RegionError::Overlaps.into()));
    };
    assert_eq!(blocks.map(offer).count(), 80);
}

#[test]
fn foreign_frees_go_home_in_batches_and_never_come_back_as_local() {
    for apart in [MIB, 64 * MIB] {
        let set = set_of::<Tasks, 2>(apart);
        migrate(1);
        // SAFETY: the layout is not empty.
        let blocks: Vec<_> = (0..4000).map(|_| unsafe { set.alloc(SMALL) }).collect();
        assert!(blocks.iter().all(|&block| set.domain_of(block) == Some(1)));
        migrate(0);
        let locks = cost(|| empty(set, SMALL, blocks)).locks;
        println!("{locks} locks for 4,000 foreign frees");
        assert!(locks < 4000 / 4);
        assert_eq!(served(set, SMALL, Local), [0; 10]);
        assert_all_home(set);
    }
}

#[test]
fn blocks_of_many_interleaved_regions_go_home() {
    let set = new_set::<PinnedSim, 3>();
    for (index, region) in memory(100 << 16).chunks_mut(1 << 16).enumerate() {
        set.add_memory(index % 3, region).unwrap();
    }
    let layout = Layout::new::<[u8; 40 << 10]>();
    let blocks = fill(set, layout);
    assert_eq!(blocks.len(), 100);
    empty(set, layout, blocks);
    assert_all_home(set);
}

#[test]
fn a_block_grows_at_home_while_it_can_and_then_where_it_may() {
    let set = set_of::<Portable, 2>(MIB);
    let (half, strict) = (
        Layout::new::<[u8; 300 << 10]>(),
        set.placed(Only(0)).unwrap(),
    );
    // SAFETY: each block is used within its size, and passed on with its layout.
    unsafe {
        let (filler, block) = (set.alloc(HUGE), set.alloc_zeroed(SMALL));
        block.add(9).write(7);
        let block = set.realloc(block, SMALL, half.size());
        assert_eq!(set.domain_of(block), Some(0));
        assert!(strict.realloc(block, half, HUGE.size()).is_null());
        let block = set.realloc(block, half, HUGE.size());
        assert_eq!(set.domain_of(block), Some(1));
        assert_eq!(
            block.cast::<[u8; 11]>().read(),
            [0, 0, 0, 0, 0, 0, 0, 0, 0, 7, 0]
        );
        strict.dealloc(filler, HUGE);
        set.dealloc(block, HUGE);
    }
    assert_all_home(set);
}

#[test]
fn a_block_grows_in_a_kept_domain_even_if_that_has_to_reclaim() {
    let set = set_of::<Tasks, 2>(MIB);
    set.set_home(1, 0).and(set.keep(1)).unwrap();
    let block = set.try_alloc(SMALL, Only(1), AllocFlags::empty()).unwrap();
    let zone = umalloc::TypedZone::new(set.domain(1), "idle");
    zone.prealloc(900).unwrap();
    drop(zone.alloc([0_u8; 1000]));
    // SAFETY: the block is live, with this layout.
    let grown = unsafe { set.realloc(block.as_ptr(), SMALL, 500_000) };
    assert_eq!(set.domain_of(grown), Some(1));
}

#[test]
fn a_waiting_request_takes_what_any_of_its_domains_gets() {
    static SET: Domains<Tasks, 2> = Domains::new();
    let take = || SET.try_alloc(HUGE, Prefer(0), AllocFlags::WAIT);
    SET.add_memory(0, memory(MIB)).unwrap();
    assert_eq!(SET.domain_of(take().unwrap().as_ptr()), Some(0));
    SLEEP.set(Some(|| SET.add_memory(1, memory(MIB)).unwrap()));
    assert_eq!(SET.domain_of(take().unwrap().as_ptr()), Some(1));
}

#[test]
fn a_request_that_none_of_its_domains_could_hold_does_not_wait() {
    let set = set_of::<Tasks, 3>(MIB);
    set.add_memory(2, memory(4 * MIB)).unwrap();
    set.set_fallbacks(0, &[1]).unwrap();
    let layout = Layout::new::<[u8; 2 * MIB]>();
    for placement in [Local, Only(1)] {
        let refusal = set.try_alloc(layout, placement, AllocFlags::WAIT);
        assert_eq!(refusal, Err(AllocError::OutOfMemory));
    }
}

#[test]
fn a_waiting_request_reaches_the_cache_of_an_idle_cpu_in_a_fallback() {
    let set = new_set::<Tasks, 2>();
    set.add_memory(1, memory(4 * MIB)).unwrap();
    let take = |flags| set.try_alloc(SMALL, Prefer(0), flags);
    migrate(1);
    for _ in 0..1000 {
        // SAFETY: it is live, with this layout.
        unsafe { set.dealloc(take(AllocFlags::empty()).unwrap().as_ptr(), SMALL) };
    }
    migrate(0);
    while take(AllocFlags::empty()).is_ok() {}
    assert!(set.domain(1).totals().cached > 0);
    // This task cannot sleep, so only a cross-call can serve it.
    take(AllocFlags::WAIT).unwrap();
}

#[test]
fn a_low_memory_hook_may_grow_its_domain_once_the_fallback_is_full() {
    static SET: Domains<Portable, 2> = Domains::new();
    SET.add_memory(1, memory(MIB)).unwrap();
    let grow = |_| SET.add_memory(0, memory(MIB)).unwrap();
    SET.domain(0).on_low_memory(grow).unwrap();
    assert_eq!(served(&SET, HUGE, Local), [1, 0, 0, 0, 0, 0, 0, 0, 0, 0]);
}

#[test]
fn what_spills_from_a_full_home_takes_few_locks_and_runs_no_hook() {
    let set = set_of::<Tasks, 2>(MIB);
    let zone = DomainZone::new(set, "socket");
    migrate(0);
    let fill_home = || set.try_alloc(SMALL, LocalOnly, AllocFlags::empty()).ok();
    let at_home = iter::from_fn(fill_home).last().unwrap();
    let hook = |_| panic!("the home reclaims while the fallback has room");
    set.domain(0).on_low_memory(hook).unwrap();

    let mut blocks = Vec::new();
    // SAFETY: the layout is not empty.
    let locks = cost(|| blocks.resize_with(10_000, || unsafe { set.alloc(SMALL) })).locks;
    println!("{locks} locks for 10,000 spills");
    assert!(locks <= 3 * 10_000);
    assert!(blocks.iter().all(|&block| set.domain_of(block) == Some(1)));

    assert_eq!(set.domain_of(&*zone.alloc([0_u8; 500]).unwrap()), Some(1));
    // SAFETY: the block is live, with this layout.
    let grown = unsafe { set.realloc(at_home.as_ptr(), SMALL, 5000) };
    assert_eq!(set.domain_of(grown), Some(1));
}

#[test]
fn zones_and_contexts_live_in_domains() {
    let set = set_of::<HintedSim, 2>(MIB);
    let zone = DomainZone::with_config(set, ZoneConfig::of::<u32>("socket").limit(2));
    let used = || zone.zones().each_ref().map(|zone| zone.stats().used);
    let boxes = on_cpu(Some(1), || {
        [1_u32, 2, 3].map(|port| zone.alloc(port).unwrap())
    });
    assert_eq!(
        boxes.each_ref().map(|port| set.domain_of(&**port).unwrap()),
        [1, 1, 0]
    );
    let strict = zone
        .alloc_placed(4, Only(1), AllocFlags::empty())
        .unwrap_err();
    assert_eq!(
        (strict.error(), strict.into_value()),
        (AllocError::LimitReached, 4)
    );
    let last = zone
        .alloc_in_place(5, Prefer(1), AllocFlags::empty())
        .unwrap();
    assert_eq!((*last, used()), (5, [2, 2]));
    assert!(
        set.domain(1)
            .zones()
            .any(|row| (row.name, row.used) == ("socket", 2))
    );
    assert!(set.domain(1).zone_table().to_string().contains("socket"));
    drop((boxes, last));
    assert_eq!(used(), [0, 0]);

    let tasks = ArcZone::new(set.domain(1), "task");
    assert_eq!(set.domain_of(&*tasks.alloc(1).unwrap()), Some(1));
    let context = Context::new(set.domain(1), ContextConfig::new("process")).unwrap();
    assert_eq!(set.domain_of(context.copy_str("init").unwrap()), Some(1));
}

#[test]
fn the_table_has_each_domains_figures() {
    let set = set_of::<Portable, 2>(MIB);
    served(set, HUGE, Local);
    set.try_alloc(HUGE, Only(1), AllocFlags::empty()).unwrap();
    let table = set.domain_table().to_string();
    let rows: Vec<Vec<_>> = table
        .lines()
        .map(|line| line.split_whitespace().collect())
        .collect();
    assert_eq!(
        rows[0],
        ["DOMAIN", "TOTAL", "USED", "CACHED", "FREE", "SPILLS"]
    );
    assert_eq!([rows[1][2], rows[1][5]], ["0", "1"]);
    assert_eq!([rows[2][2], rows[2][5]], ["614400", "0"]);
    assert_eq!(rows[2][4], set.domain(1).totals().free.to_string());
}

#[test]
fn tasks_that_move_churn_every_placement() {
    let set = set_of::<Tasks, 4>(MIB);
    let work = |seed| {
        let (mut rng, mut live) = (fastrand::Rng::with_seed(seed), Vec::new());
        for _ in 0..5000 {
            migrate(rng.usize(..));
            let placement = [Local, Prefer(3), RoundRobin][rng.usize(..3)];
            let mut block = allocator_api2::vec::Vec::new_in(set.placed(placement).unwrap());
            let len = 1 << rng.u8(..13);
            block.resize(rng.usize(..len), seed as u8);
            live.push(block);
            if live.len() > 50 {
                let block = live.swap_remove(rng.usize(..50));
                assert!(block.iter().all(|&byte| byte == seed as u8));
            }
        }
    };
    on_threads(3, &|nth| work(nth as u64 + 1));
    assert_all_home(set);
}
