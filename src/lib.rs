//! A zone allocator for kernels.

#![no_std]
