//! Zones as allocators, and version 0.2 of `allocator-api2` under hashbrown.

use std::hash::RandomState;
use std::ptr::NonNull;

use allocator_api2::{alloc::Allocator, boxed::Box, vec::Vec};
use hashbrown::HashMap;
use umalloc::context::{Context, ContextConfig};
use umalloc::domain::{Domains, Placement};
use umalloc::hosted::HostedHeap;
use umalloc::platform::Portable;
use umalloc::{AllocError, AllocFlags, Hooks, NoHooks, TypedZone, Zone, ZoneConfig, ZoneFlags};

use crate::support::{MIB, dirty_heap_of, layout, memory};

#[test]
fn a_list_keeps_its_nodes_in_a_zone() {
    struct Node<A: Allocator>(u32, Option<Box<Node<A>, A>>);

    let zone = TypedZone::<[usize; 3], _>::new(dirty_heap_of::<Portable>(MIB), "node");
    let list = (0..100).fold(None, |next, at| Some(Box::new_in(Node(at, next), &zone)));
    let nodes = std::iter::successors(list.as_ref(), |node| node.1.as_ref());
    assert!(nodes.map(|node| node.0).eq((0..100).rev()));
    assert_eq!(zone.stats().used, 100);
    drop(list);
    zone.destroy().unwrap();
}

#[test]
fn a_zone_refuses_exactly_the_layouts_that_do_not_fit() {
    for (flags, most_align) in [(ZoneFlags::empty(), 16), (ZoneFlags::CACHE_ALIGN, 64)] {
        let config = ZoneConfig::new("fit", 40).align(16).flags(flags);
        let zone = Zone::new(dirty_heap_of::<Portable>(MIB), config);
        for size in [1, 39, 40, 41, 48, isize::MAX as usize / 2] {
            for align in [1, 16, 32, 64, 128] {
                let (layout, fits) = (layout(size, align), size <= 40 && align <= most_align);
                let item = zone.try_alloc(layout, AllocFlags::empty());
                assert_eq!(item.err(), (!fits).then_some(AllocError::DoesNotFit));
                let block = zone.allocate(layout).ok();
                let aligned = |block: NonNull<[u8]>| block.addr().get().is_multiple_of(align);
                assert_eq!(block.map(aligned), fits.then_some(true));
            }
        }
    }
    assert!(
        AllocError::DoesNotFit
            .to_string()
            .contains("larger or more aligned")
    );
}

#[test]
fn a_vector_grows_and_shrinks_within_its_item() {
    let zone = Zone::new(dirty_heap_of::<Portable>(MIB), ZoneConfig::new("path", 64));
    let mut path = Vec::new_in(&zone);
    assert_eq!((*Box::new_in((), &zone), zone.stats().used), ((), 0));
    path.push(0_u8);
    let start = path.as_ptr();
    (1..64).for_each(|byte| path.push(byte));
    assert!(path.try_reserve_exact(1).is_err());
    assert!(path.iter().copied().eq(0..64));
    path.truncate(3);
    path.shrink_to_fit();
    assert_eq!(
        (path.as_ptr(), &path[..], zone.stats().used),
        (start, &[0, 1, 2][..], 1)
    );
    path.clear();
    path.shrink_to_fit();
    assert_eq!(zone.stats().used, 0);

    let (small, large) = (layout(8, 8), layout(64, 8));
    let block = zone.allocate_zeroed(small).unwrap().cast();
    // SAFETY: the block is live, with that layout, and all of it is zeroed.
    let grown = unsafe { zone.grow_zeroed(block, small, large).unwrap().as_ref() };
    assert_eq!(grown, [0; 64]);
}

#[test]
fn a_zone_whose_keg_keeps_state_is_no_allocator() {
    #[derive(Clone)]
    struct Stateful;

    impl Hooks for Stateful {}

    let config = ZoneConfig::new("stateful", 8);
    let primary = Zone::create(dirty_heap_of::<Portable>(MIB), config, Stateful).unwrap();
    let secondary = primary.create_secondary(config, NoHooks).unwrap();
    assert!(Box::try_new_in(1_u64, &secondary).is_err());
}

/// Fills a map in `allocator`, checks it, and returns where one of its values was.
fn exercise_map(allocator: impl allocator_api2_v02::alloc::Allocator, len: u32) -> *const u32 {
    let mut map = HashMap::with_hasher_in(RandomState::new(), allocator);
    map.extend((0..len).map(|key| (key, key * 3)));
    map.retain(|key, _| key % 2 == 0);
    map.shrink_to_fit();
    assert!((0..len).all(|key| map.get(&key) == (key % 2 == 0).then_some(&(key * 3))));
    &raw const map[&0]
}

#[test]
fn a_hash_map_lives_in_every_allocator() {
    let heap = dirty_heap_of::<Portable>(4 * MIB);
    assert!(heap.contains(exercise_map(heap, 10_000)));
    assert_eq!(heap.totals().used, 0);
    assert!(HostedHeap::new().contains(exercise_map(HostedHeap::new(), 10_000)));

    let context = Context::new(heap, ContextConfig::new("map")).unwrap();
    assert!(heap.contains(exercise_map(&context, 10_000)));
    let child = context.child(ContextConfig::new("child")).unwrap();
    assert!(heap.contains(exercise_map(&child, 100)));

    let zone = Zone::new(heap, ZoneConfig::new("small map", 1024).align(16));
    assert!(heap.contains(exercise_map(&zone, 50)));
    let mut map = HashMap::<u32, u32, _, _>::with_hasher_in(RandomState::new(), &zone);
    assert!(map.try_reserve(1000).is_err());
    assert_eq!(zone.stats().used, 0);

    static SET: Domains<Portable, 2> = Domains::new();
    (0..2).for_each(|domain| SET.add_memory(domain, memory(MIB)).unwrap());
    assert_eq!(SET.domain_of(exercise_map(&SET, 10_000)), Some(0));
    let placed = SET.placed(Placement::Only(1)).unwrap();
    assert_eq!(SET.domain_of(exercise_map(placed, 10_000)), Some(1));
    assert_eq!(
        [0, 1].map(|domain| SET.domain(domain).totals().used),
        [0, 0]
    );
}
