//! The common uses of zones: typed, built in place, pooled, and raw with hooks.
//!
//! Run with `cargo run --example zones`.

use core::error::Error;
use core::ptr::NonNull;

use umalloc::init::{self, Init};
use umalloc::{
    AllocError, AllocFlags, Heap, HookError, Hooks, Pool, Pooled, StaticMemory, TypedZone, Zone,
    ZoneConfig, ZoneFlags, in_place, uma_zalloc_arg, uma_zfree,
};

/// The memory of this small kernel.
static MEMORY: StaticMemory<{ 8 << 20 }> = StaticMemory::new();
/// Its heap.
static HEAP: Heap = Heap::with_memory(&MEMORY);

/// One end of a connection.
struct Socket {
    /// The local port.
    port: u16,
}

/// At most 100 sockets, each on its own cache line.
static SOCKETS: TypedZone<Socket, &Heap> = TypedZone::with_config(
    &HEAP,
    ZoneConfig::of::<Socket>("socket")
        .flags(ZoneFlags::CACHE_ALIGN)
        .limit(100)
        .on_limit(|name| println!("the {name} zone is full")),
);

/// Opens sockets up to the limit. The one too many comes back in the error.
fn typed() {
    let mut open = Vec::new();
    let rejected = loop {
        let port = 1024 + open.len() as u16;
        match SOCKETS.alloc(Socket { port }) {
            Ok(socket) => open.push(socket),
            Err(rejected) => break rejected,
        }
    };
    let cause = rejected.error();
    println!("no socket for port {}: {cause}", rejected.into_value().port);
    assert_eq!(open.len(), 100);
}

/// Too large for a kernel's stack.
struct Task {
    /// Its number.
    id: u32,
    /// Its own stack.
    stack: [u8; 64 << 10],
}

/// All tasks.
static TASKS: TypedZone<Task, &Heap> = TypedZone::new(&HEAP, "task");

/// Builds a task in its item, with one more set aside for when memory has run out.
fn large() -> Result<(), AllocError> {
    TASKS.reserve(1)?;
    let task = in_place!(Task {
        id: 1,
        stack: init::array(|_| 0xcc)
    });
    let task = TASKS.alloc_in_place(task, AllocFlags::USE_RESERVE)?;
    println!("task {} has {} bytes of stack", task.id, task.stack.len());
    Ok(())
}

/// A buffer whose capacity is worth keeping.
struct Packet(Vec<u8>);

impl Pooled for Packet {
    fn create() -> Result<impl Init<Self>, HookError> {
        let mut bytes = Vec::new();
        bytes.try_reserve(1500).map_err(|_| HookError)?;
        Ok(Self(bytes))
    }

    fn recycle(&mut self) {
        self.0.clear();
    }
}

/// Packets, which stay constructed between uses.
static PACKETS: Pool<Packet, &Heap> = Pool::new(&HEAP, "packet");

/// Uses the same few buffers again and again.
fn pooled() -> Result<(), AllocError> {
    for _ in 0..1000 {
        let mut packet = PACKETS.get()?;
        assert!(packet.0.is_empty() && packet.0.capacity() >= 1500);
        packet.0.extend_from_slice(b"ping");
    }
    Ok(())
}

/// A file's node, as a C kernel would keep it.
struct Vnode {
    /// Times that this memory has been a vnode. It is kept while the item is free.
    generation: u32,
    /// The file's number.
    inode: usize,
}

/// The life cycle of a [`Vnode`]. The address of `ctor`'s argument is the file's number.
#[derive(Clone)]
struct VnodeHooks;

impl Hooks for VnodeHooks {
    unsafe fn init(&self, item: NonNull<u8>, _: AllocFlags) -> Result<(), HookError> {
        let vnode = Vnode {
            generation: 0,
            inode: 0,
        };
        // SAFETY: the item is ours, and its zone is made to fit a `Vnode`.
        unsafe { item.cast().write(vnode) };
        Ok(())
    }

    unsafe fn ctor(&self, item: NonNull<u8>, arg: *mut ()) -> Result<(), HookError> {
        // SAFETY: the item is ours, and `init` has made it a `Vnode`.
        let vnode = unsafe { item.cast::<Vnode>().as_mut() };
        vnode.generation += 1;
        vnode.inode = arg.addr();
        Ok(())
    }
}

/// Makes a raw zone at run time, as for a mounted file system, and destroys it.
fn raw() -> Result<(), Box<dyn Error>> {
    let vnodes = Zone::create(&HEAP, ZoneConfig::of::<Vnode>("vnode"), VnodeHooks)?;
    for inode in [2, 11] {
        let arg = core::ptr::without_provenance_mut(inode);
        // SAFETY: the argument is what the hooks expect, and the item is freed after its last use.
        unsafe {
            let item = uma_zalloc_arg(&vnodes, arg, AllocFlags::empty())?;
            let Vnode { generation, inode } = item.cast().as_ref();
            println!("inode {inode} is generation {generation} of {item:p}");
            uma_zfree(&vnodes, item);
        }
    }
    Ok(vnodes.destroy()?)
}

fn main() -> Result<(), Box<dyn Error>> {
    typed();
    large()?;
    pooled()?;
    raw()?;
    print!("\n{}", HEAP.zone_table());
    Ok(())
}
