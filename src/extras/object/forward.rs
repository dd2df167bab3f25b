//! Macros for what the typed zones forward to their raw zone, and their pointers to their value.

/// The methods that manage a typed zone, whose raw zone is its field `zone`.
///
/// The raw zone itself stays hidden: a secondary zone on a pool's keg could overwrite its objects.
macro_rules! forward_management {
    () => {
        /// The zone's figures, which are exact while nobody is using it.
        pub fn stats(&self) -> $crate::ZoneStats {
            self.zone.stats()
        }

        /// Reclaims this zone alone; see [`Zone::reclaim`].
        pub fn reclaim(&self, level: $crate::Reclaim) {
            self.zone.reclaim(level);
        }

        /// Changes the maximum of items; `None` is no limit.
        ///
        /// # Errors
        ///
        /// As for [`Zone::set_limit`].
        pub fn set_limit(&self, items: Option<usize>) -> Result<(), AllocError> {
            self.zone.set_limit(items)
        }

        /// Changes the maximum of items in buckets, and empties them; `None` is no limit.
        ///
        /// # Errors
        ///
        /// As for [`Zone::set_max_cached`].
        pub fn set_max_cached(&self, items: Option<usize>) -> Result<(), AllocError> {
            self.zone.set_max_cached(items)
        }

        /// Sets `items` aside, now, for requests with [`USE_RESERVE`](AllocFlags::USE_RESERVE).
        ///
        /// # Errors
        ///
        /// As for [`Zone::reserve`].
        pub fn reserve(&self, items: usize) -> Result<(), AllocError> {
            self.zone.reserve(items)
        }

        /// Makes sure that `items` requests need no memory, until the next reclaim.
        ///
        /// # Errors
        ///
        /// As for [`Zone::prealloc`].
        pub fn prealloc(&self, items: usize) -> Result<(), AllocError> {
            self.zone.prealloc(items)
        }

        /// Destroys the zone and gives all its memory back, as dropping it does.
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

/// The traits of an owning pointer, whose `T` has the bounds given. Its field `value` must have the
/// invariant that it points to a valid `T` which only this pointer uses.
macro_rules! forward_to_value {
    ($pointer:ident, $($bound:tt)+) => {
        impl<T: $($bound)+, H: HeapRef> core::ops::Deref for $pointer<'_, T, H> {
            type Target = T;

            #[inline]
            fn deref(&self) -> &T {
                // SAFETY: by the invariant of `value` it is valid and only this pointer uses it.
                // The result borrows the pointer.
                unsafe { self.value.as_ref() }
            }
        }

        impl<T: $($bound)+, H: HeapRef> core::ops::DerefMut for $pointer<'_, T, H> {
            #[inline]
            fn deref_mut(&mut self) -> &mut T {
                // SAFETY: by the invariant of `value` it is valid and only this pointer uses it.
                // The result borrows the pointer mutably.
                unsafe { self.value.as_mut() }
            }
        }

        // SAFETY: the pointer is the only user of its value, which is `Send`, and a zone takes
        // frees from any CPU.
        unsafe impl<T: $($bound)+ + Send, H: HeapRef> Send for $pointer<'_, T, H> {}

        // SAFETY: a shared pointer gives only a shared value, and its zone is `Sync`.
        unsafe impl<T: $($bound)+ + Sync, H: HeapRef> Sync for $pointer<'_, T, H> {}

        // Moving the pointer does not move the value.
        impl<T: $($bound)+, H: HeapRef> Unpin for $pointer<'_, T, H> {}

        impl<T: $($bound)+, H: HeapRef> AsMut<T> for $pointer<'_, T, H> {
            fn as_mut(&mut self) -> &mut T {
                self
            }
        }

        impl<T: $($bound)+, H: HeapRef> core::borrow::BorrowMut<T> for $pointer<'_, T, H> {
            fn borrow_mut(&mut self) -> &mut T {
                self
            }
        }

        $crate::extras::object::forward::forward_to_shared!($pointer, $($bound)+);
    };
}

/// The traits that a pointer gets from its `Deref`, for a `T` with the bounds given.
macro_rules! forward_to_shared {
    ($pointer:ident, $($bound:tt)+) => {
        impl<T: $($bound)+, H: HeapRef> AsRef<T> for $pointer<'_, T, H> {
            fn as_ref(&self) -> &T {
                self
            }
        }

        impl<T: $($bound)+, H: HeapRef> core::borrow::Borrow<T> for $pointer<'_, T, H> {
            fn borrow(&self) -> &T {
                self
            }
        }

        impl<T: $($bound)+ + fmt::Debug, H: HeapRef> fmt::Debug for $pointer<'_, T, H> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                T::fmt(self, f)
            }
        }

        impl<T: $($bound)+ + fmt::Display, H: HeapRef> fmt::Display for $pointer<'_, T, H> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                T::fmt(self, f)
            }
        }

        impl<T: $($bound)+, H: HeapRef> fmt::Pointer for $pointer<'_, T, H> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Pointer::fmt(&core::ptr::from_ref::<T>(self), f)
            }
        }

        impl<T: $($bound)+ + PartialEq, H: HeapRef> PartialEq for $pointer<'_, T, H> {
            fn eq(&self, other: &Self) -> bool {
                T::eq(self, other)
            }
        }

        impl<T: $($bound)+ + Eq, H: HeapRef> Eq for $pointer<'_, T, H> {}

        impl<T: $($bound)+ + PartialOrd, H: HeapRef> PartialOrd for $pointer<'_, T, H> {
            fn partial_cmp(&self, other: &Self) -> Option<core::cmp::Ordering> {
                T::partial_cmp(self, other)
            }
        }

        impl<T: $($bound)+ + Ord, H: HeapRef> Ord for $pointer<'_, T, H> {
            fn cmp(&self, other: &Self) -> core::cmp::Ordering {
                T::cmp(self, other)
            }
        }

        impl<T: $($bound)+ + core::hash::Hash, H: HeapRef> core::hash::Hash for $pointer<'_, T, H> {
            fn hash<S: core::hash::Hasher>(&self, state: &mut S) {
                T::hash(self, state);
            }
        }
    };
}

pub(super) use {forward_management, forward_to_shared, forward_to_value};
