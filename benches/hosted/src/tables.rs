//! The two tables that show races: each contestant's time, and rivals' times over umalloc's.

use statrs::statistics::Statistics;

use crate::choices::distinct;
use crate::output::{ABSENT, Section, Table, figure};
use crate::race::{Race, Times};

/// The heaps that rivals are compared with: the default guard, and then the pinned one.
pub const GUARDS: [&str; 2] = ["heap", "pinned"];

/// The names of all who ran in `races`, in order of appearance.
pub fn contestants(races: &[Race]) -> Vec<&str> {
    let times = races.iter().flat_map(|race| &race.times);
    distinct(times.map(|times| times.name.as_str()))
}

/// Median nanoseconds, with a row for each race. A time is followed by any refusals.
pub fn times(corner: &str, races: &[Race]) -> Table {
    let cells = races.iter().flat_map(|race| {
        race.times.iter().map(|times| {
            let mut text = figure(times.median());
            if let Some(count) = race.refused.get(&times.name) {
                text += &format!(" ({count} refused)");
            }
            (&race.name, &times.name, text)
        })
    });
    Table::of_cells(corner, cells)
}

/// The time of `rival` over that of `ours`, in each race that both ran.
pub fn ratios<'a>(races: &'a [Race], rival: &str, ours: &str) -> Vec<(&'a str, f64)> {
    let ratio = |race: &'a Race| Some((race.name.as_str(), race.ratio(rival, ours)?));
    races.iter().filter_map(ratio).collect()
}

/// The geometric mean of [`ratios`], if both ran every race.
pub fn mean_ratio(races: &[Race], rival: &str, ours: &str) -> Option<f64> {
    let ratios = ratios(races, rival, ours);
    let is_complete = !races.is_empty() && ratios.len() == races.len();
    is_complete.then(|| ratios.iter().map(|ratio| ratio.1).geometric_mean())
}

/// The columns of a comparison: our time, and then each rival's over that. A cell has a figure for
/// each of `ours`.
pub struct Versus<'a> {
    /// Our contestants.
    pub ours: &'a [&'a str],
    /// The others.
    pub rivals: &'a [&'a str],
}

impl Versus<'_> {
    /// A cell with the `text` for each of ours that has one.
    fn cell(&self, text: impl Fn(&str) -> Option<String>) -> String {
        let texts: Vec<_> = self.ours.iter().map(|ours| text(ours)).collect();
        if texts.iter().all(Option::is_none) {
            return ABSENT.to_owned();
        }
        Vec::from_iter(texts.iter().map(|text| text.as_deref().unwrap_or(ABSENT))).join(" / ")
    }

    /// The cells of `race`. A ratio is in brackets if either side refused requests.
    pub fn cells(&self, race: &Race) -> Vec<String> {
        let ratio = |rival: &str, ours: &str| {
            let ratio = figure(race.ratio(rival, ours)?);
            let did_less = race.refused.contains_key(rival) || race.refused.contains_key(ours);
            Some(if did_less {
                format!("({ratio})")
            } else {
                ratio
            })
        };
        let mut cells = vec![self.cell(|ours| race.of(ours).map(Times::median).map(figure))];
        cells.extend((self.rivals.iter()).map(|rival| self.cell(|ours| ratio(rival, ours))));
        cells
    }

    /// A row for each of `races`, whose times are `unit`, and one for the means of `averaged`.
    pub fn section(&self, corner: &str, unit: &str, races: &[Race], averaged: &[Race]) -> Section {
        let ours = self.ours.join(" / ");
        let heading = format!("{ours}, ns");
        let mut table = Table::new(corner, [&*heading].iter().chain(self.rivals));
        for race in races {
            table.row(&race.name, self.cells(race));
        }
        if averaged.len() > 1 {
            let mean = |rival| self.cell(|ours| mean_ratio(averaged, rival, ours).map(figure));
            let means = self.rivals.iter().copied().map(mean);
            table.row("geometric mean", [String::new()].into_iter().chain(means));
        }
        let caption = format!(
            "Nanoseconds {unit} for {ours}, and each other's time over that (above 1, the other is slower)"
        );
        Section::table(caption, &table)
    }
}

/// Both tables of `races`, whose times are `unit`. The second, which the manual may show at `place`,
/// compares the rest with those of the [`GUARDS`] that ran, or else with the first contestant.
pub fn sections(place: &'static str, corner: &str, unit: &str, races: &[Race]) -> Vec<Section> {
    let (mut ours, mut rivals): (Vec<_>, Vec<_>) =
        (contestants(races).into_iter()).partition(|name| GUARDS.contains(name));
    if ours.is_empty() && !rivals.is_empty() {
        ours.push(rivals.remove(0));
    }
    let mut sections = Vec::new();
    if !ours.is_empty() {
        sections.push(Section::table(
            format!("Nanoseconds {unit}"),
            &times(corner, races),
        ));
    }
    if !rivals.is_empty() {
        let (ours, rivals) = (&ours, &rivals);
        sections.push(
            Versus { ours, rivals }
                .section(corner, unit, races, races)
                .at(place),
        );
    }
    sections
}
