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

/// A way to write a `T` where it is to live. Every value is one for its own type.
///
/// # Safety
///
/// When [`init`](Self::init) returns, the place holds a valid `T`, which the caller owns.
pub unsafe trait Init<T> {
    /// Writes the value to `place`. If it panics, the place has no value.
    fn init(self, place: &mut MaybeUninit<T>);
}

// SAFETY: it writes itself.
unsafe impl<T> Init<T> for T {
    #[inline]
    fn init(self, place: &mut MaybeUninit<T>) {
        place.write(self);
    }
}

/// A closure that leaves a valid `T` in its argument.
struct FromFn<T, F>(F, Invariant<T>);

// SAFETY: by the promise made to `from_fn`.
unsafe impl<T, F: FnOnce(&mut MaybeUninit<T>)> Init<T> for FromFn<T, F> {
    #[inline]
    fn init(self, place: &mut MaybeUninit<T>) {
        self.0(place);
    }
}

/// The value that `write` leaves in its argument.
///
/// # Safety
///
/// If `write` returns, it has left a valid `T` there, which nothing else owns.
#[inline]
pub unsafe fn from_fn<T>(write: impl FnOnce(&mut MaybeUninit<T>)) -> impl Init<T> {
    FromFn(write, PhantomData)
}

/// A copy of `template`, which may be a `static`.
#[inline]
pub fn copy_of<T: Copy>(template: &T) -> impl Init<T> {
    // SAFETY: a copy of the bytes of a `Copy` value is a value, and a unique place is elsewhere.
    unsafe { from_fn(move |place| ptr::copy_nonoverlapping(template, place.as_mut_ptr(), 1)) }
}

/// An array with `element(index)` at each index. A panic drops the elements built so far.
#[inline]
pub fn array<T, I: Init<T>, const N: usize>(
    mut element: impl FnMut(usize) -> I,
) -> impl Init<[T; N]> {
    let write = move |place: &mut MaybeUninit<[T; N]>| {
        let first = place.as_mut_ptr().cast::<T>();
        let mut built = Built(ptr::slice_from_raw_parts_mut(first, 0));
        for index in 0..N {
            // SAFETY: the element is inside the place, and has no value yet.
            element(index).init(unsafe { &mut *first.add(index).cast() });
            built.0 = ptr::slice_from_raw_parts_mut(first, index + 1);
        }
        mem::forget(built);
    };
    // SAFETY: it writes every element.
    unsafe { from_fn(write) }
}

/// The owner of a finished part of a value, which drops it unless the whole gets finished.
struct Built<T: ?Sized>(*mut T);

impl<T: ?Sized> Drop for Built<T> {
    fn drop(&mut self) {
        // SAFETY: the part is valid, and the whole will never own it.
        unsafe { self.0.drop_in_place() };
    }
}

/// For [`in_place!`](crate::in_place): writes a field, and returns its owner.
///
/// # Safety
///
/// `field` is aligned, valid for writes, and used by nothing else while its owner lives.
#[doc(hidden)]
#[inline]
pub unsafe fn __field<T, I: Init<T>>(field: *mut T, init: I) -> impl Sized + use<T, I> {
    // SAFETY: by the caller's promise.
    init.init(unsafe { &mut *field.cast() });
    Built(field)
}

/// For [`in_place!`](crate::in_place): gives a closure its type, with the lifetimes of `T` inferred.
#[doc(hidden)]
#[inline]
pub fn __writer<T, F: FnOnce(&mut MaybeUninit<T>)>(write: F) -> F {
    write
}

/// For [`in_place!`](crate::in_place): has the compiler check a closure, which never runs.
#[doc(hidden)]
#[inline]
pub fn __check<T>(_: *mut T, _: impl FnOnce(&T) -> T) {}

/// For [`in_place!`](crate::in_place): [`mem::forget`], by a path that the caller cannot redirect.
#[doc(hidden)]
#[inline]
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
        // The caller's code stays outside the closure, where it could return early, and outside
        // the `unsafe` blocks.
        let ($($field,)+) = ($($crate::in_place!(@value $field $($init)?),)+);
        let write = $crate::init::__writer::<$type, _>(move |place| {
            let place = place.as_mut_ptr();
            // A literal must name each field once, and a reference to a field must be aligned.
            #[allow(unreachable_code, clippy::diverging_sub_expression)]
            $crate::init::__check(place, |value| {
                $(let _ = &value.$field;)+
                $type { $($field: ::core::unreachable!()),+ }
            });
            // Only a struct's literal may have a base, so the type is not an enum.
            #[allow(unreachable_code, clippy::diverging_sub_expression, clippy::needless_update)]
            $crate::init::__check(place, |_| {
                $type { $($field: ::core::unreachable!(),)+ ..::core::unreachable!() }
            });
            $crate::init::__forget(($(
                // SAFETY: the field is aligned, and is a part of the place that has no value yet.
                unsafe { $crate::init::__field(&raw mut (*place).$field, $field) },
            )+));
        });
        // SAFETY: it writes every field.
        unsafe { $crate::init::from_fn(write) }
    }};
}
