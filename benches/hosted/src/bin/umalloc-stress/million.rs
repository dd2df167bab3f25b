//! `million`: a million small blocks, allocated, walked and freed in random order.

use anyhow::Result;
use clap::value_parser;
use serde_json::json;
use umalloc_measure::choices::distinct;
use umalloc_measure::million::Million;
use umalloc_measure::race::Race;
use umalloc_measure::tables;

use crate::contender::Contender;
use crate::output::Report;
use crate::targets;
use crate::timing::warn_if_unoptimised;

/// The options of `million`.
#[derive(clap::Args)]
pub struct Args {
    /// The allocators to run. buddy and linked-list take quadratic time here.
    #[arg(
        long,
        short,
        value_delimiter = ',',
        default_value = "heap,pinned,talc,rlsf"
    )]
    allocators: Vec<Contender>,
    /// Timed passes for each allocator, run in rotating order after one that is not timed.
    #[arg(long, default_value_t = 7, value_parser = value_parser!(u16).range(1..))]
    rounds: u16,
}

/// Races the allocators, with ample memory.
pub fn run(args: &Args) -> Result<Report> {
    let contenders = distinct(args.allocators.clone());
    Contender::warn_if_indirect(&contenders);
    warn_if_unoptimised();
    let (mut blocks, mut passes) = (Million::draw(), Vec::new());
    for who in &contenders {
        let pass = who.entry()?.million;
        pass(&mut blocks);
        passes.push(pass);
    }
    let time = |index: usize| passes[index](&mut blocks);
    let rounds = 0..args.rounds.into();
    let races = [Race::of_passes(
        "a million blocks",
        rounds,
        contenders,
        time,
    )];
    let sections = tables::sections("kernel-million", "workload", "a block", &races);
    Ok(Report::new(json!(races), sections).judged(targets::MILLION.on(&races)))
}
