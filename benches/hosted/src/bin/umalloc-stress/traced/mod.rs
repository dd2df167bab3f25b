//! The subcommands that play traces on a region, and the measurements that they share.

pub mod crowded;
mod film;
pub mod passing;
pub mod replay;
mod svg;

use std::collections::BTreeMap;
use std::env;

use anyhow::Result;
use umalloc_measure::play::{Pass, Until};
use umalloc_measure::race::Race;
use umalloc_measure::region::Region;
use umalloc_measure::trace::Trace;

use crate::contender::Contender;
use crate::count::{self, Count, count, record};
use crate::output::Section;
use crate::timing::warn_if_unoptimised;

/// Races `entrants` on `trace`, in nanoseconds an event. An untimed pass comes first, which touches
/// the memory and finds out who can `play`.
fn race(
    trace: &Trace,
    entrants: &[Contender],
    rounds: u16,
    mut play: impl FnMut(Contender) -> Option<Pass>,
) -> Race {
    warn_if_unoptimised();
    let (mut able, mut refused) = (Vec::new(), BTreeMap::new());
    for &who in entrants {
        let Some(pass) = play(who) else { continue };
        able.push(who);
        if !pass.refused.is_empty() {
            refused.insert(who.to_string(), pass.refused.len());
        }
    }
    let race = Race::of_passes(&trace.name, 0..rounds.into(), &able, |index| {
        let pass = play(able[index]).expect("it has played before");
        pass.time.as_nanos() as f64 / trace.events().len() as f64
    });
    Race { refused, ..race }
}

/// Races `rivals` on a region of `bytes`, which each pass takes over with a fresh heap.
fn race_on_region(trace: &Trace, bytes: u64, rivals: &[Contender], rounds: u16) -> Result<Race> {
    let mut region = Region::try_new(bytes)?;
    let play = |rival: Contender| rival.play(trace, &mut region, Until::End);
    Ok(race(trace, rivals, rounds, play))
}

/// Races `rivals` with ample memory.
pub fn race_ample(trace: &Trace, rivals: &[Contender], rounds: u16) -> Result<Race> {
    for who in rivals {
        who.entry()?;
    }
    let play = |who: Contender| Some((who.entry().ok()?.play)(trace));
    Ok(race(trace, rivals, rounds, play))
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

/// A section with the counts of [`count_instructions`], if there are any.
fn instruction_section(corner: &str, counts: &[Count]) -> Option<Section> {
    (!counts.is_empty())
        .then(|| Section::table("Instructions a request", &count::table(corner, counts)))
}
