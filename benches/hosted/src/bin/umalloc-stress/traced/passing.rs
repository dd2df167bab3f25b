//! `passing`: whether a large buffer still finds room in a small, busy heap.

use clap::value_parser;
use serde::Serialize;
use umalloc_measure::choices::distinct;
use umalloc_measure::crowded::PassingBuffer;
use umalloc_measure::play::Until;
use umalloc_measure::region::Region;

use crate::contender::Contender;
use crate::output::{ABSENT, Report, Section, Table, Verdict, figure, progress};
use crate::targets;

/// The options of `passing`.
#[derive(clap::Args)]
pub struct Args {
    /// The percentages of the heap that small blocks keep live.
    #[arg(long, short, value_delimiter = ',', default_value = "55,60,65,70")]
    #[arg(value_parser = value_parser!(u8).range(10..=90))]
    loads: Vec<u8>,
    /// The allocators to run.
    #[arg(long, short, value_delimiter = ',', value_parser = Contender::region_parser())]
    #[arg(default_value = "heap,pinned,talc,rlsf")]
    allocators: Vec<Contender>,
    /// How many runs to take the mean of, each with other requests.
    #[arg(long, default_value_t = 10, value_parser = value_parser!(u16).range(1..))]
    seeds: u16,
    /// The first run's seed.
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

/// The results of `passing`.
#[derive(Serialize)]
pub struct Passing {
    /// The columns.
    loads: Vec<u8>,
    /// The percentage served at each load, unless the allocator will not take the region.
    served: Vec<(Contender, Vec<Option<f64>>)>,
}

/// Runs every allocator at every load.
pub fn run(args: &Args) -> Passing {
    let loads = distinct(args.loads.clone());
    let rivals = distinct(args.allocators.clone()).into_iter();
    let mut served: Vec<_> = rivals.map(|rival| (rival, Vec::new())).collect();
    let mut region = Region::new(PassingBuffer::REGION);
    for &load in progress(loads.len()).wrap_iter(loads.iter()) {
        let mut totals = vec![Some(0); served.len()];
        for run in 0..args.seeds {
            let workload = PassingBuffer::new(load, args.seed.wrapping_add(run.into()));
            for ((rival, _), total) in served.iter().zip(&mut totals) {
                let pass = rival.play(&workload.0, &mut region, Until::End);
                *total = total
                    .zip(pass)
                    .map(|(total, pass)| total + workload.served(&pass));
            }
        }
        let tries = usize::from(args.seeds) * PassingBuffer::TRIES;
        for ((_, cells), total) in served.iter_mut().zip(totals) {
            cells.push(total.map(|total| 100. * total as f64 / tries as f64));
        }
    }
    Passing { loads, served }
}

impl Report for Passing {
    fn sections(&self) -> Vec<Section> {
        let mut table = Table::new("load", self.loads.iter().map(|load| format!("{load}%")));
        for (rival, cells) in &self.served {
            let cell = |percent: &Option<f64>| percent.map_or(ABSENT.to_owned(), figure);
            table.row(rival, cells.iter().map(cell));
        }
        let caption = "Percent of the requests for the buffer that were served";
        vec![Section::table(caption, &table).at("passing")]
    }

    fn verdicts(&self) -> Vec<Verdict> {
        let served = |ours: &str| {
            let (_, cells) = self.served.iter().find(|row| row.0.to_string() == ours)?;
            Some((
                "70% full",
                cells[self.loads.iter().position(|&load| load == 70)?]?,
            ))
        };
        targets::PASSING.verdicts(|ours, _| Vec::from_iter(served(ours)))
    }
}
