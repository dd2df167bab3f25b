//! Weakening one ordering at run time, to show that some model depends on it.

use core::panic::Location;
use core::sync::atomic::Ordering;

use super::std::string::String;
use super::std::sync::LazyLock;
use super::std::{env, path::Path};

/// The file and line of the call to weaken, from `UMALLOC_WEAKEN=FILE:LINE`.
static CALL: LazyLock<Option<(String, u32)>> = LazyLock::new(|| {
    let call = env::var("UMALLOC_WEAKEN").ok()?;
    let (file, line) = call.rsplit_once(':').expect("UMALLOC_WEAKEN is FILE:LINE");
    Some((file.into(), line.parse().expect("a line is a number")))
});

/// `order`, or `Relaxed` if the calling line is the one to weaken.
#[track_caller]
pub(super) fn here(order: Ordering) -> Ordering {
    let caller = Location::caller();
    match &*CALL {
        Some((file, line))
            if *line == caller.line() && Path::new(file) == Path::new(caller.file()) =>
        {
            Ordering::Relaxed
        }
        _ => order,
    }
}
