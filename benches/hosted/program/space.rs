//! `space`: how much of a region each allocator can fill.

use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use umalloc::Heap;
use umalloc_measure::peers::{Buddy, LinkedList, Rlsf, Talc};
use umalloc_measure::space::{
    CASES, Case, Emptying, ONE_SIZE_REGION, ONE_SIZE_TARGET, OneSize, ROUNDS, one_size_fills,
};

use crate::output::{Report, Section, Table, Verdict, figure, progress};

/// The options of `space`.
#[derive(clap::Args)]
pub struct Args {
    /// The allocators to measure.
    #[arg(long, value_delimiter = ',')]
    #[arg(default_value = "heap,talc,rlsf,buddy,linked-list")]
    allocators: Vec<Filler>,
}

/// An allocator that manages a region.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Filler {
    /// umalloc's plain `Heap::new()`.
    Heap,
    /// talc.
    Talc,
    /// rlsf.
    Rlsf,
    /// buddy_system_allocator.
    Buddy,
    /// linked_list_allocator, which is slow on the large regions.
    LinkedList,
}

impl Filler {
    /// Its name in the table, and its figure for `case`.
    fn fill(self, case: Case) -> (&'static str, f64) {
        match self {
            Self::Heap => ("umalloc", case.fill::<Heap>(Emptying::Unsorted)),
            Self::Talc => ("talc", case.fill::<Talc>(Emptying::Unsorted)),
            Self::Rlsf => ("rlsf", case.fill::<Rlsf>(Emptying::Unsorted)),
            Self::Buddy => ("buddy", case.fill::<Buddy>(Emptying::ByAddress)),
            Self::LinkedList => ("linked-list", case.fill::<LinkedList>(Emptying::ByAddress)),
        }
    }
}

/// The results of `space`.
#[derive(Serialize, Deserialize)]
pub struct Space {
    /// The columns.
    pub cases: [Case; 6],
    /// Each allocator's percentage in each column.
    pub rows: Vec<(String, [f64; 6])>,
    /// umalloc's fills with blocks of one size.
    one_size: Vec<OneSize>,
}

/// Fills the table.
pub fn run(args: &Args) -> Space {
    let bar = progress(args.allocators.len() * CASES.len());
    let row = |filler: &Filler| {
        let cells = CASES.map(|case| {
            bar.set_message(heading(&case));
            let cell = filler.fill(case);
            bar.inc(1);
            cell
        });
        (cells[0].0.to_owned(), cells.map(|cell| cell.1))
    };
    Space {
        cases: CASES,
        rows: args.allocators.iter().map(row).collect(),
        one_size: match args.allocators.contains(&Filler::Heap) {
            true => one_size_fills(),
            false => Vec::new(),
        },
    }
}

/// A column's region and largest request, such as `16K / 256`.
pub fn heading(case: &Case) -> String {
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

    fn verdicts(&self) -> Vec<Verdict> {
        let ours = self.rows.iter().find(|row| row.0 == "umalloc");
        let column = |(index, case): (usize, &Case)| {
            let what = format!("percent filled, {}", heading(case));
            Verdict::at_least(what, ours.map(|row| row.1[index]), case.target)
        };
        let fills = self.one_size.iter().map(|fill| fill.fresh.min(fill.reused));
        let worst = fills.reduce(f64::min);
        let one_size = Verdict::at_least("percent filled, worst one size", worst, ONE_SIZE_TARGET);
        (self.cases.iter().enumerate().map(column).chain([one_size])).collect()
    }
}
