//! Workloads that keep a region crowded, drawn beforehand as traces.

use std::fmt;

use clap::ValueEnum;
use fastrand::Rng;

use crate::play::Pass;
use crate::region::PAGE;
use crate::trace::{Builder, Live, Trace};
use umalloc_hosted_tests::sizes::spread;

/// The steps of a crowded heap.
pub const STEPS: usize = 200_000;

/// A random set of live blocks that stays within a number of bytes.
struct Crowd {
    /// The trace so far.
    builder: Builder,
    /// The live blocks.
    blocks: Vec<Live>,
    /// Their kind.
    kind: u16,
    /// The most bytes that may be live.
    limit: u64,
    /// Draws sizes and blocks.
    rng: Rng,
}

/// Why a workload's request cannot be an error.
const VALID: &str = "the workloads' sizes and alignments are valid";

impl Crowd {
    /// No blocks yet, and room for `percent` of `region` bytes.
    fn new(region: usize, percent: u8, seed: u64) -> Self {
        let mut builder = Builder::default();
        Self {
            kind: builder.add_kind("block").expect("it is the first"),
            builder,
            blocks: Vec::new(),
            limit: region as u64 * u64::from(percent) / 100,
            rng: Rng::with_seed(seed),
        }
    }

    /// The index of a random block. There must be one.
    fn pick(&mut self) -> usize {
        // Drawn as 32 bits, so that 32-bit machines get the same trace.
        self.rng.u32(..self.blocks.len() as u32) as usize
    }

    /// Allocates a block, unless that would pass the limit; then it frees a random one. Says
    /// whether it allocated.
    fn step(&mut self, size: u32, align: u32) -> bool {
        let fits = self.builder.live_bytes() + u64::from(size) <= self.limit;
        if fits {
            let block = self.builder.allocate(size.into(), align.into(), self.kind);
            self.blocks.push(block.expect(VALID));
        } else {
            self.free();
        }
        fits
    }

    /// Resizes a random block, unless that would pass the limit; then it frees a random one.
    fn resize(&mut self, size: u32) {
        let index = self.pick();
        let block = &mut self.blocks[index];
        let others = self.builder.live_bytes() - u64::from(block.size());
        if others + u64::from(size) <= self.limit {
            self.builder.resize(block, size.into()).expect(VALID);
        } else {
            self.free();
        }
    }

    /// Frees a random block.
    fn free(&mut self) {
        let index = self.pick();
        self.builder.free(self.blocks.swap_remove(index));
    }
}

/// A region, the share of it that is kept live, and a mix of requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Crowded {
    /// 16 KiB, half full of blocks of up to 256 bytes.
    #[value(name = "16K@50")]
    Tiny,
    /// 100 KiB, half full of blocks of up to 1 KiB.
    #[value(name = "100K@50")]
    Small,
    /// The same, 70% full.
    #[value(name = "100K@70")]
    SmallFull,
    /// 1 MiB, half full of blocks of up to 4 KiB.
    #[value(name = "1M@50")]
    Medium,
    /// The same, 75% full.
    #[value(name = "1M@75")]
    MediumFull,
    /// 16 MiB, 80% full of blocks of up to 4 KiB.
    #[value(name = "16M@80")]
    LargeFull,
    /// 16 MiB, half full: a third of the requests are 1, 2 or 4 pages, the rest up to 512 bytes.
    Pages,
    /// 16 MiB, a quarter full of blocks of up to 4 KiB, aligned to 64 to 1,024.
    Aligned,
    /// 64 MiB, 40% full of blocks of 8 to 128 pages.
    Big,
    /// 16 MiB, a quarter full of blocks of up to 64 KiB; half of the requests are resizes.
    Resize,
}

impl Crowded {
    /// The region's bytes, and the percentage of them that may be live.
    pub fn shape(self) -> (usize, u8) {
        match self {
            Self::Tiny => (16 << 10, 50),
            Self::Small => (100 << 10, 50),
            Self::SmallFull => (100 << 10, 70),
            Self::Medium => (1 << 20, 50),
            Self::MediumFull => (1 << 20, 75),
            Self::LargeFull => (16 << 20, 80),
            Self::Pages => (16 << 20, 50),
            Self::Aligned | Self::Resize => (16 << 20, 25),
            Self::Big => (64 << 20, 40),
        }
    }

    /// Draws the size and alignment of a request.
    fn request(self, rng: &mut Rng) -> (u32, u32) {
        let page = PAGE as u32;
        match self {
            Self::Tiny => (spread(rng, 8, 256), 8),
            Self::Small | Self::SmallFull => (spread(rng, 8, 1 << 10), 8),
            Self::Medium | Self::MediumFull | Self::LargeFull => (spread(rng, 8, 4 << 10), 8),
            Self::Pages if rng.u32(..3) == 0 => (page << rng.u32(..3), page),
            Self::Pages => (spread(rng, 8, 512), 8),
            Self::Aligned => (spread(rng, 8, 4 << 10), 64 << rng.u32(..5)),
            Self::Big => (page * rng.u32(8..=128), page),
            Self::Resize => (spread(rng, 8, 64 << 10), 8),
        }
    }

    /// Draws its [`STEPS`] steps. A request that would pass the share is dropped, not tried again.
    pub fn trace(self) -> Trace {
        let (region, percent) = self.shape();
        let mut crowd = Crowd::new(region, percent, 0);
        for _ in 0..STEPS {
            let (size, align) = self.request(&mut crowd.rng);
            if self == Self::Resize && !crowd.blocks.is_empty() && crowd.rng.bool() {
                crowd.resize(size);
            } else {
                crowd.step(size, align);
            }
        }
        crowd.builder.finish(self)
    }
}

impl fmt::Display for Crowded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

/// A small heap that churns small blocks, and is now and then asked for a large buffer.
pub struct PassingBuffer(pub Trace);

impl PassingBuffer {
    /// The region's bytes.
    pub const REGION: usize = 200 << 10;

    /// The buffer's bytes.
    pub const BUFFER: usize = Self::REGION / 12;

    /// How often the buffer is asked for.
    pub const TRIES: usize = 200;

    /// The small allocations from one request for the buffer to the next.
    const PERIOD: usize = 400;

    /// The small allocations for which the buffer is kept.
    const KEPT: usize = 100;

    /// Draws the requests. The small blocks take up to `load` percent of the region, which is at
    /// least 10, and the buffer comes on top. Random blocks are freed until each new one fits.
    pub fn new(load: u8, seed: u64) -> Self {
        let mut crowd = Crowd::new(Self::REGION, load, seed);
        let kind = crowd.builder.add_kind("buffer").expect("it is the second");
        let churn = |crowd: &mut Crowd, allocations| {
            for _ in 0..allocations {
                let size = spread(&mut crowd.rng, 8, 2 << 10);
                while !crowd.step(size, 8) {}
            }
        };
        let bytes = Self::BUFFER as u64;
        churn(&mut crowd, Self::KEPT);
        for _ in 0..Self::TRIES {
            churn(&mut crowd, Self::PERIOD - Self::KEPT);
            let buffer = crowd.builder.allocate(bytes, 8, kind).expect(VALID);
            crowd.limit += bytes;
            churn(&mut crowd, Self::KEPT);
            crowd.builder.free(buffer);
            crowd.limit -= bytes;
        }
        Self(crowd.builder.finish(format!("{load}%")))
    }

    /// How many of the [`Self::TRIES`] were served in a `pass` over the trace.
    pub fn served(&self, pass: &Pass) -> usize {
        let Self(trace) = self;
        let is_buffer = |&&index: &&usize| trace.kind(&trace.events()[index]) == "buffer";
        Self::TRIES - pass.refused.iter().filter(is_buffer).count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::peers::{OnRegion, Talc};
    use crate::play::{Until, play};
    use crate::trace::Action;

    #[test]
    fn each_crowded_heap_fills_its_share_and_no_more() {
        for workload in Crowded::value_variants() {
            let (trace, (region, percent)) = (workload.trace(), workload.shape());
            let share = 100. * trace.peak() as f64 / region as f64;
            let missing = f64::from(percent) - share;
            assert!((0.0..0.1).contains(&missing), "{workload}: {share}");
            assert_eq!(trace.events().len(), STEPS);
        }
    }

    #[test]
    fn the_buffer_comes_every_400_allocations_and_stays_for_100() {
        let PassingBuffer(trace) = PassingBuffer::new(60, 0);
        let (mut allocations, mut moments) = (0, Vec::new());
        for event in trace.events() {
            match (trace.kind(event), event.action) {
                ("buffer", _) => moments.push(allocations),
                (_, Action::Allocate) => allocations += 1,
                _ => {}
            }
        }
        let expected = (1..=200).flat_map(|turn| [400 * turn, 400 * turn + 100]);
        assert_eq!(moments, Vec::from_iter(expected));
    }

    #[test]
    fn the_buffer_is_served_only_where_there_is_room() {
        let served = |load| {
            let workload = PassingBuffer::new(load, 0);
            let owner = OnRegion::<Talc>::new(PassingBuffer::REGION);
            workload.served(&play(owner.heap(), false, &workload.0, Until::End))
        };
        assert_eq!(served(30), PassingBuffer::TRIES);
        assert!(served(90) < PassingBuffer::TRIES / 20);
    }
}
