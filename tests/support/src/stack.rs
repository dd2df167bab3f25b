//! Measuring the use of a stack, by painting it beforehand.

use std::ffi::c_void;
use std::hint::black_box;
use std::mem::MaybeUninit;

/// What an untouched byte of the stack holds.
const PAINT: u8 = 0xc3;

/// Work for the thread, and where its stack stood when the work began.
struct Job<'a> {
    work: &'a mut dyn FnMut(),
    top: usize,
}

/// Runs the job far below whatever starting and ending a thread touch.
extern "C" fn start(job: *mut c_void) -> *mut c_void {
    /// Notes the stack's depth, and works.
    #[inline(never)]
    fn run(job: &mut Job<'_>) {
        let marker = 0u8;
        job.top = black_box(&raw const marker).addr();
        (job.work)();
    }
    let padding = black_box([0u8; 32 * 1024]);
    // SAFETY: `depth` passes its job, and does not use it until this thread has ended.
    run(unsafe { &mut *job.cast() });
    black_box(&padding);
    std::ptr::null_mut()
}

/// The bytes of stack that `work` uses.
pub fn depth(mut work: impl FnMut() + Send) -> usize {
    let mut stack = vec![PAINT; 1 << 20];
    let work = &mut work;
    let mut job = Job { work, top: 0 };
    let (mut attr, mut thread) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    let (attr, base) = (attr.as_mut_ptr(), stack.as_mut_ptr().cast());
    // SAFETY: each object is initialised before it is used, and the stack and the job outlive the
    // thread, which is joined here.
    unsafe {
        assert_eq!(libc::pthread_attr_init(attr), 0);
        assert_eq!(libc::pthread_attr_setstack(attr, base, stack.len()), 0);
        let job = (&raw mut job).cast();
        assert_eq!(
            libc::pthread_create(thread.as_mut_ptr(), attr, start, job),
            0
        );
        assert_eq!(
            libc::pthread_join(thread.assume_init(), std::ptr::null_mut()),
            0
        );
        libc::pthread_attr_destroy(attr);
    }
    let untouched = stack.iter().position(|byte| *byte != PAINT).unwrap();
    job.top - (stack.as_ptr().addr() + untouched)
}
