//! Memory that dies together: a process, its open files and its system calls.
//!
//! Run with `cargo run --example contexts`.

use core::alloc::Layout;
use umalloc::context::{Context, ContextConfig, ContextError};
use umalloc::{Heap, StaticMemory};

/// The memory of this small kernel.
static MEMORY: StaticMemory<{ 1 << 20 }> = StaticMemory::new();
/// Its heap.
static HEAP: Heap = Heap::with_memory(&MEMORY);

/// Resolves `path`. It frees nothing on any path out: the caller's reset does that.
fn open<'f>(syscall: &Context, files: &'f Context, path: &str) -> Result<&'f str, ContextError> {
    let parts = syscall.store([""; 16])?;
    let mut depth: usize = 0;
    for part in path.split('/').take(parts.len()) {
        match part {
            "" | "." => {}
            ".." => depth = depth.saturating_sub(1),
            name => {
                parts[depth] = name;
                depth += 1;
            }
        }
    }
    // Only the name must outlive the call, so only it goes to the longer-lived context.
    Ok(files.copy_str(parts[..depth].last().unwrap_or(&"/"))?)
}

fn main() -> Result<(), ContextError> {
    // The limit covers the process and every context below it.
    let mut process = Context::new(&HEAP, ContextConfig::new("process").limit(128 * 1024))?;
    let small = ContextConfig::new("files").blocks(1024, 16 * 1024);
    let files = process.child(small)?.keep();
    let mut syscall = process.child("syscall")?;

    for path in ["/etc/motd", "/usr/bin/../lib/./libc.so", "/home/.."] {
        let name = open(&syscall, files, path)?;
        syscall.reset();
        println!("opened {name}");
    }

    // Raw chunks can have any alignment, and can be resized or freed early without their size.
    let buffer = syscall.alloc(Layout::from_size_align(4096, 4096).unwrap())?;
    // SAFETY: the chunk came from this context, and only the new pointer is used from here on.
    let buffer = unsafe { syscall.realloc(buffer, Layout::new::<[u8; 40_000]>()) }?;
    print!("{}", process.report());

    let refused = syscall.alloc(Layout::new::<[u8; 100_000]>()).unwrap_err();
    println!("refused: {refused}");
    // SAFETY: the chunk is live, and is not used again.
    unsafe { syscall.free(buffer) };
    drop(syscall);

    // `exec` starts afresh. The child that was kept goes too.
    process.reset();
    print!("{}", process.report());
    assert_eq!(process.usage().total, 8192);
    Ok(())
}
