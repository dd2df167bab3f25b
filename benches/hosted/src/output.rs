//! Reports, and their two forms: JSON, and Markdown that also reads well on a terminal.

use std::fmt;
use std::io::{self, Write};

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

/// The results of a subcommand.
pub trait Report: Serialize {
    /// The results for people.
    fn sections(&self) -> Vec<Section>;

    /// How the results stand against their targets. Only `--check` asks.
    fn verdicts(&self) -> Vec<Verdict> {
        Vec::new()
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
}

impl Output {
    /// Prints `report` to standard output.
    pub fn print(&self, report: &impl Report) -> Result<()> {
        let mut out = io::stdout().lock();
        let verdicts = if self.check {
            report.verdicts()
        } else {
            Vec::new()
        };
        if self.json {
            let json = serde_json::json!({ "results": report, "verdicts": verdicts });
            writeln!(out, "{json:#}")?;
        } else {
            for section in report.sections() {
                writeln!(out, "{section}")?;
            }
            if !verdicts.is_empty() {
                writeln!(out, "{}", Verdict::table(&verdicts))?;
            }
        }
        let missed = verdicts.iter().filter(|verdict| !verdict.met);
        let missed: Vec<_> = missed.map(|verdict| verdict.what.as_str()).collect();
        ensure!(missed.is_empty(), "targets not met: {}", missed.join("; "));
        Ok(())
    }
}

/// A part of a report.
pub struct Section {
    /// The name of its place in the manual.
    pub name: &'static str,
    /// Says what the figures are.
    caption: String,
    /// Markdown.
    body: String,
}

impl Section {
    /// A section that shows `table`.
    pub fn table(name: &'static str, caption: impl ToString, table: &Table) -> Self {
        let (caption, body) = (caption.to_string(), table.to_string());
        Self {
            name,
            caption,
            body,
        }
    }

    /// A section that shows `text` as it is.
    pub fn text(name: &'static str, caption: impl ToString, text: impl ToString) -> Self {
        let body = format!("```text\n{}\n```\n", text.to_string().trim_end());
        let caption = caption.to_string();
        Self {
            name,
            caption,
            body,
        }
    }
}

impl fmt::Display for Section {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:\n\n{}", self.caption, self.body)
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
#[derive(Clone, Serialize)]
pub struct Verdict {
    /// What the figure is.
    pub what: String,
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
    pub fn table(verdicts: &[Self]) -> Table {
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

/// A bar of `steps` steps on standard error, if that is a terminal. It has no thread of its own,
/// so it draws only between measurements.
pub fn progress(steps: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("[{bar:40}] {pos}/{len} {msg}");
    ProgressBar::new(steps as u64)
        .with_style(style.expect("the template is valid").progress_chars("=> "))
        .with_finish(ProgressFinish::AndClear)
}
