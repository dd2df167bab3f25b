//! What a set of domains adds to a local hit.

use std::alloc::{self, GlobalAlloc, Layout};

use anyhow::Result;
use umalloc::domain::Domains;
use umalloc_measure::subject::Subject;

use super::Count;
use crate::simulated::{CPUS, Simulated};

/// The start of the rows' names. What follows it names the plain heap's row.
const PREFIX: &str = "domains on a ";

/// Each domain's memory, aligned as a node's is.
const NODE: usize = 64 << 20;

/// The simulated kernel's domains.
static DOMAINS: Domains<Simulated, 4, CPUS> = Domains::new();

/// The simulated kernel, with four NUMA nodes.
pub struct Numa;

impl Numa {
    /// Gives the domains memory, and returns the name of their rows.
    pub fn boot() -> Result<String> {
        for domain in 0..4 {
            // SAFETY: the layout is not empty, and the block is never freed. Null is refused.
            unsafe {
                let start = alloc::alloc(Layout::from_size_align(NODE, NODE)?);
                DOMAINS.add_region(domain, start, NODE)?;
            }
        }
        DOMAINS.set_home(0, 3)?;
        Ok(format!("{PREFIX}pinned kernel"))
    }
}

impl Subject for Numa {
    #[inline(always)]
    fn allocator() -> &'static (impl GlobalAlloc + Sync) {
        &DOMAINS
    }
}

/// What the domains add to each small hit in `counts`.
pub fn added(counts: &[Count]) -> Vec<(&str, f64)> {
    let added = counts.iter().filter_map(|count| {
        let row = count
            .row
            .strip_prefix(PREFIX)
            .filter(|it| it.contains("360"))?;
        let is_twin = |plain: &&Count| plain.row == row && plain.column == count.column;
        Some((
            row,
            count.instructions - counts.iter().find(is_twin)?.instructions,
        ))
    });
    added.collect()
}
