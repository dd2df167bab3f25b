//! The performance page's charts: dot plots, with a row for each workload.

use std::path::Path;

use anyhow::{Result, ensure};
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};
use umalloc_measure::race::Race;
use umalloc_measure::tables::mean_ratio;

use crate::compare::standard;

/// The width of a chart, in pixels.
const WIDTH: i32 = 800;

/// The height of a row.
const ROW: i32 = 28;

/// The left and right edges of the plot.
const EDGES: (i32, i32) = (140, WIDTH - 30);

/// The top of the plot, below the title and the legend.
const TOP: i32 = 72;

/// Okabe and Ito's colours, which colour-blind readers can tell apart.
const COLOURS: [RGBColor; 5] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
];

/// How to read the axis.
const AXIS: &str = "the peer's time over umalloc's: right of the line, umalloc is faster";

/// A dot plot of ratios, on a logarithmic axis with a line at 1.
struct Plot<'a> {
    /// Says what the figures are.
    title: &'a str,
    /// The name of each series of dots.
    series: &'a [&'a str],
    /// The label of each row, and its figure in each series.
    rows: Vec<(String, Vec<Option<f64>>)>,
}

/// Writes the charts of the workloads' `races` into `folder`.
pub fn write(folder: &Path, races: &[Race]) -> Result<()> {
    let of_kernels = &["talc", "linked-list", "rlsf", "mimalloc", "snmalloc"][..];
    let of_processes = &["mimalloc", "snmalloc", "jemalloc", "glibc"][..];
    for (file, title, ours, series) in [
        ("kernel.svg", "umalloc, default guard", "heap", of_kernels),
        ("pinned.svg", "umalloc, pinned guard", "pinned", of_kernels),
        ("hosted.svg", "HostedHeap", "hosted", of_processes),
    ] {
        let mut rows = Vec::new();
        for race in races {
            let ratios = series.iter().map(|peer| race.ratio(peer, ours));
            rows.push((race.name.clone(), ratios.collect()));
        }
        let means = (series.iter()).map(|peer| mean_ratio(&standard(races), peer, ours));
        rows.push(("geometric mean".into(), means.collect()));
        Plot {
            title,
            series,
            rows,
        }
        .save(&folder.join(file))?;
    }
    Ok(())
}

impl Plot<'_> {
    /// The marks of the axis, which reach past every figure on both sides.
    fn ticks(&self) -> Result<Vec<f64>> {
        let figures = || self.rows.iter().flat_map(|row| row.1.iter().flatten());
        let low = figures().copied().fold(f64::INFINITY, f64::min);
        let high = figures().copied().fold(0., f64::max);
        ensure!(low > 0. && low <= high, "no figures for `{}`", self.title);
        let powers = low.min(0.5).log2().floor() as i32..=high.max(2.).log2().ceil() as i32;
        Ok(powers.map(|power| 2f64.powi(power)).collect())
    }

    /// Draws the plot into the SVG file `file`.
    fn save(&self, file: &Path) -> Result<()> {
        let ticks = self.ticks()?;
        let (low, high) = (ticks[0].ln(), ticks[ticks.len() - 1].ln());
        let span = f64::from(EDGES.1 - EDGES.0);
        let x = |value: f64| EDGES.0 + ((value.ln() - low) / (high - low) * span) as i32;
        let bottom = TOP + ROW * self.rows.len() as i32;

        let area = SVGBackend::new(file, (WIDTH as u32, bottom as u32 + 56)).into_drawing_area();
        let text = |text: &str, size: u32, side, place| {
            let style = TextStyle::from(("sans-serif", size)).pos(Pos::new(side, VPos::Center));
            area.draw_text(text, &style, place)
        };
        let mark = |series: usize, (x, y): (i32, i32)| {
            let style = COLOURS[series % COLOURS.len()].filled();
            let shape = |corners: Vec<(i32, i32)>| {
                let corners: Vec<_> = corners.iter().map(|at| (x + at.0, y + at.1)).collect();
                area.draw(&Polygon::new(corners, style))
            };
            match series % COLOURS.len() {
                0 => area.draw(&Circle::new((x, y), 5, style)),
                1 => shape(vec![(-4, -4), (4, -4), (4, 4), (-4, 4)]),
                2 => shape(vec![(0, -6), (5, 4), (-5, 4)]),
                3 => shape(vec![(0, -6), (5, 0), (0, 6), (-5, 0)]),
                _ => shape(vec![(0, 6), (5, -4), (-5, -4)]),
            }
        };

        area.fill(&WHITE)?;
        text(self.title, 22, HPos::Center, (WIDTH / 2, 20))?;
        text(AXIS, 16, HPos::Center, (WIDTH / 2, bottom + 40))?;
        for (series, name) in self.series.iter().enumerate() {
            let left = EDGES.0 + 10 + 125 * series as i32;
            mark(series, (left, TOP - 20))?;
            text(name, 16, HPos::Left, (left + 12, TOP - 20))?;
        }
        for top in (TOP..bottom).step_by(2 * ROW as usize) {
            let stripe = RGBColor(244, 244, 244).filled();
            area.draw(&Rectangle::new([(10, top), (EDGES.1, top + ROW)], stripe))?;
        }
        for &tick in &ticks {
            let style = match tick == 1. {
                true => BLACK.stroke_width(2),
                false => RGBColor(205, 205, 205).stroke_width(1),
            };
            area.draw(&PathElement::new(
                [(x(tick), TOP), (x(tick), bottom)],
                style,
            ))?;
            let label = match tick {
                ..1. => format!("1/{}", tick.recip()),
                _ => tick.to_string(),
            };
            text(&label, 15, HPos::Center, (x(tick), bottom + 14))?;
        }
        for (row, (label, figures)) in self.rows.iter().enumerate() {
            let middle = TOP + ROW * row as i32 + ROW / 2;
            text(label, 16, HPos::Right, (EDGES.0 - 12, middle))?;
            for (series, figure) in figures.iter().enumerate() {
                // Each series has its own height in the row, so that close figures stay visible.
                let y = middle + 4 * series as i32 - 2 * (figures.len() as i32 - 1);
                figure
                    .map(|figure| mark(series, (x(figure), y)))
                    .transpose()?;
            }
        }
        Ok(area.present()?)
    }
}
