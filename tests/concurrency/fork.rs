//! A fork during the first use of a `HostedHeap` that is not the global allocator.

use std::thread;

use umalloc::hosted::HostedHeap;

use crate::support::process::alone;
use crate::support::serves;

/// Forks a child that makes one request, and is ended if that hangs.
fn fork() -> libc::pid_t {
    // SAFETY: the child uses only the heap, which allows that, and then exits at once.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(60);
            libc::_exit(i32::from(!serves(&HostedHeap::new(), 8)));
        }
        child
    }
}

#[test]
fn a_child_may_allocate_when_its_fork_met_the_first_request() {
    alone(|| {
        let first = thread::spawn(|| serves(&HostedHeap::new(), 8));
        let mut children = vec![fork()];
        while !first.is_finished() && children.len() < 200 {
            children.push(fork());
        }
        assert!(first.join().unwrap());
        for child in children {
            let mut status = 0;
            // SAFETY: `status` is writable.
            let ended = unsafe { libc::waitpid(child, &mut status, 0) };
            assert_eq!((child > 0, ended, status), (true, child, 0));
        }
    });
}
