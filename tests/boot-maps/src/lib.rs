#![doc = include_str!("../../../docs/boot.md")]
#![doc(test(attr(deny(warnings), allow(dead_code))))]
