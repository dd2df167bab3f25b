//! The C interface, over any heap. Only [`export_c!`](crate::export_c) is for users: the rest is
//! public so that its expansion can reach it.

pub mod abi;
mod blocks;
mod export;
mod names;
mod parts;
mod refusal;
mod report;
mod smr;
mod zone;

use core::fmt;

pub use crate::platform::guard::uncached::Uncached;
pub use names::Names;
pub use refusal::Refusal;
pub use report::print_lines;

use crate::HeapOn;
use crate::core::source::Source;
use crate::platform::Platform;

/// What the exported functions work with. Each builds one from constants, so it takes no memory
/// and is passed in two registers.
pub struct Library<P: Platform, S: Source + 'static, const CPUS: usize> {
    /// The heap.
    pub heap: &'static HeapOn<P, S, CPUS>,
    /// Shows a line that says why a call was refused.
    pub complain: fn(fmt::Arguments<'_>),
}

impl<P: Platform, S: Source, const CPUS: usize> Clone for Library<P, S, CPUS> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<P: Platform, S: Source, const CPUS: usize> Copy for Library<P, S, CPUS> {}

impl<P: Platform, S: Source, const CPUS: usize> Library<P, S, CPUS> {
    /// The value of `result`. If that is a refusal, it is explained as one of the C function `call`,
    /// and the value is `instead`.
    #[inline(always)]
    fn answer<T>(self, call: &'static str, result: Result<T, Refusal>, instead: T) -> T {
        match result {
            Ok(value) => value,
            Err(refusal) => {
                refusal.explain(call, self.complain);
                instead
            }
        }
    }
}
