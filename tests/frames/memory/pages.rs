//! Pages move both ways, singly.

use std::alloc::Layout;
use std::iter;
use std::mem::MaybeUninit;
use std::sync::{LazyLock, Mutex};

use umalloc::frames::{DmaConfig, DmaPool, FrameConfig, Request};
use umalloc::{AllocError, AllocFlags, Reclaim, TypedZone, Zone, ZoneConfig};

use super::{Machine, burst, put, reachable, take_all};
use crate::support::frames::{FRAME, FRAME_SIZES, MIB};
use crate::support::sim::{become_cpu, cost};
use crate::support::{Block, count_call, empty, fill, hook_calls, layout, on_threads};

#[test]
fn after_a_burst_of_small_blocks_all_frames_come_back_or_one_block_has_them() {
    let machine = Machine::new(32 * MIB);
    burst(&*machine);
    assert_eq!(reachable(machine.frames()), 100);

    let (machine, huge) = (Machine::new(16 * MIB), layout(15_800 << 10, 8));
    burst(&*machine);
    let blocks = fill(&*machine, huge);
    assert_eq!(blocks.len(), 1);
    empty(&*machine, huge, blocks);
    let most = Request::bytes(16 * MIB / 64 * 63);
    drop(machine.frames().alloc_run(most).unwrap());
}

#[test]
fn a_live_block_keeps_only_its_own_page_and_that_of_its_map() {
    for size in FRAME_SIZES {
        let machine = Machine::with(FrameConfig::new().frame_size(size), 64 * MIB);
        let blocks = fill(&*machine, layout(256, 8));
        assert!(blocks.len() as u64 * 256 > 64 * MIB * 96 / 100);
        let (kept, rest): (Vec<_>, Vec<_>) = (0..).zip(blocks).partition(|it| it.0 % 16_000 == 0);
        empty(&*machine, layout(256, 8), rest.into_iter().map(|it| it.1));
        let others = machine.frames().totals().total - take_all(machine.frames()).len() as u64;
        // A few lie so near the end of a page of the map that they need the next one too.
        assert!(others as usize <= kept.len() * 5 / 2, "{others} frames");
        assert!(kept.iter().all(|it| machine.contains(it.1)));
        assert_eq!(machine.check(), Ok(()));
    }
}

#[test]
fn a_heap_and_a_zone_with_its_own_source_take_turns() {
    static MACHINE: LazyLock<Machine> = LazyLock::new(|| Machine::new(16 * MIB));

    let config = ZoneConfig::of::<[u64; 32]>("own").source(MACHINE.frames());
    let zone = TypedZone::with_config(&**MACHINE, config);
    drop(zone.alloc([0_u64; 32]));
    for _ in 0..2 {
        let blocks = fill(&**MACHINE, layout(256, 8));
        assert!(blocks.len() as u64 * 256 > 15 * MIB);
        empty(&**MACHINE, layout(256, 8), blocks);
        let items: Vec<_> = iter::from_fn(|| zone.alloc([1; 32]).ok()).collect();
        assert!(items.len() as u64 * 256 > 15 * MIB);
    }
    assert!(reachable(MACHINE.frames()) >= 99);
}

#[test]
fn free_pages_in_zones_and_dma_pools_are_within_reach() {
    let machine = Machine::new(16 * MIB);
    let zone = TypedZone::new(&*machine, "task");
    drop(iter::from_fn(|| zone.alloc([0_u8; 600]).ok()).collect::<Vec<_>>());
    let pool = DmaPool::new(machine.frames(), &*machine, DmaConfig::new(512)).unwrap();
    let blocks: Vec<_> = iter::from_fn(|| pool.alloc().ok()).collect();
    assert!(blocks.len() as u64 * 512 > 14 * MIB);
    drop(blocks);
    let percent = reachable(machine.frames());
    assert!(percent >= 99, "{percent}");
}

#[test]
fn a_few_blocks_that_come_and_go_in_a_new_heap_are_soon_hits() {
    for sizes in [[360, 184, 464], [1000, 2000, 3000], [4096, 64, 900]] {
        let machine = Machine::new(64 * MIB);
        let round = || {
            let blocks = sizes.map(|size| Block::new(&*machine, layout(size, 8), false).unwrap());
            blocks.into_iter().for_each(|block| block.free(&*machine));
        };
        (0..100).for_each(|_| round());
        assert_eq!(cost(round).locks, 0, "{sizes:?}");
    }
}

#[test]
fn the_heap_fills_frames_that_lie_singly() {
    let machine = Machine::new(32 * MIB);
    let mut frames = take_all(machine.frames());
    frames.retain(|address| (address / FRAME).is_multiple_of(2));
    put(machine.frames(), &frames);
    assert!(fill(&*machine, layout(4097, 8)).is_empty());
    let mut blocks = Vec::new();
    let locks = cost(|| blocks = fill(&*machine, layout(64, 8))).locks;
    assert!(blocks.len() as u64 * 64 > 15 * MIB);
    assert!(locks < 24 * frames.len(), "{locks} locks");
    assert_eq!(machine.check(), Ok(()));
    empty(&*machine, layout(64, 8), blocks);
    assert_eq!(take_all(machine.frames()).len(), frames.len());
}

#[test]
fn one_hook_hears_of_both_kinds_of_shortage() {
    static MACHINE: LazyLock<Machine> = LazyLock::new(|| Machine::new(16 * MIB));
    static PAGE_CACHE: Mutex<Vec<u64>> = Mutex::new(Vec::new());
    static HEAP_CACHE: Mutex<Vec<usize>> = Mutex::new(Vec::new());
    static HEARD: Mutex<Vec<usize>> = Mutex::new(Vec::new());

    /// Frees just as many bytes as are needed, from either cache.
    fn evict(need: Layout) {
        HEARD.lock().unwrap().push(need.size());
        for _ in 0..need.size().div_ceil(4096) {
            let frame = PAGE_CACHE.lock().unwrap().pop();
            put(MACHINE.frames(), frame.as_slice());
            let block = HEAP_CACHE.lock().unwrap().pop();
            let block = block.map(std::ptr::with_exposed_provenance_mut);
            empty(&**MACHINE, layout(4096, 8), block);
        }
    }

    let mut frames = take_all(MACHINE.frames());
    frames.sort_unstable();
    *PAGE_CACHE.lock().unwrap() = frames;
    let blocks = fill(&**MACHINE, layout(1 << 20, 8));
    assert!(blocks.is_empty());
    MACHINE.on_low_memory(evict).unwrap();
    let block = MACHINE.try_alloc(layout(1 << 20, 8), AllocFlags::empty());
    // The map needs frames too, so the hook runs twice.
    assert_eq!(*HEARD.lock().unwrap(), [1 << 20; 2]);
    empty(&**MACHINE, layout(1 << 20, 8), [block.unwrap().as_ptr()]);

    let blocks = fill(&**MACHINE, layout(4096, 8));
    assert!(blocks.len() > 3900 && PAGE_CACHE.lock().unwrap().is_empty());
    *HEAP_CACHE.lock().unwrap() = blocks.iter().map(|it| it.expose_provenance()).collect();
    HEARD.lock().unwrap().clear();
    let run = MACHINE.frames().alloc_run(Request::frames(16));
    assert!(run.is_ok());
    assert!(HEARD.lock().unwrap().iter().all(|&size| size == 16 << 12));
}

#[test]
fn a_block_fits_where_one_lay_after_the_whole_pages_there_have_gone_back() {
    for size in [5000, 10_000, 40_000, 100_000] {
        let (machine, layout) = (Machine::new(4 * MIB), layout(size, 8));
        let mut blocks = fill(&*machine, layout);
        blocks.sort_unstable();
        empty(&*machine, layout, blocks.iter().copied().step_by(2));
        machine.reclaim(Reclaim::Drain);
        let again = fill(&*machine, layout).len();
        assert!(again >= blocks.len() / 2, "{again} of {size} bytes");
        assert_eq!(machine.check().and(machine.frames().check()), Ok(()));
    }
}

#[test]
fn the_first_block_needs_only_three_frames_however_many_are_free() {
    // The header of a window on all this memory takes several frames.
    let machine = Machine::new(if cfg!(target_pointer_width = "64") {
        1 << 30
    } else {
        256 * MIB
    });
    let all = Request::frames(machine.frames().totals().total);
    let first = machine.frames().alloc_run(all).unwrap().into_raw();
    for free in 1..=24 {
        put(machine.frames(), &[first + (1000 + free) * FRAME]);
        let block = Block::new(&*machine, layout(64, 8), false);
        assert_eq!(block.is_some(), free >= 3, "{free} frames");
        block.into_iter().for_each(|block| block.free(&*machine));
        machine.reclaim(Reclaim::Drain);
    }
}

#[test]
fn the_heap_gives_way_to_a_request_for_one_address_and_runs_no_hook() {
    let machine = Machine::new(4 * MIB);
    let at = Request::frames(1).at(machine.physical().start + 2 * MIB);
    burst(&*machine);
    machine.on_low_memory(count_call).unwrap();
    let _frame = machine.frames().alloc_run(at).unwrap();
    assert!(machine.frames().alloc_run(at).is_err());
    assert_eq!(hook_calls(), 0);
}

#[test]
fn a_hook_that_frees_small_blocks_runs_until_a_page_is_free_but_not_in_vain() {
    static MACHINE: LazyLock<Machine> = LazyLock::new(|| Machine::new(MIB));
    static CACHE: Mutex<Vec<usize>> = Mutex::new(Vec::new());
    let evict_one = |_| {
        let block = CACHE.lock().unwrap().pop();
        empty(
            &**MACHINE,
            layout(256, 8),
            block.map(std::ptr::with_exposed_provenance_mut),
        );
    };
    let blocks = fill(&**MACHINE, layout(256, 8));
    *CACHE.lock().unwrap() = blocks.iter().map(|it| it.expose_provenance()).collect();
    MACHINE.on_low_memory(evict_one).unwrap();
    assert!(fill(&**MACHINE, layout(1 << 30, 8)).is_empty());
    assert!(MACHINE.frames().alloc_many(&mut [0; 300]).is_err());
    assert_eq!(CACHE.lock().unwrap().len(), blocks.len() - 1);
    assert!(MACHINE.frames().alloc().is_ok());
}

#[test]
fn a_hook_that_frees_nothing_runs_once() {
    let machine = Machine::new(MIB);
    take_all(machine.frames());
    machine.on_low_memory(count_call).unwrap();
    assert!(machine.frames().alloc().is_err() && fill(&*machine, layout(8, 8)).is_empty());
    assert_eq!(hook_calls(), 2);
}

#[test]
fn a_request_that_may_not_reclaim_still_gets_free_frames() {
    let machine = Machine::new(4 * MIB);
    let block = machine.try_alloc(layout(1 << 20, 8), AllocFlags::NO_RECLAIM);
    assert!(block.is_ok());
    let zone = Zone::new(&*machine, ZoneConfig::new("packet", 2048));
    umalloc::uma_zalloc(&zone, AllocFlags::empty()).unwrap();
    let items = iter::from_fn(|| umalloc::uma_zalloc(&zone, AllocFlags::NO_RECLAIM).ok()).count();
    assert!(items > 1400, "{items}");
    std::mem::forget(zone);
}

#[test]
fn a_request_for_more_than_there_is_does_not_wait() {
    static MACHINE: LazyLock<Machine> = LazyLock::new(|| Machine::new(4 * MIB));
    let (refused, wait) = (Some(AllocError::OutOfMemory), AllocFlags::WAIT);
    // The second leaves no room for the map.
    for size in [5 << 20, MACHINE.stats().total - 8192] {
        assert_eq!(MACHINE.try_alloc(layout(size, 8), wait).err(), refused);
    }
    let own = ZoneConfig::new("own", 5 << 20).source(MACHINE.frames());
    for (config, count) in [(own, 1), (ZoneConfig::new("page", 4096), 1100)] {
        let places = &mut vec![MaybeUninit::uninit(); count];
        assert_eq!(
            Zone::new(&**MACHINE, config).alloc_bulk(places, wait).err(),
            refused
        );
    }
}

#[test]
fn a_tick_gives_back_long_runs() {
    let machine = Machine::new(64 * MIB);
    let large = layout(100_000, 8);
    empty(&*machine, large, fill(&*machine, large));
    machine.tick();
    assert!(machine.frames().totals().used * FRAME < 4 * MIB);
}

#[test]
fn pages_change_hands_between_threads_and_are_never_in_two() {
    let machine = Machine::new(if cfg!(miri) { MIB / 2 } else { 8 * MIB });
    let (memory, rounds) = (&*machine, if cfg!(miri) { 2 } else { 15 });
    let in_heap = |mark: u8, size: usize| {
        let blocks = iter::from_fn(|| Block::marked(memory, layout(size, 8), mark));
        for block in Vec::from_iter(blocks) {
            // SAFETY: the block is live, and is given up.
            unsafe { memory.free(block.into_raw()) };
        }
    };
    let in_frames = |mark: u8| {
        let frames = take_all(memory.frames());
        let pointers = (frames.iter()).map(|&it| memory.frames().pointer(it).unwrap());
        // SAFETY: the frames are ours, and are mapped.
        unsafe {
            pointers.clone().for_each(|it| it.write_bytes(mark, 4096));
            pointers.for_each(|it| assert_eq!((it.read(), it.add(4095).read()), (mark, mark)));
        }
        put(memory.frames(), &frames);
    };
    on_threads(3, &|nth| {
        let (mark, size) = [(1, 500), (2, 3000), (3, 70_000)][nth];
        become_cpu(Some(mark.into()));
        for _ in 0..rounds {
            in_heap(mark, size);
            in_frames(mark | 0x80);
        }
    });
    assert_eq!(machine.check().and(machine.frames().check()), Ok(()));
    machine.reclaim(Reclaim::DrainCpu);
    assert_eq!(machine.frames().totals().used, 0);
}
