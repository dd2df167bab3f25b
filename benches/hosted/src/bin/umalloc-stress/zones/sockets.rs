//! The socket loop on zones.

use std::hint::black_box;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicUsize, Ordering};

use umalloc::hosted::HostedHeap;
use umalloc::{AllocError, AllocFlags, HeapRef, HookError, Hooks, Zone, uma_zalloc, uma_zfree};
use umalloc_measure::subject::Block;
use umalloc_measure::workload::{Worker, padded};

/// The state of an object between `init` or `dtor` and the next `ctor`.
const CLOSED: u64 = 0xc105ed;

/// The state of an object in use.
const OPEN: u64 = 0x09e4;

/// Objects that have had `init` and not `fini`. Relaxed: it is read only when no thread is left.
pub static CONSTRUCTED: AtomicUsize = AtomicUsize::new(0);

/// Hooks that keep a state in each object's second word, and refuse one that is not closed.
/// They are for zones of at least two aligned words.
#[derive(Clone)]
pub struct Lifecycle;

impl Hooks for Lifecycle {
    unsafe fn init(&self, item: NonNull<u8>, _: AllocFlags) -> Result<(), HookError> {
        CONSTRUCTED.fetch_add(1, Ordering::Relaxed);
        // SAFETY: the item is ours, and has a second word.
        unsafe { item.cast::<u64>().add(1).write(CLOSED) };
        Ok(())
    }

    unsafe fn fini(&self, _item: NonNull<u8>) {
        CONSTRUCTED.fetch_sub(1, Ordering::Relaxed);
    }

    #[inline]
    unsafe fn ctor(&self, item: NonNull<u8>, _arg: *mut ()) -> Result<(), HookError> {
        // SAFETY: the item is ours, and `init` wrote the word.
        let before = unsafe { item.cast::<u64>().add(1).replace(OPEN) };
        (before == CLOSED).then_some(()).ok_or(HookError)
    }

    #[inline]
    unsafe fn dtor(&self, item: NonNull<u8>, _arg: *mut ()) {
        // SAFETY: the item is still ours.
        unsafe { item.cast::<u64>().add(1).write(CLOSED) };
    }
}

/// Allocates an item and writes its first byte. Ends the process if `zone` refuses.
#[inline(always)]
pub fn open<H: HeapRef, L: Hooks>(zone: &Zone<H, L>) -> Block {
    // SAFETY: no zone's items are empty.
    unsafe { Block::written(counted_zalloc(zone).map_or(ptr::null_mut(), NonNull::as_ptr)) }
}

/// [`uma_zalloc`] out of line.
#[inline(never)]
fn counted_zalloc<H: HeapRef, L: Hooks>(zone: &Zone<H, L>) -> Result<NonNull<u8>, AllocError> {
    uma_zalloc(zone, AllocFlags::empty())
}

/// [`uma_zfree`] out of line.
///
/// # Safety
/// `item` is a live item of `zone`, and is not used again.
#[inline(never)]
pub unsafe fn counted_zfree<H: HeapRef, L: Hooks>(zone: &Zone<H, L>, item: *mut u8) {
    // SAFETY: the same contract, and a live item is not null.
    unsafe { uma_zfree(zone, NonNull::new_unchecked(item)) }
}

/// The zones of a socket, its protocol block and its TCP block.
pub type Trio<L> = [Zone<HostedHeap, L>; 3];

/// Opens a number of sockets, then closes them in the same order.
pub struct ZoneSockets<L: Hooks> {
    /// Where the objects come from.
    zones: &'static Trio<L>,
    /// How many are open at once.
    depth: usize,
    /// Empty, with room for `depth` sockets.
    table: Vec<[Block; 3]>,
}

impl<L: Hooks> ZoneSockets<L> {
    /// Opens `depth` sockets in each step.
    pub fn new(zones: &'static Trio<L>, depth: usize) -> Self {
        let table = padded(depth);
        Self {
            zones,
            depth,
            table,
        }
    }
}

impl<L: Hooks> Worker for ZoneSockets<L> {
    fn run(&mut self, steps: u64) {
        let [socket, protocol, tcp] = black_box(self.zones);
        let table = &mut self.table.spare_capacity_mut()[..self.depth];
        for _ in 0..steps {
            for slot in &mut *table {
                slot.write([open(socket), open(protocol), open(tcp)]);
            }
            for slot in &*table {
                // SAFETY: the loop above filled each slot with items of these zones.
                unsafe {
                    let items = slot.assume_init_ref();
                    counted_zfree(tcp, items[2].as_ptr());
                    counted_zfree(protocol, items[1].as_ptr());
                    counted_zfree(socket, items[0].as_ptr());
                }
            }
        }
    }

    fn pairs(&self) -> u64 {
        3 * self.depth as u64
    }
}
