//! `size-classes`: the ways to find a size's class, alone and in an allocate/free loop.

use anyhow::Result;
use serde_json::json;
use umalloc_measure::bare::Bare;
use umalloc_measure::classes::{Alone, Classify, Visitor, each_variant, inputs};
use umalloc_measure::race::Race;
use umalloc_measure::tables;
use umalloc_measure::workload::{Pair, Team, team};

use crate::output::{Report, Section, Table, figure};
use crate::timing::Timing;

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
pub fn run(timing: &Timing) -> Result<Report> {
    let inputs = inputs();
    let track = timing.track(4 * inputs.len())?;
    let (mut settings, mut sections) = (Vec::new(), Vec::new());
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
        let caption = format!("Nanoseconds for {setting}");
        sections.push(Section::table(caption, &tables::times("size", &races)));
        settings.push((setting, races));
    }
    sections.push(answers(&settings));
    Ok(Report::new(json!({ "settings": settings }), sections))
}

/// The answers to the [`QUESTIONS`], in each of the named `settings`.
fn answers(settings: &[(&str, Vec<Race>)]) -> Section {
    let mut table = Table::new("", settings.iter().map(|setting| setting.0));
    for (variant, rival, input) in QUESTIONS {
        let cells = settings.iter().map(|(_, races)| {
            let race = races.iter().find(|race| race.name == input);
            figure(race.and_then(|race| race.ratio(variant, rival)))
        });
        table.row(format!("{variant} over {rival}, {input}"), cells);
    }
    Section::table("One variant's time over another's", &table).at("class-ratios")
}
