//! For tests of zones: one handle on every kind of heap, owned items, and hooks that keep a book.

mod held;
mod ledger;

use std::alloc::GlobalAlloc;

pub use held::{Held, PLAIN, refusal, take, take_all, try_take};
pub use ledger::{Book, Call, Ledger};
use umalloc::hosted::HostedHeap;
use umalloc::platform::Platform;
use umalloc::{HeapOn, HeapRef, Reclaim, Totals, ZoneStats};

/// What tests ask of a heap, whatever its type.
pub trait Facts: GlobalAlloc + Sync {
    /// See [`HeapOn::reclaim`].
    fn reclaim(&self, level: Reclaim);
    /// See [`HeapOn::totals`].
    fn totals(&self) -> Totals;
    /// Panics unless [`HeapOn::check`] passes.
    fn assert_consistent(&self);
    /// See [`HeapOn::contains`].
    fn has(&self, item: *const u8) -> bool;
    /// The row of the zone called `name` in [`HeapOn::zones`].
    fn row(&self, name: &str) -> Option<ZoneStats>;
    /// See [`HeapOn::zone_table`].
    fn table(&self) -> String;

    /// The bytes that are not free after a full reclaim, in a heap that is consistent.
    fn taken(&self) -> usize {
        self.assert_consistent();
        self.reclaim(Reclaim::DrainCpu);
        self.totals().total - self.totals().free
    }

    /// Allocates and frees a block of `size`, and says whether that worked.
    fn serves(&self, size: usize) -> bool {
        crate::serves(self, size)
    }
}

impl<P: Platform, S: umalloc::source::Source, const N: usize> Facts for HeapOn<P, S, N> {
    fn reclaim(&self, level: Reclaim) {
        self.reclaim(level);
    }

    fn totals(&self) -> Totals {
        self.totals()
    }

    fn assert_consistent(&self) {
        self.check().unwrap();
    }

    fn has(&self, item: *const u8) -> bool {
        self.contains(item)
    }

    fn row(&self, name: &str) -> Option<ZoneStats> {
        self.zones().find(|zone| zone.name == name)
    }

    fn table(&self) -> String {
        self.zone_table().to_string()
    }
}

/// A handle on a heap under test.
pub trait Rig: HeapRef + 'static {
    /// The heap.
    fn facts(self) -> &'static dyn Facts;
}

impl<P: Platform> Rig for &'static HeapOn<P> {
    fn facts(self) -> &'static dyn Facts {
        self
    }
}

impl Rig for HostedHeap {
    fn facts(self) -> &'static dyn Facts {
        static HEAP: HostedHeap = HostedHeap::new();
        &*HEAP
    }
}
