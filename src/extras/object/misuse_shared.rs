//! Misuse of counted, deferred and per-CPU values that must not build, each beside a twin that does.

use crate::twins::twins;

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
    builds "let zone = ArcZone::new(&HEAP, \"z\"); let _ = ZoneArc::try_into_pin(zone.alloc(1).unwrap());",
    fails E0597 "let zone = ArcZone::new(&heap, \"z\"); let _ = ZoneArc::try_into_pin(zone.alloc(1).unwrap());");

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
