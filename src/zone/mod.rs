//! Zones: one kind of item each, with a life cycle, limits and a reserve.
//!
//! The heap's size classes and named zones share one slow path, [`flow::Flow`]. A class lives in
//! the heap's value; a named zone is a [`Zone`] that points to a record in the heap's memory.

mod check;
mod config;
mod control;
pub(crate) mod debug;
mod error;
mod flags;
mod flow;
mod handle;
mod heap_ref;
mod hooks;
mod reclaim;
mod record;
mod registry;
mod request;
mod shortage;
mod stats;
mod typed;
mod view;

pub use config::ZoneConfig;
pub use error::{AllocError, ZoneError, ZoneInUse};
pub use flags::{AllocFlags, ZoneFlags};
pub use handle::Zone;
pub(crate) use heap_ref::Backing;
pub use heap_ref::HeapRef;
pub use hooks::{HookError, Hooks, ItemStore, NoHooks};
pub use reclaim::Reclaim;
pub use request::{uma_zalloc, uma_zalloc_arg, uma_zfree, uma_zfree_arg};
pub(crate) use stats::ZoneTable;
pub use stats::{ZoneKind, ZoneStats};
pub use typed::{Pool, PoolBox, Pooled, Rejected, TypedZone, ZoneBox, init};
pub(crate) use view::{HeapView, Shared};
