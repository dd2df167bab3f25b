//! A zone allocator for kernels.

#![no_std]

pub mod packed;
