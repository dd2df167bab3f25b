//! Races between variants of one part of the hit path, judged as `ministat` does.

pub mod post_increment;
pub mod size_classes;

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::Serialize;
use umalloc_measure::ministat::{Comparison, Samples};
use umalloc_measure::race::Race;

use crate::output::Section;
use crate::timing::Timing;

/// The options of an experiment.
#[derive(clap::Args)]
pub struct Args {
    /// How long to measure.
    #[command(flatten)]
    timing: Timing,
    /// How sure a verdict must be.
    #[command(flatten)]
    confidence: Confidence,
}

/// The options of `ministat`.
#[derive(clap::Args)]
pub struct FileArgs {
    /// A file with a sample on each line.
    before: PathBuf,
    /// The file to compare with it.
    after: PathBuf,
    /// How sure the verdict must be.
    #[command(flatten)]
    confidence: Confidence,
}

/// The confidence of Student's t test.
#[derive(Clone, Copy, clap::Args, Serialize)]
#[serde(transparent)]
pub struct Confidence {
    /// The confidence of Student's t test, in percent.
    #[arg(long = "confidence", default_value_t = 95., value_parser = percentage)]
    percent: f64,
}

/// Reads a number between 0 and 100.
fn percentage(text: &str) -> Result<f64, &'static str> {
    let percent = text.parse().ok();
    let percent = percent.filter(|&percent| percent > 0. && percent < 100.);
    percent.ok_or("it must be a number between 0 and 100")
}

/// A section that compares two contestants of `race`, if both ran.
pub fn ministat(race: &Race, contestants: [&str; 2], confidence: Confidence) -> Option<Section> {
    let [first, second] = contestants.map(|who| Samples::new(who, &race.of(who)?.nanoseconds).ok());
    let comparison = Comparison::new(first?, second?, confidence.percent).ok()?;
    let caption = format!("Nanoseconds in each round of {}", race.name);
    Some(Section::text(caption, comparison))
}

/// Compares two files of samples.
pub fn compare_files(args: &FileArgs) -> Result<Comparison> {
    let [before, after] = [&args.before, &args.after].map(|file| {
        let name = file.display().to_string();
        let text = fs::read_to_string(file).with_context(|| format!("cannot read {name}"))?;
        Samples::parse(&name, &text)
    });
    Comparison::new(before?, after?, args.confidence.percent)
}
