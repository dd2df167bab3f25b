//! A user's program. CI builds it outside the checkout, against the package and against a git URL.

use umalloc::context::{Context, ContextConfig};
use umalloc::{Heap, StaticMemory, TypedZone};

static MEMORY: StaticMemory<{ 100 << 10 }> = StaticMemory::new();

#[global_allocator]
static HEAP: Heap = Heap::with_memory(&MEMORY);

static PORTS: TypedZone<u16, &Heap> = TypedZone::new(&HEAP, "ports");

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let port = PORTS.alloc(80).map_err(|_| "no port")?;
    let request = Context::new(&HEAP, ContextConfig::new("request"))?;
    let line = request.copy_str(&format!("port {}", *port))?;
    assert!(HEAP.contains(line) && HEAP.contains(&*port));
    assert_eq!(line, "port 80");
    Ok(HEAP.check()?)
}
