//! One line of a trace, in the format of docs/replay.md.

use core::alloc::Layout;
use core::fmt::{self, Write};

/// What a trace calls a block.
#[derive(Clone, Copy)]
pub(super) enum Id {
    /// Its address.
    Address(usize),
    /// The number of the resize that it is in. It is written above 2^64, so it is no address.
    StandIn(u64),
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address(address) => write!(f, "{address:x}"),
            Self::StandIn(number) => write!(f, "1{number:016x}"),
        }
    }
}

/// What happened to a block.
#[derive(Clone, Copy)]
pub(super) enum Event {
    /// It was allocated.
    Allocate(Id, Layout),
    /// It now has this size, and the second id.
    Resize(Id, usize, Id),
    /// It was freed.
    Free(Id),
}

/// The longest line: an allocation whose three decimal numbers have 20 digits each.
const LONGEST: usize = 3 * 20 + 17 + " t +   heap \n".len();

/// A line, put together on the stack so that a sink takes all of it or none.
pub(super) struct Line {
    /// Its text, and zeroes.
    bytes: [u8; LONGEST],
    /// The length of the text.
    len: usize,
}

impl Line {
    /// The line of `event` on `cpu`, which may be `in_interrupt`.
    pub(super) fn new(cpu: usize, in_interrupt: bool, event: Event) -> Self {
        let mut line = Self {
            bytes: [0; LONGEST],
            len: 0,
        };
        let context = if in_interrupt { 'i' } else { 't' };
        let written = match event {
            Event::Allocate(id, layout) => {
                let (size, align) = (layout.size(), layout.align());
                writeln!(line, "{cpu} {context} + {id} {size} heap {align}")
            }
            Event::Resize(id, size, new) => writeln!(line, "{cpu} {context} ~ {id} {size} {new}"),
            Event::Free(id) => writeln!(line, "{cpu} {context} - {id}"),
        };
        debug_assert!(written.is_ok());
        line
    }

    /// The text, with its line feed.
    pub(super) fn as_str(&self) -> &str {
        // Only whole strings are appended, so it is always UTF-8.
        str::from_utf8(&self.bytes[..self.len]).unwrap_or_default()
    }
}

impl Write for Line {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let place = self.bytes.get_mut(self.len..self.len + text.len());
        place.ok_or(fmt::Error)?.copy_from_slice(text.as_bytes());
        self.len += text.len();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_lines_fit() {
        let (most, id) = (usize::MAX, Id::StandIn(u64::MAX));
        let layout = Layout::from_size_align(most / 4 + 1, most / 4 + 1).unwrap();
        for event in [Event::Allocate(id, layout), Event::Resize(id, most, id)] {
            assert!(Line::new(most, true, event).as_str().ends_with('\n'));
        }
    }
}
