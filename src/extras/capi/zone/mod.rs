//! The functions of zone(9).
//!
//! Each public method has the contract that `umalloc.h` gives the C function of that name. In
//! particular a `uma_zone_t` is null or a live zone of this library, and a name is null or a C string.

#![allow(
    clippy::missing_safety_doc,
    reason = "each has the contract of the C function that calls it"
)]

mod alarm;
mod control;
mod create;
mod deferred;
mod handle;
mod hooks;
mod request;
mod supplier;
