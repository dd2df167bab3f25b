//! The heap's slow path: blocks by route, and a block's route from its address.

use core::alloc::Layout;
use core::ptr::NonNull;

use super::route::Route;
use crate::extent::{Owner, Release};
use crate::platform::{Fault, FaultKind, Platform, asan};
use crate::size_class::{self, SizeClass};
use crate::zone::{AllocFlags, HeapView};

/// The value of `result`; a fault is fatal. No lock is held.
#[inline]
fn or_fatal<P: Platform, T>(result: Result<T, Fault>) -> T {
    result.unwrap_or_else(|fault| P::fatal(&fault))
}

impl<P: Platform> HeapView<'_, P> {
    /// Allocates a block of `layout`.
    pub(super) fn alloc(&self, layout: Layout, zeroed: bool) -> Option<NonNull<u8>> {
        size_class::check_cpu::<P>();
        let carved = |size, align: usize, large| {
            self.alloc_block(
                Layout::from_size_align(size, align.max(layout.align())).ok()?,
                large,
            )
        };
        let item = match Route::of(layout) {
            Route::Cached(class) => {
                let item = self.class(class).alloc(AllocFlags::empty()).ok()?;
                asan::unpoison(item.addr().get(), class.size());
                item
            }
            Route::Aligned(class) => {
                let block = carved(class.size(), class.align(), false);
                let zone = self.class(class);
                if block.is_some() {
                    zone.adopt()
                } else {
                    zone.count_failure()
                }
                block?.start
            }
            Route::Large(size) => {
                let block = carved(size, 1, true)?;
                if zeroed {
                    // SAFETY: the block is fresh, and has this size.
                    unsafe { block.zero(size) };
                }
                return Some(block.start);
            }
        };
        if zeroed {
            // SAFETY: the item is ours, and has this size.
            unsafe { item.write_bytes(0, layout.size()) };
        }
        Some(item)
    }

    /// Frees `block`.
    ///
    /// # Safety
    ///
    /// It is a live block of this heap with this route's size, and is not used again.
    pub(super) unsafe fn free(&self, block: NonNull<u8>, route: Route) {
        // SAFETY: by the caller's promise.
        unsafe {
            match route {
                Route::Cached(class) => self.class(class).free(block),
                Route::Aligned(class) => self.class(class).free_uncached(block),
                Route::Large(size) => {
                    let mut ranges = self.shared.extents.lock::<P>();
                    let freed = ranges
                        .free(block.addr().get(), size)
                        .map(|()| ranges.large -= size);
                    drop(ranges);
                    or_fatal::<P, _>(freed);
                    if size >= self.memory().policy().huge {
                        self.memory().shrink(Release::ALL);
                    }
                }
            }
        }
    }

    /// Resizes `block` in place, if it is in no slab, is aligned for its new class, and has room.
    ///
    /// # Safety
    ///
    /// It is a live block of this heap with the `old` route's size. If it is resized, what was cut
    /// off is not used again.
    pub(super) unsafe fn resize(
        &self,
        block: NonNull<u8>,
        old: Route,
        new: Route,
    ) -> Option<NonNull<u8>> {
        let (extents, address) = (&self.shared.extents, block.addr().get());
        if old.size() == new.size() {
            return Some(block);
        }
        let aligned = new
            .class()
            .is_none_or(|class| address.is_multiple_of(class.align()));
        // SAFETY: the block is live.
        let hopeful =
            unsafe { extents.may_resize::<P>(address, old.size(), new.size() > old.size()) };
        if !(aligned && hopeful) {
            return None;
        }
        let mut ranges = extents.lock::<P>();
        // SAFETY: by the caller's promise.
        let resized = unsafe { ranges.resize(address, old.size(), new.size()) };
        if let Ok(Some(_)) = resized {
            let large = |route: Route| route.class().map_or(route.size(), |_| 0);
            ranges.large = ranges.large - large(old) + large(new);
        }
        drop(ranges);
        let resized = or_fatal::<P, _>(resized)?;
        old.class().inspect(|&class| self.class(class).disown());
        new.class().inspect(|&class| self.class(class).adopt());
        Some(resized)
    }

    /// The route of `block`, from the address map.
    ///
    /// # Safety
    ///
    /// It is a live block of this heap.
    #[inline]
    pub(super) unsafe fn route_of(&self, block: NonNull<u8>) -> Route {
        let address = block.addr().get();
        // SAFETY: a live block keeps its chunk from being free.
        let class = match or_fatal::<P, _>(unsafe { self.shared.extents.owner::<P>(address) }) {
            Owner::Slab { tag, .. } => SizeClass::at(tag.into()),
            Owner::Block(size) => match SizeClass::of(size) {
                Some(class) => Some(class).filter(|class| class.size() == size),
                None => return Route::Large(size),
            },
        };
        Route::Cached(or_fatal::<P, _>(
            class.ok_or(Fault::new(FaultKind::WrongZone, address)),
        ))
    }
}
