//! Graph captures. The pool's usual wait in a free would break a capture on another thread, so it is told of each.

use std::ffi::c_int;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use crate::cuda::{CAPTURE_MODE_GLOBAL, CAPTURE_MODE_RELAXED, SUCCESS, Status, Stream};
use crate::driver;
use crate::pool::Pool;

/// A capture that the pool has been told of. Dropping it tells the pool that it is over.
struct Capture {
    pool: &'static Pool,
    stream: Stream,
    thread: libc::pthread_t,
    context_id: Option<u64>,
    mode: c_int,
}

impl Capture {
    /// Whether this is the capture that the calling thread names by `stream`.
    fn is_on(&self, stream: Stream) -> bool {
        self.stream == stream && (stream != Stream::PER_THREAD || self.thread == this_thread())
    }
}

impl Drop for Capture {
    fn drop(&mut self) {
        (self.pool.capture_end)();
    }
}

static OPEN: Mutex<Vec<Capture>> = Mutex::new(Vec::new());
/// The length of [`OPEN`], so that allocations need not lock it.
static OPEN_COUNT: AtomicUsize = AtomicUsize::new(0);

fn with_open<T>(action: impl FnOnce(&mut Vec<Capture>) -> T) -> T {
    let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
    let result = action(&mut open);
    OPEN_COUNT.store(open.len(), Relaxed);
    result
}

fn take(stream: Stream) -> Option<Capture> {
    if OPEN_COUNT.load(Relaxed) == 0 {
        return None;
    }
    with_open(|open| open.iter().position(|capture| capture.is_on(stream)).map(|index| open.swap_remove(index)))
}

fn this_thread() -> libc::pthread_t {
    // SAFETY: it has no preconditions.
    unsafe { libc::pthread_self() }
}

/// The pool hears first, so that a wait already in flight ends before the capture starts.
pub fn begin(driver: impl Fn() -> Status, stream: Stream, mode: c_int) -> Status {
    let Some(pool) = Pool::get().filter(|pool| (pool.capture_begin)() == SUCCESS) else { return driver() };
    let capture = Capture { pool, stream, thread: this_thread(), context_id: driver::current_context_id(), mode };
    let status = driver();
    if status == SUCCESS {
        // An earlier capture under this handle went down with its context or thread.
        drop(take(stream));
        with_open(|open| open.push(capture));
    }
    status
}

/// Some errors end the capture and some leave it open, so the stream is asked.
///
/// # Safety
/// `stream` is the stream that `driver` passes on.
pub unsafe fn end(driver: impl Fn() -> Status, stream: Stream) -> Status {
    // SAFETY: the program has just given this stream to the driver.
    finish(driver, stream, || unsafe { driver::is_capturing(stream) })
}

/// Destroying a stream ends the capture that began on it.
pub fn destroy_stream(driver: impl Fn() -> Status, stream: Stream) -> Status {
    finish(driver, stream, || true)
}

fn finish(driver: impl Fn() -> Status, stream: Stream, open_after_error: impl Fn() -> bool) -> Status {
    // Taken beforehand: once the stream is destroyed, another thread may begin a capture under the same handle.
    let capture = take(stream);
    let status = driver();
    if let Some(capture) = capture
        && status != SUCCESS
        && open_after_error()
    {
        with_open(|open| open.push(capture));
    }
    status
}

/// Whether the driver would refuse an allocation by this thread, by the rules of `cuThreadExchangeStreamCaptureMode`.
#[inline]
pub fn forbids_allocation(context_id: u64) -> bool {
    OPEN_COUNT.load(Relaxed) != 0 && conflicts_with_open(context_id)
}

#[cold]
fn conflicts_with_open(context_id: u64) -> bool {
    let (thread, thread_mode) = (this_thread(), driver::thread_capture_mode());
    let conflicts = |capture: &Capture| {
        if capture.thread == thread {
            capture.mode != CAPTURE_MODE_RELAXED && thread_mode != CAPTURE_MODE_RELAXED
        } else {
            capture.mode == CAPTURE_MODE_GLOBAL && thread_mode == CAPTURE_MODE_GLOBAL
        }
    };
    // Only this context counts, or a capture left open at a reset would switch pooling off for good.
    with_open(|open| open.iter().any(|capture| capture.context_id == Some(context_id) && conflicts(capture)))
}
