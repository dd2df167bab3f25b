//! Failure injection.

/// Which requests are to fail as if memory had run out.
///
/// A request is an allocation or a reallocation from the heap, or an allocation from one of its
/// zones without [`WAIT`](crate::AllocFlags::WAIT).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[must_use]
pub struct Failures {
    /// The request this far ahead fails; none if it is 0.
    countdown: u64,
    /// Each request fails with a chance of one in this; none if it is 0.
    odds: u64,
    /// The state of the random sequence.
    random: u64,
    /// Only requests to zones of this name count.
    zone: Option<&'static str>,
}

impl Failures {
    /// No request fails.
    pub const NONE: Self = Self {
        countdown: 0,
        odds: 0,
        random: 0,
        zone: None,
    };

    /// Only the `n`th request from now fails: 1 is the next, and 0 is none.
    pub const fn nth(n: u64) -> Self {
        Self {
            countdown: n,
            ..Self::NONE
        }
    }

    /// Each request fails with a chance of one in `odds`: 1 is all, and 0 is none. The same `seed`
    /// fails the same requests on every target.
    pub const fn one_in(odds: u64, seed: u64) -> Self {
        Self {
            odds,
            random: seed,
            ..Self::NONE
        }
    }

    /// Counts and fails only the requests to zones called `name`; `"heap"` is the heap's blocks.
    pub const fn in_zone(self, name: &'static str) -> Self {
        Self {
            zone: Some(name),
            ..self
        }
    }

    /// Counts a request to the zone called `name`, and says whether it fails.
    pub(super) fn strikes(&mut self, name: &str) -> bool {
        /// 2^64 divided by the golden ratio: an odd number with well-mixed bits.
        const STEP: u64 = 0x9e37_79b9_7f4a_7c15;
        if self.zone.is_some_and(|zone| zone != name) {
            return false;
        }
        let is_nth = self.countdown == 1;
        self.countdown = self.countdown.saturating_sub(1);
        self.random = self.random.wrapping_add(STEP);
        let mixed = (0..3).fold(self.random, |bits, _| {
            (bits ^ bits >> 31).wrapping_mul(STEP)
        });
        is_nth
            || u64::MAX
                .checked_div(self.odds)
                .is_some_and(|share| mixed <= share)
    }
}
