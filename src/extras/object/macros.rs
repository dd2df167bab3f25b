//! The methods that all zones of values have, and the traits that their pointers have.
//!
//! They are macros so that users call them without importing a trait, and in `const` contexts.

/// Makes and manages a zone of values, whose items are `$item`s with the life cycle of `$hooks`.
///
/// The type has its raw zone in the field `zone`, and `const fn over(zone)` wraps one. That zone stays
/// hidden: a secondary zone on a pool's keg could overwrite its objects.
macro_rules! zone_methods {
    ($item:ty, $hooks:expr) => {
        /// A zone called `name`, which takes no memory until it is first used.
        pub const fn new(heap: H, name: &'static str) -> Self {
            Self::with_config(heap, $crate::ZoneConfig::of::<T>(name))
        }

        /// A zone with flags, limits or a source. A size or an alignment that is too small for its
        /// items is raised.
        ///
        /// # Panics
        ///
        /// If `config` is bad, or `T` is aligned to more than 64 KiB. In a `static` that is a compile
        /// error. [`create`](Self::create) returns an error instead.
        pub const fn with_config(heap: H, config: $crate::ZoneConfig) -> Self {
            Self::over(Zone::with_hooks(heap, config.fitting::<$item>(), $hooks))
        }

        /// Makes a zone now; see [`Zone::create`].
        pub fn create(heap: H, config: $crate::ZoneConfig) -> Result<Self, $crate::ZoneError> {
            Zone::create(heap, config.fitting::<$item>(), $hooks).map(Self::over)
        }

        /// The zone's figures, which are exact while nobody is using it.
        pub fn stats(&self) -> $crate::ZoneStats {
            self.zone.stats()
        }

        /// Changes the maximum of items; see [`Zone::set_limit`].
        pub fn set_limit(&self, items: Option<usize>) -> Result<(), AllocError> {
            self.zone.set_limit(items)
        }

        /// Changes the maximum of items in buckets; see [`Zone::set_max_cached`].
        pub fn set_max_cached(&self, items: Option<usize>) -> Result<(), AllocError> {
            self.zone.set_max_cached(items)
        }

        /// Sets `items` aside for requests that may use the reserve; see [`Zone::reserve`].
        pub fn reserve(&self, items: usize) -> Result<(), AllocError> {
            self.zone.reserve(items)
        }

        /// Makes sure that `items` requests need no memory; see [`Zone::prealloc`].
        pub fn prealloc(&self, items: usize) -> Result<(), AllocError> {
            self.zone.prealloc(items)
        }
    };
}

/// `reclaim` and `destroy`, for such a zone that keeps no values of its own.
macro_rules! release_methods {
    () => {
        /// Reclaims this zone alone; see [`Zone::reclaim`].
        pub fn reclaim(&self, level: $crate::Reclaim) {
            self.zone.reclaim(level);
        }

        /// Gives all the zone's memory back, as dropping it does.
        ///
        /// # Errors
        ///
        /// If pointers were forgotten, leaked or left raw, it says how many, and returns the zone.
        /// Dropping such a zone leaks their items, which are never used again.
        pub fn destroy(self) -> Result<(), $crate::ZoneInUse<Self>> {
            self.zone.destroy().map_err(|in_use| in_use.map(Self::over))
        }
    };
}

/// Puts values behind a `$pointer`, for a zone with two methods: `take(flags, site)` allocates an
/// item, and `unsafe fn fill(item, init)` builds a value in one that `take` gave.
macro_rules! alloc_methods {
    ($pointer:ty) => {
        /// Moves `value` into the zone, or hands it back with the cause.
        #[inline]
        #[cfg_attr(feature = "debug", track_caller)]
        pub fn alloc(&self, value: T) -> Result<$pointer, Rejected<T>> {
            self.alloc_with_flags(value, AllocFlags::empty())
        }

        /// [`alloc`](Self::alloc), served as `flags` say.
        #[inline]
        #[cfg_attr(feature = "debug", track_caller)]
        pub fn alloc_with_flags(
            &self,
            value: T,
            flags: AllocFlags,
        ) -> Result<$pointer, Rejected<T>> {
            match self.take(flags, Site::here()) {
                // SAFETY: `take` has just given the item.
                Ok(item) => Ok(unsafe { self.fill(item, value) }),
                Err(error) => Err(Rejected { value, error }),
            }
        }

        /// Builds a value straight in its item, so that it is never on the stack; see
        /// [`init`](crate::init). If there is no item, `init` does not run. If `init` panics, the
        /// item is freed.
        #[inline]
        #[cfg_attr(feature = "debug", track_caller)]
        pub fn alloc_in_place(
            &self,
            init: impl Init<T>,
            flags: AllocFlags,
        ) -> Result<$pointer, AllocError> {
            let item = self.take(flags, Site::here())?;
            // SAFETY: `take` has just given the item.
            Ok(unsafe { self.fill(item, init) })
        }
    };
}

/// What an owning pointer has. Its field `value` must have the invariant that it points to a valid
/// `T` which only this pointer uses.
macro_rules! owning_pointer {
    ([$($generics:tt)*] $pointer:ty) => {
        impl<$($generics)*> $pointer {
            /// Gives up the value without dropping it. [`from_raw`](Self::from_raw) takes it back.
            #[must_use = "losing the pointer leaks the item"]
            pub fn into_raw(this: Self) -> *mut T {
                core::mem::ManuallyDrop::new(this).value.as_ptr()
            }
        }

        impl<$($generics)*> core::ops::Deref for $pointer {
            type Target = T;

            fn deref(&self) -> &T {
                // SAFETY: the value is valid, and only this pointer uses it. The result borrows that.
                unsafe { self.value.as_ref() }
            }
        }

        impl<$($generics)*> core::ops::DerefMut for $pointer {
            fn deref_mut(&mut self) -> &mut T {
                // SAFETY: as in `deref`, and the borrow is mutable.
                unsafe { self.value.as_mut() }
            }
        }

        // SAFETY: the pointer is the only user of its value, which is `Send`, and a zone takes such
        // values back from any CPU.
        unsafe impl<$($generics)*> Send for $pointer where T: Send {}

        // SAFETY: a shared pointer gives only a shared value.
        unsafe impl<$($generics)*> Sync for $pointer where T: Sync {}

        impl<$($generics)*> AsMut<T> for $pointer {
            fn as_mut(&mut self) -> &mut T {
                self
            }
        }

        impl<$($generics)*> core::borrow::BorrowMut<T> for $pointer {
            fn borrow_mut(&mut self) -> &mut T {
                self
            }
        }

        $crate::extras::object::macros::any_pointer!([$($generics)*] $pointer);
    };
}

/// The traits that a pointer gets from its `Deref`.
macro_rules! any_pointer {
    ([$($generics:tt)*] $pointer:ty) => {
        // Moving the pointer does not move the value.
        impl<$($generics)*> Unpin for $pointer {}

        impl<$($generics)*> AsRef<T> for $pointer {
            fn as_ref(&self) -> &T {
                self
            }
        }

        impl<$($generics)*> core::borrow::Borrow<T> for $pointer {
            fn borrow(&self) -> &T {
                self
            }
        }

        impl<$($generics)*> fmt::Debug for $pointer where T: fmt::Debug {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                T::fmt(self, f)
            }
        }

        impl<$($generics)*> fmt::Display for $pointer where T: fmt::Display {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                T::fmt(self, f)
            }
        }

        impl<$($generics)*> fmt::Pointer for $pointer {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Pointer::fmt(&core::ptr::from_ref::<T>(self), f)
            }
        }

        impl<$($generics)*> PartialEq for $pointer where T: PartialEq {
            fn eq(&self, other: &Self) -> bool {
                T::eq(self, other)
            }
        }

        impl<$($generics)*> Eq for $pointer where T: Eq {}

        impl<$($generics)*> PartialOrd for $pointer where T: PartialOrd {
            fn partial_cmp(&self, other: &Self) -> Option<core::cmp::Ordering> {
                T::partial_cmp(self, other)
            }
        }

        impl<$($generics)*> Ord for $pointer where T: Ord {
            fn cmp(&self, other: &Self) -> core::cmp::Ordering {
                T::cmp(self, other)
            }
        }

        impl<$($generics)*> core::hash::Hash for $pointer where T: core::hash::Hash {
            fn hash<S: core::hash::Hasher>(&self, state: &mut S) {
                T::hash(self, state);
            }
        }
    };
}

/// `Debug` for a zone of values, which shows its configuration.
macro_rules! debug_zone {
    ([$($generics:tt)*] $name:ident $($arguments:tt)*) => {
        impl<$($generics)*> fmt::Debug for $name $($arguments)* {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_tuple(stringify!($name)).field(&self.zone.config).finish()
            }
        }
    };
}

pub(super) use {
    alloc_methods, any_pointer, debug_zone, owning_pointer, release_methods, zone_methods,
};
