//! Reports, and their two forms: JSON, and Markdown that also reads well on a terminal.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use serde_json::Value;

use crate::choices::distinct;

/// The cell of an allocator that did not run, or would not take the region.
pub const ABSENT: &str = "-";

/// The results of a subcommand.
pub struct Report {
    /// For programs.
    pub results: Value,
    /// For people.
    pub sections: Vec<Section>,
    /// How they stand against their targets. Only `--check` shows these.
    pub verdicts: Vec<Verdict>,
}

impl Report {
    /// A report without targets.
    pub fn new(results: Value, sections: Vec<Section>) -> Self {
        Self {
            results,
            sections,
            verdicts: Vec::new(),
        }
    }

    /// The same report, with these `verdicts` too.
    pub fn judged(mut self, verdicts: Vec<Verdict>) -> Self {
        self.verdicts.extend(verdicts);
        self
    }
}

/// The options that every subcommand has.
#[derive(clap::Args)]
pub struct Output {
    /// Print JSON instead of tables.
    #[arg(long, global = true)]
    json: bool,
    /// Show how the figures stand against umalloc's targets, and fail unless all are met.
    #[arg(long, global = true)]
    check: bool,
    /// For `cargo xtask bench`: also write the results, and the manual's part of them, to this folder.
    #[arg(long, global = true, hide = true)]
    save: Option<PathBuf>,
}

impl Output {
    /// Prints `report` to standard output.
    pub fn print(&self, report: &Report) -> Result<()> {
        if let Some(folder) = &self.save {
            save(report, folder)?;
        }
        let mut out = io::stdout().lock();
        let verdicts = if self.check { &*report.verdicts } else { &[] };
        if self.json {
            let json = serde_json::json!({ "results": report.results, "verdicts": verdicts });
            writeln!(out, "{json:#}")?;
        } else {
            for section in &report.sections {
                writeln!(out, "{}", section.markdown)?;
            }
            if !verdicts.is_empty() {
                writeln!(out, "{}", Verdict::table(verdicts))?;
            }
        }
        let missed = verdicts.iter().filter(|verdict| !verdict.met);
        let missed: Vec<_> = missed.map(|verdict| verdict.what.as_str()).collect();
        ensure!(missed.is_empty(), "targets not met: {}", missed.join("; "));
        Ok(())
    }
}

/// Writes `report` to `results.json` in `folder`, and its sections for each place to `PLACE.md`.
fn save(report: &Report, folder: &Path) -> Result<()> {
    let mut places = BTreeMap::<_, Vec<_>>::new();
    for section in &report.sections {
        if let Some(place) = section.place {
            places.entry(place).or_default().push(&*section.markdown);
        }
    }
    for (place, texts) in places {
        fs::write(folder.join(format!("{place}.md")), texts.join("\n"))?;
    }
    fs::write(folder.join("results.json"), report.results.to_string())?;
    Ok(())
}

/// A part of a report.
pub struct Section {
    /// Where the manual shows it, if it does: after the line `<!-- begin PLACE -->`.
    place: Option<&'static str>,
    /// Whole lines.
    markdown: String,
}

impl Section {
    /// A section that is only this `text`.
    pub fn words(text: impl fmt::Display) -> Self {
        Self {
            place: None,
            markdown: text.to_string().trim_end().to_owned() + "\n",
        }
    }

    /// A section that shows `table`, under a `caption` that says what the figures are.
    pub fn table(caption: impl fmt::Display, table: &Table) -> Self {
        Self::words(format!("{caption}:\n\n{table}"))
    }

    /// A section that shows `text` as it is.
    pub fn text(caption: impl fmt::Display, text: impl ToString) -> Self {
        let text = text.to_string();
        Self::words(format!("{caption}:\n\n```text\n{}\n```", text.trim_end()))
    }

    /// The same section, which the manual shows at `place`.
    pub fn at(mut self, place: &'static str) -> Self {
        self.place = Some(place);
        self
    }
}

/// Rows of cells under a heading. The first column is aligned left, and the others right.
pub struct Table(Vec<Vec<String>>);

impl Table {
    /// A table with only its heading.
    pub fn new(corner: &str, columns: impl IntoIterator<Item = impl ToString>) -> Self {
        let mut table = Self(Vec::new());
        table.row(corner, columns);
        table
    }

    /// A table of `cells`, each of which names its row and its column. Those come in the order
    /// that they are first named.
    pub fn of_cells(
        corner: &str,
        cells: impl IntoIterator<Item = (impl ToString, impl ToString, String)>,
    ) -> Self {
        let mut all = Vec::new();
        for (row, column, text) in cells {
            all.push((row.to_string(), column.to_string(), text));
        }
        let columns = distinct(all.iter().map(|cell| &cell.1));
        let mut table = Self::new(corner, &columns);
        for row in distinct(all.iter().map(|cell| &cell.0)) {
            let find = |column| all.iter().find(|cell| (&cell.0, &cell.1) == (row, column));
            let text = |&column| find(column).map_or(ABSENT, |cell| &cell.2);
            table.row(row, columns.iter().map(text));
        }
        table
    }

    /// Adds a row, with a cell for each column.
    pub fn row(&mut self, label: impl ToString, cells: impl IntoIterator<Item = impl ToString>) {
        let mut row = vec![label.to_string()];
        row.extend(cells.into_iter().map(|cell| cell.to_string()));
        self.0.push(row);
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = |column: usize| {
            self.0
                .iter()
                .map(|row| row[column].len())
                .fold(1, usize::max)
        };
        let widths: Vec<_> = (0..self.0[0].len()).map(width).collect();
        for (index, row) in self.0.iter().enumerate() {
            write!(f, "| {:<1$} |", row[0], widths[0])?;
            for (cell, width) in row.iter().zip(&widths).skip(1) {
                write!(f, " {cell:>width$} |")?;
            }
            if index == 0 {
                write!(f, "\n|-{:-<1$}-|", "", widths[0])?;
                (widths[1..].iter()).try_for_each(|width| write!(f, "-{:-<width$}:|", ""))?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}

/// A figure against its target.
#[derive(Serialize)]
pub struct Verdict {
    /// What the figure is.
    what: String,
    /// The figure, unless this run could not measure it.
    measured: Option<f64>,
    /// The target, in words.
    target: String,
    /// Whether it was measured and meets the target.
    pub met: bool,
}

impl Verdict {
    /// A figure that must reach `bound`.
    pub fn at_least(what: impl ToString, measured: Option<f64>, bound: f64) -> Self {
        let met = measured.is_some_and(|figure| figure >= bound);
        Self::new(what, measured, format!("at least {bound}"), met)
    }

    /// A figure that must stay within `bound`.
    pub fn at_most(what: impl ToString, measured: Option<f64>, bound: f64) -> Self {
        let met = measured.is_some_and(|figure| figure <= bound);
        Self::new(what, measured, format!("at most {bound}"), met)
    }

    /// A verdict from its parts.
    fn new(what: impl ToString, measured: Option<f64>, target: String, met: bool) -> Self {
        Self {
            what: what.to_string(),
            measured,
            target,
            met,
        }
    }

    /// A row for each of `verdicts`.
    fn table(verdicts: &[Self]) -> Table {
        let mut table = Table::new("figure", ["measured", "target", "verdict"]);
        for verdict in verdicts {
            let word = match (verdict.measured, verdict.met) {
                (None, _) => "not measured",
                (_, true) => "met",
                (_, false) => "MISSED",
            };
            let cells = [&figure(verdict.measured), &verdict.target, word];
            table.row(&verdict.what, cells);
        }
        table
    }
}

/// A cell of about three significant digits, empty if there is no figure.
pub fn figure(value: impl Into<Option<f64>>) -> String {
    match value.into() {
        None => String::new(),
        Some(value @ ..9.995) => format!("{value:.2}"),
        Some(value @ ..99.95) => format!("{value:.1}"),
        Some(value) => format!("{value:.0}"),
    }
}

/// The least and the greatest of `figures`, in words.
pub fn range(figures: impl Iterator<Item = f64> + Clone) -> String {
    let (least, most) = (figures.clone().reduce(f64::min), figures.reduce(f64::max));
    format!("{} to {}", figure(least), figure(most))
}

/// A bar of `steps` steps on standard error, if that is a terminal. It has no thread of its own,
/// so it draws only between measurements.
pub fn progress(steps: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("[{bar:40}] {pos}/{len} {msg}");
    ProgressBar::new(steps as u64)
        .with_style(style.expect("the template is valid").progress_chars("=> "))
        .with_finish(ProgressFinish::AndClear)
}
