//! Counted pointers into a zone. No operation waits for another, so all may run in interrupt handlers.
//!
//! An increment by someone who already holds a pointer is relaxed, because it publishes nothing. Every
//! decrement releases, and the last one also acquires. So every use of the value happens before its
//! drop, and every use of the item before its free.

use core::fmt;
use core::marker::PhantomData;
use core::mem::{self, ManuallyDrop};
use core::ops::Deref;
use core::pin::Pin;
use core::ptr::{self, NonNull};

use super::init::Init;
use super::macros::{alloc_methods, any_pointer, debug_zone, release_methods, zone_methods};
use super::raw::{Zone, uma_zfree};
use super::typed::Rejected;
use crate::core::debug::Site;
use crate::core::{AllocError, AllocFlags, HeapRef, NoHooks};
use crate::platform::sync::{AtomicUsize, Ordering};
use crate::platform::{Fault, FaultKind, Platform, rmw};

/// A CPU that finds a count above this goes to the fatal hook. The upper half of the range keeps the
/// count from wrapping if many CPUs add to it at once.
const MOST: usize = isize::MAX as usize;

/// A flag in the weak count: [`Header::is_unique`] is reading the strong count.
const CHECKING: usize = 1;
/// A flag in the weak count: a strong pointer was downgraded while [`CHECKING`] was set.
const DOWNGRADED: usize = 2;
/// What one pointer adds to the weak count, whose two low bits are the flags.
const WEAK: usize = 4;

/// The address in a weak pointer to nothing. It is odd, so no item or value has it: an item is
/// aligned to a word, and its value starts a whole number of words into it.
const NOWHERE: usize = usize::MAX;

/// An item of an [`ArcZone`]. No reference to a whole one is made, as its value may be gone.
#[repr(C)]
struct Item<T: ?Sized, H: HeapRef> {
    header: Header<H>,
    /// Valid while the strong count is above zero.
    value: T,
}

/// The start of an [`Item`]. None of its methods gives up a count, since another CPU could then free
/// it while `&self` must still be valid.
struct Header<H: HeapRef> {
    strong: AtomicUsize,
    /// [`WEAK`] for each weak pointer, one more that all the strong pointers share, and the flags.
    weak: AtomicUsize,
    /// Every pointer to the item borrows this zone.
    zone: NonNull<Zone<H>>,
}

impl<H: HeapRef> Header<H> {
    /// Goes to the fatal hook if a count was found too high.
    fn check(&self, count: usize) {
        if count > MOST {
            self.overflow();
        }
    }

    #[cold]
    fn overflow(&self) -> ! {
        // SAFETY: the pointer that led here borrows the zone.
        let zone = unsafe { self.zone.as_ref() };
        let fault = Fault::new(FaultKind::CountOverflow, ptr::from_ref(self).addr());
        H::Platform::fatal(&fault.in_zone(zone.config.name))
    }

    /// Whether the caller's strong pointer, which it has borrowed mutably, is the only pointer of
    /// either kind.
    ///
    /// The two counts cannot be read in one step. Between the two reads, another holder could
    /// downgrade its strong pointer and drop it, and so be missed by both. So [`CHECKING`] is set
    /// meanwhile, and a downgrade that finds it sets [`DOWNGRADED`].
    fn is_unique(&self) -> bool {
        let weak = &self.weak;
        // Acquire: whatever a weak pointer did before it was dropped, such as an upgrade, is seen.
        if rmw::exchange::<H::Platform>(weak, WEAK, WEAK | CHECKING, Ordering::Acquire).is_err() {
            return false;
        }
        // Acquire: whatever another strong pointer did before it was dropped, such as a downgrade,
        // is seen.
        let is_alone = self.strong.load(Ordering::Acquire) == 1;
        let cleared = |count| Some(count & !(CHECKING | DOWNGRADED));
        // Relaxed: if the load above saw another holder's drop, it also acquired that holder's
        // downgrade. This update therefore comes after the downgrade, and sees its flag.
        let count = rmw::update::<H::Platform>(weak, Ordering::Relaxed, cleared);
        is_alone && count == Ok(WEAK | CHECKING)
    }
}

/// The item whose value is at `value`.
///
/// # Safety
///
/// `value` was derived from a pointer to a whole [`Item`], and its type has the alignment `align`.
unsafe fn item_of<T: ?Sized, H: HeapRef>(value: *const T, align: usize) -> NonNull<Item<T, H>> {
    // This is where `repr(C)` puts the second field.
    let offset = size_of::<Header<H>>().next_multiple_of(align);
    // SAFETY: `value` has its item's provenance, and that item starts `offset` bytes earlier.
    unsafe { NonNull::new_unchecked(value.byte_sub(offset) as *mut Item<T, H>) }
}

/// A named cache of memory for shared values of `T`, in the heap `H`, handed out as [`ZoneArc`]s.
///
/// An item is three words and then the value. A size or alignment in the configuration is the
/// whole item's. The zone holds no values, so it is `Send` and `Sync` whatever `T` is.
pub struct ArcZone<T, H: HeapRef> {
    /// Invariant: its items fit an `Item<T, H>`, and keep no state while they are free.
    zone: Zone<H>,
    values: PhantomData<fn() -> T>,
}

impl<T, H: HeapRef> ArcZone<T, H> {
    zone_methods!(Item<T, H>, NoHooks);
    release_methods!();
    alloc_methods!(ZoneArc<'_, T, H>);

    /// Moves `value` into the zone, and pins it. The heap must live for ever, as for
    /// [`ZoneBox::into_pin`](crate::ZoneBox::into_pin).
    #[cfg_attr(feature = "debug", track_caller)]
    pub fn pin(&self, value: T) -> Result<Pin<ZoneArc<'_, T, H>>, Rejected<T>>
    where
        H: 'static,
    {
        // SAFETY: the new pointer is the only one, so every later one is a clone of the pinned one.
        // The item is freed only after the value's drop, and the heap is `'static`.
        (self.alloc(value)).map(|arc| unsafe { Pin::new_unchecked(arc) })
    }

    /// Builds a value that has weak pointers to itself. `make` runs only if there is an item, and
    /// returns the value or an [`Init`]. The pointer that it is given upgrades once that is built.
    #[cfg_attr(feature = "debug", track_caller)]
    pub fn alloc_cyclic<'z, I: Init<T>>(
        &'z self,
        make: impl FnOnce(&ZoneWeak<'z, T, H>) -> I,
        flags: AllocFlags,
    ) -> Result<ZoneArc<'z, T, H>, AllocError> {
        let item = self.take(flags, Site::here())?;
        // SAFETY: `take` has just given the item.
        Ok(unsafe { self.fill_cyclic(item, make) })
    }

    const fn over(zone: Zone<H>) -> Self {
        Self {
            zone,
            values: PhantomData,
        }
    }

    #[inline]
    fn take(&self, flags: AllocFlags, site: Site) -> Result<NonNull<u8>, AllocError> {
        self.zone.alloc_from(flags, site)
    }

    /// # Safety
    ///
    /// `item` is from [`take`](Self::take) on this zone, and the caller gives it up.
    #[inline]
    unsafe fn fill(&self, item: NonNull<u8>, init: impl Init<T>) -> ZoneArc<'_, T, H> {
        // SAFETY: the caller gives up an item of this zone.
        unsafe { self.fill_cyclic(item, |_| init) }
    }

    /// # Safety
    ///
    /// As for [`fill`](Self::fill).
    #[inline]
    unsafe fn fill_cyclic<'z, I: Init<T>>(
        &'z self,
        item: NonNull<u8>,
        make: impl FnOnce(&ZoneWeak<'z, T, H>) -> I,
    ) -> ZoneArc<'z, T, H> {
        let (header, item) = (item.cast::<Header<H>>(), item.cast::<Item<T, H>>());
        // SAFETY: the item is ours, and fits an `Item` by the invariant of `zone`. `weak` owns the one
        // count that it starts with, so a panic frees it once no clone of `weak` is left. None of those
        // can upgrade, and so reach the value, until the strong count is set. By then `weak` is
        // forgotten, and its count is the one that the strong pointers share.
        unsafe {
            header.write(Header {
                strong: AtomicUsize::new(0),
                weak: AtomicUsize::new(WEAK),
                zone: NonNull::from(&self.zone),
            });
            let weak = ZoneWeak::over(item);
            make(&weak).init(&mut *(&raw mut (*item.as_ptr()).value).cast());
            mem::forget(weak);
            // Release: pairs with `upgrade`. Nothing else changes a strong count of zero.
            header.as_ref().strong.store(1, Ordering::Release);
            ZoneArc::over(item)
        }
    }
}

debug_zone!([T, H: HeapRef] ArcZone<T, H>);

/// A shared value in an [`ArcZone`]. Dropping the last one, on any CPU, drops the value. The item is
/// freed once no [`ZoneWeak`] is left either.
///
/// It is one word, and works like `Arc`. [`unsize!`](crate::unsize) turns it into a pointer to a
/// `dyn Trait` or a slice. Interrupt handlers may use it wherever they may use the heap.
pub struct ZoneArc<'z, T: ?Sized, H: HeapRef> {
    /// Invariant: an item of an `ArcZone<_, H>` that is borrowed for `'z`. This pointer owns one
    /// strong count on it, so the value is valid.
    item: NonNull<Item<T, H>>,
    owns: PhantomData<(&'z Zone<H>, T)>,
}

// SAFETY: the thread that gets the pointer shares the value with other holders, which needs
// `T: Sync`, and may drop it, which needs `T: Send`. A zone takes frees from any CPU.
unsafe impl<T: ?Sized + Send + Sync, H: HeapRef> Send for ZoneArc<'_, T, H> {}
// SAFETY: a thread with a reference can clone the pointer, so this needs the bounds of `Send`.
unsafe impl<T: ?Sized + Send + Sync, H: HeapRef> Sync for ZoneArc<'_, T, H> {}

impl<'z, T: ?Sized, H: HeapRef> ZoneArc<'z, T, H> {
    /// # Safety
    ///
    /// The caller gives up a strong count on `item`, whose zone is borrowed for `'z`.
    unsafe fn over(item: NonNull<Item<T, H>>) -> Self {
        Self {
            item,
            owns: PhantomData,
        }
    }

    fn header(&self) -> &Header<H> {
        // SAFETY: this pointer's count keeps the item allocated, and the result borrows it.
        unsafe { self.item.cast().as_ref() }
    }

    /// A weak pointer, which keeps the item allocated but does not keep the value alive.
    #[must_use]
    pub fn downgrade(this: &Self) -> ZoneWeak<'z, T, H> {
        let added = |count: usize| {
            this.header().check(count);
            let flag = if count & CHECKING != 0 { DOWNGRADED } else { 0 };
            Some((count + WEAK) | flag)
        };
        _ = rmw::update::<H::Platform>(&this.header().weak, Ordering::Relaxed, added);
        // SAFETY: the weak count was just added, and the zone is borrowed for the same `'z`.
        unsafe { ZoneWeak::over(this.item) }
    }

    /// The value, if no other pointer, strong or weak, leads to it.
    pub fn get_mut(this: &mut Self) -> Option<&mut T> {
        let is_unique = this.header().is_unique();
        // SAFETY: there is no other pointer, and none can be made while this one is borrowed mutably.
        is_unique.then(|| unsafe { &mut *Self::as_ptr(this).cast_mut() })
    }

    /// How many strong pointers there are just now.
    pub fn strong_count(this: &Self) -> usize {
        // Relaxed: the figure guards nothing.
        this.header().strong.load(Ordering::Relaxed)
    }

    /// How many weak pointers there are just now.
    pub fn weak_count(this: &Self) -> usize {
        // Relaxed: the figure guards nothing.
        this.header().weak.load(Ordering::Relaxed) / WEAK - 1
    }

    /// Whether both point to one item.
    pub fn ptr_eq(this: &Self, other: &Self) -> bool {
        ptr::addr_eq(this.item.as_ptr(), other.item.as_ptr())
    }

    /// The value's address.
    pub fn as_ptr(this: &Self) -> *const T {
        // SAFETY: the item is allocated. No reference is made, so the result keeps the whole item's
        // provenance, which `from_raw` needs to reach the header.
        unsafe { &raw const (*this.item.as_ptr()).value }
    }

    /// Gives up the pointer, but keeps its count. [`ZoneArc::from_raw`] takes it back.
    #[must_use = "losing the pointer leaks the item"]
    pub fn into_raw(this: Self) -> *const T {
        Self::as_ptr(&ManuallyDrop::new(this))
    }

    /// Takes back what [`ZoneArc::into_raw`] gave up.
    ///
    /// # Safety
    ///
    /// `value` came from `into_raw` on a pointer with this `H`, has been changed by nothing but
    /// coercions, and is taken back only once. Its zone has not moved, and is neither moved nor
    /// dropped during `'z`.
    pub unsafe fn from_raw(value: *const T) -> Self {
        // SAFETY: `value` is from `into_raw`, so it points into an item and carries a strong count,
        // which keeps the value valid. The caller promises that the zone stays in place.
        unsafe { Self::over(item_of(value, align_of_val(&*value))) }
    }

    /// For [`unsize!`](crate::unsize): the same pointer, with its type changed by `coerce`.
    ///
    /// # Safety
    ///
    /// `coerce` returns its argument, by an implicit coercion.
    #[doc(hidden)]
    pub unsafe fn __unsize<U: ?Sized>(
        (this, coerce): (Self, impl FnOnce(*const T) -> *const U),
    ) -> ZoneArc<'z, U, H> {
        // SAFETY: `coerce` only coerces the result of `into_raw`, which is taken back once, here. The
        // zone stays borrowed for the same `'z`.
        unsafe { ZoneArc::from_raw(coerce(Self::into_raw(this))) }
    }

    /// For [`unsize!`](crate::unsize): gives a closure its type, outside any `unsafe` block.
    #[doc(hidden)]
    pub fn __pair<U: ?Sized, F: FnOnce(*const T) -> *const U>(this: Self, coerce: F) -> (Self, F) {
        (this, coerce)
    }

    /// Has `end` drop or move the value. Then, even if that panics, it gives up the weak count that the
    /// strong pointers shared. It is out of line, so that each drop of a pointer is only a decrement.
    ///
    /// # Safety
    ///
    /// The caller has given up the last strong count of `item`.
    #[inline(never)]
    unsafe fn end_value<R>(item: NonNull<Item<T, H>>, end: impl FnOnce(*mut T) -> R) -> R {
        // SAFETY: whoever gave up the last strong count owns the value and the shared weak count.
        unsafe {
            let _shared = ZoneWeak::<T, H>::over(item);
            end(&raw mut (*item.as_ptr()).value)
        }
    }
}

impl<T, H: HeapRef> ZoneArc<'_, T, H> {
    /// Moves the value out if this is the only strong pointer, and otherwise hands the pointer back.
    pub fn try_unwrap(this: Self) -> Result<T, Self> {
        // Acquire: as for the last decrement.
        if rmw::exchange::<H::Platform>(&this.header().strong, 1, 0, Ordering::Acquire).is_err() {
            return Err(this);
        }
        // SAFETY: that was the last strong count, so the value is ours. `this` is never dropped.
        Ok(unsafe { Self::end_value(ManuallyDrop::new(this).item, |value| value.read()) })
    }

    /// Drops the pointer, and returns the value if it was the last strong one. If every holder
    /// calls this, exactly one gets the value.
    pub fn into_inner(this: Self) -> Option<T> {
        let this = ManuallyDrop::new(this);
        let is_last = rmw::count_down::<H::Platform>(&this.header().strong, 1);
        // SAFETY: that was the last strong count, so the value is ours. `this` is never dropped.
        is_last.then(|| unsafe { Self::end_value(this.item, |value| value.read()) })
    }
}

impl<T: ?Sized, H: HeapRef> Clone for ZoneArc<'_, T, H> {
    fn clone(&self) -> Self {
        let header = self.header();
        header.check(rmw::fetch_add::<H::Platform>(
            &header.strong,
            1,
            Ordering::Relaxed,
        ));
        // SAFETY: the strong count was just added, and the zone is borrowed for the same `'z`.
        unsafe { Self::over(self.item) }
    }
}

impl<T: ?Sized, H: HeapRef> Drop for ZoneArc<'_, T, H> {
    #[inline]
    fn drop(&mut self) {
        if rmw::count_down::<H::Platform>(&self.header().strong, 1) {
            // SAFETY: that was the last strong count, so the value is ours.
            unsafe { Self::end_value(self.item, |value| value.drop_in_place()) }
        }
    }
}

impl<T: ?Sized, H: HeapRef> Deref for ZoneArc<'_, T, H> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the strong count keeps the value valid. Only `get_mut` lends it mutably, and only
        // through the sole pointer, which cannot then be borrowed here.
        unsafe { &*Self::as_ptr(self) }
    }
}

any_pointer!([T: ?Sized, H: HeapRef] ZoneArc<'_, T, H>);

/// Turns a [`ZoneArc`] into one of a `dyn Trait`, or one of an array into one of a slice, as `Arc`
/// does by itself: `unsize!(arc => dyn Display)`.
#[macro_export]
macro_rules! unsize {
    ($arc:expr => $target:ty) => {{
        let pair = $crate::ZoneArc::__pair::<$target, _>($arc, |pointer| pointer);
        // SAFETY: the closure on the line above returns its argument, by an implicit coercion.
        unsafe { $crate::ZoneArc::__unsize(pair) }
    }};
}

/// A pointer that keeps an item of an [`ArcZone`] in use, but not its value alive. It works like
/// `Weak`.
pub struct ZoneWeak<'z, T: ?Sized, H: HeapRef> {
    /// Invariant: [`NOWHERE`], or an item of an `ArcZone<_, H>` that is borrowed for `'z`, on which
    /// this pointer owns one weak count.
    item: NonNull<Item<T, H>>,
    zone: PhantomData<&'z Zone<H>>,
}

// SAFETY: the value can be reached only by upgrading to a `ZoneArc`, which is `Send` under the same
// bounds. A zone takes frees from any CPU.
unsafe impl<T: ?Sized + Send + Sync, H: HeapRef> Send for ZoneWeak<'_, T, H> {}
// SAFETY: a thread with a reference can only clone or upgrade the pointer, and both results are
// `Send` under these bounds.
unsafe impl<T: ?Sized + Send + Sync, H: HeapRef> Sync for ZoneWeak<'_, T, H> {}

impl<'z, T: ?Sized, H: HeapRef> ZoneWeak<'z, T, H> {
    /// # Safety
    ///
    /// `item` is [`NOWHERE`], or the caller gives up a weak count on it and its zone is borrowed for `'z`.
    const unsafe fn over(item: NonNull<Item<T, H>>) -> Self {
        Self {
            item,
            zone: PhantomData,
        }
    }

    fn header(&self) -> Option<&Header<H>> {
        // SAFETY: if there is an item, this pointer's count keeps it allocated. The result borrows it.
        (self.item.addr().get() != NOWHERE).then(|| unsafe { self.item.cast().as_ref() })
    }

    /// A strong pointer, unless the value has been dropped or is still being built.
    pub fn upgrade(&self) -> Option<ZoneArc<'z, T, H>> {
        let header = self.header()?;
        let added = |count| {
            header.check(count);
            (count > 0).then_some(count + 1)
        };
        // Acquire: pairs with the store of the first strong count, which follows the value.
        rmw::update::<H::Platform>(&header.strong, Ordering::Acquire, added).ok()?;
        // SAFETY: the strong count was just added, and the zone is borrowed for the same `'z`.
        Some(unsafe { ZoneArc::over(self.item) })
    }

    /// How many strong pointers there are just now.
    pub fn strong_count(&self) -> usize {
        // Relaxed: the figure guards nothing.
        (self.header()).map_or(0, |header| header.strong.load(Ordering::Relaxed))
    }

    /// Whether both point to one item, or both to none.
    pub fn ptr_eq(&self, other: &Self) -> bool {
        ptr::addr_eq(self.item.as_ptr(), other.item.as_ptr())
    }
}

impl<T, H: HeapRef> ZoneWeak<'_, T, H> {
    /// A pointer to nothing, which never upgrades.
    #[must_use]
    pub const fn new() -> Self {
        let nowhere = ptr::without_provenance_mut(NOWHERE);
        // SAFETY: the address is `NOWHERE`, which is not null.
        unsafe { Self::over(NonNull::new_unchecked(nowhere)) }
    }

    /// The address at which the value is or was. For a pointer to nothing it is one that no value has.
    pub fn as_ptr(&self) -> *const T {
        match self.header() {
            // SAFETY: the item is allocated. The value may be gone, but only its address is taken.
            Some(_) => unsafe { &raw const (*self.item.as_ptr()).value },
            None => self.item.as_ptr().cast(),
        }
    }

    /// Gives up the pointer, but keeps its count. [`ZoneWeak::from_raw`] takes it back.
    #[must_use = "losing the pointer leaks the item"]
    pub fn into_raw(self) -> *const T {
        ManuallyDrop::new(self).as_ptr()
    }

    /// Takes back what [`ZoneWeak::into_raw`] gave up.
    ///
    /// # Safety
    ///
    /// `value` came from `into_raw` on a pointer with this `T` and `H`, and is taken back only
    /// once. Its zone has not moved, and is neither moved nor dropped during `'z`.
    pub unsafe fn from_raw(value: *const T) -> Self {
        if value.addr() == NOWHERE {
            return Self::new();
        }
        // SAFETY: `value` is from `into_raw`, so it points into an item and carries a weak count. The
        // caller promises that the zone stays in place.
        unsafe { Self::over(item_of(value, align_of::<T>())) }
    }
}

impl<T, H: HeapRef> Default for ZoneWeak<'_, T, H> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T: ?Sized, H: HeapRef> Clone for ZoneWeak<'_, T, H> {
    fn clone(&self) -> Self {
        if let Some(header) = self.header() {
            header.check(rmw::fetch_add::<H::Platform>(
                &header.weak,
                WEAK,
                Ordering::Relaxed,
            ));
        }
        // SAFETY: if there is an item, the weak count was just added.
        unsafe { Self::over(self.item) }
    }
}

impl<T: ?Sized, H: HeapRef> Drop for ZoneWeak<'_, T, H> {
    #[inline]
    fn drop(&mut self) {
        let Some(Header { weak, zone, .. }) = self.header() else {
            return;
        };
        // If this is the only count, nobody else can change it, so a load does in place of a
        // decrement. The flags are clear then, since `is_unique` needs a strong pointer.
        // Acquire: pairs with the release of every earlier decrement.
        if weak.load(Ordering::Acquire) == WEAK || rmw::count_down::<H::Platform>(weak, WEAK) {
            // SAFETY: that was the last count, so nothing else leads to the item. It came from the
            // zone in its header, which this pointer borrows and whose items keep no state.
            unsafe { uma_zfree(zone.as_ref(), self.item.cast()) }
        }
    }
}

impl<T: ?Sized, H: HeapRef> fmt::Debug for ZoneWeak<'_, T, H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(ZoneWeak)")
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use std::string::ToString;
    use std::sync::mpsc::{Sender, channel};
    use std::{cell::RefCell, thread, vec};

    use super::*;
    use crate::HeapOn;
    use crate::platform::Hinted;

    std::thread_local! {
        /// Where this thread's fault goes.
        static REPORT: RefCell<Option<Sender<Fault>>> = const { RefCell::new(None) };
    }

    /// A platform whose fatal hook sends the fault away and halts the thread.
    struct Reporting;

    // SAFETY: the hinted guard needs no promise, and nothing unwinds.
    unsafe impl Platform for Reporting {
        type Guard = Hinted;
        type Interrupts = ();

        unsafe fn mask_interrupts() {}

        unsafe fn restore_interrupts((): ()) {}

        fn fatal(fault: &Fault) -> ! {
            let _ = REPORT.take().map(|report| report.send(*fault));
            loop {
                thread::park();
            }
        }
    }

    #[test]
    fn every_way_to_overflow_a_count_is_fatal() {
        for way in 0..4 {
            let (sender, faults) = channel();
            thread::spawn(move || {
                REPORT.set(Some(sender));
                let heap = HeapOn::<Reporting>::new();
                heap.add_memory(vec![0; 1 << 20].leak()).unwrap();
                let zone = ArcZone::new(&heap, "crowded");
                let strong = zone.alloc(0).unwrap();
                let weak = ZoneArc::downgrade(&strong);
                // As if half the address space of pointers had been forgotten.
                strong.header().strong.store(MOST + 1, Ordering::Relaxed);
                strong.header().weak.store(MOST + 1, Ordering::Relaxed);
                match way {
                    0 => drop(strong.clone()),
                    1 => drop(weak.clone()),
                    2 => drop(ZoneArc::downgrade(&strong)),
                    _ => drop(weak.upgrade()),
                }
            });
            let fault = faults.recv().expect("a fault");
            assert_eq!(fault.kind, FaultKind::CountOverflow);
            assert_eq!(fault.zone, "crowded");
            assert!(fault.to_string().contains("too many pointers"));
        }
    }
}
