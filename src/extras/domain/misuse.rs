//! Misuse of domains that must not build, each beside a twin that does.

use crate::twins::twins;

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
