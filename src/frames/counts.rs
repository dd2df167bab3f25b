//! Reference counts: 32 bits for each frame of a span.

use super::atomic::update;
use crate::platform::Platform;
use crate::platform::sync::{AtomicUsize, Ordering};

/// Counts in a word.
const PER_WORD: u64 = (usize::BITS / u32::BITS) as u64;

/// For each frame, the number of its owners minus one. That is 0 for a frame that is free or not
/// shared, so allocating and freeing such a frame write nothing here.
#[derive(Clone, Copy)]
pub(super) struct Counts {
    /// The counts.
    words: &'static [AtomicUsize],
    /// The frame to which the first count belongs.
    first: u64,
}

impl Counts {
    /// The words that the counts of `frames` frames take.
    pub(super) fn words_for(frames: u64) -> u64 {
        frames.div_ceil(PER_WORD)
    }

    /// The counts in the zeroed `words`, from the frame `first` on.
    pub(super) fn new(words: &'static [AtomicUsize], first: u64) -> Self {
        Self { words, first }
    }

    /// The word with the count of `frame`, and the count's lowest bit.
    fn place(&self, frame: u64) -> (&AtomicUsize, u32) {
        let at = frame - self.first;
        let shift = (at as u32).wrapping_mul(u32::BITS) % usize::BITS;
        (&self.words[(at / PER_WORD) as usize], shift)
    }

    /// How many owners `frame` has besides the caller. Acquire: if there is none, the caller sees
    /// all that earlier owners did before they [left](Self::leave).
    pub(super) fn others(&self, frame: u64) -> u32 {
        let (word, shift) = self.place(frame);
        (word.load(Ordering::Acquire) >> shift) as u32
    }

    /// Adds an owner to `frame`, unless the number of owners would not fit 32 bits.
    pub(super) fn join<P: Platform>(&self, frame: u64) -> bool {
        let (word, shift) = self.place(frame);
        let has_room = |word: usize| ((word >> shift) as u32) < u32::MAX - 1;
        let add = |word| has_room(word).then(|| word + (1 << shift));
        // Relaxed: the caller is an owner already, so the frame cannot be freed meanwhile.
        has_room(update::<P>(word, Ordering::Relaxed, add))
    }

    /// Removes the caller from the owners of `frame`, and returns whether it was the last.
    pub(super) fn leave<P: Platform>(&self, frame: u64) -> bool {
        let (word, shift) = self.place(frame);
        let is_shared = |word: usize| (word >> shift) as u32 != 0;
        let subtract = |word| is_shared(word).then(|| word - (1 << shift));
        // Release: pairs with the load in `others`. The last owner writes nothing, so `update`
        // orders nothing for it, and it calls `others` to acquire what the rest did.
        !is_shared(update::<P>(word, Ordering::Release, subtract)) && self.others(frame) == 0
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use crate::platform::Portable;

    #[test]
    fn a_full_count_is_refused_and_spares_its_neighbour() {
        static WORDS: [AtomicUsize; 2] =
            [AtomicUsize::new(u32::MAX as usize - 2), AtomicUsize::new(0)];
        let counts = Counts::new(&WORDS, 7);
        assert!(counts.join::<Portable>(7));
        assert!(!counts.join::<Portable>(7));
        assert_eq!((counts.others(7), counts.others(8)), (u32::MAX - 1, 0));
    }
}
