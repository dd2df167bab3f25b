//! Records that move: one slotted page, and a pool of them.

use alloc::vec;
use alloc::vec::Vec;

use fastrand::Rng;
use umalloc::packed::{PackedPool, PageError, PoolError, SlottedPage};

use super::worker::Worker;
use crate::heap::HEAP;

/// The size of a page.
const PAGE: usize = 1024;
/// What a page spends on a record besides its bytes.
const SLOT: usize = 4;

/// A record's contents, in two bytes.
#[derive(Clone, Copy)]
struct Record {
    /// How many bytes it has.
    len: u8,
    /// What each of them is.
    byte: u8,
}

impl Record {
    /// A record of 16 to 100 bytes.
    fn random(rng: &mut Rng) -> Self {
        Self {
            len: rng.u8(16..=100),
            byte: rng.u8(..),
        }
    }

    /// Its bytes.
    fn bytes(self) -> Vec<u8> {
        vec![self.byte; self.len.into()]
    }
}

/// Keeps one page full while records come and go, so that it compacts again and again.
pub fn page(worker: &mut Worker) {
    let rng = &mut worker.rng;
    let mut page = SlottedPage::new(vec![0; PAGE]).expect("a valid page size");
    let mut model = Vec::new();
    for _ in 0..1000 {
        let record = Record::random(rng);
        match page.insert(&record.bytes()) {
            Ok(slot) => model.push((slot, record)),
            Err(PageError::PageFull { .. }) => {
                assert!(
                    page.free_bytes() < usize::from(record.len) + SLOT,
                    "refused a record that fits"
                );
                let (slot, record) = model.swap_remove(rng.usize(..model.len()));
                assert_eq!(page.get(slot), Ok(&*record.bytes()));
                page.remove(slot).expect("a live slot");
            }
            Err(error) => panic!("{error}"),
        }
    }
    page.compact();
    assert_eq!((page.len(), page.fragmented_bytes()), (model.len(), 0));
    for (slot, record) in model {
        assert_eq!(page.get(slot), Ok(&*record.bytes()));
    }
}

/// Fills a pool, removes nine records in ten, and has it give most of its pages back.
pub fn pool(worker: &mut Worker) {
    let (rng, count) = (&mut worker.rng, (worker.plan.budget / 100).min(2000));
    let mut pool = PackedPool::with_page_size(&HEAP, PAGE).expect("a valid page size");
    let mut model = Vec::with_capacity(count);
    for _ in 0..count {
        let record = Record::random(rng);
        model.push((
            pool.insert(&record.bytes())
                .expect("room within the budget"),
            record,
        ));
    }
    let full = pool.stats().pages;

    rng.shuffle(&mut model);
    for (handle, _) in model.drain(count / 10..) {
        pool.remove(handle).expect("a live handle");
        assert_eq!(pool.get(handle), Err(PoolError::StaleHandle));
    }
    pool.compact();
    let thinned = pool.stats().pages;
    assert!(thinned <= full / 2, "{thinned} of {full} pages kept");
    for (handle, record) in model {
        assert_eq!(pool.get(handle), Ok(&*record.bytes()));
    }
    worker.one_does(|| println!("pool pages: {full} full, {thinned} thinned"));
}
