//! Why a set of domains refused a call.

use core::fmt;

use crate::RegionError;

/// Why a set of domains refused a call. Nothing has changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DomainError {
    /// The set has no domain with this number.
    NoSuchDomain(usize),
    /// This CPU's number is not below the set's `CPUS`.
    NoSuchCpu(usize),
    /// This domain is kept for requests that name it, so it cannot be a home or a fallback.
    Kept(usize),
    /// The domain cannot be kept, since it is the home of the CPU with this number.
    HomeOf(usize),
    /// This domain would be tried twice.
    Repeated(usize),
    /// The memory cannot be added.
    Region(RegionError),
}

impl fmt::Display for DomainError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoSuchDomain(domain) => write!(f, "the set has no domain {domain}"),
            Self::NoSuchCpu(cpu) => write!(f, "the set has no room for CPU {cpu}"),
            Self::Kept(domain) => write!(f, "domain {domain} is kept for those who name it"),
            Self::HomeOf(cpu) => write!(f, "the domain is the home of CPU {cpu}"),
            Self::Repeated(domain) => write!(f, "domain {domain} would be tried twice"),
            Self::Region(error) => error.fmt(f),
        }
    }
}

impl core::error::Error for DomainError {}

impl From<RegionError> for DomainError {
    fn from(error: RegionError) -> Self {
        Self::Region(error)
    }
}
