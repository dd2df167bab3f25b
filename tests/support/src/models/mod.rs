//! Shadow models. Each `follow` runs the program on a [`Tape`](crate::tape::Tape) against the
//! library and against a plain model of it, and panics where they differ.
//!
//! An unoptimised program uses the generic code that its libraries have compiled. So the heaps and
//! frames of these models are compiled once, here, for all the tests that use the same types.

pub mod contexts;
pub mod frames;
pub mod heap;
pub mod page;
pub mod pool;
pub mod zones;
