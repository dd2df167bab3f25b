//! `post-increment`: the bucket's store against one that loads the cursor again to raise it.

use std::alloc::{GlobalAlloc, Layout};

use anyhow::Result;
use serde_json::json;
use umalloc_measure::bare::{Bare, PostIncrement, Reload};
use umalloc_measure::classes::Shipped;
use umalloc_measure::ministat;
use umalloc_measure::subject::Subject;
use umalloc_measure::tables::Versus;
use umalloc_measure::workload::Workload::{self, Sock1, Sock10, Sock100, Sock1000};

use crate::output::Report;
use crate::timing::Timing;

/// The names of the rival and of umalloc's form.
const FORMS: [&str; 2] = ["reload", "post-increment"];

/// Races the two forms in the bare bucket, on the socket loop at its four depths.
pub fn run(timing: &Timing) -> Result<Report> {
    let depths = [Sock1, Sock10, Sock100, Sock1000];
    let track = timing.track(depths.len())?;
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
    let races: Vec<_> = depths.into_iter().map(race).collect::<Result<_>>()?;

    let (rivals, ours) = FORMS.split_at(1);
    let times = Versus { ours, rivals }.section("workload", "a pair", &races, &[]);
    let mut sections = vec![times.at("stores")];
    sections.extend(races.iter().filter_map(ministat::section));
    Ok(Report::new(json!({ "races": races }), sections))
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
