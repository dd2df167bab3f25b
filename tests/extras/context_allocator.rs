//! Collections in a context.

use crate::support::{layout, with_heap};
use allocator_api2::alloc::Allocator;
use allocator_api2::{boxed::Box, vec::Vec};
use std::ptr::{NonNull, without_provenance_mut};
use umalloc::context::{Context, ContextConfig};

#[test]
fn collections_grow_shrink_and_give_their_chunks_back() {
    with_heap(4 << 20, |heap| {
        let parent = Context::new(heap, "parent").unwrap();
        let child = parent.child("child").unwrap();
        let mut numbers = Vec::new_in(&child);
        let boxed = Box::new_in(7u128, &parent);
        (0..100_000u32).for_each(|number| numbers.push(number));
        assert!(numbers.iter().copied().eq(0..100_000));
        assert!(child.usage().used() > 400_000);
        numbers.truncate(3);
        numbers.shrink_to_fit();
        assert_eq!((&numbers[..], *boxed), (&[0, 1, 2][..], 7));
        drop(numbers);
        assert!(child.usage().used() < 1000);
    });
}

#[test]
fn a_limit_fails_a_reservation_and_keeps_the_contents() {
    with_heap(1 << 20, |heap| {
        let context = Context::new(heap, ContextConfig::new("quota").limit(20_000)).unwrap();
        let mut bytes = Vec::new_in(&context);
        bytes.extend_from_slice(b"kept");
        assert!(bytes.try_reserve(30_000).is_err());
        assert_eq!(&bytes[..], b"kept");
    });
}

#[test]
fn a_block_grows_from_size_zero_and_shrinks_to_it() {
    with_heap(1 << 20, |heap| {
        let context = Context::new(heap, "zero").unwrap();
        let (allocator, fresh) = (&context, context.usage());
        for (align, other) in [(1, 8), (64, 8), (8, 512)] {
            let (none, some, more) = (layout(0, align), layout(100, align), layout(300, other));
            // SAFETY: each call gets the block and layout of the one before.
            unsafe {
                let block = allocator.allocate(none).unwrap().cast::<u8>();
                assert_eq!(block.addr().get() % align, 0);
                let block = allocator.grow(block, none, some).unwrap().cast::<u8>();
                block.write_bytes(0xff, 100);
                let block = allocator.grow_zeroed(block, some, more).unwrap();
                assert_eq!(block.addr().get() % other, 0);
                assert_eq!(block.as_ref()[..100], [0xff; 100]);
                assert!(block.as_ref()[100..].iter().all(|byte| *byte == 0));
                let block = allocator.shrink(block.cast(), more, none).unwrap();
                allocator.deallocate(block.cast(), none);
            }
            assert_eq!(context.usage().used(), fresh.used());
        }
    });
}

/// A box's pointer covers only its value. These cover nothing, so under Miri any use of one fails.
#[test]
fn only_the_address_of_a_returned_pointer_is_used() {
    let bare =
        |chunk: NonNull<u8>| NonNull::new(without_provenance_mut(chunk.addr().get())).unwrap();
    with_heap(1 << 20, |heap| {
        let context = Context::new(heap, "provenance").unwrap();
        let address = (&raw const *Box::new_in([1_u8; 17], &context)).addr();
        let wider = Box::new_in([2_u8; 32], &context);
        assert_eq!(((&raw const *wider).addr(), *wider), (address, [2; 32]));

        for (size, align) in [(17, 1), (17, 256), (20_000, 8), (20_000, 256)] {
            let mut chunk = context.alloc(layout(size, align)).unwrap();
            // SAFETY: each call gets the address of the live chunk, which has the bytes used.
            unsafe {
                chunk.write_bytes(7, size);
                for grown in [size + 1, 4 * size] {
                    assert!(context.usable_size(bare(chunk)) >= size);
                    chunk = context.realloc(bare(chunk), layout(grown, align)).unwrap();
                    chunk.add(grown - 1).write(8);
                    assert_eq!(chunk.add(size - 1).read(), 7);
                }
                context.free(bare(chunk));
            }
        }
    });
}
