//! A source that keeps accounts, and misbehaves on request.

use std::alloc::{GlobalAlloc, Layout, System};
use std::collections::BTreeMap;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::{Mutex, MutexGuard, OnceLock};

use umalloc::HeapOn;
use umalloc::platform::Platform;
use umalloc::source::{Policy, Source};

use super::{PAGE, layout, sim};

/// A heap that borrows from a source of any type, so that each source does not compile it again.
pub type Borrowing<'a, P> = HeapOn<P, &'a dyn Source>;

/// A way to get a loan wrong.
#[derive(Clone, Copy, Debug)]
pub enum Misdeed {
    /// Lend nothing.
    Refuse,
    /// Lend a chunk that starts this many bytes past a page.
    Misalign(usize),
    /// Lend only this many bytes.
    Shorten(usize),
    /// Lend this many bytes more than asked, which is allowed.
    Lengthen(usize),
}

/// What a [`Lender`] has done, and will do.
#[derive(Default)]
pub struct Accounts {
    /// The most bytes on loan at once.
    pub limit: usize,
    /// Bytes on loan.
    pub lent: usize,
    /// The size asked for by each call of `acquire`.
    pub asked: Vec<usize>,
    /// Bytes that were discarded.
    pub discarded: usize,
    /// What every loan gets wrong from now on.
    pub misdeed: Option<Misdeed>,
    /// The calls of `acquire` that fail, counted from 0.
    failing: Range<usize>,
    /// The length and layout of the chunk at each address.
    loans: BTreeMap<usize, (usize, Layout)>,
}

/// Lends the system's memory, and checks that it gets back exactly what it lent.
pub struct Lender {
    accounts: Mutex<Accounts>,
    policy: Policy,
    /// What each call from a heap runs first.
    hook: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

impl Lender {
    /// Lends up to `limit` bytes under the default policy.
    pub fn new(limit: usize) -> Self {
        Self::with_policy(limit, Policy::new())
    }

    /// Lends up to `limit` bytes under `policy`.
    pub fn with_policy(limit: usize, policy: Policy) -> Self {
        Self {
            accounts: Mutex::new(Accounts {
                limit,
                ..Accounts::default()
            }),
            policy,
            hook: OnceLock::new(),
        }
    }

    /// An empty heap that borrows from this lender.
    pub fn heap<P: Platform>(&self) -> Borrowing<'_, P> {
        Borrowing::with_source(self)
    }

    /// Makes it live for ever, as the source of a zone must.
    pub fn leak(self) -> &'static Self {
        Box::leak(Box::new(self))
    }

    /// Has each call from a heap run `hook` first, which may use that heap.
    pub fn on_call(&self, hook: impl Fn() + Send + Sync + 'static) {
        assert!(self.hook.set(Box::new(hook)).is_ok());
    }

    /// The accounts.
    pub fn accounts(&self) -> MutexGuard<'_, Accounts> {
        self.accounts.lock().unwrap()
    }

    /// Makes the calls of `acquire` in `failing` fail, counted from 0.
    pub fn fail(&self, failing: Range<usize>) {
        self.accounts().failing = failing;
    }

    /// Bytes on loan.
    pub fn lent(&self) -> usize {
        self.accounts().lent
    }

    /// Whether the `len` bytes at `address` are within one chunk that is on loan.
    pub fn has_lent(&self, address: usize, len: usize) -> bool {
        let accounts = self.accounts();
        let below = accounts.loans.range(..=address).next_back();
        below.is_some_and(|(start, loan)| address + len <= start + loan.0)
    }

    /// Calls of `acquire` so far.
    pub fn calls(&self) -> usize {
        self.accounts().asked.len()
    }

    /// The accounts, for a call from the heap, which must hold no lock and may be interrupted.
    fn enter(&self) -> MutexGuard<'_, Accounts> {
        assert!(!sim::is_masked(), "the source was called under a lock");
        sim::window();
        self.hook.get().inspect(|hook| hook());
        self.accounts()
    }
}

/// The system's block behind a chunk of `asked`, with room for any misdeed.
fn backing(asked: Layout) -> Layout {
    layout(asked.size() + 2 * PAGE, PAGE)
}

// SAFETY: each chunk is within a block of its own, and is zero if the policy says so.
unsafe impl Source for Lender {
    fn acquire(&self, asked: Layout) -> Option<NonNull<[u8]>> {
        let mut accounts = self.enter();
        assert!(asked.size().is_multiple_of(PAGE) && asked.align() <= PAGE);
        let is_failing = accounts.failing.contains(&accounts.asked.len());
        accounts.asked.push(asked.size());
        let (offset, len) = match accounts.misdeed {
            _ if is_failing => return None,
            _ if asked.size() > accounts.limit.saturating_sub(accounts.lent) => return None,
            Some(Misdeed::Refuse) => return None,
            Some(Misdeed::Misalign(offset)) => (offset, asked.size()),
            Some(Misdeed::Shorten(len)) => (0, len),
            Some(Misdeed::Lengthen(extra)) => (0, asked.size() + extra),
            None => (0, asked.size()),
        };
        let is_zeroed = self.policy == self.policy.zeroed();
        // SAFETY: the block is not empty, and has room for the chunk.
        let start = unsafe {
            let start = NonNull::new(System.alloc(backing(asked)))?.add(offset);
            start.write_bytes(if is_zeroed { 0 } else { 0xc3 }, len);
            start
        };
        accounts.lent += len;
        accounts.loans.insert(start.addr().get(), (len, asked));
        Some(NonNull::slice_from_raw_parts(start, len))
    }

    unsafe fn release(&self, chunk: NonNull<[u8]>, asked: Layout) {
        let (mut accounts, address) = (self.enter(), chunk.addr().get());
        assert_eq!(accounts.loans.remove(&address), Some((chunk.len(), asked)));
        accounts.lent -= chunk.len();
        // SAFETY: the chunk is ours again, and starts in the first page of its block.
        unsafe {
            chunk.cast::<u8>().write_bytes(0xdd, chunk.len());
            let block = chunk.cast::<u8>().sub(address % PAGE);
            System.dealloc(block.as_ptr(), backing(asked));
        }
    }

    fn policy(&self) -> Policy {
        self.policy
    }

    unsafe fn discard(&self, unused: NonNull<[u8]>) {
        self.enter().discarded += unused.len();
        let is_lent = self.has_lent(unused.addr().get(), unused.len());
        assert!(is_lent, "not part of a chunk");
        // SAFETY: the contents do not matter. Dropped pages read as zero.
        unsafe { unused.cast::<u8>().write_bytes(0, unused.len()) };
    }
}
