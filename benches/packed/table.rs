//! End to end: random reads and updates on a key-value table whose pages are 85% full.

use crate::internals::{self, Method, PAGE_SIZE, Page, Workspace};
use fastrand::Rng;
use std::collections::HashMap;
use std::hint::black_box;
use umalloc::packed::SlottedPage;
use umalloc_support::paired::{Times, nanos};

/// The methods, ours first.
const METHODS: [Method; 5] = [
    Method::InPlace,
    Method::Qsort,
    Method::Callback,
    Method::SortUnstable,
    Method::Quickest,
];
/// Pages in a table.
const PAGES: usize = 256;
/// Operations in a slice. Half are reads and half updates.
const SLICE: usize = 40_000;
/// Slices for each method. The first few shuffle the pages.
const ROUNDS: usize = 60;

/// A read of a key, or with a length an update of it.
type Operation = (u32, Option<u16>);

/// A hash index over pages of values.
struct Table {
    /// Each key's page and slot.
    index: HashMap<u32, (u16, u16)>,
    /// The values.
    pages: Vec<Page>,
    /// Compactions so far.
    compactions: usize,
    /// Updates refused for lack of room.
    refused: usize,
}

/// Prints the table.
pub fn run() {
    println!(
        "\nKey-value table: ns an operation with `compact`, then each rival's time over it:\n"
    );
    println!(
        "| value bytes | records a page | operations a compaction | ns | qsort | callback \
         | sort_unstable | compact_with |\n|---|---|---|---|---|---|---|---|"
    );
    for mean in [20, 64, 200] {
        let mut rng = Rng::with_seed(2);
        let length = |rng: &mut Rng| rng.u16(mean / 2..=mean * 3 / 2);
        let mut table = Table::fill(|| length(&mut rng).into());
        let keys = table.index.len() as u32;
        let operations: Vec<Operation> = (0..SLICE * ROUNDS)
            .map(|_| (rng.u32(..keys), rng.bool().then(|| length(&mut rng))))
            .collect();

        // Each method has its own history, but works on it in the same memory as the others.
        let mut histories = vec![table.pages.clone(); METHODS.len()];
        let mut workspace = Workspace::new();
        let times = Times::measure(METHODS.len(), ROUNDS, |rival, round| {
            let slice = &operations[round * SLICE..][..SLICE];
            table.pages.clone_from_slice(&histories[rival]);
            let time = nanos(SLICE, || table.serve(slice, METHODS[rival], &mut workspace));
            histories[rival].clone_from_slice(&table.pages);
            time
        });
        histories.iter().for_each(|pages| table.check(pages));
        let served = operations.len() * METHODS.len();
        assert!(
            table.refused < served / 100,
            "too many updates found no room"
        );

        print!(
            "| {} to {} | {} | {} | {:.1} |",
            mean / 2,
            mean * 3 / 2,
            keys as usize / PAGES,
            served / table.compactions,
            times.median(0)
        );
        for rival in 1..METHODS.len() {
            print!(" {:.2} |", times.ratio(rival, 0));
        }
        println!();
    }
}

impl Table {
    /// Fills each page to 85% with values whose lengths come from `length`.
    fn fill(mut length: impl FnMut() -> usize) -> Self {
        let mut index = HashMap::new();
        let mut pages = vec![Page([0; PAGE_SIZE]); PAGES];
        for (number, bytes) in pages.iter_mut().enumerate() {
            let mut page = SlottedPage::new(&mut bytes.0).unwrap();
            while page.free_bytes() > PAGE_SIZE * 15 / 100 {
                let slot = page.insert(&vec![0; length()]).unwrap();
                index.insert(index.len() as u32, (number as u16, slot));
            }
        }
        Self {
            index,
            pages,
            compactions: 0,
            refused: 0,
        }
    }

    /// Runs `operations`, compacting by `method`.
    #[inline(never)]
    fn serve(&mut self, operations: &[Operation], method: Method, workspace: &mut Workspace) {
        let source: [u8; 768] = std::array::from_fn(|at| at as u8);
        let mut reply = [0; 512];
        for &(key, update) in operations {
            let (number, slot) = self.index[&key];
            let (page, slot) = (&mut self.pages[usize::from(number)].0[..], slot.into());
            if let Some(len) = update {
                let value = &source[key as usize % 256..][..len.into()];
                let stored = internals::update(page, slot, value, |page| {
                    self.compactions += 1;
                    workspace.compact(method, page);
                });
                self.refused += usize::from(!stored);
            } else {
                let value = internals::get(page, slot);
                reply[..value.len()].copy_from_slice(value);
                black_box(&reply);
            }
        }
    }

    /// Checks that the pages are valid and hold what `others` do.
    fn check(&self, others: &[Page]) {
        for (ours, theirs) in self.pages.iter().zip(others) {
            let [ours, theirs] = [ours, theirs].map(|page| SlottedPage::open(&page.0).unwrap());
            assert!(ours.iter().eq(theirs.iter()));
        }
    }
}
