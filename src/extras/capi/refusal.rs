//! Why a C call was refused, and how its caller learns that.

use core::ffi::c_int;
use core::fmt;

use super::abi::{M_NODUMP, M_NORECLAIM, M_NOVM, M_NOWAIT, M_USE_RESERVE, M_WAITOK, M_ZERO};
use crate::core::{AllocError, AllocFlags, ZoneError};
use crate::platform::fault::no_unwind;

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
    #[inline(never)]
    pub(super) fn explain(self, call: &str, complain: fn(fmt::Arguments<'_>)) {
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

/// The `M_*` flags that any request may have.
const COMMON: c_int = M_NOWAIT | M_WAITOK | M_NORECLAIM | M_ZERO | M_USE_RESERVE | M_NODUMP;

/// A request's `M_*` flags as [`AllocFlags`], if each is [`COMMON`] or `allowed`. `M_ZERO` is left to
/// the caller, since C zeroes an item after its `ctor`, and Rust before.
#[inline(always)]
pub(super) fn request_flags(flags: c_int, allowed: c_int) -> Result<AllocFlags, Refusal> {
    let unsupported = flags & !(COMMON | allowed);
    if unsupported != 0 {
        return Err(Refusal::Flags(unsupported as u32));
    }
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
