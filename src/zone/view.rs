//! A view of all the zones of one heap, with the caches and the memory that they share.

use core::alloc::Layout;

use super::debug::{self, Ledger};
use super::flow::{Flow, Supply};
use super::registry::Registry;
use crate::cache::{Caches, ClassDepots, Depot, Line};
use crate::extent::{Claimable, Extents, Feed, Memory};
use crate::keg::{Keg, KegRef, Slabs, Spec};
use crate::platform::callout::Callout;
use crate::platform::guard::Ports;
use crate::platform::lock::Lock;
use crate::platform::sync::AtomicUsize;
use crate::platform::{Fault, Platform};
use crate::size_class::{CLASSES, SizeClass};

/// Larger classes have no slabs: a header would cost them more than the address map does.
const MAX_SLAB_CLASS: usize = 2048;

/// Hears what a request needs, before it fails.
type LowMemoryHook = fn(Layout);

/// The most low-memory hooks.
const LOW_MEMORY_HOOKS: usize = 8;

/// The zone of one size class, on cache lines of its own.
#[repr(align(64))]
struct Class {
    /// Its depot.
    depot: Depot,
    /// Its keg.
    keg: Keg,
}

impl ClassDepots for [Class; CLASSES] {
    fn depot(&self, index: usize) -> &Depot {
        &self[index.min(CLASSES - 1)].depot
    }
}

/// What a heap holds besides its ports and source. Nothing points into it, so it may move.
pub(crate) struct Shared {
    /// The zones of the size classes.
    classes: [Class; CLASSES],
    /// The raw memory.
    pub(crate) extents: Extents,
    /// The named zones.
    pub(super) registry: Registry,
    /// CPUs with a cache.
    active: AtomicUsize,
    /// Memory to claim on first use.
    initial: Option<&'static Claimable>,
    /// What to call before a request fails.
    pub(crate) low_memory_hooks: Lock<[Option<LowMemoryHook>; LOW_MEMORY_HOOKS]>,
    /// Calls of those hooks in progress.
    pub(super) low_memory_calls: Callout,
    /// Reclaims of named zones in progress, which run `fini` hooks.
    pub(super) reclaim_calls: Callout,
    /// Calls of limit actions in progress.
    pub(super) limit_calls: Callout,
    /// What the `debug` feature knows.
    pub(super) ledger: Ledger,
}

impl Shared {
    /// A heap with nothing in it; all zeroes without `initial` memory.
    pub(crate) const fn new(initial: Option<&'static Claimable>) -> Self {
        Self {
            classes: [const {
                Class {
                    depot: Depot::new(),
                    keg: Keg::new(),
                }
            }; CLASSES],
            extents: Extents::new(),
            registry: Registry::new(),
            active: AtomicUsize::new(0),
            initial,
            low_memory_hooks: Lock::new([None; LOW_MEMORY_HOOKS]),
            low_memory_calls: Callout::new(),
            reclaim_calls: Callout::new(),
            limit_calls: Callout::new(),
            ledger: Ledger::new(),
        }
    }

    /// Forgets every call out that another task was in, after a fork.
    #[cfg(feature = "std")]
    pub(crate) fn forget_other_tasks<P: Platform>(&self) {
        let heap = [
            &self.extents.source_calls,
            &self.low_memory_calls,
            &self.reclaim_calls,
            &self.limit_calls,
        ];
        heap.into_iter().for_each(Callout::forget_other_tasks::<P>);
        self.registry.for_each::<P>(|record| {
            if let Some(extents) = record.own_extents() {
                extents.source_calls.forget_other_tasks::<P>();
            }
        });
    }
}

/// A borrowed heap, whatever its source and number of CPUs, so that slow paths exist once.
pub(crate) struct HeapView<'a, P> {
    /// The zones and the memory.
    pub(crate) shared: &'a Shared,
    /// The ports.
    pub(crate) ports: &'a Ports,
    /// The source.
    pub(crate) source: &'a dyn Feed<P>,
}

impl<P> Clone for HeapView<'_, P> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<P> Copy for HeapView<'_, P> {}

impl<'a, P: Platform> HeapView<'a, P> {
    /// The heap's memory.
    pub(crate) fn memory(&self) -> Memory<'a, P> {
        Memory {
            extents: &self.shared.extents,
            source: self.source,
        }
    }

    /// The heap's caches.
    pub(crate) fn caches(&self) -> Caches<'a, P> {
        Caches {
            ports: self.ports,
            active: &self.shared.active,
            classes: &self.shared.classes,
            memory: self.memory(),
        }
    }

    /// Takes the memory that the heap was made with, if that is still to do. Says whether the heap
    /// has any such memory.
    pub(crate) fn claim_initial(&self) -> bool {
        self.shared
            .initial
            .inspect(|memory| self.shared.extents.claim::<P>(memory))
            .is_some()
    }

    /// The zone of `class`.
    pub(crate) fn class(&self, class: SizeClass) -> Flow<'a, P, false> {
        self.class_as(class)
    }

    /// The zone of `class`, perhaps in the type that named zones have.
    pub(super) fn class_as<const ANY: bool>(&self, class: SizeClass) -> Flow<'a, P, ANY> {
        let (Class { depot, keg }, size) = (&self.shared.classes[class.index()], class.size());
        Flow {
            view: *self,
            name: Fault::HEAP,
            line: Line {
                slot: class.index(),
                depot,
                weight: size,
                limits: None,
            },
            supply: Supply::Keg(KegRef {
                keg,
                spec: Spec {
                    size,
                    align: class.align(),
                    tag: class.index() as u8,
                    slabs: if size <= MAX_SLAB_CLASS {
                        Slabs::Earned
                    } else {
                        Slabs::Never
                    },
                    reserve: 0,
                    life: debug::class_life::<P>(class),
                },
                memory: self.memory(),
            }),
            life: None,
            record: None,
        }
    }
}
