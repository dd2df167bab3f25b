//! What runs when no subcommand is named: the socket loop, and then Linux's traces.

use anyhow::Result;
use clap::Parser;
use serde::Serialize;

use crate::output::{Report, Section, Verdict};
use crate::sockloop::{self, Sockloop};
use crate::traced::replay::{self, Replay};

/// The heaps that a kernel would use, beside talc. An unoptimised build takes seconds for each
/// pass, so it makes the fewest.
const REPLAY: &str = if cfg!(debug_assertions) {
    "replay --allocators heap,hinted,pinned,talc --measure time --rounds 1"
} else {
    "replay --allocators heap,hinted,pinned,talc"
};

/// The results of both.
#[derive(Serialize)]
pub struct Tour {
    /// The socket loop's, at the top level as in `sockloop`'s own JSON.
    #[serde(flatten)]
    sockloop: Sockloop,
    /// The traces'.
    replay: Replay,
}

/// Runs both.
pub fn run() -> Result<Tour> {
    Ok(Tour {
        sockloop: sockloop::run(&sockloop::Args::parse_from(["sockloop"]))?,
        replay: replay::run(&replay::Args::parse_from(REPLAY.split(' ')))?,
    })
}

impl Report for Tour {
    fn sections(&self) -> Vec<Section> {
        let mut sections = vec![Section::words(
            "Of umalloc's heaps, heap is plain `Heap::new()`, hinted is the same with CPU numbers, \
             pinned has the pinned guard, and hosted is `HostedHeap`.",
        )];
        sections.extend(self.sockloop.sections());
        sections.extend(self.replay.sections());
        sections
    }

    fn verdicts(&self) -> Vec<Verdict> {
        self.replay.verdicts()
    }
}
