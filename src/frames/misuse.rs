//! Misuse of frames and stacks that must not build, each beside a twin that does.

use crate::twins::twins;

twins!(changing_the_mapper_of_stacks,
    "use umalloc::{frames::{Mapper, Stacks}, platform::Portable};
struct Table<T>(T);
unsafe impl<T> Mapper for Table<T> {
    unsafe fn map(&self, _: usize, _: u64) -> Result<(), HookError> { unreachable!() }
    unsafe fn unmap(&self, _: usize) -> u64 { unreachable!() }
    fn flush(&self, _: std::ops::Range<usize>) {}
}
type Any = for<'a> fn(&'a u8);
fn view(stacks: Stacks<Portable, Table<Any>>) -> Stacks<Portable, Table<Seen>> { stacks }",
    builds "type Seen = Any;",
    fails E0308 "type Seen = fn(&'static u8);");
