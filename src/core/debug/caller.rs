//! Who asked for an item.

use core::fmt;
use core::panic::Location;

use super::ON;
use crate::platform::Platform;

/// The most return addresses that an item remembers. Unoptimised, the code that pushes to a `Vec` is
/// eight to ten calls away from the platform's hook, and these reach its caller too.
const DEPTH: usize = 12;

/// The place in the source that a request came from, on its way to the ledger. It is empty without
/// the feature.
///
/// `#[track_caller]` does not reach into a closure, so a request that goes through one takes its
/// site first and passes it down.
#[derive(Clone, Copy)]
pub(crate) struct Site([Option<&'static Location<'static>>; ON as usize]);

impl Site {
    /// For `GlobalAlloc`, whose callers are all in the `alloc` crate.
    pub(crate) const UNKNOWN: Self = Self([None; ON as usize]);

    /// Where the outermost of the `#[track_caller]` functions that lead here was called.
    #[inline]
    #[cfg_attr(feature = "debug", track_caller)]
    pub(crate) const fn here() -> Self {
        Self([Some(Location::caller()); ON as usize])
    }
}

/// The code that allocated an item. It displays as `file:line:column`, then the return addresses
/// in hexadecimal, or as `unknown` if it has neither.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Caller {
    /// The call in the source.
    location: Option<&'static Location<'static>>,
    /// What the platform wrote. The first zero ends them.
    addresses: [usize; DEPTH],
}

impl Caller {
    /// That of a spare entry.
    pub(super) const NOBODY: Self = Self {
        location: None,
        addresses: [0; DEPTH],
    };

    /// The caller of the request from `site` that is under way. No lock is held.
    ///
    /// Inlined, so that few of the addresses are spent on the allocator's own frames.
    #[inline(always)]
    pub(crate) fn new<P: Platform>(site: Site) -> Self {
        let mut addresses = [0; DEPTH];
        P::return_addresses(&mut addresses);
        Self {
            location: site.0.first().copied().flatten(),
            addresses,
        }
    }

    /// Where a zone was asked for the item, or `try_alloc` was called. Requests through
    /// `GlobalAlloc` have no location.
    #[must_use]
    pub fn location(&self) -> Option<&'static Location<'static>> {
        self.location
    }

    /// What [`Platform::return_addresses`] wrote, innermost first.
    #[must_use]
    pub fn return_addresses(&self) -> &[usize] {
        let written = self.addresses.iter().take_while(|&&address| address != 0);
        &self.addresses[..written.count()]
    }
}

impl fmt::Display for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rest = match (self.location, self.return_addresses()) {
            (Some(location), all) => write!(f, "{location}").map(|()| all)?,
            (None, [first, rest @ ..]) => write!(f, "{first:#x}").map(|()| rest)?,
            (None, []) => return f.write_str("unknown"),
        };
        rest.iter()
            .try_for_each(|address| write!(f, " {address:#x}"))
    }
}
