//! Handlers that use the allocator between any two of its instructions, found by single-stepping.

/// Makes a test for each guard out of functions that are generic over it.
macro_rules! for_each_guard {
    ($($name:ident),+) => {$(
        mod $name {
            #[test]
            fn hinted() {
                super::$name::<umalloc::platform::Hinted>();
            }

            #[test]
            fn pinned() {
                super::$name::<umalloc::platform::Pinned>();
            }
        }
    )+};
}

mod frames;
mod heap;
mod objects;
