//! `size-classes`: the ways to find a size's class, alone and in an allocate/free loop.

use anyhow::Result;
use serde::Serialize;
use umalloc_measure::bare::Bare;
use umalloc_measure::classes::{Alone, Classify, Visitor, each_variant, inputs};
use umalloc_measure::race::Race;
use umalloc_measure::tables;
use umalloc_measure::workload::{Pair, Team, team};

use super::{Args, Confidence, ministat};
use crate::output::{Report, Section, Table, figure};

/// The comparisons that the experiment is about: a variant, its rival, and the input.
const QUESTIONS: [(&str, &str, &str); 7] = [
    ("bsr", "loop", "1024"),
    ("bsr", "loop", "mix"),
    ("bsr", "table", "mix"),
    ("lzcnt", "table", "mix"),
    ("bsr", "bsr+shift", "mix"),
    ("lzcnt", "lzcnt+shift", "mix"),
    ("lzcnt", "bsr", "mix"),
];

/// The results of `size-classes`.
#[derive(Serialize)]
pub struct SizeClasses {
    /// The name of each setting, and a race for each input.
    settings: Vec<(String, Vec<Race>)>,
    /// The confidence of the verdicts.
    confidence: Confidence,
}

/// Gathers a team for each variant.
struct Teams<'a> {
    /// The input.
    sizes: &'a [u32],
    /// Whether the variants work inside the bare bucket.
    in_place: bool,
    /// The teams so far.
    teams: Vec<(String, Team)>,
}

impl Visitor for Teams<'_> {
    fn visit<C: Classify>(&mut self, name: &'static str) {
        let team = match self.in_place {
            true => team(1, |_| Pair::<Bare<C>>::new(self.sizes)),
            false => team(1, |_| Alone::<C>::new(self.sizes)),
        };
        self.teams.push((name.to_owned(), team));
    }
}

/// Races the variants on every input, for both sets of classes, alone and in place.
pub fn run(args: &Args) -> Result<SizeClasses> {
    let inputs = inputs();
    let track = args.timing.track(4 * inputs.len())?;
    let mut settings = Vec::new();
    for (setting, powers, in_place) in [
        ("powers of two, alone", true, false),
        ("powers of two, in place", true, true),
        ("our classes, alone", false, false),
        ("our classes, in place", false, true),
    ] {
        let mut races = Vec::new();
        for (input, sizes) in &inputs {
            let teams = Vec::new();
            let mut teams = Teams {
                sizes,
                in_place,
                teams,
            };
            match powers {
                true => each_variant::<true>(&mut teams),
                false => each_variant::<false>(&mut teams),
            }
            let mut race = track.race(format!("{setting}, {input}"), teams.teams)?;
            race.name.clone_from(input);
            races.push(race);
        }
        settings.push((setting.to_owned(), races));
    }
    let confidence = args.confidence;
    Ok(SizeClasses {
        settings,
        confidence,
    })
}

/// The race on `input`.
fn on<'a>(races: &'a [Race], input: &str) -> Option<&'a Race> {
    races.iter().find(|race| race.name == input)
}

impl Report for SizeClasses {
    fn sections(&self) -> Vec<Section> {
        let times = |(setting, races): &(String, Vec<Race>)| {
            let caption = format!("Nanoseconds for {setting}");
            Section::table(caption, &tables::times("size", races))
        };
        let mut sections: Vec<_> = self.settings.iter().map(times).collect();

        let mut table = Table::new("", self.settings.iter().map(|setting| &setting.0));
        for (variant, rival, input) in QUESTIONS {
            let ratio = |(_, races): &(String, Vec<Race>)| on(races, input)?.ratio(variant, rival);
            let cells = self.settings.iter().map(ratio).map(figure);
            table.row(format!("{variant} over {rival}, {input}"), cells);
        }
        let caption = "One variant's time over another's";
        sections.push(Section::table(caption, &table).at("class-ratios"));

        let finals = self.settings.last().and_then(|last| on(&last.1, "mix"));
        sections.extend(finals.and_then(|race| {
            let name = "our classes, in place, mix".to_owned();
            let race = Race {
                name,
                ..race.clone()
            };
            ministat(&race, ["bsr", "table"], self.confidence)
        }));
        sections
    }
}
