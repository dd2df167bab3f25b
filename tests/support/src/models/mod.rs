//! Shadow models. Each `follow` runs the program on a [`Tape`](crate::tape::Tape) against the
//! library and against a plain model of it, and panics where they differ.
//!
//! `#[inline]` on a `follow` leaves its heaps to be compiled only by the programs that call it.

pub mod contexts;
pub mod frames;
pub mod heap;
pub mod page;
pub mod pool;
pub mod zones;
