//! The options of the timed subcommands, and the races that they run.

use std::fs;
use std::path::PathBuf;
use std::sync::Once;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::value_parser;
use indicatif::ProgressBar;
use umalloc_measure::ministat::sample_file;
use umalloc_measure::race::{Method, Race};
use umalloc_measure::workload::Team;

use crate::contender::{Contender, Entry};
use crate::output::progress;

/// How long to measure, and where to keep the samples.
#[derive(clap::Args)]
pub struct Timing {
    /// Slices for each contestant, run in rotating order.
    #[arg(long, default_value_t = 21, value_parser = value_parser!(u16).range(3..))]
    rounds: u16,
    /// The length of a slice, in milliseconds.
    #[arg(long, value_name = "MS", default_value_t = 3)]
    #[arg(value_parser = value_parser!(u16).range(1..=1000))]
    slice: u16,
    /// Write each contestant's times into this folder, as files that `ministat` reads.
    #[arg(long, value_name = "FOLDER")]
    samples: Option<PathBuf>,
}

impl Timing {
    /// Prepares for `races` races.
    pub fn track(&self, races: usize) -> Result<Track> {
        warn_if_unoptimised();
        if let Some(folder) = &self.samples {
            fs::create_dir_all(folder)
                .with_context(|| format!("cannot make the folder {}", folder.display()))?;
        }
        Ok(Track {
            method: Method {
                rounds: self.rounds.into(),
                slice: Duration::from_millis(self.slice.into()),
                limit: None,
            },
            samples: self.samples.clone(),
            bar: progress(races),
        })
    }
}

/// Says, once, if this build's times mean nothing.
pub fn warn_if_unoptimised() {
    /// Done once it has been said.
    static SAID: Once = Once::new();
    if cfg!(debug_assertions) {
        SAID.call_once(|| {
            eprintln!("warning: this build is not optimised; use --release for times that count");
        });
    }
}

/// Runs races, shows progress and keeps samples.
pub struct Track {
    /// How each race is run.
    pub method: Method,
    /// The folder for sample files.
    samples: Option<PathBuf>,
    /// Counts races.
    bar: ProgressBar,
}

impl Track {
    /// Races the `team` of each of `contenders`, with ample memory.
    pub fn race_ample(
        &self,
        name: impl ToString,
        contenders: &[Contender],
        team: impl Fn(Entry) -> Team,
    ) -> Result<Race> {
        let named = |who: &Contender| Ok((who.to_string(), team(who.entry()?)));
        self.race(name, contenders.iter().map(named).collect::<Result<_>>()?)
    }

    /// Races the named teams.
    pub fn race(&self, name: impl ToString, teams: Vec<(String, Team)>) -> Result<Race> {
        self.bar.set_message(name.to_string());
        let race = Race::run(name, self.method, teams);
        self.bar.inc(1);
        let Some(folder) = &self.samples else {
            return Ok(race);
        };
        for times in &race.times {
            let file = format!("{}.{}.txt", race.name, times.name).replace(", ", "-");
            let file = folder.join(file.replace(' ', "-"));
            fs::write(&file, sample_file(&times.nanoseconds))
                .with_context(|| format!("cannot write {}", file.display()))?;
        }
        Ok(race)
    }
}
