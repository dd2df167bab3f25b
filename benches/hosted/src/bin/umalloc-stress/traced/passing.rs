//! `passing`: whether a large buffer still finds room in a small, busy heap.

use serde_json::json;
use umalloc_measure::choices::distinct;
use umalloc_measure::crowded::PassingBuffer;
use umalloc_measure::play::Until;
use umalloc_measure::region::Region;

use crate::contender::Contender;
use crate::output::{ABSENT, Report, Section, Table, figure, progress};
use crate::targets;

/// The percentages of the heap that small blocks keep live. The target is for the last.
const LOADS: [u8; 4] = [55, 60, 65, 70];

/// The runs that a figure is the mean of, each with other requests.
const SEEDS: usize = 10;

/// The options of `passing`.
#[derive(clap::Args)]
pub struct Args {
    /// The allocators to run.
    #[arg(long, short, value_delimiter = ',', value_parser = Contender::region_parser())]
    #[arg(default_value = "heap,pinned,talc,rlsf")]
    allocators: Vec<Contender>,
}

/// Runs every allocator at every load.
pub fn run(args: &Args) -> Report {
    let rivals = distinct(args.allocators.clone());
    let rivals = progress(rivals.len()).wrap_iter(rivals.into_iter());
    let rows = Vec::from_iter(rivals.map(|who| (who, LOADS.map(|load| served(who, load)))));

    let mut table = Table::new("load", LOADS.map(|load| format!("{load}%")));
    for (who, cells) in &rows {
        table.row(
            who,
            cells.map(|percent| percent.map_or(ABSENT.to_owned(), figure)),
        );
    }
    let caption = "Percent of the requests for the buffer that were served";
    let section = Section::table(caption, &table).at("passing");

    let fullest = |ours: &str| {
        let (_, [.., percent]) = rows.iter().find(|row| row.0.to_string() == ours)?;
        Some(("70% full", (*percent)?))
    };
    let verdicts = targets::PASSING.verdicts(|ours, _| Vec::from_iter(fullest(ours)));
    Report::new(json!({ "loads": LOADS, "served": rows }), vec![section]).judged(verdicts)
}

/// The percentage that `who` serves at `load`, unless it will not take the region.
fn served(who: Contender, load: u8) -> Option<f64> {
    let (mut region, mut total) = (Region::new(PassingBuffer::REGION), 0);
    for seed in 0..SEEDS {
        let workload = PassingBuffer::new(load, seed as u64);
        total += workload.served(&who.play(&workload.0, &mut region, Until::End)?);
    }
    Some(100. * total as f64 / (SEEDS * PassingBuffer::TRIES) as f64)
}
