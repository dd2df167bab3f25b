//! Tests of an allocator in a process. `umalloc-stress stress` and `soak` run [`checked`] at length.

pub mod checked;
pub mod json_edit;
pub mod reclaiming;
pub mod sizes;
