//! A [`Picture`] in ASCII: a map, its key with the totals, and the free ranges by size.

use core::fmt::{self, Write};

use super::{Picture, PictureCell};

/// Cells that are sampled at once. They are on the stack.
const CELLS: usize = 8;
/// The characters in a bar that stands for all free memory.
const BAR: u64 = 32;

/// A number of bytes, in the largest unit that keeps it exact or gives it at most four digits. A
/// width is that of the number, and also pads the unit.
pub(crate) struct Bytes(pub(crate) u64);

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut count, mut unit) = (self.0, "B");
        for larger in ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"] {
            if count == 0 || (count < 10_000 && !count.is_multiple_of(1024)) {
                break;
            }
            (count, unit) = (count.saturating_add(512) / 1024, larger);
        }
        match f.width() {
            Some(width) => write!(f, "{count:>width$} {unit:3}"),
            None => write!(f, "{count} {unit}"),
        }
    }
}

/// `part` of `whole`, in units of which the whole has `scale`, to the nearest.
fn share(part: u64, whole: u64, scale: u64) -> u64 {
    let (part, whole) = (u128::from(part.min(whole)), u128::from(whole.max(1)));
    ((part * u128::from(scale) + whole / 2) / whole) as u64
}

/// The character for a cell, by what most of it is.
fn glyph(cell: &PictureCell) -> char {
    match cell.used.max(cell.cached).max(cell.free).max(cell.metadata) {
        0 => ' ',
        most if most == cell.used && cell.free + cell.cached == 0 => '#',
        most if most == cell.used => '+',
        most if most == cell.cached => 'c',
        most if most == cell.metadata => 'M',
        most if most == cell.total() => '.',
        _ => ':',
    }
}

impl Picture<'_> {
    /// Draws the row at `start`, of `step` bytes a character, and adds its bytes to `sum`.
    #[inline(never)]
    fn row(
        &self,
        f: &mut fmt::Formatter<'_>,
        (start, step): (u64, u64),
        sum: &mut PictureCell,
    ) -> fmt::Result {
        let (mut cells, columns) = ([PictureCell::default(); CELLS], usize::from(self.columns));
        for column in (0..columns).step_by(CELLS) {
            let cells = &mut cells[..CELLS.min(columns - column)];
            match step
                .checked_mul(column as u64)
                .and_then(|offset| start.checked_add(offset))
            {
                Some(start) => self.sample(start, step, cells),
                None => cells.fill(PictureCell::default()),
            }
            for cell in cells {
                f.write_char(glyph(cell))?;
                *sum = [*sum, *cell].into_iter().sum();
            }
        }
        Ok(())
    }

    /// Draws the map, and returns the bytes on it. Addresses that the allocator lacks are blank,
    /// and rows of nothing else are left out.
    #[inline(never)]
    fn map(&self, f: &mut fmt::Formatter<'_>) -> Result<PictureCell, fmt::Error> {
        let (mut total, mut highest) = (0_u64, 0);
        for region in self.regions() {
            highest = *region.end();
            total = total.saturating_add(highest - region.start() + 1);
        }
        let cells = u64::from(self.columns) * u64::from(self.rows);
        let step = total
            .div_ceil(cells)
            .clamp(self.grain, 1 << 63)
            .next_power_of_two();
        let span = step.saturating_mul(self.columns.into());
        let digits = highest.checked_ilog(16).unwrap_or(0) as usize + 1;
        write!(f, "{}, at {} a character", Bytes(total), Bytes(step))?;

        // The last address of the latest row.
        let (mut drawn, mut sum) = (None::<u64>, PictureCell::default());
        for region in self.regions() {
            while drawn.is_none_or(|drawn| drawn < *region.end()) {
                let (next, first) = (drawn.map_or(0, |drawn| drawn + 1), *region.start());
                let follows = drawn.is_some() && first.saturating_sub(next) < span;
                let start = if follows { next } else { first - first % step };
                if drawn.is_some() && !follows {
                    write!(f, "\n{:digits$}  ({} skipped)", "", Bytes(start - next))?;
                }
                write!(f, "\n{start:0digits$x} |")?;
                self.row(f, (start, step), &mut sum)?;
                f.write_char('|')?;
                drawn = Some(start.saturating_add(span - 1));
            }
        }
        Ok(sum)
    }

    /// Lists the free ranges by size, each line for four times the lengths of the one before.
    #[inline(never)]
    fn histogram(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let free = self.free_ranges(..).1;
        if free == 0 {
            return Ok(());
        }
        f.write_str("\n\n  free ranges from    count       bytes")?;
        let mut least = self.grain;
        while least <= free {
            let (count, bytes) = self.free_ranges(least..least.saturating_mul(4));
            if count > 0 {
                write!(f, "\n{:14} {count:8} {:7}  ", Bytes(least), Bytes(bytes))?;
                (0..share(bytes, free, BAR).max(1)).try_for_each(|_| f.write_char('='))?;
            }
            let Some(next) = least.checked_mul(4) else {
                break;
            };
            least = next;
        }
        Ok(())
    }
}

/// Explains the characters, with the bytes of each kind in `sum`.
#[inline(never)]
fn key(f: &mut fmt::Formatter<'_>, sum: &PictureCell) -> fmt::Result {
    f.write_char('\n')?;
    for (bytes, name, note) in [
        (&sum.used, "# used", "   + mostly used"),
        (&sum.cached, "c cached", ""),
        (&sum.free, ". free", "   : mostly free"),
        (&sum.metadata, "M metadata", ""),
    ] {
        let percent = share(*bytes, sum.total(), 100);
        write!(f, "\n  {name:10} {:5} {percent:3}%{note}", Bytes(*bytes))?;
    }
    Ok(())
}

impl fmt::Display for Picture<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.subject.region_from(0).is_none() {
            return f.write_str("no memory");
        }
        let sum = self.map(f)?;
        key(f, &sum)?;
        self.histogram(f)
    }
}
