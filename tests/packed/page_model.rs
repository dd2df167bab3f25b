//! A slotted page against a vector of optional records.

use crate::common::{cases, pattern};
use crate::page::Page;
use proptest::prelude::*;
use umalloc::packed::{PageError, SlottedPage};

/// One call. Slots are taken modulo a little more than the number in use.
#[derive(Clone, Debug)]
enum Step {
    Insert(usize),
    /// Inserts a record that leaves this many bytes free, or lacks them.
    Fill(isize),
    Update(usize, usize),
    Remove(usize),
    Compact,
    Reopen,
}

/// What a page of `size` bytes should hold.
struct Model {
    size: usize,
    slots: Vec<Option<Vec<u8>>>,
}

impl Model {
    /// The bytes not in use.
    fn free(&self) -> usize {
        let bytes: usize = self.slots.iter().flatten().map(Vec::len).sum();
        self.size - 16 - 4 * self.slots.len() - bytes
    }

    /// The right answer to a record of `len` bytes that takes `needed` free ones.
    fn room(&self, len: usize, needed: usize) -> Result<(), PageError> {
        match (self.size - 20, self.free()) {
            (max, _) if len > max => Err(PageError::RecordTooLarge { len, max }),
            (_, free) if needed > free => Err(PageError::PageFull { needed, free }),
            _ => Ok(()),
        }
    }

    /// The record in `slot`.
    fn get(&self, slot: u16) -> Result<&[u8], PageError> {
        let record = self.slots.get(usize::from(slot)).and_then(Option::as_deref);
        record.ok_or(PageError::NoSuchRecord { slot })
    }

    /// Stores `record` in the lowest vacant slot.
    fn insert(&mut self, record: &[u8]) -> Result<u16, PageError> {
        let vacant = self.slots.iter().position(Option::is_none);
        self.room(record.len(), record.len() + vacant.map_or(4, |_| 0))?;
        let slot = vacant.unwrap_or(self.slots.len());
        self.slots.resize(self.slots.len().max(slot + 1), None);
        self.slots[slot] = Some(record.to_vec());
        Ok(slot as u16)
    }

    /// Replaces the record in `slot`.
    fn update(&mut self, slot: u16, record: &[u8]) -> Result<(), PageError> {
        let growth = record.len().saturating_sub(self.get(slot)?.len());
        self.room(record.len(), growth)?;
        self.slots[usize::from(slot)] = Some(record.to_vec());
        Ok(())
    }

    /// Vacates `slot`.
    fn remove(&mut self, slot: u16) -> Result<(), PageError> {
        self.get(slot)?;
        self.slots[usize::from(slot)] = None;
        while self.slots.pop_if(|last| last.is_none()).is_some() {}
        Ok(())
    }
}

/// A step, and whether it uses a scratch page.
fn step() -> impl Strategy<Value = (Step, bool)> {
    let len = || prop_oneof![30 => 0..12usize, 10 => 0..200usize, 1 => 0..3000usize];
    let step = prop_oneof![
        40 => len().prop_map(Step::Insert),
        1 => (-1..6isize).prop_map(Step::Fill),
        30 => (0..10_000usize, len()).prop_map(|(slot, len)| Step::Update(slot, len)),
        16 => (0..10_000usize).prop_map(Step::Remove),
        2 => Just(Step::Compact),
        2 => Just(Step::Reopen),
    ];
    (step, any::<bool>())
}

/// Applies `step` to both, and checks that they answer alike. Returns whether it was refused.
fn apply(page: &mut Page, model: &mut Model, step: Step, scratch: bool, seed: usize) -> bool {
    let mut scratch = scratch.then(|| vec![0xee; model.size]);
    let pick = |slot: usize| (slot % (model.slots.len() + 2)) as u16;
    match step {
        Step::Fill(spare) => {
            let len = model.free().saturating_add_signed(-spare);
            apply(page, model, Step::Insert(len), scratch.is_some(), seed)
        }
        Step::Insert(len) => {
            let record = pattern(seed, len);
            let answer = match &mut scratch {
                Some(scratch) => page.insert_with(&record, scratch),
                None => page.insert(&record),
            };
            assert_eq!(answer, model.insert(&record));
            answer.is_err()
        }
        Step::Update(slot, len) => {
            let (slot, record) = (pick(slot), pattern(seed, len));
            let answer = match &mut scratch {
                Some(scratch) => page.update_with(slot, &record, scratch),
                None => page.update(slot, &record),
            };
            assert_eq!(answer, model.update(slot, &record));
            assert_eq!(page.get(slot), model.get(slot));
            answer.is_err()
        }
        Step::Remove(slot) => {
            let slot = pick(slot);
            let answer = page.remove(slot);
            assert_eq!(answer, model.remove(slot));
            assert_eq!(page.get(slot), Err(PageError::NoSuchRecord { slot }));
            answer.is_err()
        }
        Step::Compact => {
            match &mut scratch {
                Some(scratch) => page.compact_with(scratch).unwrap(),
                None => page.compact(),
            }
            assert_eq!(page.fragmented_bytes(), 0);
            false
        }
        Step::Reopen => {
            *page = SlottedPage::open(page.as_bytes().to_vec()).unwrap();
            false
        }
    }
}

proptest! {
    #![proptest_config(cases(96))]

    #[test]
    fn a_page_behaves_like_its_model(
        size in prop_oneof![Just(1024usize), Just(8192), 1024..3000usize, 1024..=32768usize],
        steps in prop::collection::vec(step(), 0..600),
    ) {
        let mut page = Page::new(vec![0xff; size]).unwrap();
        let mut model = Model { size, slots: Vec::new() };
        for (seed, (step, scratch)) in steps.into_iter().enumerate() {
            let before = page.as_bytes().to_vec();
            if apply(&mut page, &mut model, step, scratch, seed) {
                prop_assert!(page.as_bytes() == before, "a refusal changed the page");
            }
            let slots = (0..).zip(&model.slots);
            let records = slots.filter_map(|(slot, record)| Some((slot, record.as_deref()?)));
            prop_assert_eq!(page.len(), records.clone().count());
            prop_assert!(page.iter().eq(records));
            prop_assert_eq!(page.free_bytes(), model.free());
        }
        prop_assert!(SlottedPage::open(page.as_bytes()).is_ok());
    }
}
