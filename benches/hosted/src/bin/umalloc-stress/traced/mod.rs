//! The subcommands that play traces on a region, and the measurements that they share.

pub mod crowded;
mod film;
pub mod passing;
pub mod replay;
mod svg;

use std::collections::BTreeMap;
use std::env;

use anyhow::Result;
use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use statrs::statistics::Statistics;
use umalloc_stress::play::{Pass, Until};
use umalloc_stress::race::Race;
use umalloc_stress::region::Region;
use umalloc_stress::trace::Trace;

use crate::contender::Contender;
use crate::count::{self, Count, count, record};
use crate::output::{Section, Table, figure};
use crate::timing::{contestants, warn_if_unoptimised};

/// The cell of an allocator that will not take the region.
const TOO_SMALL: &str = "-";

/// The times of several allocators on one trace.
#[derive(Serialize, Deserialize)]
pub struct Timed {
    /// Nanoseconds an event, for those that took the region.
    #[serde(flatten)]
    pub race: Race,
    /// How many requests were refused, by each allocator that refused any.
    refused: BTreeMap<String, usize>,
}

impl From<&Race> for Timed {
    fn from(race: &Race) -> Self {
        Self {
            race: race.clone(),
            refused: BTreeMap::new(),
        }
    }
}

impl Timed {
    /// Races `entrants` on `trace`. An untimed pass comes first, which touches the memory and
    /// finds out who can play.
    pub fn race<T: Copy + ToString>(
        trace: &Trace,
        entrants: &[T],
        rounds: u16,
        mut play: impl FnMut(T) -> Option<Pass>,
    ) -> Self {
        warn_if_unoptimised();
        let (mut able, mut refused) = (Vec::new(), BTreeMap::new());
        for &who in entrants {
            let Some(pass) = play(who) else { continue };
            able.push(who);
            if !pass.refused.is_empty() {
                refused.insert(who.to_string(), pass.refused.len());
            }
        }
        let names = able.iter().copied();
        let race = Race::of_passes(&trace.name, rounds.into(), names, |index| {
            let pass = play(able[index]).expect("it has played before");
            pass.time.as_nanos() as f64 / trace.events().len() as f64
        });
        Self { race, refused }
    }

    /// Races `rivals` on a region of `bytes`, which each pass takes over with a fresh heap.
    fn on_region(trace: &Trace, bytes: u64, rivals: &[Contender], rounds: u16) -> Result<Self> {
        let mut region = Region::try_new(bytes)?;
        let play = |rival: Contender| rival.play(trace, &mut region, Until::End);
        Ok(Self::race(trace, rivals, rounds, play))
    }

    /// The time of `peer` over that of `ours`, in brackets if either refused requests.
    pub fn ratio_cell(&self, peer: &str, ours: &str) -> String {
        match self.race.ratio(peer, ours) {
            None => TOO_SMALL.to_owned(),
            ratio if self.refused.contains_key(peer) || self.refused.contains_key(ours) => {
                format!("({})", figure(ratio))
            }
            ratio => figure(ratio),
        }
    }
}

/// The names of all who ran in `rows`.
fn names(rows: &[Timed]) -> Vec<String> {
    let races: Vec<_> = rows.iter().map(|row| row.race.clone()).collect();
    contestants(&races).into_iter().map(String::from).collect()
}

/// Nanoseconds an event, with a row for each trace. A time is followed by any refusals.
fn time_table(corner: &str, rows: &[Timed]) -> Table {
    let names = names(rows);
    let mut table = Table::new(corner, &names);
    for Timed { race, refused } in rows {
        let cell = |name: &String| match (race.of(name), refused.get(name)) {
            (None, _) => TOO_SMALL.to_owned(),
            (Some(times), None) => figure(times.median()),
            (Some(times), Some(count)) => format!("{} ({count} refused)", figure(times.median())),
        };
        table.row(&race.name, names.iter().map(cell));
    }
    table
}

/// The time of `peer` over that of `ours`, on each trace that both played.
pub fn ratios<'a>(rows: &'a [Timed], peer: &str, ours: &str) -> Vec<(&'a str, f64)> {
    let ratio = |row: &'a Timed| Some((row.race.name.as_str(), row.race.ratio(peer, ours)?));
    rows.iter().filter_map(ratio).collect()
}

/// The geometric mean of [`ratios`], if both played every trace.
pub fn mean_ratio(rows: &[Timed], peer: &str, ours: &str) -> Option<f64> {
    let ratios = ratios(rows, peer, ours);
    let complete = !rows.is_empty() && ratios.len() == rows.len();
    complete.then(|| ratios.iter().map(|ratio| ratio.1).geometric_mean())
}

/// A column for each `(peer, ours)` that ran, with the first's time over the second's. Gives
/// `None` if no such pair ran.
fn ratio_table(corner: &str, rows: &[Timed], pairs: &[(String, String)]) -> Option<Table> {
    let ran = |(peer, ours): &&(String, String)| !ratios(rows, peer, ours).is_empty();
    let pairs: Vec<_> = pairs.iter().filter(ran).collect();
    if pairs.is_empty() {
        return None;
    }
    let heading = |(peer, ours): &&(String, String)| format!("{peer} / {ours}");
    let mut table = Table::new(corner, pairs.iter().map(heading));
    for row in rows {
        let cell = |(peer, ours): &&(String, String)| row.ratio_cell(peer, ours);
        table.row(&row.race.name, pairs.iter().map(cell));
    }
    if rows.len() > 1 {
        let mean = |(peer, ours): &&(String, String)| figure(mean_ratio(rows, peer, ours));
        table.row("geometric mean", pairs.iter().map(mean));
    }
    Some(table)
}

/// Two sections for the place `name`: the times under `caption`, and the peers' over umalloc's.
pub fn timed_sections(
    name: &'static str,
    corner: &str,
    caption: &str,
    rows: &[Timed],
) -> Vec<Section> {
    if rows.is_empty() {
        return Vec::new();
    }
    let mut ran = Contender::value_variants().to_vec();
    ran.retain(|who| names(rows).contains(&who.to_string()));
    let (ours, peers): (Vec<Contender>, Vec<_>) = ran.iter().partition(|who| who.is_ours());
    // The first peer that ran meets each of our heaps, and the others meet only the first.
    let mut pairs = Vec::new();
    for (index, peer) in peers.iter().enumerate() {
        let heaps = ours.iter().take(if index == 0 { ours.len() } else { 1 });
        pairs.extend(heaps.map(|heap| (peer.to_string(), heap.to_string())));
    }

    let mut sections = vec![Section::table(name, caption, &time_table(corner, rows))];
    if let Some(table) = ratio_table(corner, rows, &pairs) {
        let mut caption = "A peer's time over umalloc's (above 1, umalloc is faster".to_owned();
        if rows.iter().any(|row| !row.refused.is_empty()) {
            caption += "; in brackets, one of the two refused requests";
        }
        sections.push(Section::table(name, caption + ")", &table));
    }
    sections
}

/// Runs this same command line under callgrind, where it becomes calls of [`probe`].
fn count_instructions() -> Result<Vec<Count>> {
    count(env::args_os().skip(1))
}

/// Plays `trace` once on each of `rivals`, as a stretch for callgrind to count.
fn probe(trace: &Trace, bytes: u64, rivals: &[Contender]) -> Result<()> {
    let mut region = Region::try_new(bytes)?;
    for rival in rivals {
        if rival.play(trace, &mut region, Until::End).is_some() {
            record(&trace.name, &rival.to_string(), trace.events().len());
        }
    }
    Ok(())
}

/// A section for the place `name` with the counts of [`count_instructions`], if there are any.
fn instruction_section(name: &'static str, corner: &str, counts: &[Count]) -> Option<Section> {
    let widest = count::rows(counts).max_by_key(|row| row.len())?;
    let mut table = Table::new(corner, widest.iter().map(|count| &count.column));
    for row in count::rows(counts) {
        let cell = |heading: &Count| match row.iter().find(|count| count.column == heading.column) {
            Some(count) => figure(count.instructions),
            None => TOO_SMALL.to_owned(),
        };
        table.row(&row[0].row, widest.iter().map(cell));
    }
    Some(Section::table(name, "Instructions a request", &table))
}
