//! Graph captures. The pool's usual wait in a free would break a capture on another thread, so it is told of each.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use crate::cuda::{SUCCESS, Status, Stream};
use crate::driver;
use crate::pool::Pool;

/// A capture that the pool has been told of. Dropping it tells the pool that it is over.
struct Capture {
    pool: &'static Pool,
    stream: Stream,
    thread: libc::pthread_t,
    /// Its id, since another context may get the handle.
    context: Option<u64>,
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

/// A forked child has none of its parent's captures and can begin none, so with no count it never takes the lock.
pub fn forget_inherited() {
    OPEN_COUNT.store(0, Relaxed);
}

fn take_first(wanted: impl Fn(&Capture) -> bool) -> Option<Capture> {
    with_open(|open| open.iter().position(wanted).map(|index| open.swap_remove(index)))
}

/// The capture that the calling thread names by `stream`.
fn take(stream: Stream) -> Option<Capture> {
    if !is_any_open() {
        return None;
    }
    // The per-thread handle means another stream for each thread, and in each context.
    let own = (stream == Stream::PER_THREAD).then(|| (this_thread(), driver::current_context_id().ok()));
    take_first(|capture| capture.stream == stream && own.is_none_or(|own| own == (capture.thread, capture.context)))
}

/// Ends the captures that went down with the context of this id.
pub fn forget_context(id: u64) {
    while is_any_open() && take_first(|capture| capture.context == Some(id)).is_some() {}
}

fn this_thread() -> libc::pthread_t {
    // SAFETY: it has no preconditions.
    unsafe { libc::pthread_self() }
}

/// The pool hears first, so that a wait already in flight ends before the capture starts.
///
/// # Safety
/// `stream` is the stream that `driver` passes on.
pub unsafe fn begin(driver: impl Fn() -> Status, stream: Stream) -> Status {
    let Some(pool) = Pool::get() else { return driver() };
    // SAFETY: the program is about to give this stream to the driver, and a live stream's context is live.
    let context = unsafe { driver::context_of(stream).and_then(|context| driver::context_id(context).ok()) };
    // SAFETY: as above.
    if context.is_none() || unsafe { (pool.hook_capture_begin)(stream) } != SUCCESS {
        (pool.capture_begin)();
    }
    let capture = Capture { pool, stream, thread: this_thread(), context };
    let status = driver();
    if status == SUCCESS {
        // An earlier capture under this handle went down with its thread.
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

/// Destroying a stream, or ending its capture to a graphics command list, which the stream cannot be asked about.
pub fn end_on_success(driver: impl Fn() -> Status, stream: Stream) -> Status {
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

#[inline]
pub fn is_any_open() -> bool {
    OPEN_COUNT.load(Relaxed) != 0
}
