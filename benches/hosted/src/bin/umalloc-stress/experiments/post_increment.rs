//! `post-increment`: the bucket's store against one that loads the cursor again to raise it.

use std::alloc::{GlobalAlloc, Layout};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use umalloc_stress::bare::{Bare, PostIncrement, Reload};
use umalloc_stress::classes::Shipped;
use umalloc_stress::race::Race;
use umalloc_stress::subject::Subject;
use umalloc_stress::workload::Workload;

use super::{Args, Confidence, ministat};
use crate::output::{Report, Section, Table, figure};

/// The names of the rival and of umalloc's form.
const FORMS: [&str; 2] = ["reload", "post-increment"];

/// The results of `post-increment`.
#[derive(Serialize, Deserialize)]
pub struct Stores {
    /// A race for each depth of the socket loop.
    races: Vec<Race>,
    /// The confidence of the verdicts.
    confidence: Confidence,
}

/// Races the two forms in the bare bucket, on the socket loop at its four depths.
pub fn run(args: &Args) -> Result<Stores> {
    let depths = [
        Workload::Sock1,
        Workload::Sock10,
        Workload::Sock100,
        Workload::Sock1000,
    ];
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
        let [rival, ours] = FORMS;
        let mut table = Table::new("workload", [rival, ours, "paired ratio"]);
        for race in &self.races {
            let [theirs, own] = FORMS.map(|form| race.of(form).map(|times| times.median()));
            table.row(
                &race.name,
                [theirs, own, race.ratio(rival, ours)].map(figure),
            );
        }
        let mut sections = vec![Section::table("stores", "Nanoseconds a pair", &table)];
        let test = |race| ministat("store-tests", race, FORMS, self.confidence);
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
