//! The socket loop: open many sockets of three objects each, close them all, and repeat.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::hint::black_box;

use super::worker::Worker;

/// A socket's size in words: 360 bytes.
pub const SOCKET: usize = 45;
/// A protocol control block's: 184 bytes.
pub const PROTOCOL: usize = 23;
/// A TCP control block's: 464 bytes.
pub const TCP: usize = 58;

/// One connection's objects, each filled with the connection's tag.
pub struct Connection(Box<[u64; SOCKET]>, Box<[u64; PROTOCOL]>, Box<[u64; TCP]>);

impl Connection {
    /// Allocates the objects.
    pub fn open(tag: u64) -> Self {
        black_box(Self(
            Box::new([tag; _]),
            Box::new([tag; _]),
            Box::new([tag; _]),
        ))
    }

    /// Checks the objects and frees them.
    pub fn close(self, tag: u64) {
        check(&[&*self.0, &*self.1, &*self.2], tag);
    }
}

/// Panics unless every word of every object is `tag`.
pub fn check(objects: &[&[u64]], tag: u64) {
    for object in objects {
        assert!(
            object.iter().all(|&word| word == tag),
            "{object:p} was overwritten"
        );
    }
}

/// Runs the loop on the global allocator.
pub fn on_the_heap(worker: &mut Worker) {
    run(worker, Connection::open, Connection::close);
}

/// Runs the loop at each depth, as far as the budget allows. Each connection has a random tag.
pub fn run<C>(worker: &mut Worker, open: impl Fn(u64) -> C, close: impl Fn(C, u64)) {
    for depth in [1, 10, 100, 1000] {
        let depth = depth.min(deepest(worker));
        let mut connections = Vec::with_capacity(depth);
        for _ in 0..2000 / depth {
            let tags = (0..depth).map(|_| worker.rng.u64(..));
            connections.extend(tags.map(|tag| (open(tag), tag)));
            connections
                .drain(..)
                .for_each(|(connection, tag)| close(connection, tag));
        }
    }
}

/// The most connections that a task keeps open.
pub fn deepest(worker: &Worker) -> usize {
    (worker.plan.budget / 1024).min(1000)
}
