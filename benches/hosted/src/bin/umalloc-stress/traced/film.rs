//! A film of a heap: its picture at even intervals while it plays a trace.

use anyhow::{Context, Result, bail};
use umalloc::platform::{Hinted, Pinned, Platform};
use umalloc::source::NoSource;
use umalloc::{Heap, HeapOn, PictureCell};
use umalloc_measure::play::Player;
use umalloc_measure::region::Region;
use umalloc_measure::trace::{MOST_CPUS, Trace};

use crate::contender::Contender;
use crate::recorded::RecordedHeap;

/// The most stills in a film.
const STILLS: usize = 150;
/// The stretches that the region is cut into.
const CELLS: u64 = 120;

/// A heap at one moment.
pub struct Still {
    /// The requests since the still before.
    pub requests: usize,
    /// Those of them that were refused.
    pub refused: usize,
    /// What each stretch of the region is, from the lowest.
    pub cells: Vec<PictureCell>,
    /// The bytes in the free ranges of each of the film's [`lengths`](Film::lengths).
    pub free: Vec<u64>,
}

/// The stills of one trace.
pub struct Film {
    /// The trace's name.
    pub name: String,
    /// The heap that played it.
    pub heap: Contender,
    /// The bytes of its region.
    pub bytes: u64,
    /// The bytes in each cell.
    pub step: u64,
    /// The least length of each class of free ranges. Each is four times the one before.
    pub lengths: Vec<u64>,
    /// The stills, in order.
    pub stills: Vec<Still>,
}

impl Film {
    /// Plays `trace` on a fresh `heap`, one of umalloc's, over a region of `bytes`.
    pub fn shoot(trace: &Trace, heap: Contender, bytes: u64) -> Result<Self> {
        let lengths = std::iter::successors(Some(16), |least| Some(4 * least));
        let mut film = Self {
            name: trace.name.clone(),
            heap,
            bytes,
            step: bytes.div_ceil(CELLS),
            lengths: lengths.take_while(|&least| least <= bytes).collect(),
            stills: Vec::new(),
        };
        match heap {
            Contender::Heap => film.roll(Heap::new(), trace),
            Contender::Hinted => film.roll(RecordedHeap::<Hinted, MOST_CPUS>::new(), trace),
            Contender::Pinned => film.roll(RecordedHeap::<Pinned, MOST_CPUS>::new(), trace),
            _ => bail!("{heap} cannot be drawn"),
        }?;
        Ok(film)
    }

    /// Takes the stills, of a `heap` that has no memory yet.
    fn roll<P: Platform, const CPUS: usize>(
        &mut self,
        heap: HeapOn<P, NoSource, CPUS>,
        trace: &Trace,
    ) -> Result<()> {
        let region = Region::try_new(self.bytes)?;
        // SAFETY: nothing else uses the region. The heap is not used after it, and since it has no
        // source, dropping it touches no memory.
        unsafe { heap.add_region(region.start(), region.size()) }
            .with_context(|| format!("cannot draw {} on {} bytes", self.name, self.bytes))?;
        let (picture, mut player) = (heap.picture(), Player::new(&heap, trace));
        for left in (1..=STILLS.min(trace.events().len())).rev() {
            let (requests, refused) = player.play_one_of(left);
            let mut cells = vec![PictureCell::default(); self.bytes.div_ceil(self.step) as usize];
            picture.sample(region.start().addr() as u64, self.step, &mut cells);
            let free = |&least: &u64| picture.free_ranges(least..4 * least).1;
            self.stills.push(Still {
                requests,
                refused,
                cells,
                free: self.lengths.iter().map(free).collect(),
            });
        }
        Ok(())
    }
}
