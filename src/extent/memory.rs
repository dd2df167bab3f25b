//! Extents as the layers above see them: with a source, and estimates of what is to be had.

use core::alloc::Layout;
use core::marker::PhantomData;

use super::chunks::{Lender, Release};
use super::source::{Policy, Source};
use super::{Extents, SourceError};
use crate::platform::Platform;
use crate::platform::fault::no_unwind;
use crate::platform::sync::Ordering;

/// A source, with what is done to it on platform `P`.
///
/// Each method looks at the policy first. For most sources that is a constant, so a kernel links
/// no code for lending without a source, and none for discarding unless its source wants that.
pub(crate) trait Feed<P>: Sync {
    /// See [`Memory::policy`].
    fn terms(&self) -> Policy;
    /// See [`Memory::grow`].
    fn grow(&self, extents: &Extents, need: Layout) -> Result<(), SourceError>;
    /// See [`Memory::shrink`].
    fn shrink(&self, extents: &Extents, which: Release);
    /// See [`Memory::discard`].
    fn discard_free(&self, extents: &Extents);
    /// See [`Memory::unpark`].
    fn unpark(&self, extents: &Extents) -> bool;
}

/// `source`, lending to `extents`.
fn lender<'a, P>(source: &'a dyn Source, extents: &'a Extents) -> Lender<'a, P> {
    Lender {
        extents,
        source,
        platform: PhantomData,
    }
}

/// The policy of `source`.
#[inline(always)]
fn policy_of(source: &impl Source) -> Policy {
    no_unwind(|| source.policy())
}

impl<P: Platform, S: Source> Feed<P> for S {
    fn terms(&self) -> Policy {
        policy_of(self)
    }

    fn grow(&self, extents: &Extents, need: Layout) -> Result<(), SourceError> {
        match policy_of(self) {
            Policy { lends: false, .. } => Err(SourceError::Exhausted),
            policy => lender::<P>(self, extents).grow(need, policy),
        }
    }

    fn shrink(&self, extents: &Extents, which: Release) {
        if policy_of(self).lends {
            lender::<P>(self, extents).shrink(which);
        }
    }

    fn discard_free(&self, extents: &Extents) {
        if policy_of(self).discards {
            lender::<P>(self, extents).discard();
        }
    }

    fn unpark(&self, extents: &Extents) -> bool {
        policy_of(self).discards && lender::<P>(self, extents).unpark()
    }
}

/// Extents together with the source that feeds them.
pub(crate) struct Memory<'a, P> {
    /// The extents.
    pub(crate) extents: &'a Extents,
    /// Their source, the same for as long as they have a chunk.
    pub(crate) source: &'a dyn Feed<P>,
}

impl<P> Clone for Memory<'_, P> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<P> Copy for Memory<'_, P> {}

impl<P: Platform> Memory<'_, P> {
    /// The source's policy.
    pub(crate) fn policy(self) -> Policy {
        self.source.terms()
    }

    /// Roughly the memory that is still to be had. Slabs and caches are sized by it, so they
    /// scale with the heap and shrink as it fills.
    pub(crate) fn room(self) -> usize {
        // Relaxed: an estimate. A source is expected to lend as much again as it has.
        let free = self.extents.free.load(Ordering::Relaxed);
        let lent = self.extents.lent.load(Ordering::Relaxed);
        free.saturating_add(lent.max(self.policy().plenty))
    }

    /// [`Memory::room`], scaled down by the part of the heap that is taken. Cached items that are
    /// given up late leave holes that there is no time left to fill.
    pub(crate) fn ease(self) -> usize {
        // Relaxed: an estimate.
        let total = self.extents.total.load(Ordering::Relaxed);
        let taken = total.saturating_sub(self.extents.free.load(Ordering::Relaxed));
        let room = self.room();
        let sixteenth = room.saturating_add(taken) / 16 + 1;
        room / 16 * room.div_ceil(sixteenth).min(16)
    }

    /// Borrows a chunk in which a block of `need` fits.
    pub(crate) fn grow(self, need: Layout) -> Result<(), SourceError> {
        self.source.grow(self.extents, need)
    }

    /// Gives wholly free chunks back, unless the caller is inside the source.
    pub(crate) fn shrink(self, which: Release) {
        self.source.shrink(self.extents, which);
    }

    /// Tells a source that cares about the large free ranges in its chunks.
    pub(crate) fn discard(self) {
        self.source.discard_free(self.extents);
    }

    /// Takes back what a discard under way has set aside, and says whether there was any.
    pub(crate) fn unpark(self) -> bool {
        self.source.unpark(self.extents)
    }
}
