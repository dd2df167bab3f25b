//! `page`: rewrites the manual's tables and charts from saved results.
//!
//! A place is between the lines `<!-- begin NAME -->` and `<!-- end NAME -->`. Its name is that of a
//! section of a subcommand's output, or of a summary made here.

mod charts;
mod costs;
mod speed;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::compare::Compare;
use crate::experiments::post_increment::Stores;
use crate::experiments::size_classes::SizeClasses;
use crate::locks::Locks;
use crate::memory;
use crate::output::{Report, Section, Verdict};
use crate::space::Space;
use crate::traced::{passing::Passing, replay::Replay};

/// The options of `page`.
#[derive(clap::Args)]
pub struct Args {
    /// The folder with each subcommand's output as SUBCOMMAND.json. A file NAME.md there fills
    /// the place NAME as it is.
    results: PathBuf,
    /// The Markdown pages. Charts go into the folder `charts` beside the first.
    #[arg(required = true, value_name = "PAGE")]
    pages: Vec<PathBuf>,
    /// Use the results that are in the folder, and leave the other tables as they are.
    #[arg(long)]
    partial: bool,
}

/// What `--json` prints.
#[derive(Deserialize)]
struct Saved<R> {
    /// The report.
    results: R,
}

/// The Markdown for each place.
struct Places<'a> {
    /// Where the results are, and whether some may be missing.
    args: &'a Args,
    /// Each place's name and text.
    texts: BTreeMap<String, String>,
    /// The verdicts on the results that were read.
    verdicts: Vec<Verdict>,
}

/// What `page` reports: with `--check`, the verdicts on all the results.
#[derive(Serialize)]
pub struct Written {
    /// They are printed beside the report, and not in it.
    #[serde(skip)]
    verdicts: Vec<Verdict>,
}

impl Report for Written {
    fn sections(&self) -> Vec<Section> {
        Vec::new()
    }

    fn verdicts(&self) -> Vec<Verdict> {
        self.verdicts.clone()
    }
}

impl Places<'_> {
    /// Adds `text` to the place `name`, as a paragraph of its own.
    fn add(&mut self, name: &str, text: impl ToString) {
        let place = self.texts.entry(name.to_owned()).or_default();
        if !place.is_empty() {
            place.push('\n');
        }
        *place += text.to_string().trim_end();
        place.push('\n');
    }

    /// Adds each of `sections` to its place.
    fn add_sections(&mut self, sections: impl IntoIterator<Item = Section>) {
        for section in sections {
            self.add(section.name, &section);
        }
    }

    /// Reads the results of `command` and adds its sections, unless a partial run lacks them.
    fn load<R: Report + DeserializeOwned>(&mut self, command: &str) -> Result<Option<R>> {
        let file = self.args.results.join(format!("{command}.json"));
        if self.args.partial && !file.exists() {
            return Ok(None);
        }
        let Saved::<R> { results } = serde_json::from_str(&read(&file)?)
            .with_context(|| format!("{} is not the output of `{command}`", file.display()))?;
        self.add_sections(results.sections());
        self.verdicts.extend(results.verdicts());
        Ok(Some(results))
    }

    /// Loads the results of `command`, and puts their `summary` in the place `COMMAND-summary`.
    fn summarise<R: Report + DeserializeOwned>(
        &mut self,
        command: &str,
        summary: fn(&R) -> String,
    ) -> Result<()> {
        if let Some(results) = self.load(command)? {
            self.add(&format!("{command}-summary"), summary(&results));
        }
        Ok(())
    }

    /// `page` with each place filled. In a full run, a place that nothing fills is an error.
    fn fill(&self, page: &str) -> Result<String> {
        let (mut output, mut lines) = (String::new(), page.lines());
        while let Some(line) = lines.next() {
            output += &format!("{line}\n");
            let name = line.strip_prefix("<!-- begin ");
            if let Some(name) = name.and_then(|rest| rest.strip_suffix(" -->")) {
                let Some(text) = self.texts.get(name) else {
                    ensure!(self.args.partial, "no results for the place `{name}`");
                    eprintln!("`{name}` is left as it was.");
                    continue;
                };
                let end = format!("<!-- end {name} -->");
                let found = lines.find(|&line| line == end);
                found.with_context(|| format!("the page lacks `{end}`"))?;
                output += &format!("{text}{end}\n");
            }
        }
        Ok(output)
    }
}

/// The text of `file`.
fn read(file: &Path) -> Result<String> {
    fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))
}

/// Reads every result and every page, and only then writes the charts and the pages.
pub fn run(args: &Args) -> Result<Written> {
    let Args { results, pages, .. } = args;
    let (texts, verdicts) = (BTreeMap::new(), Vec::new());
    let mut places = Places {
        args,
        texts,
        verdicts,
    };
    let compare = places.load::<Compare>("compare")?;
    let replay = places.load::<Replay>("replay")?;
    places.add_sections(replay.iter().flat_map(speed::traces));
    let summaries = [
        compare.as_ref().map(speed::workloads),
        places.load("million")?.as_ref().map(speed::million),
        places.load("crowded")?.as_ref().map(speed::crowded),
        places.load("frames")?.as_ref().map(speed::frames),
        places.load("instructions")?.as_ref().map(costs::hits),
    ];
    places.add_sections(summaries.into_iter().flatten());
    if let (Some(compare), Some(replay)) = (&compare, &replay) {
        places.add_sections([
            speed::headline(compare, replay),
            speed::hosted(compare, replay),
        ]);
    }
    places.summarise("zones", costs::zones)?;
    places.summarise("scaling", costs::scaling)?;
    places.summarise("bounded", costs::bounded)?;
    places.summarise("masked", costs::masked)?;
    places.load::<memory::Results>("memory")?;
    places.load::<Locks>("locks")?;
    places.load::<Space>("space")?;
    places.load::<Passing>("passing")?;
    places.load::<SizeClasses>("size-classes")?;
    places.load::<Stores>("post-increment")?;
    for entry in fs::read_dir(results)? {
        let entry = entry?;
        if let Some(name) = entry.file_name().to_string_lossy().strip_suffix(".md") {
            places.add(name, read(&entry.path())?);
        }
    }
    let fill = |page: &PathBuf| {
        places
            .fill(&read(page)?)
            .with_context(|| page.display().to_string())
    };
    let texts = pages.iter().map(fill).collect::<Result<Vec<_>>>()?;

    let folder = pages[0].with_file_name("charts");
    fs::create_dir_all(&folder)?;
    if let Some(compare) = compare {
        charts::write(&folder, &compare)?;
    }
    for (page, text) in pages.iter().zip(texts) {
        fs::write(page, text).with_context(|| format!("cannot write {}", page.display()))?;
    }
    Ok(Written {
        verdicts: places.verdicts,
    })
}
