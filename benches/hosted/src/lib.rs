//! The workloads, peers and statistics behind `umalloc-stress` and the criterion benches.
//!
//! Everything here that is timed is generic over a [`subject::Subject`], and so is compiled into
//! the program that names the allocator, as a `#[global_allocator]` is. That is why the
//! timed subcommands are in `bin/umalloc-stress`, and not here: code that is compiled into a library reaches
//! statics and thread-local data by a longer way, which would be timed too.

pub mod arceos;
pub mod bare;
pub mod choices;
pub mod classes;
pub mod crowded;
pub mod least;
pub mod million;
pub mod ministat;
pub mod output;
pub mod peers;
pub mod play;
pub mod race;
pub mod region;
pub mod resident;
pub mod soak;
pub mod space;
pub mod stress;
pub mod subject;
pub mod tables;
pub mod targets;
pub mod trace;
pub mod trial;
pub mod workload;
