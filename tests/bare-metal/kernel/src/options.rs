//! The kernel's command line.

/// What the words on the command line ask for.
#[derive(Default)]
pub struct Options {
    /// `preempt`: run more tasks than CPUs, so that each timer tick switches and moves them.
    pub preempt: bool,
    /// `nmi`: also run the scenario with non-maskable interrupts.
    pub nmi: bool,
    /// `overflow`: end by writing past a block, which the `debug` feature should report.
    pub overflow: bool,
    /// `overflow-stack`: begin by overflowing a pooled stack, which should fault on its guard.
    pub overflow_stack: bool,
}

impl Options {
    /// Reads `command_line`. Panics at a word that it does not know.
    pub fn parse(command_line: &str) -> Self {
        let mut options = Self::default();
        for word in command_line.split_whitespace() {
            match word {
                "preempt" => options.preempt = true,
                "nmi" if cfg!(target_arch = "x86_64") => options.nmi = true,
                "overflow" => options.overflow = true,
                "overflow-stack" => options.overflow_stack = true,
                _ => panic!("unknown kernel option `{word}`"),
            }
        }
        options
    }
}
