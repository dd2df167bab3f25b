//! Misuse of zones, contexts and domains that must not build, each beside a twin that does.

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

twins!(arc_outlives_zone,
    "let zone = ArcZone::new(&HEAP, \"z\");
let arc = zone.alloc(1).unwrap();",
    builds "drop(arc); drop(zone);",
    fails E0505 "drop(zone); drop(arc);");

twins!(weak_outlives_zone,
    "let zone = ArcZone::new(&HEAP, \"z\");
let weak = ZoneArc::downgrade(&zone.alloc(1).unwrap());",
    builds "drop(weak); drop(zone);",
    fails E0505 "drop(zone); drop(weak);");

twins!(trait_object_outlives_zone,
    "let zone = ArcZone::new(&HEAP, \"z\");
let arc = unsize!(zone.alloc(1).unwrap() => dyn Send);",
    builds "drop(arc); drop(zone);",
    fails E0505 "drop(zone); drop(arc);");

twins!(trait_object_outlives_what_it_borrows,
    "let text = String::new();
let zone = ArcZone::new(&HEAP, \"z\");",
    builds "unsize!(zone.alloc(&text).unwrap() => dyn Send + '_);",
    fails E0597 "unsize!(zone.alloc(&text).unwrap() => dyn Send + 'static);");

twins!(unsizing_to_an_unrelated_type,
    "let zone = ArcZone::new(&HEAP, \"z\");
let arc = zone.alloc([1_u8; 8]).unwrap();",
    builds "unsize!(arc => [u8]);",
    fails E0308 "unsize!(arc => u64);");

twins!(hiding_unsafe_code_in_unsize,
    "let zone = ArcZone::new(&HEAP, \"z\");
let raw = ZoneArc::into_raw(zone.alloc(1).unwrap());",
    builds "unsize!(unsafe { ZoneArc::<_, &Heap>::from_raw(raw) } => dyn Send);",
    fails E0133 "unsize!(ZoneArc::<_, &Heap>::from_raw(raw) => dyn Send);");

twins!(writing_through_an_arc,
    "let zone = ArcZone::new(&HEAP, \"z\");
let mut arc = zone.alloc(1).unwrap();",
    builds "*ZoneArc::get_mut(&mut arc).unwrap() = 2;",
    fails E0594 "*arc = 2;");

twins!(sending_an_arc_of_what_is_not_sync,
    "let zone = ArcZone::new(&HEAP, \"z\");
fn send(_: impl Send) {}",
    builds "send(zone.alloc(1).unwrap());",
    fails E0277 "send(zone.alloc(Cell::new(1)).unwrap());");

twins!(sharing_a_weak_of_what_is_not_send,
    "fn share<T>(_: ZoneWeak<'static, T, &'static Heap>) where ZoneWeak<'static, T, &'static Heap>: Sync {}",
    builds "share::<u8>(ZoneWeak::new());",
    fails E0277 "share::<std::sync::MutexGuard<u8>>(ZoneWeak::new());");

twins!(pinning_an_arc_in_a_heap_that_may_die,
    "let heap = Heap::new();",
    builds "let zone = ArcZone::new(&HEAP, \"z\"); let _pinned = zone.pin(1);",
    fails E0597 "let zone = ArcZone::new(&heap, \"z\"); let _pinned = zone.pin(1);");

twins!(reading_after_the_section,
    "let zone = SmrZone::<u8, _>::new(&HEAP, \"z\");
let (cell, guard) = (SmrCell::new(&zone), zone.enter());
let value = cell.load(&guard);",
    builds "dbg!(value); drop(guard);",
    fails E0505 "drop(guard); dbg!(value);");

twins!(reading_after_the_cell,
    "let zone = SmrZone::<u8, _>::new(&HEAP, \"z\");
let (cell, guard) = (SmrCell::new(&zone), zone.enter());
let value = cell.load(&guard);",
    builds "dbg!(value); drop(cell);",
    fails E0505 "drop(cell); dbg!(value);");

twins!(guard_outlives_zone,
    "let zone = SmrZone::<u8, _>::new(&HEAP, \"z\");
let guard = zone.enter();",
    builds "drop(guard); drop(zone);",
    fails E0505 "drop(zone); drop(guard);");

twins!(changing_a_published_value,
    "let zone = SmrZone::<u8, _>::new(&HEAP, \"z\");
let (cell, mut value) = (SmrCell::new(&zone), zone.alloc(1).unwrap());",
    builds "*value = 2; cell.replace(value);",
    fails E0382 "cell.replace(value); *value = 2;");

twins!(retired_value_outlives_what_it_borrows,
    "let text = String::new();
let zone = SmrZone::<_, _>::new(&HEAP, \"z\");
SmrCell::from(zone.alloc(&text).unwrap()).replace(None);",
    builds "drop(zone); drop(text);",
    fails E0505 "drop(text);");

twins!(weakening_a_deferred_zones_type,
    "type Any = for<'a> fn(&'a u8);
fn view<'z>(zone: &'z SmrZone<Any, &'static Heap>) -> &'z SmrZone<Seen, &'static Heap> { zone }",
    builds "type Seen = Any;",
    fails E0308 "type Seen = fn(&'static u8);");

twins!(sharing_a_deferred_zone_of_what_is_not_send,
    "fn share(_: impl Sync) {}",
    builds "share(SmrZone::<Cell<u8>, _>::new(&HEAP, \"z\"));",
    fails E0277 "share(SmrZone::<Rc<u8>, _>::new(&HEAP, \"z\"));");

twins!(sharing_a_cell_of_what_is_not_sync,
    "fn share(_: impl Sync) {}",
    builds "share(SmrCell::new(&SmrZone::<u8, _>::new(&HEAP, \"z\")));",
    fails E0277 "share(SmrCell::new(&SmrZone::<Cell<u8>, _>::new(&HEAP, \"z\")));");

twins!(sending_a_cell_of_what_is_not_send,
    "fn send(_: impl Send) {}",
    builds "send(SmrCell::new(&SmrZone::<Cell<u8>, _>::new(&HEAP, \"z\")));",
    fails E0277 "send(SmrCell::new(&SmrZone::<Rc<u8>, _>::new(&HEAP, \"z\")));");

twins!(unpublished_value_outlives_zone,
    "let zone = SmrZone::<u8, _>::new(&HEAP, \"z\");
let value = zone.alloc(1).unwrap();",
    builds "drop(value); drop(zone);",
    fails E0505 "drop(zone); drop(value);");

twins!(sending_per_cpu_values_that_are_not_send,
    "fn send(_: impl Send) {}",
    builds "send(PerCpuZone::<Cell<u8>, _>::new(&HEAP, \"z\", 2).alloc(|_| Cell::new(1)));",
    fails E0277 "send(PerCpuZone::<Rc<u8>, _>::new(&HEAP, \"z\", 2).alloc(|_| Rc::new(1)));");

twins!(sharing_per_cpu_values_that_are_not_sync,
    "fn share<T: Default>(zone: PerCpuZone<T, &'static Heap>) where PerCpu<'static, T, &'static Heap>: Sync {}
let zone = PerCpuZone::new(&HEAP, \"z\", 2);",
    builds "share::<u8>(zone);",
    fails E0277 "share::<Cell<u8>>(zone);");

twins!(writing_this_cpus_value_without_a_lock,
    "let zone = PerCpuZone::<u8, _>::new(&HEAP, \"z\", 2);
let mut values = zone.alloc(|_| 1).unwrap();",
    builds "values.iter_mut().for_each(|value| *value = 2);",
    fails E0594 "*values.local() = 2;");

twins!(per_cpu_values_outlive_zone,
    "let zone = PerCpuZone::new(&HEAP, \"z\", 2);
let counter = Counter::new(&zone).unwrap();",
    builds "drop(counter); drop(zone);",
    fails E0505 "drop(zone); drop(counter);");

twins!(static_zone_for_no_cpus,
    "static ZONE: PerCpuZone<u8, &Heap> = PerCpuZone::new(&HEAP, \"z\", CPUS);",
    builds "const CPUS: usize = 1;",
    fails E0080 "const CPUS: usize = 0;");

#[cfg(feature = "allocator-api2")]
twins!(allocating_from_a_zone_with_hooks,
    "#[derive(Clone)] struct Own;
impl Hooks for Own {}
let zone = Zone::with_hooks(&HEAP, ZoneConfig::new(\"z\", 8), hooks());
allocator_api2::boxed::Box::new_in(1, &zone);",
    builds "fn hooks() -> NoHooks { NoHooks }",
    fails E0277 "fn hooks() -> Own { Own }");

twins!(static_zone_in_a_missing_domain,
    "static SET: domain::Domains<platform::Portable, 2> = domain::Domains::new();
static ZONE: TypedZone<u8, domain::Domain<platform::Portable>> = TypedZone::new(SET.domain(AT), \"z\");",
    builds "const AT: usize = 1;",
    fails E0080 "const AT: usize = 2;");

twins!(set_of_no_domains,
    "static SET: domain::Domains<platform::Portable, N> = domain::Domains::new();",
    builds "const N: usize = 1;",
    fails E0080 "const N: usize = 0;");

twins!(zone_outlives_set,
    "let set = domain::Domains::<platform::Portable, 2>::new();
let zone = domain::DomainZone::<u8, _, 2>::new(&set, \"z\");",
    builds "drop(zone); drop(set);",
    fails E0505 "drop(set); drop(zone);");

twins!(placed_allocator_outlives_set,
    "let set = domain::Domains::<platform::Portable, 2>::new();
let placed = set.placed(domain::Placement::RoundRobin).unwrap();",
    builds "dbg!(placed); drop(set);",
    fails E0505 "drop(set); dbg!(placed);");

twins!(adding_memory_behind_the_sets_back,
    "let set = domain::Domains::<platform::Portable, 2>::new();
let memory = vec![0_u8; 4096].leak();",
    builds "set.add_memory(1, memory);",
    fails E0599 "set.domain(1).add_memory(memory);");

twins!(chunk_outlives_reset,
    "let mut syscall = context::Context::new(&HEAP, \"c\").unwrap();
let path = syscall.copy_str(\"/etc/motd\").unwrap();",
    builds "dbg!(path); syscall.reset();",
    fails E0502 "syscall.reset(); dbg!(path);");

twins!(kept_child_outlives_reset,
    "let mut process = context::Context::new(&HEAP, \"c\").unwrap();
let files = process.child(\"files\").unwrap().keep();",
    builds "dbg!(files); process.reset();",
    fails E0502 "process.reset(); dbg!(files);");

twins!(unused_child_outlives_reset,
    "let mut process = context::Context::new(&HEAP, \"c\").unwrap();
let files = process.child(\"files\").unwrap();",
    builds "drop(files); process.reset();",
    fails E0502 "process.reset();");

twins!(unused_child_outlives_parent,
    "let process = context::Context::new(&HEAP, \"c\").unwrap();
let files = process.child(\"files\").unwrap();",
    builds "drop(files); drop(process);",
    fails E0505 "drop(process);");

twins!(taking_a_child_twice,
    "let mut process = context::Context::new(&HEAP, \"c\").unwrap();
let first = process.take_child(\"files\");",
    builds "drop(first); process.take_child(\"files\");",
    fails E0499 "process.take_child(\"files\");");

twins!(sending_a_child,
    "let process = context::Context::new(&HEAP, \"c\").unwrap();
fn send(_: impl Send) {}",
    builds "send(process);",
    fails E0277 "send(process.child(\"thread\").unwrap());");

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
