//! Graph captures. The pool's usual wait in a free would break a capture on another thread, so it is told of each.

use std::ffi::c_int;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use crate::cuda::{CAPTURE_MODE_GLOBAL, CAPTURE_MODE_RELAXED, Ptr, SUCCESS, Status, Stream};
use crate::driver;
use crate::pool::Pool;

/// A capture that the pool has been told of. Dropping it tells the pool that it is over.
struct Capture {
    pool: &'static Pool,
    stream: Stream,
    thread: libc::pthread_t,
    context: Option<Context>,
    mode: c_int,
}

/// One life of a context. A reset keeps the handle and changes the id.
#[derive(Clone, Copy, PartialEq)]
struct Context {
    handle: usize,
    id: u64,
}

impl Context {
    /// # Safety
    /// `stream` is live.
    unsafe fn of(stream: Stream) -> Option<Self> {
        // SAFETY: passed on from the caller, and a live stream's context is live.
        unsafe {
            let handle = driver::context_of(stream)?;
            Some(Self { handle: handle as usize, id: driver::context_id(handle)? })
        }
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

/// A forked child has none of its parent's captures and can begin none, so with no count it never takes the lock.
pub fn forget_inherited() {
    OPEN_COUNT.store(0, Relaxed);
}

fn take_first(wanted: impl Fn(&Capture) -> bool) -> Option<Capture> {
    with_open(|open| open.iter().position(wanted).map(|index| open.swap_remove(index)))
}

/// The capture that the calling thread names by `stream`.
fn take(stream: Stream) -> Option<Capture> {
    if OPEN_COUNT.load(Relaxed) == 0 {
        return None;
    }
    // The per-thread handle means another stream for each thread, and in each context.
    let own = (stream == Stream::PER_THREAD).then(|| (this_thread(), driver::current_context_id()));
    take_first(|capture| {
        capture.stream == stream && own.is_none_or(|own| own == (capture.thread, capture.context.map(|it| it.id)))
    })
}

/// Ends the captures that went down with a context. `destroyed` is a handle that the driver may no longer be asked about.
pub fn forget_dead(destroyed: Option<Ptr>) {
    if OPEN_COUNT.load(Relaxed) == 0 {
        return;
    }
    let contexts: Vec<_> = with_open(|open| open.iter().filter_map(|capture| capture.context).collect());
    for context in contexts {
        let handle = context.handle as Ptr;
        // SAFETY: the captures of a destroyed context are forgotten here, so any other is live or primary.
        if Some(handle) == destroyed || unsafe { driver::context_id(handle) } != Some(context.id) {
            drop(take_first(|capture| capture.context == Some(context)));
        }
    }
}

fn this_thread() -> libc::pthread_t {
    // SAFETY: it has no preconditions.
    unsafe { libc::pthread_self() }
}

/// The pool hears first, so that a wait already in flight ends before the capture starts.
///
/// # Safety
/// `stream` is the stream that `driver` passes on.
pub unsafe fn begin(driver: impl Fn() -> Status, stream: Stream, mode: c_int) -> Status {
    let Some(pool) = Pool::get().filter(|pool| (pool.capture_begin)() == SUCCESS) else { return driver() };
    // SAFETY: the program is about to give this stream to the driver.
    let capture = Capture { pool, stream, thread: this_thread(), context: unsafe { Context::of(stream) }, mode };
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
    let is_here = |capture: &Capture| capture.context.is_some_and(|context| context.id == context_id);
    with_open(|open| open.iter().any(|capture| is_here(capture) && conflicts(capture)))
}
