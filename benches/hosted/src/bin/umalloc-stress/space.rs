//! `space`: how much of a region each allocator can fill.

use serde_json::json;
use umalloc_measure::region::Region;
use umalloc_measure::space::{CASES, Case, Emptying, ROUNDS};

use crate::contender::Contender;
use crate::output::{Report, Section, Table, figure, progress};

/// The options of `space`.
#[derive(clap::Args)]
pub struct Args {
    /// The allocators to measure.
    #[arg(long, short, value_delimiter = ',', value_parser = Contender::region_parser())]
    #[arg(default_value = "heap,pinned,talc,rlsf,buddy,linked-list")]
    allocators: Vec<Contender>,
}

/// Fills the table.
pub fn run(args: &Args) -> Report {
    let allocators = progress(args.allocators.len()).wrap_iter(args.allocators.iter());
    let row = |&who: &Contender| (who, CASES.map(|case| fill(who, case)));
    let rows = Vec::from_iter(allocators.map(row));

    let mut table = Table::new("region / largest request", CASES.iter().map(heading));
    for (name, cells) in &rows {
        table.row(name, cells.map(figure));
    }
    let caption =
        format!("Percent of the region requested at the first refusal, mean of {ROUNDS} fills");
    let section = Section::table(caption, &table).at("space");
    Report::new(json!({ "cases": CASES, "rows": rows }), vec![section])
}

/// The figure of `who` for `case`, unless it will not take the region.
fn fill(who: Contender, case: Case) -> Option<f64> {
    let emptying = match who {
        Contender::Buddy | Contender::LinkedList => Emptying::ByAddress,
        _ => Emptying::Unsorted,
    };
    let mut region = Region::new(case.region);
    let heap = who.fresh(&mut region, 1)?;
    Some(case.fill(&*heap, emptying))
}

/// A column's region and largest request, such as `16K / 256`.
fn heading(case: &Case) -> String {
    let short = |bytes: usize| match bytes.trailing_zeros() {
        20.. => format!("{}M", bytes >> 20),
        10.. => format!("{}K", bytes >> 10),
        _ => bytes.to_string(),
    };
    format!("{} / {}", short(case.region), short(case.largest as usize))
}
