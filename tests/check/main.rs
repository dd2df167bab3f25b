//! What finds memory bugs in every build: the consistency check, and the checks on slow paths.
//!
//! These tests misuse the heap on purpose, and know where its blocks lie without `debug`.

#![cfg(not(any(feature = "debug", miri)))]
#![allow(clippy::undocumented_unsafe_blocks, reason = "misuse is the subject")]

mod consistency;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod masking;
mod slow_paths;

use umalloc_support as support;
