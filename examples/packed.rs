//! Records that can move: a directory block in one page, and a cache of names in a pool.
//!
//! Run with `cargo run --example packed`.

use std::error::Error;
use umalloc::packed::{PackedPool, PageError, PoolError, SlottedPage};
use umalloc::{Heap, StaticMemory};

/// The memory of this small kernel.
static MEMORY: StaticMemory<{ 4 << 20 }> = StaticMemory::new();
/// Its heap.
static HEAP: Heap = Heap::with_memory(&MEMORY);

/// One page, which needs no heap and can go to a disk as it is.
fn directory_block() -> Result<(), PageError> {
    let mut block = [0u8; 1024];
    let mut page = SlottedPage::new(&mut block)?;
    let readme = page.insert(b"README")?;
    let full = loop {
        if let Err(error) = page.insert(b"a-temporary-file") {
            break error;
        }
    };
    println!("{} entries, then: {full}", page.len());

    for slot in (1..page.len() as u16).step_by(2) {
        page.remove(slot)?;
    }
    println!(
        "{} bytes free, {} in holes",
        page.free_bytes(),
        page.fragmented_bytes()
    );
    // No hole is large enough, so the page compacts itself. Slot numbers do not change.
    page.update(readme, &b"README.".repeat(40))?;
    assert_eq!(page.fragmented_bytes(), 0);

    let read_back = SlottedPage::open(&block)?;
    assert!(read_back.get(readme)?.starts_with(b"README.README."));
    block[7] ^= 0x40;
    println!(
        "after a bit flips: {}",
        SlottedPage::open(&block).unwrap_err()
    );
    Ok(())
}

/// Many pages, of which the pool keeps only as many as it needs.
fn name_cache() -> Result<(), PoolError> {
    let mut names = PackedPool::new(&HEAP);
    let name = |number: usize| format!("/usr/share/doc/package-{number}/changelog");
    let handles = (0..20_000).map(|number| names.insert(name(number).as_bytes()));
    let handles = handles.collect::<Result<Vec<_>, _>>()?;
    println!("filled: {:?}", names.stats());

    // Every page keeps some records, so an allocator that cannot move them would keep every page.
    for (number, handle) in handles.iter().enumerate() {
        if number % 10 != 0 {
            names.remove(*handle)?;
        }
    }
    names.compact();
    println!("thinned: {:?}", names.stats());

    assert_eq!(names.get(handles[12_340])?, name(12_340).as_bytes());
    println!("a removed name: {}", names.get(handles[1]).unwrap_err());
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    directory_block()?;
    name_cache()?;
    Ok(())
}
