//! The socket loop on three zones, with hooks and a limit, as a network stack would run it.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ptr::NonNull;
use core::{iter, slice};

use spin::mutex::SpinMutex;
use umalloc::{AllocError, AllocFlags, HookError, Hooks, Zone, ZoneConfig};
use umalloc::{uma_zalloc, uma_zalloc_arg, uma_zfree_arg};

use super::counter::Counter;
use super::sockets::{self, PROTOCOL, SOCKET, TCP};
use super::worker::Worker;
use crate::heap::{HEAP, Heap};
use crate::smp;

/// An item's first word from `init` on, whenever it is free. It stands for state, such as a lock,
/// that is costly to set up and so is kept between uses.
const FREE: u64 = 0xf4ee_f4ee_f4ee_f4ee;
/// Its first word from `ctor` to `dtor`.
const LIVE: u64 = 0x11fe_11fe_11fe_11fe;

/// Calls of `init`.
static INITS: Counter = Counter::new();
/// Calls of `fini`.
static FINIS: Counter = Counter::new();

/// The life cycle of an object of this many words. The argument of `ctor` and `dtor` points at the
/// connection's tag, or is null for a tag of zero.
#[derive(Clone)]
struct Object(usize);

impl Object {
    /// Checks that `item` is in state `from`, moves it to `to`, and returns its other words.
    ///
    /// # Safety
    /// `item` is an item of this object's zone that has had its `init`, and is the caller's alone.
    unsafe fn step<'a>(&self, item: NonNull<u8>, from: u64, to: u64) -> &'a mut [u64] {
        // SAFETY: the zone's items are aligned and this long, and `init` wrote every word.
        let words = unsafe { slice::from_raw_parts_mut(item.as_ptr().cast(), self.0) };
        assert_eq!(words[0], from, "the hooks of {item:p} ran out of order");
        words[0] = to;
        &mut words[1..]
    }
}

impl Hooks for Object {
    unsafe fn init(&self, item: NonNull<u8>, _: AllocFlags) -> Result<(), HookError> {
        INITS.add(1);
        // SAFETY: the item is ours, aligned, and this long.
        unsafe {
            item.cast::<u64>().write_bytes(0, self.0);
            item.cast().write(FREE);
        }
        Ok(())
    }

    unsafe fn fini(&self, item: NonNull<u8>) {
        FINIS.add(1);
        // SAFETY: by the trait's contract.
        unsafe { self.step(item, FREE, 0) };
    }

    unsafe fn ctor(&self, item: NonNull<u8>, arg: *mut ()) -> Result<(), HookError> {
        // SAFETY: by the trait's contract.
        unsafe { self.step(item, FREE, LIVE).fill(tag_at(arg)) };
        Ok(())
    }

    unsafe fn dtor(&self, item: NonNull<u8>, arg: *mut ()) {
        // SAFETY: by the trait's contract.
        unsafe { sockets::check(&[self.step(item, LIVE, FREE)], tag_at(arg)) };
    }
}

/// The tag that a hook's `arg` stands for.
///
/// # Safety
/// `arg` is null or points at a tag.
unsafe fn tag_at(arg: *mut ()) -> u64 {
    // SAFETY: by the caller's promise.
    unsafe { arg.cast::<u64>().as_ref() }.map_or(0, |tag| *tag)
}

/// The zones of sockets, protocol blocks and TCP blocks. Most kernels would make them `static`;
/// these are made at run time, to show that destroying them gives everything back.
struct Network([Zone<&'static Heap, Object>; 3]);

/// One live item from each of the [`Network`]'s zones.
struct Connection([NonNull<u8>; 3]);

impl Network {
    /// Zones for at most `limit` connections.
    fn new(limit: usize) -> Self {
        let objects = [("socket", SOCKET), ("inpcb", PROTOCOL), ("tcpcb", TCP)];
        Self(objects.map(|(name, words)| {
            let config = ZoneConfig::new(name, words * size_of::<u64>()).limit(limit);
            Zone::create(&HEAP, config, Object(words)).expect("a valid zone")
        }))
    }

    /// Allocates a connection's objects. It waits, since the last free ones under the limit may be
    /// in another CPU's pinned cache.
    fn open(&self, mut tag: u64) -> Connection {
        Connection(self.0.each_ref().map(|zone| {
            // SAFETY: the argument points at a tag.
            let item = unsafe { uma_zalloc_arg(zone, (&raw mut tag).cast(), AllocFlags::WAIT) };
            item.expect("a waiting request never fails")
        }))
    }

    /// Frees a connection's objects, whose `dtor` checks them.
    fn close(&self, connection: Connection, mut tag: u64) {
        for (zone, item) in iter::zip(&self.0, connection.0) {
            // SAFETY: there is one network, so the item is this zone's. The argument is a tag.
            unsafe { uma_zfree_arg(zone, item, (&raw mut tag).cast()) };
        }
    }

    /// Destroys the zones, and checks that every item had its `fini`.
    fn destroy(self) {
        for zone in self.0 {
            zone.destroy().expect("every connection is closed");
        }
        // A handler's reclaim that was at one of the zones finishes the work: wait for it.
        smp::call_others(&|| {});
        println!("zone items set up and torn down: {}", FINIS.get());
        assert_eq!(INITS.get(), FINIS.get());
    }
}

/// Runs the loop, then holds the zones at their limit.
pub fn run(worker: &mut Worker) {
    /// The zones, while the scenario runs.
    static NETWORK: SpinMutex<Option<Arc<Network>>> = SpinMutex::new(None);

    let share = sockets::deepest(worker);
    let limit = share * worker.plan.workers;
    worker.one_does(|| *NETWORK.lock() = Some(Arc::new(Network::new(limit))));
    let network = NETWORK.lock().clone().expect("just made");

    sockets::run(
        worker,
        |tag| network.open(tag),
        |connection, tag| network.close(connection, tag),
    );

    let tag = worker.rng.u64(..);
    let connections: Vec<_> = (0..share).map(|_| network.open(tag)).collect();
    worker.one_does(|| {
        for zone in &network.0 {
            assert_eq!(
                uma_zalloc(zone, AllocFlags::empty()),
                Err(AllocError::LimitReached)
            );
            assert_eq!(zone.stats().used, limit);
        }
        println!("{}", HEAP.zone_table());
    });
    for connection in connections {
        network.close(connection, tag);
    }

    drop(network);
    worker.one_does(|| {
        let network = NETWORK.lock().take().and_then(Arc::into_inner);
        network.expect("every task has let go").destroy();
    });
}
