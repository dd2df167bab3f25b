//! Memory contexts: each task is a process, whose system calls allocate and never free.

use alloc::alloc::Layout;
use core::hint::black_box;

use arrayvec::ArrayVec;
use umalloc::context::{Context, ContextConfig, ContextError};

use super::block::spread;
use super::worker::Worker;
use crate::heap::HEAP;

/// Fills and resets a child context many times, then runs it into its parent's limit.
pub fn run(worker: &mut Worker) {
    let (rng, limit) = (&mut worker.rng, worker.plan.budget);
    let config = |name| ContextConfig::new(name).blocks(1024, limit / 4);
    let process = Context::new(&HEAP, config("process").limit(limit)).expect("a context");
    let name = process.copy_str("init").expect("room for a name");
    let mut syscall = process.child(config("syscall")).expect("a child context");
    let idle = process.usage().total;

    for _ in 0..100 {
        let mut buffers = ArrayVec::<(&[u8], u8), 16>::new();
        while !buffers.is_full() {
            let (len, tag) = (spread(rng, (limit / 64).min(1024)), rng.u8(..));
            let buffer = syscall.copy_slice(&[tag; 1024][..len]);
            buffers.push((buffer.expect("room within the limit"), tag));
        }
        for (buffer, tag) in black_box(buffers) {
            assert!(buffer.iter().all(|&byte| byte == tag));
        }
        syscall.reset();
        assert_eq!(
            process.usage().total,
            idle,
            "a reset kept more than the first block"
        );
    }

    let refusal = loop {
        if let Err(error) = syscall.alloc(Layout::new::<[u64; 100]>()) {
            break error;
        }
        assert!(process.usage().total <= limit);
    };
    assert!(
        matches!(refusal, ContextError::LimitExceeded { .. }),
        "{refusal}"
    );
    assert_eq!(black_box(name), "init");
    worker.one_does(|| println!("{}", process.report()));
}
