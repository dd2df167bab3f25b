//! The programs' figures, as Markdown.

use super::process::Usage;

/// A program's name, and for each allocator its runs. umalloc is first, and glibc second.
pub type Row = (&'static str, Vec<Vec<Usage>>);

/// The middle one of `values`.
fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}

/// The time of the allocator at `peer` over umalloc's: the median of the rounds' ratios.
fn ratio((_, runs): &Row, peer: usize) -> f64 {
    median(
        runs[peer]
            .iter()
            .zip(&runs[0])
            .map(|(theirs, ours)| theirs.seconds / ours.seconds),
    )
}

/// The peak memory of the allocator at `index`.
fn memory((_, runs): &Row, index: usize) -> f64 {
    median(runs[index].iter().map(|run| run.mebibytes))
}

/// The geometric mean of [`ratio`] over all programs.
fn mean(rows: &[Row], peer: usize) -> f64 {
    (rows.iter().map(|row| ratio(row, peer).ln()).sum::<f64>() / rows.len() as f64).exp()
}

/// The table for the allocators with these `names`.
pub fn render(names: &[&str], rows: &[Row]) -> String {
    let cells = |cell: &dyn Fn(usize) -> String| {
        (0..names.len())
            .map(|index| cell(index) + " | ")
            .collect::<String>()
    };
    let mut lines = vec![
        format!("Medians of {} rounds:\n", rows[0].1[0].len()),
        format!("| program | {}", cells(&|index| names[index].into())),
        format!("|---|{}", "---:|".repeat(names.len())),
    ];
    for row in rows {
        let time = |index| match index {
            0 => format!("{:.2} s", median(row.1[0].iter().map(|run| run.seconds))),
            _ => format!("{:.2}", ratio(row, index)),
        };
        let cell = |index| format!("{}, {:.0} MiB", time(index), memory(row, index));
        lines.push(format!("| {} | {}", row.0, cells(&cell)));
    }
    lines.push(format!(
        "| geometric mean | {}",
        cells(&|peer| format!("{:.2}", mean(rows, peer)))
    ));
    let lines: Vec<_> = lines
        .iter()
        .map(|line| line.trim_end_matches(' '))
        .collect();
    lines.join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peers_time_is_shown_over_ours() {
        let runs = |seconds, mebibytes| vec![Usage { seconds, mebibytes }];
        let rows = [
            ("one", vec![runs(1.0, 10.0), runs(8.0, 10.0)]),
            ("two", vec![runs(2.0, 12.0), runs(1.0, 10.0)]),
        ];
        let table = render(&["umalloc", "glibc"], &rows);
        assert!(
            table.contains(
                "| two | 2.00 s, 12 MiB | 0.50, 10 MiB |\n| geometric mean | 1.00 | 2.00 |"
            )
        );
    }
}
