//! The consistency check.

use super::HeapOn;
use crate::debug;
use crate::extent::Source;
use crate::platform::Platform;
use crate::platform::inconsistency::Inconsistency;

impl<P: Platform, S: Source, const CPUS: usize> HeapOn<P, S, CPUS> {
    /// Checks that regions, free ranges, slabs, buckets and zones agree with each other, in any
    /// build. It allocates nothing, and follows a link only once the address map vouches for it.
    ///
    /// Call it while nobody is using the heap. It is sound at any time, but a request under way
    /// can look like an error. It holds locks for as long as it takes to walk the whole heap.
    ///
    /// ```
    /// let heap = umalloc::Heap::new();
    /// heap.add_memory(vec![0; 100 << 10].leak()).unwrap();
    /// assert_eq!(heap.check(), Ok(()));
    /// ```
    ///
    /// # Errors
    ///
    /// Says what is wrong, in which zone and where.
    pub fn check(&self) -> Result<(), Inconsistency> {
        let core = self.core();
        core.zones.check(core.large().get())?;
        if debug::ON {
            core.clerk().check()
        } else {
            Ok(())
        }
    }
}
