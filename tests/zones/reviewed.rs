//! Rare meetings of two features: reserves with sources, and kept slabs with hurried requests.

use std::alloc::{self, Layout};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use umalloc::platform::Portable;
use umalloc::source::Source;
use umalloc::{AllocFlags, Zone, ZoneConfig, ZoneFlags, uma_zalloc, uma_zfree};

use crate::rig::heap_of;

/// Lends one chunk at a time.
struct OneChunk(AtomicBool);

// SAFETY: a chunk is an allocation of its own.
unsafe impl Source for OneChunk {
    fn acquire(&self, layout: Layout) -> Option<NonNull<[u8]>> {
        if self.0.swap(true, Relaxed) {
            return None;
        }
        // SAFETY: a chunk is never empty.
        let start = NonNull::new(unsafe { alloc::alloc(layout) })?;
        Some(NonNull::slice_from_raw_parts(start, layout.size()))
    }

    unsafe fn release(&self, chunk: NonNull<[u8]>, layout: Layout) {
        // SAFETY: it was allocated with this layout.
        unsafe { alloc::dealloc(chunk.as_ptr().cast(), layout) };
        self.0.store(false, Relaxed);
    }
}

#[test]
fn a_reserve_is_made_from_what_a_zone_with_its_own_source_has_cached() {
    static SOURCE: OneChunk = OneChunk(AtomicBool::new(false));
    let config = ZoneConfig::new("dma", 256).source(&SOURCE);
    let zone = Zone::new(heap_of::<Portable>(4 << 20), config);
    let items: Vec<_> =
        std::iter::from_fn(|| uma_zalloc(&zone, AllocFlags::empty()).ok()).collect();
    assert!(items.len() >= 16);
    for item in items {
        // SAFETY: the item is this zone's, and is not used again.
        unsafe { uma_zfree(&zone, item) };
    }
    assert_eq!(zone.reserve(4), Ok(()));
}

#[test]
fn hurried_requests_fill_the_slabs_of_a_zone_that_keeps_them() {
    let config = ZoneConfig::new("kept", 32).flags(ZoneFlags::NEVER_FREE | ZoneFlags::ZERO_FIRST);
    let zone = Zone::new(heap_of::<Portable>(1 << 20), config);
    for served in 0..2000 {
        assert!(
            uma_zalloc(&zone, AllocFlags::NO_RECLAIM).is_ok(),
            "only {served}"
        );
    }
}
