//! What a set of domains adds to a local hit.

use std::alloc::{self, GlobalAlloc, Layout};

use anyhow::Result;
use umalloc::domain::Domains;
use umalloc_stress::subject::Subject;

use super::Count;
use crate::output::Verdict;
use crate::simulated::{CPUS, Simulated};

/// The most instructions that a local hit may take beyond a plain heap's.
const CEILING: f64 = 8.;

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

/// The verdict on the most that the domains add to any hit in `counts`.
pub fn verdict(counts: &[Count]) -> Verdict {
    let added = counts.iter().filter_map(|count| {
        let row = count.row.strip_prefix(PREFIX)?;
        let is_twin = |plain: &&Count| plain.row == row && plain.column == count.column;
        Some(count.instructions - counts.iter().find(is_twin)?.instructions)
    });
    let what = "instructions that domains add to a local hit";
    Verdict::at_most(what.to_owned(), added.reduce(f64::max), CEILING)
}
