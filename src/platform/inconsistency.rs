//! What the consistency check reports.

use core::fmt;

use super::Fault;

/// The first broken rule that [`HeapOn::check`](crate::HeapOn::check) found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Inconsistency {
    /// What is wrong, in words that may change between versions.
    pub what: &'static str,
    /// The zone's name; the heap's own blocks and structures are in `"heap"`.
    pub zone: &'static str,
    /// The address of the item or structure, or 0 if it is a total that is wrong.
    pub address: usize,
}

impl Inconsistency {
    /// `what` is wrong at `address`, not yet blamed on a named zone.
    pub(crate) const fn new(what: &'static str, address: usize) -> Self {
        Self {
            what,
            zone: Fault::HEAP,
            address,
        }
    }

    /// The same, in the zone named `zone`.
    pub(crate) const fn in_zone(self, zone: &'static str) -> Self {
        Self { zone, ..self }
    }
}

/// Unless a rule `holds`, says `what` is wrong at `address`.
pub(crate) fn ensure(holds: bool, what: &'static str, address: usize) -> Result<(), Inconsistency> {
    holds.then_some(()).ok_or(Inconsistency::new(what, address))
}

impl fmt::Display for Inconsistency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "umalloc: {} (zone {}", self.what, self.zone)?;
        if self.address != 0 {
            write!(f, ", address {:#x}", self.address)?;
        }
        f.write_str(")")
    }
}

impl core::error::Error for Inconsistency {}
