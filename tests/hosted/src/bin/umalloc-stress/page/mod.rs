//! `page`: rewrites the performance page's tables and charts from saved results.
//!
//! A table's place is between the lines `<!-- begin NAME -->` and `<!-- end NAME -->`.

mod charts;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::compare::Compare;
use crate::count::hits::Hits;
use crate::count::scaling::Scaling;
use crate::experiments::post_increment::Stores;
use crate::experiments::size_classes::SizeClasses;
use crate::locks::Locks;
use crate::masked::Masked;
use crate::output::{Report, Verdict};
use crate::space::Space;
use crate::zones::Zones;

/// The options of `page`.
#[derive(clap::Args)]
pub struct Args {
    /// The folder with each subcommand's output as SUBCOMMAND.json. A file NAME.md there fills
    /// the place NAME as it is.
    results: PathBuf,
    /// The Markdown page. Charts go into the folder `charts` beside it.
    page: PathBuf,
}

/// What `--json` prints.
#[derive(Deserialize)]
struct Saved<R> {
    /// The report.
    results: R,
}

/// The Markdown for each place.
#[derive(Default)]
struct Places(BTreeMap<String, String>);

impl Places {
    /// Adds `text` to the place `name`.
    fn add(&mut self, name: &str, text: impl ToString) {
        *self.0.entry(name.to_owned()).or_default() += &format!("\n{}", text.to_string());
    }

    /// Reads the results of `command`, and adds its sections and its verdicts.
    fn load<R: Report + DeserializeOwned>(&mut self, folder: &Path, command: &str) -> Result<R> {
        let file = folder.join(format!("{command}.json"));
        let Saved::<R> { results } = serde_json::from_str(&read(&file)?)
            .with_context(|| format!("{} is not the output of `{command}`", file.display()))?;
        for section in results.sections() {
            self.add(section.name, &section);
        }
        self.add(
            &format!("{command}-targets"),
            Verdict::table(&results.verdicts()),
        );
        Ok(results)
    }

    /// `page` with each place filled. A place that nothing here fills is an error.
    fn fill(&self, page: &str) -> Result<String> {
        let (mut output, mut lines) = (String::new(), page.lines());
        while let Some(line) = lines.next() {
            output += &format!("{line}\n");
            let name = line.strip_prefix("<!-- begin ");
            if let Some(name) = name.and_then(|rest| rest.strip_suffix(" -->")) {
                let (text, end) = (self.0.get(name), format!("<!-- end {name} -->"));
                let text = text.with_context(|| format!("no results for the place `{name}`"))?;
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
pub fn run(Args { results, page }: &Args) -> Result<()> {
    let mut places = Places::default();
    let compare: Compare = places.load(results, "compare")?;
    let space: Space = places.load(results, "space")?;
    places.load::<Hits>(results, "instructions")?;
    places.load::<Scaling>(results, "scaling")?;
    places.load::<Masked>(results, "masked")?;
    places.load::<Locks>(results, "locks")?;
    places.load::<Zones>(results, "zones")?;
    places.load::<SizeClasses>(results, "size-classes")?;
    places.load::<Stores>(results, "post-increment")?;
    for entry in fs::read_dir(results)? {
        let entry = entry?;
        if let Some(name) = entry.file_name().to_string_lossy().strip_suffix(".md") {
            places.add(name, read(&entry.path())?);
        }
    }
    let text = places.fill(&read(page)?)?;

    let folder = page.with_file_name("charts");
    fs::create_dir_all(&folder)?;
    charts::draw(&folder, &compare, &space)?;
    fs::write(page, text).with_context(|| format!("cannot write {}", page.display()))
}
