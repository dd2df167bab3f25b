//! A slotted page against a vector of optional records.

use crate::pattern;
use crate::tape::Tape;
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

/// The next step on `tape`.
fn step(tape: &mut Tape<'_>) -> Step {
    let len = |tape: &mut Tape<'_>| tape.mix(&[(30, 0..12), (10, 0..200), (1, 0..3000)]);
    match tape.within(0..91) {
        0..40 => Step::Insert(len(tape)),
        40 => Step::Fill(tape.within(0..7) as isize - 1),
        41..71 => Step::Update(tape.within(0..10_000), len(tape)),
        71..87 => Step::Remove(tape.within(0..10_000)),
        87..89 => Step::Compact,
        _ => Step::Reopen,
    }
}

/// Applies `step` to both, and checks that they answer alike. Returns whether it was refused.
fn apply(
    page: &mut SlottedPage<Vec<u8>>,
    model: &mut Model,
    step: Step,
    scratch: bool,
    seed: usize,
) -> bool {
    let mut scratch = scratch.then(|| vec![0xee; model.size]);
    let pick = |slot: usize| (slot % (model.slots.len() + 2)) as u16;
    match step {
        Step::Fill(spare) => {
            let len = model.free().saturating_add_signed(-spare);
            apply(page, model, Step::Insert(len), scratch.is_some(), seed)
        }
        Step::Insert(len) => {
            let record = pattern::bytes(seed, len);
            let answer = match &mut scratch {
                Some(scratch) => page.insert_with(&record, scratch),
                None => page.insert(&record),
            };
            assert_eq!(answer, model.insert(&record));
            answer.is_err()
        }
        Step::Update(slot, len) => {
            let (slot, record) = (pick(slot), pattern::bytes(seed, len));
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

/// Runs the program on `tape`, on a page whose size it picks.
pub fn follow(mut tape: Tape<'_>) {
    let size = tape.mix(&[
        (1, 1024..1025),
        (1, 8192..8193),
        (1, 1024..3000),
        (1, 1024..32769),
    ]);
    let mut page = SlottedPage::new(vec![0xff; size]).unwrap();
    let mut model = Model {
        size,
        slots: Vec::new(),
    };
    let steps = std::iter::from_fn(|| tape.goes_on().then(|| (step(&mut tape), tape.flag())));
    for (seed, (step, scratch)) in steps.enumerate() {
        let before = page.as_bytes().to_vec();
        if apply(&mut page, &mut model, step, scratch, seed) {
            assert!(page.as_bytes() == before, "a refusal changed the page");
        }
        let slots = (0..).zip(&model.slots);
        let records = slots.filter_map(|(slot, record)| Some((slot, record.as_deref()?)));
        assert_eq!(page.len(), records.clone().count());
        assert!(page.iter().eq(records));
        assert_eq!(page.free_bytes(), model.free());
    }
    assert!(SlottedPage::open(page.as_bytes()).is_ok());
}
