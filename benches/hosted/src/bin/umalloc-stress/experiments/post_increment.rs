//! `post-increment`: the bucket's store against one that loads the cursor again to raise it.

use std::alloc::{GlobalAlloc, Layout};

use anyhow::Result;
use serde::Serialize;
use umalloc_measure::bare::{Bare, PostIncrement, Reload};
use umalloc_measure::classes::Shipped;
use umalloc_measure::race::Race;
use umalloc_measure::subject::Subject;
use umalloc_measure::tables::Versus;
use umalloc_measure::workload::Workload::{self, Sock1, Sock10, Sock100, Sock1000};

use super::{Args, Confidence, ministat};
use crate::output::{Report, Section};

/// The names of the rival and of umalloc's form.
const FORMS: [&str; 2] = ["reload", "post-increment"];

/// The results of `post-increment`.
#[derive(Serialize)]
pub struct Stores {
    /// A race for each depth of the socket loop.
    races: Vec<Race>,
    /// The confidence of the verdicts.
    confidence: Confidence,
}

/// Races the two forms in the bare bucket, on the socket loop at its four depths.
pub fn run(args: &Args) -> Result<Stores> {
    let depths = [Sock1, Sock10, Sock100, Sock1000];
    let track = args.timing.track(depths.len())?;
    let race = |workload: Workload| {
        let teams = [
            workload.team::<Bare<Shipped, Reload>>(),
            workload.team::<Bare<Shipped, PostIncrement>>(),
        ];
        track.race(
            workload,
            FORMS.map(String::from).into_iter().zip(teams).collect(),
        )
    };
    Ok(Stores {
        races: depths.into_iter().map(race).collect::<Result<_>>()?,
        confidence: args.confidence,
    })
}

impl Report for Stores {
    fn sections(&self) -> Vec<Section> {
        let (rivals, ours) = FORMS.split_at(1);
        let times = Versus { ours, rivals }.section("workload", "a pair", &self.races, &[]);
        let mut sections = vec![times.at("stores")];
        let test = |race| ministat(race, FORMS, self.confidence);
        sections.extend(self.races.iter().filter_map(test));
        sections
    }
}

/// The free of each form under a name that `objdump` can be asked for.
#[used]
static LISTED: [unsafe fn(*mut u8, Layout); 2] = [post_increment_store, reload_store];

/// The bare bucket's free with umalloc's store.
///
/// # Safety
/// As for [`GlobalAlloc::dealloc`].
// SAFETY: nothing else has this name.
#[unsafe(no_mangle)]
unsafe fn post_increment_store(item: *mut u8, layout: Layout) {
    // SAFETY: the same contract.
    unsafe { Bare::<Shipped, PostIncrement>::allocator().dealloc(item, layout) }
}

/// The bare bucket's free with the store that loads the cursor again.
///
/// # Safety
/// As for [`GlobalAlloc::dealloc`].
// SAFETY: nothing else has this name.
#[unsafe(no_mangle)]
unsafe fn reload_store(item: *mut u8, layout: Layout) {
    // SAFETY: the same contract.
    unsafe { Bare::<Shipped, Reload>::allocator().dealloc(item, layout) }
}
