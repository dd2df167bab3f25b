//! A source that keeps accounts, and fails when it is told to.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Mutex;

use umalloc::source::{Policy, Source};

/// What a [`Lender`] knows.
#[derive(Default)]
struct Accounts {
    /// The address and layout of each chunk on loan.
    loans: Vec<(usize, Layout)>,
    /// Calls of `acquire` so far.
    calls: usize,
    /// The calls that fail, counted from 0.
    failing: Range<usize>,
}

/// Lends up to a number of bytes from the system allocator.
pub struct Lender {
    /// The most bytes on loan.
    most: usize,
    /// The loans.
    accounts: Mutex<Accounts>,
}

impl Lender {
    /// A lender of `most` bytes.
    pub fn new(most: usize) -> Self {
        Self {
            most,
            accounts: Mutex::default(),
        }
    }

    /// Makes the calls of `acquire` in `failing` fail, counted from 0.
    pub fn fail(&self, failing: Range<usize>) {
        self.accounts.lock().unwrap().failing = failing;
    }

    /// Calls of `acquire` so far.
    pub fn calls(&self) -> usize {
        self.accounts.lock().unwrap().calls
    }

    /// Bytes on loan.
    pub fn lent(&self) -> usize {
        let accounts = self.accounts.lock().unwrap();
        accounts.loans.iter().map(|loan| loan.1.size()).sum()
    }
}

/// `layout` aligned to a page, so that a heap lays out its chunks alike in every run.
fn on_a_page(layout: Layout) -> Layout {
    layout.align_to(4096).unwrap()
}

// SAFETY: each chunk is an allocation of its own, and is freed only when it comes back.
unsafe impl Source for Lender {
    fn acquire(&self, layout: Layout) -> Option<NonNull<[u8]>> {
        let spare = self.most.saturating_sub(self.lent());
        let mut accounts = self.accounts.lock().unwrap();
        accounts.calls += 1;
        if layout.size() > spare || accounts.failing.contains(&(accounts.calls - 1)) {
            return None;
        }
        // SAFETY: a chunk is never empty.
        let start = NonNull::new(unsafe { System.alloc(on_a_page(layout)) })?;
        accounts.loans.push((start.addr().get(), layout));
        Some(NonNull::slice_from_raw_parts(start, layout.size()))
    }

    unsafe fn release(&self, chunk: NonNull<[u8]>, layout: Layout) {
        let loans = &mut self.accounts.lock().unwrap().loans;
        let loan = (chunk.addr().get(), layout);
        let index = loans.iter().position(|other| *other == loan);
        loans.swap_remove(index.expect("a chunk came back that is not on loan"));
        // SAFETY: `acquire` allocated it with this layout.
        unsafe { System.dealloc(chunk.as_ptr().cast(), on_a_page(layout)) };
    }

    fn policy(&self) -> Policy {
        Policy::new()
    }
}
