//! One context: its chunks, its blocks and its refusals.

use crate::support::{layout, with_heap};
use umalloc::Heap;
use umalloc::context::{Context, ContextConfig, ContextError};

#[test]
fn chunks_are_powers_of_two_and_are_reused_by_class() {
    with_heap(1 << 20, |heap| {
        let context = Context::new(heap, "classes").unwrap();
        let mut by_class = std::collections::BTreeMap::new();
        for size in 0..=8192usize {
            let chunk = context.alloc(layout(size, 1)).unwrap();
            let class = size.next_power_of_two().max(8);
            assert_eq!(*by_class.entry(class).or_insert(chunk), chunk);
            // SAFETY: the chunk is live until it is freed here.
            unsafe {
                assert_eq!(context.usable_size(chunk), class);
                context.free(chunk);
            }
        }
        assert_eq!(by_class.len(), 11);
    });
}

#[test]
fn blocks_double_up_to_the_largest_and_a_reset_keeps_the_first() {
    with_heap(1 << 20, |heap| {
        let config = ContextConfig::new("doubling").blocks(1024, 8192);
        let mut context = Context::new(heap, config).unwrap();
        let fresh = context.usage();
        let first_chunk = context.alloc(layout(64, 8)).unwrap();
        for _ in 0..2 {
            let mut sizes = vec![context.usage().held];
            while sizes.len() < 6 {
                context.alloc(layout(64, 8)).unwrap();
                let grown = context.usage().held - sizes.iter().sum::<usize>();
                sizes.extend((grown != 0).then_some(grown));
            }
            assert_eq!(sizes, [1024, 2048, 4096, 8192, 8192, 8192]);
            context.alloc(layout(20_000, 8)).unwrap();
            context.reset();
            assert_eq!(context.usage(), fresh);
            assert_eq!(context.alloc(layout(64, 8)), Ok(first_chunk));
        }
    });
}

#[test]
fn the_rest_of_a_block_is_not_lost() {
    with_heap(1 << 20, |heap| {
        let context = Context::new(heap, "rest").unwrap();
        let first = context.alloc(layout(8, 8)).unwrap().addr().get();
        context.alloc(layout(8192, 8)).unwrap();
        assert_eq!(context.usage().blocks, 2);
        let later = context.alloc(layout(4096, 8)).unwrap().addr().get();
        assert!((first..first + 8192).contains(&later));
    });
}

#[test]
fn a_large_chunk_has_its_own_block_which_goes_back_when_freed() {
    with_heap(1 << 20, |heap| {
        let context = Context::new(heap, "large").unwrap();
        let fresh = context.usage();
        let chunks = [8193, 100_000, 9000].map(|size| context.alloc(layout(size, 8)).unwrap());
        assert_eq!(context.usage().blocks, 4);
        assert!(context.usage().held - fresh.held <= 117_200 + 3 * 32);
        // SAFETY: each chunk is live, and is freed once.
        unsafe {
            let shrunk = context.realloc(chunks[1], layout(10_000, 8)).unwrap();
            assert!(context.usage().held - fresh.held <= 27_200 + 3 * 32);
            for chunk in [chunks[2], chunks[0], shrunk] {
                context.free(chunk);
            }
        }
        assert_eq!(context.usage(), fresh);
    });
}

#[test]
fn every_alignment_is_met_and_its_padding_comes_back() {
    with_heap(16 << 20, |heap| {
        let context = Context::new(heap, "aligned").unwrap();
        for align in (0..=21).map(|bit| 1usize << bit) {
            for size in [0, 1, 24, align, 8192, 8193] {
                let cycle = || {
                    let chunk = context.alloc(layout(size, align)).unwrap();
                    assert_eq!(chunk.addr().get() % align, 0);
                    // SAFETY: the chunk is live until it is freed here.
                    unsafe {
                        assert!(context.usable_size(chunk) >= size);
                        chunk.write_bytes(0xff, context.usable_size(chunk));
                        context.free(chunk);
                    }
                    context.usage()
                };
                assert_eq!(cycle(), cycle());
            }
        }
        assert!(context.usage().held < 100_000);
    });
}

#[test]
fn values_slices_and_strings_are_stored() {
    #[derive(Debug, PartialEq)]
    #[repr(align(256))]
    struct Aligned(u8);

    with_heap(1 << 20, |heap| {
        let context = Context::new(heap, "values").unwrap();
        let aligned = context.store(Aligned(7)).unwrap();
        let words = context.copy_slice(&[1u128, 2, 3]).unwrap();
        let text = context.copy_str("né").unwrap();
        context.store(()).unwrap();
        assert!(context.copy_slice::<u64>(&[]).unwrap().is_empty());
        words[2] += 1;
        assert_eq!(std::ptr::from_mut(aligned).addr() % 256, 0);
        assert_eq!(
            (&*aligned, &*words, &*text),
            (&Aligned(7), &[1, 2, 4][..], "né")
        );
    });
}

#[test]
fn a_limit_is_never_passed_and_can_nearly_be_reached() {
    with_heap(4 << 20, |heap| {
        for limit in [512, 5000, 100_000, 1_000_003] {
            let mut context = Context::new(heap, ContextConfig::new("quota").limit(limit)).unwrap();
            while context.alloc(layout(64, 8)).is_ok() {}
            let full = context.usage();
            assert!((limit - 96..=limit).contains(&full.total), "{full}");
            let error = context.alloc(layout(64, 8)).unwrap_err();
            let text = format!("more bytes would take context \"quota\" over its limit of {limit}");
            assert!(error.to_string().ends_with(&text), "{error}");
            assert!(context.alloc(layout(10_000, 8)).is_err());
            assert_eq!(context.usage(), full);
            context.reset();
            context.alloc(layout(64, 8)).unwrap();
        }
    });
}

#[test]
fn an_exhausted_heap_is_an_error_and_smaller_blocks_are_tried_first() {
    with_heap(200 << 10, |heap| {
        let context = Context::new(heap, "greedy").unwrap();
        let large = context.alloc(layout(10_000, 8)).unwrap();
        let aligned = context.alloc(layout(30_000, 64)).unwrap();
        while context.alloc(layout(1000, 8)).is_ok() {}
        let full = context.usage();
        assert!(full.held > 160 << 10, "{full}");
        let refused = context.alloc(layout(1000, 8));
        assert!(matches!(refused, Err(ContextError::OutOfMemory { .. })));
        // SAFETY: the chunks are live, and a failed `realloc` leaves them so.
        unsafe {
            large.write_bytes(9, 10_000);
            let refused = context.realloc(large, layout(50_000, 8));
            assert!(matches!(refused, Err(ContextError::OutOfMemory { .. })));
            assert_eq!(context.usage(), full);
            context.realloc(aligned, layout(9000, 64)).unwrap();
            let large = context.realloc(large, layout(5000, 8)).unwrap();
            assert_eq!(large.cast::<[u8; 5000]>().read(), [9; 5000]);
        }
    });
}

#[test]
fn impossible_requests_are_refused() {
    let refused = Context::new(&Heap::new(), "no memory").map(drop);
    assert_eq!(refused, Err(ContextError::OutOfMemory { needed: 512 }));

    with_heap(1 << 20, |heap| {
        for (first, max) in [(0, 0), (511, 8192), (8192, 8191)] {
            let error = Context::new(heap, ContextConfig::new("bad").blocks(first, max));
            assert_eq!(
                error.unwrap_err(),
                ContextError::BadBlockSizes { first, max }
            );
        }
        let refused = Context::new(heap, ContextConfig::new("tiny").limit(511));
        assert!(matches!(
            refused,
            Err(ContextError::LimitExceeded { limit: 511, .. })
        ));
        let huge = ContextConfig::new("huge").blocks(usize::MAX, usize::MAX);
        assert!(Context::new(heap, huge).unwrap().usage().held < 1 << 20);

        let context = Context::new(heap, "edges").unwrap();
        let chunks = [8, 10_000].map(|size| context.alloc(layout(size, 8)).unwrap());
        let (before, top) = (context.usage(), isize::MAX as usize + 1);
        for edge in [
            layout(top - 1, 1),
            layout(top - 8, 8),
            layout(top / 2, top / 2),
            layout(0, top),
        ] {
            assert_eq!(context.alloc(edge), Err(ContextError::TooLarge));
            for chunk in chunks {
                // SAFETY: the chunk is live, and a failed `realloc` leaves it so.
                let refused = unsafe { context.realloc(chunk, edge) };
                assert_eq!(refused, Err(ContextError::TooLarge));
            }
        }
        let refused = context.alloc(layout(top - 64, 8));
        assert!(matches!(refused, Err(ContextError::OutOfMemory { .. })));
        assert_eq!(context.usage(), before);
    });
}
