//! Misuse of typed zones that must not build, each beside a twin that does.

use crate::twins::twins;

twins!(use_after_free,
    "let zone = TypedZone::new(&HEAP, \"z\");
let boxed = zone.alloc(1).unwrap();
let value: &i32 = &boxed;",
    builds "dbg!(value); drop(boxed);",
    fails E0505 "drop(boxed); dbg!(value);");

twins!(double_free,
    "let zone = TypedZone::new(&HEAP, \"z\");
let boxed = zone.alloc(1).unwrap();",
    builds "drop(boxed);",
    fails E0382 "drop(boxed); drop(boxed);");

twins!(box_outlives_zone,
    "let zone = TypedZone::new(&HEAP, \"z\");
let boxed = zone.alloc(1).unwrap();",
    builds "drop(boxed); zone.destroy().unwrap();",
    fails E0505 "zone.destroy().unwrap(); drop(boxed);");

twins!(leak_outlives_zone,
    "let zone = TypedZone::new(&HEAP, \"z\");
let leaked = ZoneBox::leak(zone.alloc(1).unwrap());",
    builds "*leaked = 2; drop(zone);",
    fails E0505 "drop(zone); *leaked = 2;");

twins!(zone_outlives_heap,
    "let heap = Heap::new();
let zone = TypedZone::<u8, _>::new(&heap, \"z\");",
    builds "drop(zone); drop(heap);",
    fails E0505 "drop(heap); drop(zone);");

twins!(value_outlives_what_it_borrows,
    "let zone = TypedZone::new(&HEAP, \"z\");
let text = String::new();
let boxed = zone.alloc(&text).unwrap();",
    builds "drop(boxed); drop(text);",
    fails E0505 "drop(text); drop(boxed);");

twins!(sending_what_is_not_send,
    "let zone = TypedZone::new(&HEAP, \"z\");
fn send(_: impl Send) {}",
    builds "send(zone.alloc(Cell::new(1)).unwrap());",
    fails E0277 "send(zone.alloc(Rc::new(1)).unwrap());");

twins!(sharing_what_is_not_sync,
    "let zone = TypedZone::new(&HEAP, \"z\");
fn share(_: impl Sync) {}",
    builds "share(zone.alloc(1).unwrap());",
    fails E0277 "share(zone.alloc(Cell::new(1)).unwrap());");

twins!(pinning_in_a_heap_that_may_die,
    "let heap = Heap::new();",
    builds "let zone = TypedZone::new(&HEAP, \"z\"); let _pinned = zone.pin(1);",
    fails E0597 "let zone = TypedZone::new(&heap, \"z\"); let _pinned = zone.pin(1);");

twins!(moving_a_pinned_value,
    "let zone = TypedZone::new(&HEAP, \"z\");",
    builds "std::mem::take(&mut *zone.pin(1).unwrap());",
    fails E0596 "std::mem::take(&mut *zone.pin(PhantomPinned).unwrap());");

twins!(bad_static_zone,
    "const CONFIG: ZoneConfig = ZoneConfig::of::<u8>(\"z\");",
    builds "static ZONE: TypedZone<u8, &Heap> = TypedZone::with_config(&HEAP, CONFIG.align(32));",
    fails E0080 "static ZONE: TypedZone<u8, &Heap> = TypedZone::with_config(&HEAP, CONFIG.align(24));");

twins!(zeroed_static_pool,
    "const fn pool(flags: ZoneFlags) -> Pool<Kept<u8>, &'static Heap> {
    Pool::with_config(&HEAP, ZoneConfig::new(\"p\", 1).flags(flags))
}",
    builds "static POOL: Pool<Kept<u8>, &Heap> = pool(ZoneFlags::NEVER_FREE);",
    fails E0080 "static POOL: Pool<Kept<u8>, &Heap> = pool(ZoneFlags::ZERO_FIRST);");

twins!(loan_outlives_pool,
    "let pool = Pool::<Kept<u8>, _>::new(&HEAP, \"p\");
let loan = pool.get().unwrap();",
    builds "drop(loan); drop(pool);",
    fails E0505 "drop(pool); drop(loan);");

twins!(pooling_what_is_not_send,
    "impl Pooled for Object {
    fn create() -> Result<impl Init<Self>, HookError> { Ok(Self(Default::default())) }
}",
    builds "struct Object(Cell<u8>);",
    fails E0277 "struct Object(Rc<u8>);");

twins!(sharing_a_loan_that_is_not_sync,
    "fn share(_: impl Sync) {}",
    builds "share(Pool::<Kept<u8>, _>::new(&HEAP, \"p\").get().unwrap());",
    fails E0277 "share(Pool::<Kept<Cell<u8>>, _>::new(&HEAP, \"p\").get().unwrap());");

twins!(weakening_a_pools_type,
    "type Any = Kept<Option<for<'a> fn(&'a u8)>>;
fn view(pool: Pool<Any, &Heap>) -> Pool<Seen, &Heap> { pool }",
    builds "type Seen = Any;",
    fails E0308 "type Seen = Kept<Option<fn(&'static u8)>>;");

twins!(leaving_a_field_out,
    "struct Pair { a: u8, b: u8 }",
    builds "in_place!(Pair { a: 1, b: 2 });",
    fails E0063 "in_place!(Pair { a: 1 });");

twins!(building_a_misaligned_field,
    "in_place!(Pair { a: 1, b: 2 });",
    builds "#[repr(C)] struct Pair { a: u8, b: u32 }",
    fails E0793 "#[repr(C, packed)] struct Pair { a: u8, b: u32 }");

twins!(hiding_unsafe_code_in_a_field,
    "struct One { a: u8 }
let pointer = &raw const *Box::leak(Box::new(1_u8));",
    builds "in_place!(One { a: unsafe { *pointer } });",
    fails E0133 "in_place!(One { a: *pointer });");

twins!(building_a_variant_through_a_type_of_its_name,
    "struct Inner { a: u8 }
enum Outer { Variant { a: u8 } }
impl std::ops::Deref for Outer { type Target = Inner; fn deref(&self) -> &Inner { panic!() } }
impl std::ops::DerefMut for Outer { fn deref_mut(&mut self) -> &mut Inner { panic!() } }
trait Build { type Variant; fn build(); }
#[allow(ambiguous_associated_items, dangerous_implicit_autorefs)]
impl Build for Outer { type Variant = Self; fn build() {",
    builds "in_place!(Inner { a: 1 }); }}",
    fails E0436 "in_place!(Self::Variant { a: 1 }); }}");

/// A crate that calls itself `core` cannot have `in_place!` drop a field twice.
///
/// ```standalone_crate
/// extern crate self as core;
/// pub mod mem {
///     pub fn forget<T>(_: T) {}
/// }
/// pub use std::unreachable;
/// use std::{mem::MaybeUninit, rc::Rc};
/// use umalloc::{in_place, init::Init};
///
/// struct One {
///     a: Rc<()>,
/// }
///
/// fn main() {
///     let (counted, mut place) = (Rc::new(()), MaybeUninit::<One>::uninit());
///     in_place!(One { a: counted.clone() }).init(&mut place);
///     assert_eq!(Rc::strong_count(&counted), 2);
/// }
/// ```
mod renaming_core {}
