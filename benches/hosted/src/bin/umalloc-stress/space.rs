//! `space`: how much of a region each allocator can fill.

use serde::{Deserialize, Serialize};
use umalloc_stress::region::Region;
use umalloc_stress::space::{
    CASES, Case, Emptying, ONE_SIZE_REGION, OneSize, ROUNDS, one_size_fills,
};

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

/// The results of `space`.
#[derive(Serialize, Deserialize)]
pub struct Space {
    /// The columns.
    cases: [Case; 6],
    /// Each allocator's percentage in each column, unless it will not take the region.
    rows: Vec<(Contender, [Option<f64>; 6])>,
    /// umalloc's fills with blocks of one size.
    one_size: Vec<OneSize>,
}

/// Fills the table.
pub fn run(args: &Args) -> Space {
    let allocators = progress(args.allocators.len()).wrap_iter(args.allocators.iter());
    let row = |&who: &Contender| (who, CASES.map(|case| fill(who, case)));
    Space {
        cases: CASES,
        rows: allocators.map(row).collect(),
        one_size: match args.allocators.contains(&Contender::Heap) {
            true => one_size_fills(),
            false => Vec::new(),
        },
    }
}

/// The figure of `who` for `case`.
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

impl Report for Space {
    fn sections(&self) -> Vec<Section> {
        let mut table = Table::new("region / largest request", self.cases.iter().map(heading));
        for (name, cells) in &self.rows {
            table.row(name, cells.map(figure));
        }
        let caption =
            format!("Percent of the region requested at the first refusal, mean of {ROUNDS} fills");
        let mut sections = vec![Section::table("space", caption, &table)];
        if self.one_size.is_empty() {
            return sections;
        }
        let mut table = Table::new("size", ["alignment", "fresh heap", "after other sizes"]);
        for fill in &self.one_size {
            let cells = [
                fill.align.to_string(),
                figure(fill.fresh),
                figure(fill.reused),
            ];
            table.row(fill.size, cells);
        }
        let mebibytes = ONE_SIZE_REGION >> 20;
        let caption = format!("Percent of {mebibytes} MiB that blocks of one size fill in umalloc");
        sections.push(Section::table("one-size", caption, &table));
        sections
    }
}
