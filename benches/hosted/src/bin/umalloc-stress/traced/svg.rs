//! `replay --svg`: draws each [`Film`] as three panels that share an axis of time.

use std::ops::Range;

use anyhow::Result;
use indicatif::{HumanBytes, HumanCount};
use plotters::coord::Shift;
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};
use umalloc::PictureCell;

use super::film::{Film, Still};

/// The width of the plots: a whole number of pixels for each still of a long trace.
const PLOT: u32 = 900;
/// The space to their left and right.
const SIDES: (u32, u32) = (90, 30);
/// The heights of a film's heading and of its first two panels. The third has the rest.
const HEIGHTS: [u32; 3] = [64, 400, 160];
/// The height of a film.
const HEIGHT: u32 = 890;
/// The space above a plot, for its caption.
const CAPTION: u32 = 32;

/// What memory can be, in colours that colour-blind readers can tell apart.
const KINDS: [(&str, RGBColor); 4] = [
    ("metadata", RGBColor(20, 20, 20)),
    ("used", RGBColor(0, 114, 178)),
    ("cached", RGBColor(240, 160, 0)),
    ("free", RGBColor(236, 236, 236)),
];
/// The colour of refusals.
const REFUSED: RGBColor = RGBColor(215, 25, 28);
/// The colour of a class of free ranges that has all of the free memory.
const ALL_FREE: RGBColor = RGBColor(0, 90, 60);

/// A part of the image.
type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
/// A plot, over the requests.
type Plot<'a, 'b> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<RangedCoordf64, RangedCoordf64>>;

/// The bytes of `usage`, in the order of [`KINDS`].
fn by_kind(usage: &PictureCell) -> [f64; 4] {
    [usage.metadata, usage.used, usage.cached, usage.free].map(|bytes| bytes as f64)
}

/// The mean of some colours, each with its weight.
fn blend(parts: &[(RGBColor, f64)]) -> RGBColor {
    let whole: f64 = parts.iter().map(|part| part.1).sum();
    let channel = |of: fn(&RGBColor) -> u8| {
        let sum: f64 = parts
            .iter()
            .map(|(colour, weight)| f64::from(of(colour)) * weight)
            .sum();
        (sum / whole).round() as u8
    };
    RGBColor(channel(|it| it.0), channel(|it| it.1), channel(|it| it.2))
}

/// The colour of a cell: that of each kind, by its share in eighths.
fn colour(cell: &PictureCell) -> RGBColor {
    let eighths = by_kind(cell).map(|bytes| (8. * bytes / cell.total() as f64).round());
    blend(&[0, 1, 2, 3].map(|kind| (KINDS[kind].1, eighths[kind])))
}

/// `bytes` for a label, without decimals that are zero.
fn size(bytes: f64) -> String {
    HumanBytes(bytes as u64).to_string().replace(".00", "")
}

/// Writes `text` in `area`, from the left of the point `at`, in letters of `height`.
fn write(area: &Area, text: &str, at: (i32, i32), height: u32) -> Result<()> {
    let style = TextStyle::from(("sans-serif", height)).pos(Pos::new(HPos::Left, VPos::Center));
    Ok(area.draw_text(text, &style, at)?)
}

/// One film on its way into the image.
struct Drawing<'a> {
    /// The film.
    film: &'a Film,
    /// Each still, and the requests that it stands for.
    stills: Vec<(Range<f64>, &'a Still)>,
}

impl<'a> Drawing<'a> {
    /// That of `film`.
    fn new(film: &'a Film) -> Self {
        let stills = film.stills.iter().scan(0., |done: &mut f64, still| {
            let start = std::mem::replace(done, *done + still.requests as f64);
            Some((start..*done, still))
        });
        Self {
            film,
            stills: stills.collect(),
        }
    }

    /// An empty plot in `area` under `caption`, from 0 to `top`, with `bottom` pixels below it.
    fn plot<'b, 'c>(
        &self,
        area: &'b Area<'c>,
        caption: &str,
        (top, bottom): (f64, u32),
    ) -> Result<Plot<'b, 'c>> {
        write(area, caption, (SIDES.0 as i32, CAPTION as i32 - 12), 17)?;
        let requests = self.stills.last().map_or(1., |last| last.0.end);
        let mut plot = ChartBuilder::on(area);
        plot.margin_top(CAPTION).margin_right(SIDES.1);
        plot.y_label_area_size(SIDES.0).x_label_area_size(bottom);
        Ok(plot.build_cartesian_2d(0.0..requests, 0.0..top)?)
    }

    /// Fills the `rows` of `plot` with the `colour` of each in each still. A run of one colour is
    /// one rectangle, which keeps the file small.
    fn fill(
        &self,
        plot: &mut Plot,
        (rows, height): (usize, f64),
        colour: impl Fn(&Still, usize) -> RGBColor,
    ) -> Result<()> {
        for row in 0..rows {
            let (low, high) = (row as f64 * height, (row + 1) as f64 * height);
            let runs = self
                .stills
                .chunk_by(|a, b| colour(a.1, row) == colour(b.1, row));
            plot.draw_series(runs.map(|run| {
                let corners = [(run[0].0.start, low), (run[run.len() - 1].0.end, high)];
                Rectangle::new(corners, colour(run[0].1, row).filled())
            }))?;
        }
        Ok(())
    }

    /// The title and the key.
    fn heading(&self, area: &Area) -> Result<()> {
        let Film {
            name,
            heap,
            bytes,
            stills,
            ..
        } = self.film;
        let refused = HumanCount(stills.iter().map(|still| still.refused as u64).sum());
        let title = format!(
            "{name} on {heap}, in {}: {refused} refused",
            size(*bytes as f64)
        );
        write(area, &title, (SIDES.0 as i32, 22), 24)?;
        let key = [1, 2, 3, 0]
            .map(|kind| KINDS[kind])
            .into_iter()
            .chain([("refusals", REFUSED)]);
        for (left, (name, colour)) in (SIDES.0 as i32..).step_by(110).zip(key) {
            area.draw(&Rectangle::new(
                [(left, 44), (left + 16, 60)],
                colour.filled(),
            ))?;
            write(area, name, (left + 22, 52), 17)?;
        }
        Ok(())
    }

    /// What each stretch of the region is, with a mark at the top wherever a request was refused.
    fn addresses(&self, area: &Area) -> Result<()> {
        // The axis counts in a unit that gives it round labels.
        let (bytes, step) = (self.film.bytes as f64, self.film.step as f64);
        let unit = 1024_u64.pow((self.film.bytes / 4).max(1).ilog(1024)) as f64;
        let caption = "Memory by address; a mixed stretch has a mixed colour";
        let mut plot = self.plot(area, caption, (bytes / unit, 8))?;
        let rows = self.film.bytes.div_ceil(self.film.step) as usize;
        self.fill(&mut plot, (rows, step / unit), |still, row| {
            colour(&still.cells[row])
        })?;
        let refusals = self.stills.iter().filter(|(_, still)| still.refused > 0);
        plot.draw_series(refusals.map(|(time, _)| {
            let corners = [(time.start, 0.92 * bytes / unit), (time.end, bytes / unit)];
            Rectangle::new(corners, REFUSED.filled())
        }))?;
        axes(&mut plot, 8, &|offset| size(offset * unit), false)
    }

    /// How much of the region each kind has.
    fn totals(&self, area: &Area) -> Result<()> {
        let mut plot = self.plot(area, "The same, added up", (100., 8))?;
        for (time, still) in &self.stills {
            let (usage, mut top) = (still.cells.iter().copied().sum(), 0.);
            let bars = by_kind(&usage).into_iter().zip(KINDS).map(|(bytes, kind)| {
                let bottom = top;
                top += 100. * bytes / self.film.bytes as f64;
                Rectangle::new([(time.start, bottom), (time.end, top)], kind.1.filled())
            });
            plot.draw_series(bars)?;
        }
        axes(&mut plot, 3, &|percent| format!("{percent}%"), false)
    }

    /// How the free memory is shared between short and long ranges.
    fn free_ranges(&self, area: &Area) -> Result<()> {
        let rows = self.film.lengths.len();
        let caption = "Free ranges by length; the darker, the more of the free memory is in those";
        let mut plot = self.plot(area, caption, (rows as f64, 54))?;
        self.fill(&mut plot, (rows, 1.), |still, row| {
            let share = still.free[row] as f64 / still.free.iter().sum::<u64>().max(1) as f64;
            // The root, rounded up, lets a small share show.
            let shade = (16. * share.sqrt()).ceil();
            blend(&[(ALL_FREE, shade), (WHITE, 16. - shade)])
        })?;
        let length = |row: &f64| match self.film.lengths.get(*row as usize) {
            Some(&least) if row.fract() == 0. => size(least as f64),
            _ => String::new(),
        };
        axes(&mut plot, rows + 1, &length, true)
    }
}

/// Draws the axes of `plot`, with up to `labels` at the left. Only the `last` plot's time has any.
fn axes(plot: &mut Plot, labels: usize, label: &dyn Fn(&f64) -> String, last: bool) -> Result<()> {
    let requests = |count: &f64| match last && count.fract() == 0. {
        true => HumanCount(*count as u64).to_string(),
        false => String::new(),
    };
    let mut mesh = plot.configure_mesh();
    mesh.disable_mesh().label_style(("sans-serif", 16));
    mesh.x_label_formatter(&requests)
        .x_desc(if last { "requests" } else { "" });
    Ok(mesh.y_labels(labels).y_label_formatter(label).draw()?)
}

/// An SVG image of `films`, one below the other.
pub fn draw(films: &[Film]) -> Result<String> {
    let mut svg = String::new();
    {
        let size = (SIDES.0 + PLOT + SIDES.1, HEIGHT * films.len() as u32);
        let image = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        image.fill(&WHITE)?;
        for (area, film) in image.split_evenly((films.len(), 1)).iter().zip(films) {
            let drawing = Drawing::new(film);
            let (heading, rest) = area.split_vertically(HEIGHTS[0]);
            let (addresses, rest) = rest.split_vertically(HEIGHTS[1]);
            let (totals, free_ranges) = rest.split_vertically(HEIGHTS[2]);
            drawing.heading(&heading)?;
            drawing.addresses(&addresses)?;
            drawing.totals(&totals)?;
            drawing.free_ranges(&free_ranges)?;
        }
        image.present()?;
    }
    // Without this, a viewer that scales the image shows seams between the rectangles.
    Ok(svg.replacen("<svg ", r#"<svg shape-rendering="crispEdges" "#, 1))
}
