//! Reaching the code that borrows and releases chunks by way of the source itself.
//!
//! A Rust heap's source is a type, so a heap without one compiles none of that code. `libumalloc.a`
//! is compiled before anyone knows whether the kernel has a source. Its platform therefore
//! [says](Platform::LINKS_SOURCES_LATE) that only a [`Lender`] may lead there, and a kernel that never
//! makes one can drop that code when it links.

use core::alloc::Layout;

use super::{Extents, Policy, Purpose, Release, Source, SourceError};
use crate::platform::Platform;

/// The type of [`Extents::grow`].
type Grow = fn(&Extents, &dyn Source, Layout, &Purpose) -> Result<(), SourceError>;

/// A source, with the code that deals with it on one platform.
#[doc(hidden)]
pub struct Lender<'a> {
    /// The source.
    source: &'a dyn Source,
    /// Borrows from it.
    grow: Grow,
    /// Gives chunks back to it.
    release: fn(&Extents, &dyn Source, Release),
}

impl<'a> Lender<'a> {
    /// `source`, for a heap on the platform `P`.
    pub fn new<P: Platform>(source: &'a dyn Source) -> Self {
        Self {
            source,
            grow: |extents, source, need, purpose| extents.grow::<P, _>(source, need, purpose),
            release: |extents, source, which| extents.release::<P, _>(source, which),
        }
    }

    /// The source's policy.
    pub fn policy(&self) -> Policy {
        self.source.policy()
    }
}

impl Extents {
    /// [`Extents::grow`], through the source's lender if the platform asks for that.
    #[inline(always)]
    pub(crate) fn grow_from<P: Platform, S: Source + ?Sized>(
        &self,
        source: &S,
        need: Layout,
        purpose: &Purpose,
    ) -> Result<(), SourceError> {
        if !P::LINKS_SOURCES_LATE {
            return self.grow::<P, S>(source, need, purpose);
        }
        let lender = source.lender().ok_or(SourceError::Exhausted)?;
        (lender.grow)(self, lender.source, need, purpose)
    }

    /// [`Extents::release`], through the source's lender if the platform asks for that.
    #[inline(always)]
    pub(crate) fn release_to<P: Platform, S: Source + ?Sized>(&self, source: &S, which: Release) {
        if !P::LINKS_SOURCES_LATE {
            self.release::<P, S>(source, which);
        } else if let Some(lender) = source.lender() {
            (lender.release)(self, lender.source, which);
        }
    }
}
