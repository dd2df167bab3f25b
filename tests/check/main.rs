//! Faults on purpose: misuse that every build finds, and sources and hooks that fail.
//!
//! These tests know where a heap's blocks lie without `debug`.

#![cfg(not(any(feature = "debug", miri)))]
#![allow(clippy::undocumented_unsafe_blocks, reason = "misuse is the subject")]

mod consistency;
mod failures;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod masking;
mod misuse;
// Not `cfg(asan)`: if the build script missed the sanitizer, these must fail rather than vanish.
#[cfg(umalloc_expects_asan)]
mod poison;

use umalloc_support as support;
