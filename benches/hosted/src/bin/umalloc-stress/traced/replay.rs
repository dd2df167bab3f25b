//! `replay`: how fast each allocator plays a trace, and in how small a heap.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::builder::{ArgPredicate, PossibleValuesParser};
use clap::{ValueEnum, value_parser};
use serde::Serialize;
use serde_json::json;
use umalloc_measure::choices::{distinct, or_all};
use umalloc_measure::least::least_heap;
use umalloc_measure::play::Until;
use umalloc_measure::race::Race;
use umalloc_measure::region::Region;
use umalloc_measure::tables;
use umalloc_measure::trace::{BuiltIn, LINUX_HEAP, LINUX_PAGES, Trace, UnknownFrees};

use super::film::Film;
use super::{count_instructions, instruction_section, race_ample, race_on_region};
use crate::contender::Contender;
use crate::count::Count;
use crate::output::{Report, Section, Table, Verdict, progress};
use crate::targets;

/// The options of `replay`.
#[derive(clap::Parser)]
pub struct Args {
    /// Traces, plain or xz, with lines like `0 t + 0xffff8000 64 kmalloc` and `1 i - 0xffff8000`.
    /// docs/replay.md has the format [default: Linux's three heap traces].
    files: Vec<PathBuf>,
    /// Play these of the built-in traces of Linux.
    #[arg(long, short, value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(built_in().map(|trace| trace.name)))]
    workloads: Vec<String>,
    /// The allocators that are given a region.
    #[arg(long, short, value_delimiter = ',', value_parser = Contender::region_parser())]
    #[arg(default_value = "heap,hinted,pinned,talc,rlsf,arceos")]
    allocators: Vec<Contender>,
    /// What to measure. With `--svg`, the default is nothing.
    #[arg(long, short, value_delimiter = ',', default_value = "time,least")]
    #[arg(default_value_if("svg", ArgPredicate::IsPresent, None))]
    measure: Vec<Measure>,
    /// The size of the region that is timed, as a multiple of the trace's peak of live bytes.
    #[arg(long, value_name = "TIMES", default_value_t = targets::ROOM, value_parser = room)]
    room: f64,
    /// Timed passes for each allocator, run in rotating order after one that is not timed.
    #[arg(long, default_value_t = 9, value_parser = value_parser!(u16).range(1..))]
    rounds: u16,
    /// The allocators of `--measure ample` [default: umalloc's, the system's, any C peers].
    #[arg(long, value_name = "ALLOCATORS", value_delimiter = ',')]
    ample: Vec<Contender>,
    /// Leave out frees of blocks that the trace never allocated, as when recording began late.
    /// A resize of such a block is taken as its allocation.
    #[arg(long)]
    skip_unknown_frees: bool,
    /// Draw the heap's memory over time into this file: the first of umalloc's heaps among the
    /// allocators, on the region that `--room` gives.
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
}

/// A kind of figure.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Measure {
    /// Nanoseconds a request, on a region.
    Time,
    /// The least heap that refuses nothing.
    Least,
    /// Nanoseconds a request with ample memory, beside the allocators of processes.
    Ample,
    /// Instructions a request, on a region. Needs valgrind.
    Instructions,
}

/// Every built-in trace.
fn built_in() -> impl Iterator<Item = &'static BuiltIn> {
    LINUX_HEAP.iter().chain(&LINUX_PAGES)
}

/// Parses `--room`.
fn room(text: &str) -> Result<f64> {
    let times = text.parse()?;
    ensure!((1.0..=1e6).contains(&times), "it is from 1 to a million");
    Ok(times)
}

impl Args {
    /// Reads every trace, so that a bad one is reported before anything is measured.
    fn traces(&self) -> Result<Vec<Trace>> {
        if self.files.is_empty() && self.workloads.is_empty() {
            return Ok(LINUX_HEAP.iter().map(BuiltIn::load).collect());
        }
        let unknown = match self.skip_unknown_frees {
            true => UnknownFrees::Skip,
            false => UnknownFrees::Refuse,
        };
        let chosen = built_in().filter(|trace| self.workloads.iter().any(|it| it == trace.name));
        let files = self.files.iter().map(|file| Trace::read(file, unknown));
        chosen.map(|trace| Ok(trace.load())).chain(files).collect()
    }

    /// The bytes of the region that `trace` is timed on.
    fn region(&self, trace: &Trace) -> u64 {
        (trace.peak() as f64 * self.room).ceil() as u64
    }

    /// Draws `traces` into `file`.
    fn draw(&self, traces: &[Trace], file: &Path) -> Result<()> {
        let can_draw = |who: &&Contender| who.is_ours() && **who != Contender::Memory;
        let heap = self.allocators.iter().find(can_draw);
        let heap = *heap.context("--svg needs heap, hinted or pinned among the allocators")?;
        let shoot = |trace| Film::shoot(trace, heap, self.region(trace));
        let films = traces.iter().map(shoot).collect::<Result<Vec<_>>>()?;
        fs::write(file, super::svg::draw(&films)?)
            .with_context(|| format!("cannot write {}", file.display()))?;
        eprintln!("Wrote {}.", file.display());
        Ok(())
    }

    /// The allocators that have ample memory.
    fn contenders(&self) -> Vec<Contender> {
        let mut usual = Contender::all_ample();
        usual.retain(|who| {
            who.is_ours() || *who == Contender::System || Contender::C_PEERS.contains(who)
        });
        or_all(&self.ample, &usual)
    }
}

/// What one trace needs.
#[derive(Serialize)]
struct Needs {
    /// The trace.
    name: String,
    /// Its number of requests.
    events: usize,
    /// The most bytes that it has live.
    peak: u64,
    /// The bytes of each allocator's least heap, where one was found.
    least: Vec<(Contender, Option<u64>)>,
}

impl Needs {
    /// The peak as a percentage of a heap of `bytes`.
    fn percent(&self, bytes: u64) -> f64 {
        100. * self.peak as f64 / bytes as f64
    }
}

/// The results of `replay`.
#[derive(Serialize)]
struct Replay {
    /// Each trace's peak and least heaps.
    traces: Vec<Needs>,
    /// The timed regions, as a multiple of each peak.
    room: f64,
    /// The times on those regions.
    times: Vec<Race>,
    /// The times with ample memory.
    ample: Vec<Race>,
    /// The instructions on those regions.
    instructions: Vec<Count>,
}

/// Measures each trace.
pub fn run(args: &Args) -> Result<Report> {
    let (traces, rivals) = (args.traces()?, distinct(args.allocators.clone()));
    if let Some(file) = &args.svg {
        args.draw(&traces, file)?;
    }
    let wanted = |measure| args.measure.contains(&measure);
    let mut report = Replay {
        traces: Vec::new(),
        room: args.room,
        times: Vec::new(),
        ample: Vec::new(),
        instructions: Vec::new(),
    };
    let bar = progress(traces.len());
    for trace in bar.wrap_iter(traces.iter()) {
        bar.set_message(trace.name.clone());
        if wanted(Measure::Time) {
            let timed = race_on_region(trace, args.region(trace), &rivals, args.rounds)?;
            report.times.push(timed);
        }
        let mut least = Vec::new();
        if wanted(Measure::Least) {
            for &rival in &rivals {
                let fits = |bytes| {
                    let pass = rival.play(trace, &mut Region::try_new(bytes)?, Until::Refusal);
                    Ok(pass.is_some_and(|pass| pass.refused.is_empty()))
                };
                least.push((rival, least_heap(trace, fits)?));
            }
        }
        report.traces.push(Needs {
            name: trace.name.clone(),
            events: trace.events().len(),
            peak: trace.peak(),
            least,
        });
    }
    // These come last, because ArceOS's ample heap is never dropped and it allows only one.
    if wanted(Measure::Ample) || !args.ample.is_empty() {
        let contenders = args.contenders();
        Contender::warn_if_indirect(&contenders);
        for trace in &traces {
            (report.ample).push(race_ample(trace, &contenders, args.rounds)?);
        }
    }
    if wanted(Measure::Instructions) {
        report.instructions = count_instructions()?;
    }
    Ok(Report::new(json!(report), report.sections()).judged(report.verdicts()))
}

/// Plays each trace once on each allocator, for callgrind.
pub fn probe(args: &Args) -> Result<()> {
    let rivals = distinct(args.allocators.clone());
    for trace in args.traces()? {
        super::probe(&trace, args.region(&trace), &rivals)?;
    }
    Ok(())
}

impl Replay {
    /// The least heaps, if they were measured.
    fn least_section(&self) -> Option<Section> {
        let first = &self.traces.first()?.least;
        if first.is_empty() {
            return None;
        }
        let rivals = first.iter().map(|(rival, _)| rival.to_string());
        let mut table = Table::new("trace", ["peak".to_owned()].into_iter().chain(rivals));
        for trace in &self.traces {
            let cell = |&(_, least): &(Contender, Option<u64>)| match least {
                Some(bytes) => format!("{} ({:.1}%)", bytes.div_ceil(1024), trace.percent(bytes)),
                None => "none".to_owned(),
            };
            let peak = trace.peak.div_ceil(1024).to_string();
            let cells = trace.least.iter().map(cell);
            table.row(&trace.name, [peak].into_iter().chain(cells));
        }
        let caption = "The least heap that refuses nothing, in KiB, and how much of it the peak of \
            live bytes fills";
        Some(Section::table(caption, &table).at("replay-least"))
    }

    /// The tables of all that was measured.
    fn sections(&self) -> Vec<Section> {
        let times = |unit: &str, races| tables::sections("kernel-traces", "trace", unit, races);
        let mut sections = times(
            &format!("a request in {} times the peak", self.room),
            &self.times,
        );
        sections.extend(self.least_section());
        sections.extend(times("a request with ample memory", &self.ample));
        sections.extend(instruction_section("trace", &self.instructions));
        sections
    }

    /// The verdicts. Those on times hold only for the default room.
    fn verdicts(&self) -> Vec<Verdict> {
        let on_region = if self.room == targets::ROOM {
            &self.times[..]
        } else {
            &[]
        };
        let fills = |ours: &str, _| {
            let fill = |trace: &Needs| {
                let (_, least) = trace.least.iter().find(|it| it.0.to_string() == ours)?;
                let percent = least.map_or(0., |bytes| trace.percent(bytes));
                Some((trace.name.clone(), percent))
            };
            self.traces.iter().filter_map(fill).collect()
        };
        let mut verdicts = targets::TRACES.on(on_region);
        verdicts.extend(targets::LEAST_HEAP.verdicts(fills));
        verdicts.extend(targets::AMPLE_TRACES.on(&self.ample));
        verdicts
    }
}
