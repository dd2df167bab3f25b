//! The manual's summaries of costs: a short table of hits, and a sentence for each longer table.

use std::collections::BTreeMap;

use statrs::statistics::Statistics;

use crate::compare::or_all;
use crate::count::bounded::Bounded;
use crate::count::hits::Hits;
use crate::count::rows;
use crate::count::scaling::{IN_PROPORTION, Scaling};
use crate::masked::Masked;
use crate::output::{Section, Table, figure};
use crate::zones::Zones;

/// The least and the greatest of `figures`, in words.
fn range(figures: impl Iterator<Item = f64> + Clone) -> String {
    let (least, most) = (Statistics::min(figures.clone()), Statistics::max(figures));
    format!("{} to {}", figure(least), figure(most))
}

/// The hits, with a row for each heap, and a column for each kind of request.
pub fn hits(hits: &Hits) -> Section {
    let (mut heaps, mut kinds, mut cells) = (Vec::new(), Vec::new(), BTreeMap::new());
    for row in rows(&hits.0).filter(|row| !row[0].row.starts_with("bare")) {
        let name = &row[0].row;
        let (heap, kind) = name.split_once(", ").unwrap_or((name, ""));
        heaps.push(heap);
        kinds.push(kind);
        let counts = Vec::from_iter(row.iter().map(|count| count.instructions.to_string()));
        cells.insert((heap, kind), counts.join(" / "));
    }
    let [heaps, kinds] = [heaps, kinds].map(|names| or_all(&names, &[]));
    let mut table = Table::new("hit", &kinds);
    for heap in heaps {
        let cell = |&kind| cells.remove(&(heap, kind)).unwrap_or_default();
        table.row(heap, kinds.iter().map(cell));
    }
    let caption = "Instructions to allocate / to free, in one out-of-line call, `ret` included";
    Section::table("hits", caption, &table)
}

/// Zones against the heap.
pub fn zones(zones: &Zones) -> String {
    let over_heap = |kind| {
        range(
            zones
                .races
                .iter()
                .filter_map(move |race| race.ratio(kind, "hosted")),
        )
    };
    format!(
        "On the socket loop, zones take {} times the heap's time, and {} with all four hooks and a limit.",
        over_heap("zones"),
        over_heap("hooks and limit"),
    )
}

/// The cost of a request as the heap grows.
pub fn scaling(scaling: &Scaling) -> String {
    let costs = |is_tight| {
        let counts = scaling
            .0
            .iter()
            .filter(move |count| (count.row == IN_PROPORTION) == is_tight);
        range(counts.map(|count| count.instructions))
    };
    format!(
        "A request averages {} instructions in a region of 384 MB, and {} with only 384 bytes for each block.",
        costs(false),
        costs(true),
    )
}

/// The dearest request without reclaim, in each size of heap.
pub fn bounded(bounded: &Bounded) -> String {
    let heaps = rows(&bounded.0).next().unwrap_or_default().iter();
    let dearest = heaps.map(|heap| {
        let counts = bounded.0.iter().filter(|count| count.column == heap.column);
        let most = Statistics::max(counts.map(|count| count.instructions));
        format!("{most} in {}", heap.column)
    });
    format!(
        "The most instructions, by the heap's size: {}.",
        Vec::from_iter(dearest).join(", ")
    )
}

/// The longest stretch with interrupts masked, for each number of live blocks.
pub fn masked(masked: &Masked) -> String {
    let longest = |column: usize| {
        let stretches = masked
            .0
            .iter()
            .map(|(_, stretches)| f64::from(stretches[column]));
        figure(Statistics::max(stretches) / 1e3)
    };
    let [few, more, many] = [0, 1, 2].map(longest);
    format!(
        "The longest is {few} µs with 10,000 live blocks, {more} with 100,000 and {many} with a million."
    )
}
