//! Building a value straight in its item, for objects too large for a kernel stack.
//!
//! An [`Init`] describes a value without holding it. [`in_place!`](crate::in_place) makes one for
//! a struct, [`array()`] for an array, and [`copy_of`] from a template; they nest.
//!
//! ```
//! use umalloc::{AllocFlags, Heap, StaticMemory, TypedZone, in_place, init};
//!
//! struct Task {
//!     name: String,
//!     stack: [u8; 256 << 10],
//! }
//!
//! static MEMORY: StaticMemory<{ 1 << 20 }> = StaticMemory::new();
//! static HEAP: Heap = Heap::with_memory(&MEMORY);
//! static TASKS: TypedZone<Task, &Heap> = TypedZone::new(&HEAP, "task");
//!
//! let idle = in_place!(Task { name: "idle".to_owned(), stack: init::array(|_| 0xcc) });
//! let task = TASKS.alloc_in_place(idle, AllocFlags::empty())?;
//! assert_eq!(task.stack[1000], 0xcc);
//! # Ok::<(), umalloc::AllocError>(())
//! ```

use core::marker::PhantomData;
use core::mem::{self, MaybeUninit};
use core::ptr;

use crate::platform::Invariant;

/// Writes a `T` directly to its final place. Every `T` is itself an `Init<T>`.
///
/// # Safety
///
/// When [`init`](Self::init) returns, the place holds a valid `T`, which the caller owns.
pub unsafe trait Init<T> {
    /// Writes the value to `place`. If it panics, the place has no value.
    fn init(self, place: &mut MaybeUninit<T>);
}

// SAFETY: `init` moves `self`, a valid `T`, into the place.
unsafe impl<T> Init<T> for T {
    #[inline]
    fn init(self, place: &mut MaybeUninit<T>) {
        place.write(self);
    }
}

/// A closure that leaves a valid `T` in its argument.
struct FromFn<T, F>(F, Invariant<T>);

// SAFETY: only `from_fn` makes a `FromFn`, and its caller promises that the closure leaves a valid
// `T` in the place.
unsafe impl<T, F: FnOnce(&mut MaybeUninit<T>)> Init<T> for FromFn<T, F> {
    #[inline]
    fn init(self, place: &mut MaybeUninit<T>) {
        self.0(place);
    }
}

/// An [`Init`] that calls `write` to fill the place.
///
/// # Safety
///
/// If `write` returns, it has left a valid `T` there, which nothing else owns.
pub unsafe fn from_fn<T>(write: impl FnOnce(&mut MaybeUninit<T>)) -> impl Init<T> {
    FromFn(write, PhantomData)
}

/// An [`Init`] that copies `template`, which may be a `static`.
pub fn copy_of<T: Copy>(template: &T) -> impl Init<T> {
    // SAFETY: `T` is `Copy`, so a copy of its bytes is a valid `T`. The place is borrowed mutably,
    // so it cannot overlap `template`.
    unsafe { from_fn(move |place| ptr::copy_nonoverlapping(template, place.as_mut_ptr(), 1)) }
}

/// An array with `element(index)` at each index. A panic drops the elements built so far.
pub fn array<T, I: Init<T>, const N: usize>(
    mut element: impl FnMut(usize) -> I,
) -> impl Init<[T; N]> {
    let write = move |place: &mut MaybeUninit<[T; N]>| {
        let first = place.as_mut_ptr().cast::<T>();
        let mut built = Built(ptr::slice_from_raw_parts_mut(first, 0));
        for index in 0..N {
            // SAFETY: `index` is below `N`, so the element lies inside the place, which is borrowed
            // mutably. It is viewed as a `MaybeUninit<T>`, which needs no value.
            element(index).init(unsafe { &mut *first.add(index).cast() });
            built.0 = ptr::slice_from_raw_parts_mut(first, index + 1);
        }
        mem::forget(built);
    };
    // SAFETY: `write` returns only after an `Init` has filled every element, and it forgets
    // `built`, their only other owner.
    unsafe { from_fn(write) }
}

/// Drops the finished part of a value if building the rest panics. It is forgotten on success.
///
/// # Invariants
///
/// The pointer leads to a valid `T` that nothing else will drop.
struct Built<T: ?Sized>(*mut T);

impl<T: ?Sized> Drop for Built<T> {
    fn drop(&mut self) {
        // SAFETY: by the type's invariant the part is valid, and nothing else drops it.
        unsafe { self.0.drop_in_place() };
    }
}

/// For [`in_place!`](crate::in_place): writes a field, and returns a guard that drops the field
/// unless it is forgotten.
///
/// # Safety
///
/// `field` is aligned, valid for writes, and used by nothing else while the guard lives.
#[doc(hidden)]
pub unsafe fn __field<T, I: Init<T>>(field: *mut T, init: I) -> impl Sized + use<T, I> {
    // SAFETY: the caller promises that `field` is aligned, writable and not otherwise in use. It is
    // viewed as a `MaybeUninit<T>`, which needs no value.
    init.init(unsafe { &mut *field.cast() });
    Built(field)
}

/// For [`in_place!`](crate::in_place): gives a closure its type, with the lifetimes of `T` inferred.
#[doc(hidden)]
pub fn __writer<T, F: FnOnce(&mut MaybeUninit<T>)>(write: F) -> F {
    write
}

/// For [`in_place!`](crate::in_place): has the compiler check a closure, which never runs.
#[doc(hidden)]
pub fn __check<T>(_: *mut T, _: impl FnOnce(&T) -> T) {}

/// For [`in_place!`](crate::in_place): [`mem::forget`], by a path that the caller cannot redirect.
#[doc(hidden)]
pub fn __forget<T>(owners: T) {
    mem::forget(owners);
}

/// An [`Init`] for a struct, written like its literal.
///
/// Each field is given a value or an `Init`. The expressions are evaluated at once, and the fields
/// are written later, in the order given; a panic then drops those already written. Packed structs
/// are refused. See [`init`](crate::init) for an example.
#[macro_export]
macro_rules! in_place {
    (@value $field:ident) => { $field };
    (@value $field:ident $init:expr) => { $init };
    ($type:path { $($field:ident $(: $init:expr)?),+ $(,)? }) => {{
        // The caller's expressions are evaluated here. Inside the closure they could return early
        // and leave fields unwritten, and inside an `unsafe` block they could do anything.
        let ($($field,)+) = ($($crate::in_place!(@value $field $($init)?),)+);
        let write = $crate::init::__writer::<$type, _>(move |place| {
            let place = place.as_mut_ptr();
            // This compiles only if each field is named exactly once, as in any literal, and is
            // aligned, as a reference to it must be.
            #[allow(unreachable_code, clippy::diverging_sub_expression)]
            $crate::init::__check(place, |value| {
                $(let _ = &value.$field;)+
                $type { $($field: ::core::unreachable!()),+ }
            });
            // Only a struct's literal may end in `..base`, so this refuses an enum's variant.
            #[allow(unreachable_code, clippy::diverging_sub_expression, clippy::needless_update)]
            $crate::init::__check(place, |_| {
                $type { $($field: ::core::unreachable!(),)+ ..::core::unreachable!() }
            });
            $crate::init::__forget(($(
                // SAFETY: the checks above show that the field is aligned and is named only once.
                // It is a part of the place, which is borrowed mutably.
                unsafe { $crate::init::__field(&raw mut (*place).$field, $field) },
            )+));
        });
        // SAFETY: the checks in `write` show that the type is a struct and that all its fields are
        // named. It returns only after writing each one and forgetting the guards.
        unsafe { $crate::init::from_fn(write) }
    }};
}
