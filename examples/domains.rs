//! Two NUMA nodes, and a little low memory that is kept for an old device.
//!
//! Run with `cargo run --example domains`.

mod cpus;

use core::alloc::{GlobalAlloc, Layout};
use std::error::Error;

use cpus::{CPUS, Cpus};
use umalloc::domain::{Domain, DomainZone, Domains, Placement};
use umalloc::{AllocFlags, TypedZone};

/// The domain of low memory. Domains 0 and 1 are the nodes.
const LOW: usize = 2;

/// All memory. A kernel makes this its `#[global_allocator]`.
static DOMAINS: Domains<Cpus, 3> = Domains::new();
/// Sockets, each near the CPU that made it.
static SOCKETS: DomainZone<[u64; 45], Cpus, 3> = DomainZone::new(&DOMAINS, "socket");
/// The device's rings, in low memory or nowhere.
static RINGS: TypedZone<[u32; 256], Domain<Cpus>> = TypedZone::new(DOMAINS.domain(LOW), "ring");

fn main() -> Result<(), Box<dyn Error>> {
    for (domain, bytes) in [(0, 4 << 20), (1, 4 << 20), (LOW, 2 << 20)] {
        DOMAINS.add_memory(domain, vec![0; bytes].leak())?;
    }
    (0..CPUS).try_for_each(|cpu| DOMAINS.set_home(cpu, cpu / 2))?;
    DOMAINS.keep(LOW)?;

    // Each CPU's socket is on its own node. Dropped here, on CPU 0, each still goes home.
    let sockets = cpus::on_each(|_| SOCKETS.alloc([0; 45]).unwrap());
    let nodes = sockets.map(|socket| DOMAINS.domain_of(&*socket).unwrap());
    println!("the CPUs' sockets are on nodes {nodes:?}");
    assert_eq!(nodes, [0, 0, 1, 1]);

    // Takes blocks of 1 MiB until there are none, and says where they were.
    let fill = |placement| {
        let layout = Layout::new::<[u8; 1 << 20]>();
        let take = || {
            DOMAINS
                .try_alloc(layout, placement, AllocFlags::empty())
                .ok()
        };
        let blocks: Vec<_> = std::iter::from_fn(take).collect();
        let nodes: Vec<_> = blocks
            .iter()
            .flat_map(|block| DOMAINS.domain_of(block.as_ptr()))
            .collect();
        // SAFETY: each block is live, and has this layout.
        blocks
            .iter()
            .for_each(|block| unsafe { DOMAINS.dealloc(block.as_ptr(), layout) });
        println!("{placement:?}: {nodes:?}");
        nodes
    };
    assert_eq!(fill(Placement::Local), [0, 0, 0, 1, 1, 1]);
    assert_eq!(fill(Placement::LocalOnly), [0, 0, 0]);
    assert_eq!(fill(Placement::RoundRobin), [0, 1, 0, 1, 0, 1]);

    let ring = RINGS.alloc([0; 256])?;
    assert_eq!(DOMAINS.domain_of(&*ring), Some(LOW));
    println!(
        "making low memory a home: {}",
        DOMAINS.set_home(0, LOW).unwrap_err()
    );
    println!("{}", DOMAINS.domain_table());
    Ok(())
}
