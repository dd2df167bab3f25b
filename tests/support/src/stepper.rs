//! Interrupts at every instruction: the x86 trap flag, a signal handler, and a platform whose mask
//! defers that handler.

use std::arch::asm;
use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::ffi::{c_int, c_void};
use std::io::Write;
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{Ordering::SeqCst, compiler_fence};

use umalloc::platform::{Guard, Platform};

/// RFLAGS.TF, which raises `SIGTRAP` after each instruction.
const TRAP_FLAG: i64 = 1 << 8;

/// With one CPU, so many waits for a lock mean that the interrupted code holds it.
const DEADLOCK: usize = 100_000;

/// Hears of a trap at an instruction and stack address, and says whether to go on stepping.
type Trap<'a> = dyn Fn(i64, i64) -> bool + 'a;

thread_local! {
    /// Interrupts are masked.
    static MASKED: Cell<bool> = const { Cell::new(false) };
    /// A trap came while they were, so stepping resumes when they are unmasked.
    static DEFERRED: Cell<bool> = const { Cell::new(false) };
    /// [`TRAP`] is alive. One byte, so that no trap finds it half written.
    static ARMED: Cell<bool> = const { Cell::new(false) };
    /// What a trap runs.
    static TRAP: Cell<Option<*const Trap<'static>>> = const { Cell::new(None) };
    /// Waits since the last trap.
    static WAITS: Cell<usize> = const { Cell::new(0) };
}

/// Starts stepping. The signal handler stops it.
fn set_trap_flag() {
    // SAFETY: changes only the trap flag, whose signal has a handler.
    unsafe { asm!("pushfq", "or qword ptr [rsp], {}", "popfq", const TRAP_FLAG) };
}

/// One CPU, with the guard `G`, whose interrupts are the traps of the calling thread.
pub struct Stepped<G>(PhantomData<G>);

// SAFETY: each heap on this platform is used by one thread, whose handlers run to their end.
unsafe impl<G: Guard> Platform for Stepped<G> {
    type Guard = G;
    type Interrupts = bool;

    unsafe fn mask_interrupts() -> bool {
        let was = MASKED.replace(true);
        compiler_fence(SeqCst);
        was
    }

    unsafe fn restore_interrupts(was: bool) {
        compiler_fence(SeqCst);
        MASKED.set(was);
        compiler_fence(SeqCst);
        if !was && DEFERRED.get() {
            DEFERRED.set(false);
            set_trap_flag();
        }
    }

    fn cpu() -> Option<usize> {
        Some(0)
    }

    fn relax() {
        if WAITS.replace(WAITS.get() + 1) > DEADLOCK {
            eprintln!("a handler waits for the code that it interrupted");
            std::process::abort();
        }
    }
}

/// The handler of `SIGTRAP`. The system clears the trap flag while it runs.
extern "C" fn on_trap(_signal: c_int, _info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the system passes the interrupted thread's context, for the handler to change.
    let registers = unsafe { &mut (*context.cast::<libc::ucontext_t>()).uc_mcontext.gregs };
    let [instruction, stack] = [libc::REG_RIP, libc::REG_RSP].map(|at| registers[at as usize]);
    WAITS.set(0);
    let go_on = if MASKED.get() {
        DEFERRED.set(true);
        false
    } else {
        let trap = TRAP.get().filter(|_| ARMED.get());
        // SAFETY: `step` disarms the closure before it dies.
        trap.is_some_and(|trap| unsafe { (*trap)(instruction, stack) })
    };
    if !go_on {
        registers[libc::REG_EFL as usize] &= !TRAP_FLAG;
    }
}

/// Runs `work`, and `trap` after each of its instructions that has interrupts unmasked. `work`
/// uses the system allocator only with them masked.
fn step<R>(work: impl FnOnce() -> R, trap: &Trap) -> R {
    /// Withdraws the closure, even if `work` panics.
    struct Withdraw;

    impl Drop for Withdraw {
        fn drop(&mut self) {
            compiler_fence(SeqCst);
            ARMED.set(false);
            compiler_fence(SeqCst);
        }
    }

    // SAFETY: zeroes are a valid action, and the handler has the signature for `SA_SIGINFO`. The
    // transmutation only lengthens a lifetime, which `Withdraw` makes good.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = on_trap as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO;
        let failed = libc::sigaction(libc::SIGTRAP, &action, std::ptr::null_mut());
        assert_eq!(failed, 0);
        TRAP.set(Some(std::mem::transmute::<&Trap, &Trap<'static>>(trap)));
    }
    let _withdraw = Withdraw;
    ARMED.set(true);
    set_trap_flag();
    work()
}

/// Runs `work` with `handler` interrupting it after every instruction. Returns how often it did.
pub fn storm(work: impl FnOnce(), handler: &dyn Fn()) -> usize {
    let count = Cell::new(0);
    step(work, &|_, _| {
        handler();
        count.set(count.get() + 1);
        true
    });
    count.get()
}

/// The instructions that `work` runs with interrupts unmasked.
pub fn instructions(work: impl FnOnce()) -> usize {
    storm(work, &|| ())
}

/// Whether the instruction at `address` is one of the common ones that touch only registers and
/// the stack frame. No handler can tell an interrupt after it from one before.
fn is_private(address: i64) -> bool {
    let code = std::ptr::with_exposed_provenance::<u8>(address as usize);
    // SAFETY: the instruction has run, and no byte past its end is asked for.
    let byte = |at: usize| unsafe { code.add(at).read() };
    let opcode = usize::from(byte(0) & 0xf0 == 0x40);
    let high_registers = opcode == 1 && byte(0) & 3 != 0;
    // Its ModRM byte names a register, or with the next byte an offset from RSP.
    let operand =
        |at| byte(at) >= 0xc0 || (byte(at) & 7 == 4 && byte(at + 1) == 0x24 && !high_registers);
    match byte(opcode) {
        // PUSH, POP, jumps, LEA, operations with an immediate, RET and CALL.
        0x50..=0x5f
        | 0x70..=0x7f
        | 0xe9
        | 0xeb
        | 0x8d
        | 0x24
        | 0xa8
        | 0xb0..=0xbf
        | 0xc3
        | 0xe8 => true,
        // Moves, arithmetic and comparisons.
        0x80 | 0x81 | 0x83..=0x85 | 0x88..=0x8b | 0xc6 | 0xc7 => operand(opcode + 1),
        arithmetic @ ..0x40 if arithmetic & 7 < 4 => operand(opcode + 1),
        // Near jumps; then CMOV, SET and MOVZX.
        0x0f => match byte(opcode + 1) {
            0x80..=0x8f => true,
            0x40..=0x4f | 0x90..=0x9f | 0xb6 | 0xb7 => operand(opcode + 2),
            _ => false,
        },
        _ => false,
    }
}

/// Runs `work` and then `verify` once for each point in `work`, with `handler` interrupting it
/// there and nowhere else, and once undisturbed. Returns the number of points.
///
/// Each run is a fork of the undisturbed one, so every run takes the same path up to its point. A
/// point follows each instruction that may touch shared memory, once for each depth of the stack
/// that it runs at: a loop is interrupted in its first round.
pub fn at_every_point<R>(
    work: impl FnOnce() -> R,
    handler: &dyn Fn(),
    verify: impl FnOnce(R),
) -> usize {
    let seen = RefCell::new(HashSet::new());
    let (is_fork, failure) = (Cell::new(false), Cell::new(None));
    let previous = Cell::new(None);
    let trap = |instruction, stack| {
        let moot = previous.replace(Some(instruction)).is_some_and(is_private);
        if moot || !seen.borrow_mut().insert((instruction, stack)) {
            return true;
        }
        let mut status = -1;
        // SAFETY: the fork runs only this thread's work, and leaves by `_exit`.
        match unsafe { libc::fork() } {
            0 => {
                is_fork.set(true);
                handler();
                return false;
            }
            -1 => {}
            // SAFETY: `status` is writable.
            fork => _ = unsafe { libc::waitpid(fork, &mut status, 0) },
        }
        failure.set((status != 0).then_some((instruction, status)));
        status == 0
    };
    let outcome = catch_unwind(AssertUnwindSafe(|| verify(step(work, &trap))));
    if is_fork.get() {
        if let Err(panic) = &outcome {
            // The harness's capture of output dies with the fork.
            let message = panic
                .downcast_ref::<String>()
                .map_or("a panic", |text| text);
            let _ = writeln!(std::io::stderr(), "{message}");
        }
        // SAFETY: ends the fork without running the harness's clean-up.
        unsafe { libc::_exit(outcome.is_err().into()) };
    }
    let points = seen.borrow().len();
    if let Some((instruction, status)) = failure.get() {
        panic!("interrupted at point {points}, {instruction:#x}: wait status {status:#x}");
    }
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    points
}
