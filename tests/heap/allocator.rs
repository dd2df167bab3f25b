//! The `Allocator` trait: the same tests for that of `allocator-api2` and for nightly's.

/// The tests, for the trait in `$krate`.
macro_rules! allocator_tests {
    ($krate:ident) => {
        use std::ptr::NonNull;

        use umalloc::hosted::HostedHeap;
        use umalloc::platform::Portable;
        use $krate::alloc::Allocator;
        use $krate::{boxed::Box, vec::Vec};

        use crate::support::{Arena, KIB, MIB, assert_all_returned, layout};

        #[test]
        fn collections_live_in_the_heap_that_they_are_given() {
            let (_arena, heap) = Arena::with_heap::<Portable>(MIB);
            let before = heap.totals();
            let (mut numbers, mut hosted) = (Vec::new_in(&heap), Vec::new_in(HostedHeap::new()));
            for number in 0..20_000_u32 {
                numbers.push(number);
                hosted.push(number);
            }
            numbers.truncate(10);
            numbers.shrink_to_fit();
            assert_eq!(numbers[..], hosted[..10]);
            assert!(heap.contains(numbers.as_ptr()) && HostedHeap::new().contains(hosted.as_ptr()));
            assert!(numbers.try_reserve(MIB).is_err());
            drop((
                numbers,
                Box::new_in((), &heap),
                Box::new_in([0_u8; 0], &heap),
            ));
            assert_all_returned(&heap, before);
        }

        #[test]
        fn size_zero_needs_no_memory() {
            let heap = umalloc::Heap::new();
            let block = heap.allocate(layout(0, 4096)).unwrap();
            assert!(block.is_empty() && block.addr().get().is_multiple_of(4096));
            // SAFETY: the block has this layout.
            unsafe { heap.deallocate(block.cast(), layout(0, 4096)) };
            assert!(heap.allocate(layout(1, 1)).is_err());
        }

        #[test]
        fn any_layout_grows_or_shrinks_to_any_other_and_size_zero_is_one() {
            let (_arena, heap) = Arena::with_heap::<Portable>(MIB);
            let before = heap.totals();
            let sizes = [0, 1, 100, 104, 1100, 5000, 40 * KIB + 1];
            let layouts = sizes.map(|size| [1, 64, 512, 8192].map(|align| layout(size, align)));
            let layouts = layouts.as_flattened();
            let all = |block: NonNull<[u8]>, part: std::ops::Range<usize>, byte: u8| {
                // SAFETY: the block is live, and the arena is initialised.
                unsafe { block.as_ref()[part.clone()] == *vec![byte; part.len()] }
            };
            for (&old, &new) in layouts
                .iter()
                .flat_map(|old| layouts.iter().map(move |new| (old, new)))
            {
                let block = heap.allocate_zeroed(old).unwrap();
                assert!(block.len() >= old.size() && all(block, 0..block.len(), 0));
                // SAFETY: each call gets a live block with a layout that fits it.
                unsafe {
                    block.cast::<u8>().write_bytes(7, old.size());
                    let block = if new.size() >= old.size() {
                        let grown = heap.grow_zeroed(block.cast(), old, new).unwrap();
                        assert!(all(grown, old.size()..grown.len(), 0), "{old:?} to {new:?}");
                        grown
                    } else {
                        heap.shrink(block.cast(), old, new).unwrap()
                    };
                    assert!(
                        block.len() >= new.size() && block.addr().get().is_multiple_of(new.align())
                    );
                    assert!(
                        all(block, 0..old.size().min(new.size()), 7),
                        "{old:?} to {new:?}"
                    );
                    block.cast::<u8>().write_bytes(9, block.len());
                    heap.deallocate(block.cast(), layout(block.len(), new.align()));
                }
            }
            assert_all_returned(&heap, before);
        }
    };
}

mod api2 {
    allocator_tests!(allocator_api2);
}

#[cfg(feature = "nightly")]
mod nightly {
    allocator_tests!(std);
}
