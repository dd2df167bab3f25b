//! Measuring a call: paint the stack below, make the call, and find the lowest word that changed.

use core::cell::Cell;
use core::ptr::{self, NonNull};

use crate::machine::{Alone, stack_pointer};

/// Bytes painted below a call. One that takes more reads as this much.
const WINDOW: usize = 8 << 10;

/// What an untouched word holds.
const PAINT: usize = 0xc3c3_c3c3_c3c3_c3c3;

/// Declares [`Row`] and its labels.
macro_rules! rows {
    ($($row:ident $label:literal,)*) => {
        /// A kind of call, or something that happened during one.
        #[derive(Clone, Copy, PartialEq)]
        pub enum Row {
            $(#[doc = $label] $row,)*
        }

        /// Every row, with its label.
        pub const ROWS: &[(Row, &str)] = &[$((Row::$row, $label),)*];
    };
}

rows! {
    Alloc "allocate",
    Realloc "resize",
    Free "free",
    SizelessFree "free without a size",
    Create "create a zone",
    ZoneAlloc "allocate from a zone",
    ZoneFree "free to a zone",
    Control "limit, reserve, prealloc",
    Destroy "destroy a zone",
    Reclaim "reclaim, tick, flush",
    Region "add memory",
    SetUp "set up on frames",
    FrameAlloc "allocate frames",
    FrameFree "free frames",
    Report "statistics, check",
    Context "contexts",
    BadArgument "explain a bad argument",
    Borrowed "any that borrowed a chunk",
    Returned "any that returned a chunk",
    GaveWay "any that took the heap's pages",
    Fini "any that ran a fini",
    LowMemory "any that ran a low-memory hook",
    Waited "any that waited",
    Refused "any that was refused",
}

impl Row {
    /// Whether only a heap on frames has such calls.
    pub fn needs_frames(self) -> bool {
        [
            Self::SetUp,
            Self::FrameAlloc,
            Self::FrameFree,
            Self::GaveWay,
        ]
        .contains(&self)
    }
}

/// The most bytes for each of the [`ROWS`]; 0 if there was no such call.
pub type Figures = [usize; ROWS.len()];

/// A call that is being measured.
#[derive(Clone, Copy)]
struct Call {
    /// The stack pointer before it.
    top: usize,
    /// The lowest address that it is known to have used.
    lowest: usize,
    /// A bit for each row that it counts in.
    rows: u32,
}

/// The innermost call.
static CALL: Alone<Cell<Option<Call>>> = Alone(Cell::new(None));

/// The figures so far.
static FIGURES: Alone<Cell<Figures>> = Alone(Cell::new([0; ROWS.len()]));

/// The bytes that the last call took.
static LAST: Alone<Cell<usize>> = Alone(Cell::new(0));

impl Call {
    /// Paints the window below the caller's frame. It must call nothing, which would dirty that.
    #[inline(always)]
    fn paint(&self) {
        let (mut word, end) = (self.top - WINDOW, stack_pointer());
        while word < end {
            // SAFETY: this is stack that no frame is using, as these targets have no red zone.
            unsafe { ptr::with_exposed_provenance_mut::<usize>(word).write_volatile(PAINT) };
            word += size_of::<usize>();
        }
    }

    /// Takes note of the lowest word that is no longer painted, or else of the caller's frame.
    #[inline(always)]
    fn read(&mut self) {
        let (mut word, end) = (self.top - WINDOW, self.lowest.min(stack_pointer()));
        // SAFETY: as in `paint`.
        unsafe {
            while word < end && ptr::with_exposed_provenance::<usize>(word).read_volatile() == PAINT
            {
                word += size_of::<usize>();
            }
        }
        self.lowest = word;
    }
}

/// Makes `call`, and counts its stack in `row`. That includes the frame of `call` itself, where
/// whatever is inlined keeps its variables.
pub fn measure<R>(row: Row, call: impl FnOnce() -> R) -> R {
    request(row, call, |_| true)
}

/// [`measure`] for a call whose result may not have been `served`.
pub fn request<R>(row: Row, call: impl FnOnce() -> R, served: fn(&R) -> bool) -> R {
    let (mut call, mut result) = (Some(call), None);
    let mut made = run(&mut || result = call.take().map(|call| call()));
    let result = result.expect("the call was made");
    made.rows |= 1 << row as u32;
    if !served(&result) {
        made.rows |= 1 << Row::Refused as u32;
    }
    LAST.0.set(made.top - made.lowest);
    for &(row, _) in ROWS {
        if made.rows & (1 << row as u32) != 0 {
            count_last(row);
        }
    }
    result
}

/// Counts the call that ended last in `row`.
pub fn count_last(row: Row) {
    let mut figures = FIGURES.0.get();
    figures[row as usize] = figures[row as usize].max(LAST.0.get());
    FIGURES.0.set(figures);
}

/// Measures a request that gives null if it is refused.
pub fn pointer<T>(row: Row, call: impl FnOnce() -> *mut T) -> Option<NonNull<u8>> {
    NonNull::new(request(row, call, |item| !item.is_null()).cast())
}

/// Runs `work` on a freshly painted stack.
#[inline(never)]
fn run(work: &mut dyn FnMut()) -> Call {
    let top = stack_pointer();
    let call = Call {
        top,
        lowest: top,
        rows: 0,
    };
    CALL.0.set(Some(call));
    call.paint();
    core::hint::black_box(work)();
    let mut call = CALL.0.take().expect("hooks put the call back");
    call.read();
    call
}

/// Counts the call that is being measured in `row` too.
#[inline(always)]
pub fn note(row: Row) {
    if let Some(mut call) = CALL.0.get() {
        call.rows |= 1 << row as u32;
        CALL.0.set(Some(call));
    }
}

/// Runs a user's hook, whose stack is not the allocator's. Only this function's frame counts.
#[inline(never)]
pub fn aside(hook: &mut dyn FnMut()) {
    let mut call = CALL.0.take().expect("hooks run in measured calls");
    call.read();
    core::hint::black_box(hook)();
    call.paint();
    CALL.0.set(Some(call));
}

/// The figures since the last time.
pub fn take() -> Figures {
    FIGURES.0.take()
}

/// Checks the gauge against frames of known size.
pub fn calibrate() {
    /// Takes `N` bytes, and little more.
    #[inline(never)]
    fn fill<const N: usize>() {
        core::hint::black_box(&mut [0_u8; N]);
    }

    measure(Row::Alloc, || {
        fill::<2000>();
        aside(&mut fill::<4000>);
    });
    measure(Row::Free, || {
        aside(&mut fill::<4000>);
        fill::<1000>();
    });
    let figures = take();
    for (row, known) in [(Row::Alloc, 2000), (Row::Free, 1000)] {
        let read = figures[row as usize];
        assert!(
            (known..known + 160).contains(&read),
            "the gauge reads {read} for {known} bytes"
        );
    }
}
