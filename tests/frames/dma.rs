//! DMA pools.

use std::alloc::System;
use std::iter;

use umalloc::Heap;
use umalloc::frames::{DmaBlock, DmaConfig, DmaPool, FrameConfig, FrameError};

use crate::Rig;
use crate::support::frames::{FRAME_SIZES, GIB, MIB};

#[test]
fn every_block_meets_every_constraint_and_the_pool_touches_none() {
    let (physical, limit) = (GIB..GIB + 2 * MIB, 3 * GIB + (200 << 10));
    let shapes = [
        (16, 16, 4096),
        (24, 8, 64),
        (100, 256, 128),
        (1500, 64, 2048),
        (3, 1, 8),
    ];
    let large = [(5000, 8, 1 << 16), (64, 1 << 14, 64), (4096, 4096, 4096)];
    for (index, (size, align, boundary)) in shapes.into_iter().chain(large).enumerate() {
        let config = FrameConfig::new().frame_size(FRAME_SIZES[index % 3]);
        let rig = Rig::backed(config, physical.clone(), u64::MAX);
        rig.add(std::slice::from_ref(&physical), &[]).unwrap();
        let ram = rig.ram.as_ref().unwrap();
        ram.fill(0xff);
        let config = DmaConfig::new(size).align(align).boundary(boundary);
        let config = config.packed().bus_offset(2 << 30).below(limit);
        let pool = DmaPool::new(&rig, &System, config).unwrap();
        let mut blocks: Vec<_> = iter::from_fn(|| pool.alloc().ok()).collect();
        assert_eq!(pool.alloc().unwrap_err(), FrameError::NoFit);
        assert!(blocks.len() >= 3 && pool.used() == blocks.len());

        blocks.sort_by_key(DmaBlock::bus_address);
        let mut end = 0;
        for block in &blocks {
            let (bus, start) = (block.bus_address(), block.as_ptr().addr().get());
            assert!(bus >= end && bus % align as u64 == 0 && start % align == 0);
            end = bus + size as u64;
            assert!(end <= limit && bus / boundary == (end - 1) / boundary);
            assert_eq!(start as u64 - ram.addresses().start, bus - 3 * GIB);
            assert_eq!(block.as_ptr().len(), size);
        }
        drop(blocks);
        assert_eq!(pool.used(), 0);
        assert!(rig.used() == 0 && ram.bytes() == vec![0xff; 2 << 20]);
    }
}

#[test]
fn blocks_share_a_cache_line_only_if_they_are_packed() {
    let rig = Rig::mapped(GIB..GIB + 2 * MIB);
    let shared_lines = |config, size: u64| {
        let pool = DmaPool::new(&rig, &System, config).unwrap();
        let mut blocks: Vec<_> = (0..100).map(|_| pool.alloc().unwrap()).collect();
        blocks.sort_by_key(DmaBlock::bus_address);
        let shares = |pair: &&[DmaBlock<_>]| {
            (pair[0].bus_address() + size - 1) / 64 == pair[1].bus_address() / 64
        };
        blocks.windows(2).filter(shares).count()
    };
    for size in [1, 24, 100, 1000] {
        let config = DmaConfig::new(size as usize);
        let boundary = u64::next_power_of_two(size);
        for config in [config, config.align(8), config.boundary(boundary)] {
            assert_eq!(shared_lines(config, size), 0, "{config:?}");
        }
        assert!(shared_lines(config.packed(), size) > 50);
    }
}

#[test]
fn a_device_that_writes_everywhere_cannot_harm_the_pool() {
    let rig = Rig::mapped(0..2 * MIB);
    let pool = DmaPool::new(&rig, &System, DmaConfig::new(64).align(64)).unwrap();
    let mut blocks: Vec<_> = (0..640).map(|_| pool.alloc().unwrap()).collect();
    assert_eq!(rig.used(), 10);
    blocks.retain(|block| block.bus_address() % 8192 == 0);
    rig.ram.as_ref().unwrap().fill(0x41);
    assert_eq!((rig.used(), pool.reclaim()), (5, 0));
    blocks.extend((0..315).map(|_| pool.alloc().unwrap()));
    let distinct: std::collections::HashSet<_> = blocks.iter().map(DmaBlock::bus_address).collect();
    assert_eq!((distinct.len(), rig.used()), (320, 5));
}

#[test]
fn a_block_is_found_by_its_bus_address_while_it_is_in_use() {
    let rig = Rig::mapped(GIB..GIB + 2 * MIB);
    let config = DmaConfig::new(24).packed().boundary(64);
    let pool = DmaPool::new(&rig, &System, config.bus_offset(-(1025 << 20))).unwrap();
    let raw: Vec<_> = iter::from_fn(|| Some(pool.alloc().ok()?.into_raw())).collect();
    // Frames with no bus address are left alone.
    assert_eq!((rig.used(), raw.iter().min()), (256, Some(&0)));
    // SAFETY: the blocks are ours, and are dropped at once.
    let find = |bus| unsafe { DmaBlock::from_raw(&pool, bus) }.map(|it| it.bus_address());
    for bus in [1, 48, MIB, u64::MAX] {
        assert_eq!(find(bus), Err(FrameError::Unmanaged(bus)));
    }
    assert_eq!(find(96), Ok(96));
    assert_eq!(find(96), Err(FrameError::NotAllocated(96)));
    // Once its frame has gone back, the pool does not know a block.
    let mut in_second = raw.iter().filter(|&&bus| bus / 4096 == 1);
    assert!(in_second.all(|&bus| find(bus).is_ok()));
    assert_eq!(find(4096), Err(FrameError::Unmanaged(4096)));
    assert_eq!(rig.used(), 255);
}

#[test]
fn a_bad_configuration_or_a_shortage_is_named() {
    let rig = Rig::mapped(GIB..GIB + 2 * MIB);
    let small = DmaConfig::new(64);
    let bounded = small.boundary(1 << 16);
    for (config, cause) in [
        (DmaConfig::new(0), FrameError::ZeroSize),
        (small.align(0), FrameError::BadAlignment),
        (small.align(24), FrameError::BadAlignment),
        (small.boundary(32), FrameError::BadBoundary),
        (small.boundary(96), FrameError::BadBoundary),
        (small.bus_offset(64), FrameError::Misaligned(64)),
        (bounded.bus_offset(4096), FrameError::Misaligned(4096)),
        (small.below(100), FrameError::Impossible),
        (small.below(16 * MIB), FrameError::Impossible),
        (DmaConfig::new(usize::MAX), FrameError::Impossible),
    ] {
        let outcome = DmaPool::new(&rig, &System, config).and_then(|pool| pool.alloc().map(drop));
        assert_eq!(outcome, Err(cause), "{config:?}");
    }
    let (no_heap, unmapped) = (Heap::new(), Rig::new(&[0..MIB]));
    let pool = DmaPool::new(&rig, &no_heap, small).unwrap();
    assert_eq!(pool.alloc().unwrap_err(), FrameError::OutOfHeap);
    assert_eq!(rig.used(), 0);
    let pool = DmaPool::new(&unmapped, &System, small);
    assert_eq!(pool.unwrap_err(), FrameError::NoDirectMap);
}

#[test]
fn a_dropped_pool_keeps_only_the_frames_that_a_device_may_still_write() {
    let (rig, heap) = (Rig::mapped(0..2 * MIB), Heap::new());
    heap.add_memory(vec![0; 1 << 16].leak()).unwrap();
    let pool = DmaPool::new(&rig, &heap, DmaConfig::new(2048)).unwrap();
    std::mem::forget(pool.alloc());
    drop([(); 7].map(|()| pool.alloc()));
    drop(pool);
    assert_eq!((rig.used(), heap.totals().used), (1, 0));
}
