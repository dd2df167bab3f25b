//! `page`: rewrites the performance page's tables and charts from saved results.
//!
//! A table's place is between the lines `<!-- begin NAME -->` and `<!-- end NAME -->`.

mod charts;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::compare::Compare;
use crate::count::bounded::Bounded;
use crate::count::hits::Hits;
use crate::count::scaling::Scaling;
use crate::experiments::post_increment::Stores;
use crate::experiments::size_classes::SizeClasses;
use crate::frames;
use crate::locks::Locks;
use crate::masked::Masked;
use crate::output::Report;
use crate::space::Space;
use crate::traced::{crowded::Crowds, passing::Passing, replay::Replay};
use crate::zones::Zones;

/// The options of `page`.
#[derive(clap::Args)]
pub struct Args {
    /// The folder with each subcommand's output as SUBCOMMAND.json. A file NAME.md there fills
    /// the place NAME as it is.
    results: PathBuf,
    /// The Markdown page. Charts go into the folder `charts` beside it.
    page: PathBuf,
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
}

impl Places<'_> {
    /// Adds `text` to the place `name`.
    fn add(&mut self, name: &str, text: impl ToString) {
        *self.texts.entry(name.to_owned()).or_default() += &format!("\n{}", text.to_string());
    }

    /// Reads the results of `command` and adds its sections, unless a partial run lacks them.
    fn load<R: Report + DeserializeOwned>(&mut self, command: &str) -> Result<Option<R>> {
        let file = self.args.results.join(format!("{command}.json"));
        if self.args.partial && !file.exists() {
            return Ok(None);
        }
        let Saved::<R> { results } = serde_json::from_str(&read(&file)?)
            .with_context(|| format!("{} is not the output of `{command}`", file.display()))?;
        for section in results.sections() {
            self.add(section.name, &section);
        }
        Ok(Some(results))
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
                    continue;
                };
                let end = format!("<!-- end {name} -->");
                let found = lines.find(|&line| line == end);
                found.with_context(|| format!("the page lacks `{end}`"))?;
                output += &format!("{text}\n{end}\n");
            }
        }
        Ok(output)
    }
}

/// The text of `file`.
fn read(file: &Path) -> Result<String> {
    fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))
}

/// Reads every result, and only then writes the charts and the page.
pub fn run(args: &Args) -> Result<()> {
    let Args { results, page, .. } = args;
    let texts = BTreeMap::new();
    let mut places = Places { args, texts };
    let compare = places.load::<Compare>("compare")?;
    let space = places.load::<Space>("space")?;
    places.load::<Replay>("replay")?;
    places.load::<Crowds>("crowded")?;
    places.load::<Passing>("passing")?;
    places.load::<Hits>("instructions")?;
    places.load::<Scaling>("scaling")?;
    places.load::<Bounded>("bounded")?;
    places.load::<Masked>("masked")?;
    places.load::<Locks>("locks")?;
    places.load::<Zones>("zones")?;
    places.load::<frames::Results>("frames")?;
    places.load::<SizeClasses>("size-classes")?;
    places.load::<Stores>("post-increment")?;
    for entry in fs::read_dir(results)? {
        let entry = entry?;
        if let Some(name) = entry.file_name().to_string_lossy().strip_suffix(".md") {
            places.add(name, read(&entry.path())?);
        }
    }
    let text = places.fill(&read(page)?)?;

    let folder = page.with_file_name("charts");
    fs::create_dir_all(&folder)?;
    if let Some(compare) = compare {
        charts::speed(&folder, &compare)?;
    }
    if let Some(space) = space {
        charts::space(&folder, &space)?;
    }
    fs::write(page, text).with_context(|| format!("cannot write {}", page.display()))
}
