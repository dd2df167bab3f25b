//! Frames are poisoned as their memory joins a zone or size class, and checked as it leaves.

use core::any::Any;
use core::marker::PhantomData;
use core::ptr::NonNull;

use super::ON;
use super::frame::Frame;
use super::quarantine::Queue;
use super::spares::Spares;
use crate::core::size_class::{CLASSES, SizeClass};
use crate::core::{AllocFlags, Callbacks, ClassLife, Item, ItemStore, Life, Record, ZoneConfig};
use crate::platform::{Fault, Platform};

/// The distance between items in the keg that is made with `config`.
pub(crate) fn stride(config: &ZoneConfig) -> usize {
    if ON {
        Frame::of(config).len
    } else {
        config.stride()
    }
}

/// The life cycle of poisoned frames.
struct Poison<P> {
    /// The name of their zone.
    name: &'static str,
    /// Their shape.
    frame: Frame,
    /// Whose fatal hook hears of a write.
    platform: PhantomData<fn() -> P>,
}

impl<P: Platform> Poison<P> {
    /// The life cycle of each size class.
    const CLASSES: &'static [Self; CLASSES] = &{
        let mut all = [const { Self::new(Fault::HEAP, Frame::new(0, 8, 8)) }; CLASSES];
        let mut index = 0;
        while let Some(class) = SizeClass::at(index) {
            all[index].frame.len = class.size();
            // A class too small for an entry serves only blocks whose entries are apart.
            if class.size() <= all[index].frame.front {
                all[index].frame.front = 0;
            }
            index += 1;
        }
        all
    };

    /// For frames like `frame` in the zone called `name`.
    const fn new(name: &'static str, frame: Frame) -> Self {
        Self {
            name,
            frame,
            platform: PhantomData,
        }
    }
}

impl<P: Platform> Life for Poison<P> {
    unsafe fn begin(&self, start: Item, _flags: AllocFlags) -> bool {
        // SAFETY: `Life::begin`'s caller has the item to itself, and a keg's item is a whole frame.
        unsafe { self.frame.poison(start) };
        true
    }

    unsafe fn end(&self, start: Item) {
        // SAFETY: `Life::end`'s caller has the frame to itself, and it is free. `begin` poisoned it,
        // and so did `Clerk::discharge` after each use.
        if let Err(fault) = unsafe { self.frame.check_poison(start) } {
            P::fatal(&fault.in_zone(self.name));
        }
    }
}

/// The life cycle of size classes' items: none without the feature.
pub(crate) const fn class_life<P: Platform>() -> Option<ClassLife> {
    if ON {
        Some(|class| &Poison::<P>::CLASSES[class.index()])
    } else {
        None
    }
}

/// What the feature keeps with each named zone.
pub(super) struct Annex {
    /// Its quarantine.
    pub(super) quarantine: Queue,
    /// Spare blocks for entries. A secondary zone uses those of its primary.
    pub(super) spares: Spares,
}

/// Wraps a zone's hooks. The keg calls with the address of a frame, and they get that of its item.
struct Framed<C, P> {
    /// The hooks.
    hooks: C,
    /// Poisons and checks the frames.
    poison: Poison<P>,
    /// Whether frames come from and go to the poisoned keg of another zone.
    poisoned_outside: bool,
    /// Whether they are poisoned while this zone has them free.
    poisoned_inside: bool,
    /// The zone's quarantine and spare blocks.
    annex: Annex,
}

impl<C: Callbacks, P: Platform> Callbacks for Framed<C, P> {
    fn life(&self) -> Option<&dyn Life> {
        if self.store().is_some() {
            self.hooks.life()
        } else {
            Some(self)
        }
    }

    fn store(&self) -> Option<&dyn ItemStore> {
        self.hooks.store()
    }

    fn attachment(&self) -> &dyn Any {
        &self.annex
    }

    #[cfg(feature = "debug")]
    unsafe fn take_metadata(&self) -> Option<(NonNull<u8>, usize)> {
        let block = self.annex.spares.remove_above(0);
        let block = block.unwrap_or_else(|fault| P::fatal(&fault.in_zone(self.poison.name)));
        Some((block?, super::ENTRY_SIZE))
    }
}

impl<C: Callbacks, P: Platform> Life for Framed<C, P> {
    unsafe fn begin(&self, start: Item, flags: AllocFlags) -> bool {
        // SAFETY: `Life::begin`'s caller has the frame to itself, and the item lies `front` bytes
        // into it. With `poisoned_outside`, the primary's keg has kept it poisoned.
        unsafe {
            if self.poisoned_outside {
                self.poison.end(start);
            }
            let item = start.add(self.poison.frame.front);
            let begun = self.hooks.life().is_none_or(|life| life.begin(item, flags));
            if self.poisoned_inside || (self.poisoned_outside && !begun) {
                self.poison.frame.poison(start);
            }
            begun
        }
    }

    unsafe fn end(&self, start: Item) {
        // SAFETY: `Life::end`'s caller has the frame to itself, and promises that `begin` prepared
        // it. With `poisoned_inside`, this zone has kept it poisoned while it was free.
        unsafe {
            if self.poisoned_inside {
                self.poison.end(start);
            }
            if let Some(life) = self.hooks.life() {
                life.end(start.add(self.poison.frame.front));
            }
            if self.poisoned_outside {
                self.poison.frame.poison(start);
            }
        }
    }
}

/// The `hooks` of a zone with `config`, wrapped for its record. Without the feature, just `hooks`.
///
/// # Safety
///
/// `primary` is alive.
pub(crate) unsafe fn framed<P: Platform, C: Callbacks + 'static>(
    hooks: C,
    config: &ZoneConfig,
    keeps_state: bool,
    primary: Option<NonNull<Record>>,
) -> impl Callbacks + use<P, C> {
    // SAFETY: the caller keeps the primary alive.
    let primary = primary.map(|primary| unsafe { primary.as_ref() });
    let keg = primary.map_or(config, |primary| &primary.config);
    let framed = Framed::<C, P> {
        hooks,
        poison: Poison::new(config.name, Frame::of(keg)),
        poisoned_outside: primary.is_some_and(|primary| primary.is_poisoned()),
        poisoned_inside: keg.allows_poison(keeps_state),
        annex: Annex {
            quarantine: Queue::new(),
            spares: Spares::new(),
        },
    };
    #[cfg(not(feature = "debug"))]
    let framed = framed.hooks;
    framed
}
