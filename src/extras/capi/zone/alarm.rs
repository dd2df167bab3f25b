//! The warning that a zone prints, and the action that it runs, when a request meets its limit.

use core::ffi::{CStr, c_char};
use core::fmt;
use core::marker::PhantomData;
use core::ptr::{self, NonNull};

use crate::core::LimitWatcher;
use crate::core::source::Source;
use crate::extras::capi::Library;
use crate::extras::capi::abi::{uma_maxaction_t, uma_zone_t};
use crate::extras::capi::names::valid_start;
use crate::platform::Platform;
use crate::platform::lock::Lock;

/// What an alarm's lock guards.
#[derive(Clone, Copy)]
struct Settings {
    /// The zone's handle, for the action.
    zone: uma_zone_t,
    /// The action.
    action: uma_maxaction_t,
    /// The warning.
    warning: Option<Warning>,
}

// SAFETY: the pointers are to a zone and to a constant string, which any CPU may use.
unsafe impl Send for Settings {}

/// A zone's warning.
#[derive(Clone, Copy)]
struct Warning {
    /// A C string that lasts as long as the zone.
    text: NonNull<c_char>,
    /// Shows it.
    show: fn(fmt::Arguments<'_>),
    /// Requests that have met the limit since it was set.
    requests: u64,
}

/// The warning and the action of one zone.
pub(super) struct Alarm<P>(Lock<Settings>, PhantomData<fn() -> P>);

impl<P> Alarm<P> {
    /// Neither.
    pub(super) fn new() -> Self {
        let settings = Settings {
            zone: ptr::null_mut(),
            action: None,
            warning: None,
        };
        Self(Lock::new(settings), PhantomData)
    }
}

impl<P: Platform> LimitWatcher for Alarm<P> {
    fn limit_met(&self, name: &'static str) {
        let mut locked = self.0.lock::<P>();
        if let Some(warning) = &mut locked.warning {
            warning.requests += 1;
        }
        let settings = *locked;
        drop(locked);
        // There is no clock to ration warnings by, so the gap between them doubles.
        if let Some(warning) = settings.warning
            && warning.requests.is_power_of_two()
        {
            // SAFETY: the header requires the warning to be a C string that lasts as long as the zone.
            let text = valid_start(unsafe { CStr::from_ptr(warning.text.as_ptr()) }.to_bytes());
            (warning.show)(format_args!("[zone: {name}] {text}"));
        }
        if let Some(action) = settings.action {
            // SAFETY: whoever set the action promises that it may be called with its zone, which is
            // live since it is serving a request.
            unsafe { action(settings.zone, 1) };
        }
    }
}

impl<P: Platform, S: Source, const CPUS: usize> Library<P, S, CPUS> {
    /// Makes a `change` to the alarm of the zone behind `handle`, for the C function `call`.
    ///
    /// # Safety
    ///
    /// `handle` is null or a live zone of this library.
    unsafe fn set_alarm(
        self,
        call: &'static str,
        handle: uma_zone_t,
        change: impl FnOnce(&mut Settings),
    ) {
        // SAFETY: the caller promises that the handle is null or live, and `control` refuses null.
        // The alarm lies in the handle, which outlasts every request to the zone.
        unsafe {
            self.control(call, handle, |zone| {
                let alarm = Self::alarm(handle);
                change(&mut alarm.0.lock::<P>());
                zone.set_watcher(Some(NonNull::from(alarm)));
                Ok(())
            });
        }
    }

    /// `uma_zone_set_warning`.
    pub unsafe fn set_warning(self, zone: uma_zone_t, text: *const c_char) {
        let warning = NonNull::new(text.cast_mut()).map(|text| Warning {
            text,
            show: self.complain,
            requests: 0,
        });
        // SAFETY: the header requires the handle to be null or a live zone.
        unsafe { self.set_alarm("uma_zone_set_warning", zone, |it| it.warning = warning) }
    }

    /// `uma_zone_set_maxaction`.
    pub unsafe fn set_maxaction(self, zone: uma_zone_t, action: uma_maxaction_t) {
        let change = |it: &mut Settings| (it.zone, it.action) = (zone, action);
        // SAFETY: the header requires the handle to be null or a live zone.
        unsafe { self.set_alarm("uma_zone_set_maxaction", zone, change) }
    }
}
