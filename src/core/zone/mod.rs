//! Zones: one kind of item each, with a bucket on each CPU, a depot and a keg.
//!
//! As in UMA, items are *imported* from the keg into buckets, and *released* from them. A size class
//! does no more than that. A named zone also counts its imports against a limit, runs `init` on
//! import and `fini` on release, and may keep a reserve. So a keg holds only raw memory.
//!
//! A zone uses only free memory. When there is none it says so, and the heap makes some.

mod class;
mod config;
mod deferred;
mod error;
mod flags;
mod hooks;
mod named;
mod record;
mod registry;
mod supply;

use core::mem::MaybeUninit;
use core::slice;

pub use config::ZoneConfig;
pub(crate) use deferred::Deferred;
pub use error::{AllocError, ZoneError, ZoneInUse};
pub use flags::{AllocFlags, ZoneFlags};
pub(crate) use hooks::{AsStore, Callbacks, Plugged};
pub use hooks::{HookError, Hooks, ItemStore, NoHooks};
pub(crate) use named::NamedZone;
pub(crate) use record::Record;
#[cfg(feature = "capi")]
pub(crate) use record::{LimitWatcher, Watcher};

use super::arena::{Arena, Item, Keg, Place, Shape};
use super::bucket::Caches;
use crate::core::size_class::CLASSES;
use crate::platform::Platform;
use crate::platform::fault::BadFree;
use crate::platform::guard::Cache;
use crate::platform::sync::Gauge;
use class::Class;
use registry::Registry;

/// The most items that are kept on the stack, on their way into or out of a zone.
pub(crate) const HANDFUL: usize = 16;

/// Places for that many.
type Handful = [Place; HANDFUL];

/// Such places, all vacant.
pub(crate) const NO_ITEMS: Handful = [MaybeUninit::uninit(); HANDFUL];

/// Fewer places, for a reclaim, which may be deep in a shortage's stack.
const FEW_PLACES: [Place; HANDFUL / 2] = [MaybeUninit::uninit(); HANDFUL / 2];

/// The items in the first `count` of `places`.
///
/// # Safety
///
/// Those have been written.
#[inline]
unsafe fn written(places: &[Place], count: usize) -> &[Item] {
    // SAFETY: the caller promises that they are initialised, and the index checks their number.
    unsafe { slice::from_raw_parts(places[..count].as_ptr().cast(), count) }
}

/// Frees `items` to `keg`, in one hold of the lock of its `arena`. A bad one goes to the fatal hook,
/// blamed on the zone called `name`.
///
/// # Safety
///
/// Those that are live items of the keg are the caller's, and are not used again.
#[inline(never)]
unsafe fn free_to_keg<P: Platform>(
    arena: &Arena,
    keg: &Keg,
    shape: Shape,
    items: &[Item],
    name: &'static str,
) {
    let mut held = arena.lock::<P>();
    for at in items.iter().map(|item| item.addr().get()) {
        // SAFETY: the caller gives the items up.
        if let Err(kind) = unsafe { keg.free(&mut held, shape, at) } {
            drop(held);
            BadFree(kind, at).report::<P>(name);
        }
    }
}

/// All zones of one heap, over the caches that they share. Nothing points into this value, so it
/// may move.
pub(crate) struct Zones<P, A: ?Sized = [Cache]> {
    /// The size classes.
    pub(crate) classes: [Class; CLASSES],
    /// The bytes in live blocks that are too large for a class. The arena's lock guards it.
    pub(crate) large: Gauge,
    /// The named zones.
    pub(crate) registry: Registry,
    /// The caches, and the arena.
    pub(crate) caches: Caches<P, A>,
}

impl<P, const CPUS: usize> Zones<P, [Cache; CPUS]> {
    /// No memory and no named zones, all zeroes.
    pub(crate) const fn new() -> Self {
        Self {
            classes: [const { Class::new() }; CLASSES],
            large: Gauge::new(0),
            registry: Registry::new(),
            caches: Caches::new(),
        }
    }
}
