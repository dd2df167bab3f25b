//! What the library writes to standard error: refusals, and the table for `UMALLOC_STATS=1`.
//!
//! It uses neither C's streams nor Rust's, whose locks and buffers may be in any state.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::mem::MaybeUninit;
use core::{fmt, ptr};
use std::sync::OnceLock;

use umalloc::capi::print_lines;

use crate::HEAP;

/// The lowest number for the copy of standard error: above those that scripts name.
const COPY_FROM: c_int = 100;

/// An array of C strings that ends in null.
type Strings = *const *const c_char;

/// A file's device and inode.
type Identity = (libc::dev_t, libc::ino_t);

/// A copy of standard error and its file, if the table is wanted. Many programs close the original
/// before they end.
static COPY: OnceLock<(c_int, Identity)> = OnceLock::new();

/// Runs as the library is loaded.
#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: unsafe extern "C" fn(c_int, Strings, Strings) = prepare_table;

/// Runs at exit.
#[used]
#[unsafe(link_section = ".fini_array")]
static ON_EXIT: extern "C" fn() = print_table;

/// Writes `text` to the descriptor `file`. What cannot be written is dropped.
fn write(file: c_int, text: fmt::Arguments<'_>) {
    /// Writes one line to the descriptor whose number is the address `file`.
    unsafe extern "C" fn show(file: *mut c_void, line: *const c_char) {
        // SAFETY: `print_lines` passes a C string.
        unsafe { libc::write(file.addr() as c_int, line.cast(), libc::strlen(line)) };
    }

    // SAFETY: `show` takes any argument.
    unsafe { print_lines(Some(show), ptr::without_provenance_mut(file as usize), text) }
}

/// Shows why a call was refused.
pub(crate) fn complain(line: fmt::Arguments<'_>) {
    write(libc::STDERR_FILENO, format_args!("{line}\n"));
}

/// What the descriptor `file` is open on.
fn identity(file: c_int) -> Option<Identity> {
    let mut status = MaybeUninit::uninit();
    // SAFETY: `status` is writable, and is filled if the call succeeds.
    let status =
        unsafe { (libc::fstat(file, status.as_mut_ptr()) == 0).then(|| status.assume_init()) };
    status.map(|status| (status.st_dev, status.st_ino))
}

/// Reads `UMALLOC_STATS`, and copies standard error if the table is wanted.
///
/// # Safety
///
/// The arguments are those of `main`, as glibc passes them. `getenv` does not work yet.
unsafe extern "C" fn prepare_table(_: c_int, _: Strings, environment: Strings) {
    if cfg!(not(target_env = "gnu")) {
        return;
    }
    // SAFETY: glibc passes an array of C strings that ends in null, and no index goes beyond that.
    let variable = |index| unsafe {
        let text = *environment.add(index);
        (!text.is_null()).then(|| CStr::from_ptr(text).to_bytes())
    };
    let value = (0..)
        .map_while(variable)
        .find_map(|text| text.strip_prefix(b"UMALLOC_STATS="));
    match value {
        None | Some(b"" | b"0") => {}
        Some(b"1") => {
            // SAFETY: the call takes no pointers.
            let copy =
                unsafe { libc::fcntl(libc::STDERR_FILENO, libc::F_DUPFD_CLOEXEC, COPY_FROM) };
            let copy = copy.max(libc::STDERR_FILENO);
            if let Some(identity) = identity(copy) {
                COPY.get_or_init(|| (copy, identity));
            }
        }
        Some(_) => complain(format_args!("umalloc: UMALLOC_STATS must be 0 or 1")),
    }
}

/// Prints the table if it is wanted, but never to a file that the program has opened since.
extern "C" fn print_table() {
    if let Some(&(copy, original)) = COPY.get()
        && let Some(file) = [copy, libc::STDERR_FILENO]
            .into_iter()
            .find(|&file| identity(file) == Some(original))
    {
        write(file, format_args!("{}", HEAP.zone_table()));
    }
}
