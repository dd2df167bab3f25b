//! Under AddressSanitizer, touching what was freed is reported, wherever the heap has put it.

use std::alloc::{GlobalAlloc, Layout};
use std::ptr::NonNull;

use umalloc::hosted::HostedHeap;
use umalloc::{AllocFlags, Reclaim, Zone, ZoneConfig, ZoneFlags, uma_zalloc, uma_zfree};

use crate::support::process::child;

/// The heap.
const HEAP: HostedHeap = HostedHeap::new();

/// Checks whether the sanitizer stops a read of the byte that `stale` gives, in a child process.
fn expect(caught: bool, stale: impl FnOnce() -> NonNull<u8>) {
    let Some(mut child) = child() else {
        let byte = stale();
        eprintln!("reading");
        // SAFETY: none; this is the bug to be caught, in a process of its own.
        unsafe { byte.read_volatile() };
        return;
    };
    child.env("ASAN_OPTIONS", "detect_leaks=0:symbolize=0");
    let child = child.output().unwrap();
    let said = String::from_utf8_lossy(&child.stderr);
    let (_, after) = said.split_once("reading").expect(&said);
    assert_eq!(after.contains("use-after-poison"), caught, "{said}");
    assert_eq!(child.status.success(), !caught, "{said}");
}

/// The byte at `offset` in a freed block of `size` bytes, which has live neighbours.
fn freed_block(size: usize, offset: usize, sizeless: bool) -> NonNull<u8> {
    let layout = Layout::from_size_align(size, 8).unwrap();
    // SAFETY: the layout is not empty, and the block is freed once.
    unsafe {
        let blocks = [(); 100].map(|()| NonNull::new(HEAP.alloc(layout)).unwrap());
        match sizeless {
            true => HEAP.free(blocks[90]),
            false => HEAP.dealloc(blocks[90].as_ptr(), layout),
        }
        blocks[90].add(offset)
    }
}

/// A freed item of a zone with `flags`.
fn freed_item(flags: ZoneFlags) -> NonNull<u8> {
    let config = ZoneConfig::new("sockets", 360).flags(flags);
    let zone = Box::leak(Box::new(Zone::new(HEAP, config)));
    let item = uma_zalloc(zone, AllocFlags::empty()).unwrap();
    // SAFETY: the item is live.
    unsafe { uma_zfree(zone, item) };
    item
}

#[test]
fn a_block_in_a_bucket() {
    expect(true, || freed_block(360, 359, false));
}

#[test]
fn a_block_freed_without_its_size() {
    expect(true, || freed_block(8, 0, true));
}

#[test]
fn a_block_back_in_its_slab() {
    expect(true, || {
        (freed_block(360, 0, false), HEAP.reclaim(Reclaim::DrainCpu)).0
    });
}

#[test]
fn a_large_block_where_its_range_keeps_links() {
    expect(true, || freed_block(100_000, 0, false));
}

#[test]
fn an_item_of_a_zone() {
    expect(true, || freed_item(ZoneFlags::empty()));
}

#[test]
fn but_not_an_item_that_stays_of_its_type() {
    expect(false, || freed_item(ZoneFlags::NEVER_FREE));
}
