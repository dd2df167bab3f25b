//! The C interface, over any heap. Only [`export_c!`](crate::export_c) is for users: the rest is
//! public so that its expansion can reach it.
//!
//! `export.rs` declares and documents the functions. Each calls the method of [`Library`] that has its
//! name and its contract, and explains a [`Refusal`] if that returns one.

#![allow(
    missing_docs,
    clippy::missing_safety_doc,
    clippy::too_many_arguments,
    reason = "a public method has the contract and the arguments of its C function"
)]

pub mod abi;
mod blocks;
mod create;
mod export;
mod handle;
mod hooks;
mod report;
mod smr;
mod supplier;
mod zone;

use core::alloc::Layout;
use core::ffi::c_int;
use core::fmt;
use core::ptr::NonNull;

pub use crate::platform::guard::uncached::Uncached;
pub use report::print_lines;

use crate::core::source::Source;
use crate::core::{AllocError, AllocFlags, HeapOn, ZoneError, padded};
use crate::platform::Platform;
use crate::platform::fault::no_unwind;
use abi::{M_NODUMP, M_NORECLAIM, M_NOVM, M_NOWAIT, M_USE_RESERVE, M_WAITOK, M_ZERO};

/// Shows a line that says why a call was refused.
type Complain = fn(fmt::Arguments<'_>);

/// What the exported functions work with. Each builds one from constants, so it takes no memory
/// and is passed in two registers.
pub struct Library<P: Platform, S: Source + 'static, const CPUS: usize> {
    pub heap: &'static HeapOn<P, S, CPUS>,
    pub complain: Complain,
}

impl<P: Platform, S: Source, const CPUS: usize> Clone for Library<P, S, CPUS> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<P: Platform, S: Source, const CPUS: usize> Copy for Library<P, S, CPUS> {}

impl<P: Platform, S: Source, const CPUS: usize> Library<P, S, CPUS> {
    /// What C gets from the function `call`, which does `work`: after a refusal, 0 or NULL.
    #[inline(always)] // A hit calls nothing.
    pub fn answer<T: Default>(self, call: &'static str, work: impl FnOnce() -> Answer<T>) -> T {
        work().unwrap_or_else(|refusal| {
            refusal.explain(call, self.complain);
            T::default()
        })
    }

    /// An uninitialised block of the heap's metadata for a `T`, which is not zero-sized.
    fn alloc_part<T>(self) -> Answer<NonNull<T>> {
        let layout = Layout::from_size_align(padded(size_of::<T>()), align_of::<T>()).ok();
        let block = layout.and_then(|it| self.heap.core().alloc_metadata(it, AllocFlags::empty()));
        Ok(block.ok_or(AllocError::OutOfMemory)?.cast())
    }

    /// Frees `block`, without dropping its value.
    ///
    /// # Safety
    ///
    /// It is from [`Library::alloc_part`], and is not used again.
    unsafe fn free_part<T>(self, block: NonNull<T>) {
        // SAFETY: the caller gives up a block that was allocated with this size.
        unsafe { (self.heap.arena()).free_metadata::<P>(block.cast(), padded(size_of::<T>())) }
    }
}

/// What a method takes for an argument that C passes as a `C`. Most are taken as they are, but a
/// handle becomes a pointer that is not null.
pub trait Argument<C>: Sized {
    /// # Safety
    ///
    /// A handle is null, or is one of this library that outlives the result.
    unsafe fn from_c(value: C) -> Answer<Self>;
}

impl<T> Argument<T> for T {
    #[inline]
    unsafe fn from_c(value: T) -> Answer<T> {
        Ok(value)
    }
}

/// The result of a method.
type Answer<T = ()> = Result<T, Refusal>;

/// Why a call did nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// A request could not be served. Its caller expects that, so nothing is printed.
    Unserved,
    /// A call other than a request found no memory, or a hook failed in it.
    Failed(AllocError),
    /// The zone cannot be made as described.
    Zone(ZoneError),
    /// An argument is bad, for this reason.
    Invalid(&'static str),
    /// These flags are not supported here.
    Flags(u32),
    /// The zone has this many items in use.
    InUse(usize),
}

impl From<AllocError> for Refusal {
    fn from(error: AllocError) -> Self {
        Self::Failed(error)
    }
}

impl From<ZoneError> for Refusal {
    fn from(error: ZoneError) -> Self {
        Self::Zone(error)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unserved => AllocError::OutOfMemory.fmt(f),
            Self::Failed(error) => error.fmt(f),
            Self::Zone(error) => error.fmt(f),
            Self::Invalid(reason) => f.write_str(reason),
            Self::Flags(flags) => write!(f, "unsupported flags {flags:#x}"),
            Self::InUse(live) => write!(f, "the zone still has {live} items in use, and stays"),
        }
    }
}

impl Refusal {
    /// Says why `call` was refused, and sets `errno` where there is one.
    #[cold]
    #[inline(never)] // One copy for the whole archive.
    fn explain(self, call: &str, complain: Complain) {
        if self != Self::Unserved {
            no_unwind(|| complain(format_args!("umalloc: {call}: {self}")));
        }
        #[cfg(all(feature = "std", target_os = "linux"))]
        // SAFETY: libc promises a valid pointer to the calling thread's own `errno`.
        unsafe {
            *libc::__errno_location() = self.errno();
        }
    }

    /// The value for `errno`.
    #[cfg(all(feature = "std", target_os = "linux"))]
    pub fn errno(self) -> c_int {
        match self {
            Self::Failed(AllocError::NoKeg) => libc::EINVAL,
            Self::Unserved | Self::Failed(_) => libc::ENOMEM,
            Self::Zone(ZoneError::OutOfMemory | ZoneError::SizeTooLarge) => libc::ENOMEM,
            Self::Zone(_) | Self::Invalid(_) | Self::Flags(_) => libc::EINVAL,
            Self::InUse(_) => libc::EBUSY,
        }
    }
}

/// Refuses any of `flags` that is not `allowed`.
#[inline]
fn allow(flags: u32, allowed: u32) -> Answer {
    match flags & !allowed {
        0 => Ok(()),
        others => Err(Refusal::Flags(others)),
    }
}

/// A request's `M_*` flags as [`AllocFlags`]. Only one to a zone may have `M_NOVM`. `M_ZERO` is left
/// to the caller, since C zeroes an item after its `ctor`, and Rust before.
#[inline(always)] // A zone's hit calls nothing.
fn request_flags(flags: c_int, is_for_zone: bool) -> Answer<AllocFlags> {
    let common = M_NOWAIT | M_WAITOK | M_NORECLAIM | M_ZERO | M_USE_RESERVE | M_NODUMP;
    let allowed = if is_for_zone { common | M_NOVM } else { common };
    allow(flags as u32, allowed as u32)?;
    if flags & (M_NOWAIT | M_WAITOK) == M_NOWAIT | M_WAITOK {
        return Err(Refusal::Invalid("M_NOWAIT contradicts M_WAITOK"));
    }
    let mut ours = AllocFlags::empty();
    ours.set(AllocFlags::WAIT, flags & M_WAITOK != 0);
    ours.set(AllocFlags::NO_RECLAIM, flags & M_NORECLAIM != 0);
    ours.set(AllocFlags::NO_GROW, flags & M_NOVM != 0);
    ours.set(AllocFlags::USE_RESERVE, flags & M_USE_RESERVE != 0);
    Ok(ours)
}

/// The start of `bytes`, as far as it is UTF-8.
fn valid_start(bytes: &[u8]) -> &str {
    bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid())
}
