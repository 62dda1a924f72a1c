//! The capture gate. Synchronising a context, or recording its event, breaks every graph capture in it. The gate keeps
//! such calls and the known captures from overlapping.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use super::epoch::begin_epoch;
use crate::base::sync::{self, AtomicBool, AtomicUsize};
use crate::base::{Code, PerProcess, Result, invalid, warn};
use crate::options::{self, FreeMode};

/// Calls in flight that would break a capture. Such a call counts itself in and then looks at the captures, and a
/// capture does the reverse, so at least one sees the other.
#[derive(Default)]
pub struct Calls(AtomicUsize);

/// A capture can spread to other contexts through events, so one anywhere holds off new calls everywhere.
#[derive(Default)]
struct Gate {
    captures: AtomicUsize,
    calls: Calls,
}

static GATE: PerProcess<Gate> = PerProcess::new();
static IS_WATCHED: AtomicBool = AtomicBool::new(false);
/// A capture that nobody announced has been broken, so there may be more.
static HAS_BROKEN_ONE: AtomicBool = AtomicBool::new(false);

impl Calls {
    /// Announces a capture, and returns once none of these calls is in flight.
    pub fn give_way_to_capture(&self) {
        GATE.get().captures.fetch_add(1, SeqCst);
        begin_epoch();
        while self.0.load(SeqCst) != 0 {
            sync::sleep(Duration::from_micros(20));
        }
    }

    fn count<T>(&self, call: impl FnOnce() -> T) -> T {
        self.0.fetch_add(1, SeqCst);
        let result = call();
        self.0.fetch_sub(1, SeqCst);
        result
    }
}

/// Says that a graph capture is about to begin. It returns once no wait that would break it is in flight.
pub fn capture_begin() {
    GATE.get().calls.give_way_to_capture();
}

/// Says that a capture announced by [`capture_begin`] is over.
pub fn capture_end() -> Result<()> {
    let ended = GATE.get().captures.fetch_update(SeqCst, SeqCst, |captures| captures.checked_sub(1));
    ended.map(drop).map_err(|_| invalid("no capture was announced"))
}

pub fn may_be_capturing() -> bool {
    GATE.get().captures.load(SeqCst) != 0 || !hears_of_all()
}

pub fn note_watched() {
    IS_WATCHED.store(true, SeqCst);
}

#[inline(always)]
pub fn is_watched() -> bool {
    IS_WATCHED.load(Relaxed)
}

/// Whether the pool may count on hearing of every capture.
pub fn knows_of_captures() -> bool {
    let is_promised = match options::free_mode() {
        FreeMode::Auto => is_watched(),
        FreeMode::Wait | FreeMode::Fence => true,
        FreeMode::Driver => false,
    };
    is_promised && !HAS_BROKEN_ONE.load(Relaxed)
}

/// Whether the pool is watched, with no sign that a part of the program goes round the preload.
pub fn hears_of_all() -> bool {
    is_watched() && knows_of_captures()
}

/// Whether it may also record a context's event for calls that use only pages. `FREE=fence` does not promise that.
pub fn may_probe() -> bool {
    knows_of_captures() && (is_watched() || options::free_mode() == FreeMode::Wait)
}

/// Runs `call` unless a capture has been announced, and holds new ones off meanwhile. `own` counts its context's calls.
pub fn between_announced_captures<T>(own: &Calls, call: impl FnOnce() -> T) -> Option<T> {
    let gate = GATE.get();
    gate.calls.count(|| own.count(|| (gate.captures.load(SeqCst) == 0).then(call)))
}

/// Runs a call that would break a capture in its context, unless there may be one. `None` means that it must be done
/// another way. `own` counts that context's calls.
pub fn unless_capturing(own: &Calls, call: impl FnOnce() -> Result<()>) -> Option<Result<()>> {
    match knows_of_captures().then(|| between_announced_captures(own, call))? {
        Some(Err(error)) if error.code() == Code::CAPTURE_UNSUPPORTED => {
            if !HAS_BROKEN_ONE.swap(true, Relaxed) {
                begin_epoch();
                warn(
                    "a graph capture was lost, because the pool waited for the device without knowing of it. From now \
                     on it waits in a slower way that spares captures. To lose none, set CUDAPOOL_FREE=driver, or call \
                     pool_capture_begin and pool_capture_end around each capture.",
                );
            }
            None
        }
        result => result,
    }
}
