//! In a process, each fault is printed to standard error, and the process aborts.

use std::alloc::GlobalAlloc;
use std::env;
use std::ptr::NonNull;

use umalloc::hosted::HostedHeap;
use umalloc::{AllocFlags, Reclaim, Zone, ZoneConfig, uma_zalloc, uma_zfree};

use crate::HEAP;
use crate::support::fatal::layout;
use crate::support::process::child;

/// Names the case that a child process is to run.
const CASE: &str = "UMALLOC_TEST_FAULT";

static SOCKETS: Zone<HostedHeap> = Zone::new(HostedHeap::new(), ZoneConfig::new("socket", 360));

/// Prints the address that the report must have, and returns it.
fn blame(address: *mut u8) -> *mut u8 {
    eprintln!("blame {address:p}");
    address
}

/// Frees a block of 40 bytes.
fn free(block: *mut u8) {
    unsafe { HEAP.dealloc(block, layout(40)) }
}

/// A misuse of a live block of 40 bytes.
type Misuse = fn(*mut u8);

/// Each report, with `@` for the address, and what causes it.
const CASES: &[(&str, Misuse)] = &[
    ("double free (zone heap, address @)", |block| {
        let address = blame(block).expose_provenance();
        let free_there = move || free(std::ptr::with_exposed_provenance_mut(address));
        free_there();
        std::thread::spawn(free_there).join().unwrap();
    }),
    ("free of a foreign pointer (zone heap, address @)", |_| {
        free(blame(&mut 0))
    }),
    (
        "free of a pointer that starts no live block (zone heap, address @, offset 8)",
        |block| {
            free(blame(block.wrapping_add(8)));
        },
    ),
    (
        "free with the wrong size (zone heap, address @)",
        |block| unsafe { HEAP.dealloc(blame(block), layout(39)) },
    ),
    (
        "free to the wrong zone (zone socket, address @)",
        |block| unsafe {
            SOCKETS.prealloc(1).unwrap();
            uma_zfree(&SOCKETS, NonNull::new(blame(block)).unwrap());
        },
    ),
    (
        "overflow (zone socket, address @, offset 360)",
        |_| unsafe {
            let socket = uma_zalloc(&SOCKETS, AllocFlags::empty()).unwrap();
            blame(socket.as_ptr()).write_bytes(0, 361);
            uma_zfree(&SOCKETS, socket);
        },
    ),
    ("underflow (zone heap, address @, offset -1)", |block| {
        unsafe { blame(block).sub(1).write_volatile(0) };
        free(block);
    }),
    (
        "write after free (zone heap, address @, offset 17)",
        |block| {
            free(blame(block));
            unsafe { block.add(17).write_volatile(0) };
            HEAP.reclaim(Reclaim::Drain);
        },
    ),
];

#[test]
fn each_fault_is_printed_and_aborts() {
    if let Ok(case) = env::var(CASE) {
        return CASES[case.parse::<usize>().unwrap()].1(unsafe { HEAP.alloc(layout(40)) });
    }
    for (case, (report, _)) in CASES.iter().enumerate() {
        let mut child = child().unwrap();
        let output = child.env(CASE, case.to_string()).output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        let address = stderr
            .lines()
            .find_map(|line| line.strip_prefix("blame "))
            .expect(&stderr);
        let expected = format!("umalloc: {}\n", report.replace('@', address));
        assert!(
            stderr.ends_with(&expected),
            "expected {expected}got {stderr}"
        );
        assert!(!output.status.success());
        #[cfg(unix)]
        assert_eq!(
            std::os::unix::process::ExitStatusExt::signal(&output.status),
            Some(libc::SIGABRT)
        );
    }
}
