//! Student's t test between two sets of samples, printed in the form of FreeBSD's `ministat`.

use std::path::PathBuf;
use std::{fmt, fs};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::json;
use statrs::distribution::{ContinuousCDF, StudentsT};
use statrs::statistics::Statistics;

use crate::output::{Report, Section};
use crate::race::{Race, median};

/// The columns inside the plot's frame.
const WIDTH: usize = 74;

/// The tallest stack of dots that is drawn.
const HEIGHT: usize = 12;

/// The marks of the first and second set.
const MARKS: [char; 2] = ['x', '+'];

/// The two-sided confidence of the test, in percent.
const CONFIDENCE: f64 = 95.;

/// The options of `ministat`.
#[derive(clap::Args)]
pub struct Args {
    /// A file with a sample on each line.
    before: PathBuf,
    /// The file to compare with it.
    after: PathBuf,
}

/// Compares two files of samples.
pub fn run(args: &Args) -> Result<Report> {
    let [before, after] = [&args.before, &args.after].map(|file| {
        let name = file.display().to_string();
        let text = fs::read_to_string(file).with_context(|| format!("cannot read {name}"))?;
        Samples::parse(&name, &text)
    });
    let comparison = Comparison::new(before?, after?);
    let section = Section::text("Samples", &comparison);
    Ok(Report::new(json!(comparison), vec![section]))
}

/// A section that compares the contestants of `race`, if it has exactly two.
pub fn section(race: &Race) -> Option<Section> {
    let pair: &[_; 2] = race.times[..].try_into().ok()?;
    let [first, second] = (pair.each_ref()).map(|it| Samples::new(&it.name, &it.nanoseconds).ok());
    let caption = format!("Nanoseconds in each round of {}", race.name);
    Some(Section::text(caption, Comparison::new(first?, second?)))
}

/// A named set of samples, and its summary.
#[derive(Clone, Debug, Serialize)]
struct Samples {
    /// What was measured.
    name: String,
    /// At least three finite numbers.
    values: Vec<f64>,
    /// The least.
    min: f64,
    /// The greatest.
    max: f64,
    /// The middle one.
    median: f64,
    /// The mean.
    mean: f64,
    /// The sample standard deviation.
    deviation: f64,
}

impl Samples {
    /// Summarises `values`, of which there must be three or more.
    fn new(name: &str, values: &[f64]) -> Result<Self> {
        ensure!(values.len() >= 3, "{name} has fewer than 3 samples");
        let finite = values.iter().all(|value| value.is_finite());
        ensure!(finite, "{name} has a sample that is not a finite number");
        Ok(Self {
            name: name.to_owned(),
            values: values.to_vec(),
            min: values.min(),
            max: values.max(),
            median: median(values.to_vec()),
            mean: values.mean(),
            deviation: values.std_dev(),
        })
    }

    /// Reads a sample file: a number at the start of each line, and comments after `#`.
    fn parse(name: &str, text: &str) -> Result<Self> {
        let mut values = Vec::new();
        for (index, line) in text.lines().enumerate() {
            let data = line.split('#').next().unwrap_or_default();
            if let Some(word) = data.split_whitespace().next() {
                let place = || format!("{name}, line {}: `{word}` is not a number", index + 1);
                values.push(word.parse().with_context(place)?);
            }
        }
        Self::new(name, &values)
    }
}

/// The text of a sample file that `ministat` reads.
pub fn sample_file(values: &[f64]) -> String {
    values.iter().map(|value| format!("{value}\n")).collect()
}

/// How the second of two sets differs from the first.
#[derive(Clone, Debug, Serialize)]
struct Comparison {
    /// The two sets.
    sets: [Samples; 2],
    /// The second mean less the first.
    difference: f64,
    /// Half the width of the difference's confidence interval.
    margin: f64,
    /// The pooled standard deviation.
    pooled: f64,
    /// Whether the interval leaves out zero.
    significant: bool,
}

impl Comparison {
    /// Tests the sets.
    fn new(first: Samples, second: Samples) -> Self {
        let (n, m) = (first.values.len() as f64, second.values.len() as f64);
        let freedom = n + m - 2.;
        let squares = (n - 1.) * first.deviation.powi(2) + (m - 1.) * second.deviation.powi(2);
        let pooled = (squares / freedom).sqrt();
        let student = StudentsT::new(0., 1., freedom).expect("each set has three samples");
        let quantile = student.inverse_cdf(0.5 + CONFIDENCE / 200.);
        // To three places, as in printed tables, so that the figures agree with `ministat`'s.
        let margin = (quantile * 1e3).round() / 1e3 * pooled * (1. / n + 1. / m).sqrt();
        let difference = second.mean - first.mean;
        Self {
            sets: [first, second],
            difference,
            margin,
            pooled,
            significant: difference.abs() > margin,
        }
    }

    /// Draws a dot for each sample, then each set's deviation as a bar around its mean `A` and
    /// median `M`.
    fn plot(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sets = || self.sets.iter();
        let low = Statistics::min(sets().map(|set| set.min.min(set.mean - set.deviation)));
        let high = Statistics::max(sets().map(|set| set.max.max(set.mean + set.deviation)));
        // Where all samples are equal this casts NaN, which gives column 0.
        let column = |value: f64| ((value - low) / (high - low) * (WIDTH - 1) as f64) as usize;

        let mut rows = vec![[' '; WIDTH]; HEIGHT];
        for (set, mark) in sets().zip(MARKS) {
            let mut heights = [0; WIDTH];
            for x in set.values.iter().map(|&value| column(value)) {
                if let Some(row) = rows.get_mut(heights[x]) {
                    row[x] = if row[x] == ' ' { mark } else { '*' };
                }
                heights[x] += 1;
            }
        }
        rows.retain(|row| *row != [' '; WIDTH]);
        rows.reverse();
        for set in sets() {
            let mut bar = [' '; WIDTH];
            let [left, right] = [-1., 1.].map(|side| column(set.mean + side * set.deviation));
            bar[left..=right].fill('_');
            (bar[left], bar[right]) = ('|', '|');
            bar[column(set.median)] = 'M';
            bar[column(set.mean)] = 'A';
            rows.push(bar);
        }

        writeln!(f, "+{:-<WIDTH$}+", "")?;
        for row in rows {
            writeln!(f, "|{}|", String::from_iter(row))?;
        }
        writeln!(f, "+{:-<WIDTH$}+", "")
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (set, mark) in self.sets.iter().zip(MARKS) {
            writeln!(f, "{mark} {}", set.name)?;
        }
        self.plot(f)?;
        let titles = ["Min", "Max", "Median", "Avg", "Stddev"].map(|title| format!("{title:>14}"));
        writeln!(f, "    N{}", titles.concat())?;
        for (set, mark) in self.sets.iter().zip(MARKS) {
            let figures = [set.min, set.max, set.median, set.mean, set.deviation];
            let figures = figures.map(|figure| format!("{:>14}", six_digits(figure)));
            writeln!(f, "{mark}{:>4}{}", set.values.len(), figures.concat())?;
        }
        if !self.significant {
            return write!(f, "No difference proven at {CONFIDENCE}% confidence");
        }
        writeln!(f, "Difference at {CONFIDENCE}% confidence")?;
        for (scale, unit) in [(1., ""), (100. / self.sets[0].mean, "%")] {
            let difference = six_digits(self.difference * scale);
            let margin = six_digits(self.margin * scale.abs());
            writeln!(f, "        {difference}{unit} +/- {margin}{unit}")?;
        }
        let pooled = six_digits(self.pooled);
        write!(f, "        (Student's t, pooled s = {pooled})")
    }
}

/// `value` to six significant digits.
fn six_digits(value: f64) -> f64 {
    format!("{value:.5e}").parse().unwrap_or(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_ministat() {
        let before = Samples::new("before", &[2.373, 2.381, 2.403]).unwrap();
        let after = Samples::parse("after", &sample_file(&[2.298, 2.320, 2.340])).unwrap();
        let text = Comparison::new(before, after).to_string();
        assert!(text.contains("Difference at 95% confidence"), "{text}");
        assert!(text.contains(" -0.0663333 +/- 0.0418758\n"), "{text}");
        let row = "x 3 2.373 2.403 2.381 2.38567 0.0155349";
        let is_row = |line: &str| line.split_whitespace().eq(row.split(' '));
        assert!(text.lines().any(is_row), "{text}");
        let dots = text.lines().nth(3).unwrap();
        assert_eq!(dots.replace(' ', ""), "|+++xxx|");
    }

    #[test]
    fn equal_samples_show_no_difference() {
        let flat = Samples::new("flat", &[1.; 40]).unwrap();
        let text = Comparison::new(flat.clone(), flat).to_string();
        assert!(text.contains("|*") && text.contains("No difference"));
    }

    #[test]
    fn bad_samples_are_named() {
        let error = |text| Samples::parse("file", text).unwrap_err().to_string();
        assert_eq!(error("1 # one\n\nx"), "file, line 3: `x` is not a number");
        assert_eq!(error("1\n2"), "file has fewer than 3 samples");
        assert!(error("1\n2\nNaN").contains("not a finite number"));
    }
}
