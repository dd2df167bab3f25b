//! Threads that end, in a program and in a library that has been unloaded.
//!
//! `cargo xtask test --only oldest-rust` runs it, with the library's path as its argument.

use std::cell::RefCell;
use std::thread;

use umalloc::Reclaim;
use umalloc::hosted::HostedHeap;

#[global_allocator]
static HEAP: HostedHeap = HostedHeap::new();

fn main() {
    threads_give_their_caches_back();
    #[cfg(unix)]
    a_thread_outlives_the_library();
    println!("passed");
}

/// Before Rust 1.93, `std` allocates as it registers a thread-local's destructor, and on some
/// systems aborts if the allocator then registers one too.
fn threads_give_their_caches_back() {
    /// A size class that nothing else here uses.
    const SIZE: usize = 1920;
    thread_local! {
        static BLOCKS: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
    }
    let in_caches = || {
        HEAP.reclaim(Reclaim::Drain);
        let class = HEAP.zones().find(|zone| zone.size == SIZE);
        class.map_or(0, |class| class.cached)
    };
    for _ in 0..3 {
        let thread = thread::spawn(move || {
            BLOCKS.set(vec![vec![1; SIZE]; 20]);
            BLOCKS.with_borrow_mut(|blocks| blocks.truncate(10));
            assert!(in_caches() > 0);
        });
        thread.join().unwrap();
        assert_eq!(in_caches(), 0);
    }
}

/// The library's heap has the system call it as each of its threads ends.
#[cfg(unix)]
fn a_thread_outlives_the_library() {
    let path = std::env::args().nth(1).expect("the library's path");
    let path = std::ffi::CString::new(path).unwrap();
    // SAFETY: the library is `lib.rs`, whose function has this type and is called while it is open.
    let load_use_and_unload = move || unsafe {
        let library = libc::dlopen(path.as_ptr(), libc::RTLD_NOW);
        assert!(!library.is_null(), "cannot load {path:?}");
        let symbol = libc::dlsym(library, c"use_the_heap".as_ptr());
        let use_the_heap: Option<extern "C" fn() -> bool> = std::mem::transmute(symbol);
        assert!(use_the_heap.unwrap()());
        assert_eq!(libc::dlclose(library), 0);
    };
    for _ in 0..3 {
        thread::spawn(load_use_and_unload.clone()).join().unwrap();
    }
}
