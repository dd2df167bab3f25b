//! One compaction of an 8 KiB page, by each method.

use crate::internals::{self, Method, PAGE_SIZE, Page, Workspace};
use fastrand::Rng;
use umalloc::packed::SlottedPage;
use umalloc_support::paired::{Times, nanos};

/// The methods, ours first.
const METHODS: [Method; 6] = [
    Method::InPlace,
    Method::Qsort,
    Method::Callback,
    Method::SortUnstable,
    Method::Scratch,
    Method::Quickest,
];
/// Different pages in a case: too many for the branch predictor to learn.
const PAGES: usize = 1024;
/// Pages timed together: few enough to stay in the second-level cache.
const BATCH: usize = 32;

/// How slot numbers relate to offsets.
#[derive(Clone, Copy, Debug)]
enum Order {
    /// Offsets fall as slot numbers rise.
    Ordered,
    /// One record in twenty, and at least one, has changed places with another.
    Nearly,
    /// At random.
    Shuffled,
}

/// Prints the table.
pub fn run() {
    println!("\nCompaction of an 8 KiB page: ns for `compact`, then each rival's time over it:\n");
    println!(
        "| order | records | ns | qsort | callback | sort_unstable | scratch | compact_with |"
    );
    println!("|---|---|---|---|---|---|---|---|");
    let mut rng = Rng::with_seed(1);
    for order in [Order::Ordered, Order::Nearly, Order::Shuffled] {
        for records in [26, 100, 290] {
            let pages: Vec<Page> = (0..PAGES).map(|_| page(&mut rng, records, order)).collect();
            let times = measure(&pages);
            print!("| {order:?} | {records} | {:.0} |", times.median(0));
            for rival in 1..METHODS.len() {
                print!(" {:.2} |", times.ratio(rival, 0));
            }
            println!();
        }
    }
}

/// Times every method on fresh copies of `pages`, and checks that they keep the records.
fn measure(pages: &[Page]) -> Times {
    let mut workspace = Workspace::new();
    let mut batch = pages[..BATCH].to_vec();
    Times::measure(METHODS.len(), 21, |rival, _| {
        let mut total = 0.0;
        for originals in pages.chunks(BATCH) {
            batch.clone_from_slice(originals);
            total += nanos(PAGES, || {
                for page in &mut batch {
                    workspace.compact(METHODS[rival], &mut page.0);
                }
            });
        }
        let before = SlottedPage::open(&pages[PAGES - 1].0).unwrap();
        let after = SlottedPage::open(&batch[BATCH - 1].0).unwrap();
        assert!(after.fragmented_bytes() == 0 && after.iter().eq(before.iter()));
        total
    })
}

/// A full page of records of varied length, of which 15% were removed to leave `records`.
fn page(rng: &mut Rng, records: usize, order: Order) -> Page {
    let slots = (records * 100).div_ceil(85);
    let mean = (PAGE_SIZE - 16) / slots - 4;
    let mut bytes = Page([0; PAGE_SIZE]);
    let mut page = SlottedPage::new(&mut bytes.0).unwrap();
    let mut lengths = vec![mean; slots];
    for pair in lengths.chunks_exact_mut(2) {
        let shift = rng.usize(..=mean / 2);
        (pair[0], pair[1]) = (mean + shift, mean - shift);
    }
    rng.shuffle(&mut lengths);
    for len in lengths {
        page.insert(&vec![rng.u8(..); len]).unwrap();
    }

    let mut numbers: Vec<usize> = (0..slots).collect();
    rng.shuffle(&mut numbers);
    let (kept, removed) = numbers.split_at(records);
    let mut places: Vec<usize> = (0..slots).collect();
    match order {
        Order::Ordered => {}
        Order::Nearly => kept
            .chunks(2)
            .take(records.div_ceil(40))
            .for_each(|pair| places.swap(pair[0], pair[1])),
        Order::Shuffled => rng.shuffle(&mut places),
    }
    internals::permute_slots(&mut bytes.0, &places);
    let mut page = SlottedPage::open(&mut bytes.0).unwrap();
    for &number in removed {
        page.remove(number as u16).unwrap();
    }
    bytes
}
