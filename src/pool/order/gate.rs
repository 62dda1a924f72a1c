//! The capture gate. Synchronising a context, or recording its event, breaks every graph capture in it. The gate keeps
//! such calls and the known captures from overlapping.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use crate::base::sync::{self, AtomicBool, AtomicUsize};
use crate::base::{Code, PerProcess, Result, invalid, warn};
use crate::options::{self, FreeMode};

/// Each side counts itself in and then looks at the other's count, so at least one sees the other.
#[derive(Default)]
struct Gate {
    captures: AtomicUsize,
    calls: AtomicUsize,
    /// A capture that nobody announced has been broken, so there may be more.
    is_closed: AtomicBool,
}

static GATE: PerProcess<Gate> = PerProcess::new();

/// Says that a graph capture is about to begin. It returns once no wait that would break it is in flight.
pub fn capture_begin() {
    let gate = GATE.get();
    gate.captures.fetch_add(1, SeqCst);
    while gate.calls.load(SeqCst) != 0 {
        sync::sleep(Duration::from_micros(20));
    }
}

/// Says that a capture announced by [`capture_begin`] is over.
pub fn capture_end() -> Result<()> {
    let ended = GATE.get().captures.fetch_update(SeqCst, SeqCst, |captures| captures.checked_sub(1));
    ended.map(drop).map_err(|_| invalid("no capture was announced"))
}

/// Runs a call that would break a capture, unless there may be one. `None` means that it must be done another way.
pub fn unless_capturing(call: impl FnOnce() -> Result<()>) -> Option<Result<()>> {
    let gate = GATE.get();
    if options::free_mode() == FreeMode::Driver || gate.is_closed.load(Relaxed) {
        return None;
    }
    gate.calls.fetch_add(1, SeqCst);
    let result = (gate.captures.load(SeqCst) == 0).then(call);
    gate.calls.fetch_sub(1, SeqCst);
    match result {
        Some(Err(error)) if error.code() == Code::CAPTURE_UNSUPPORTED => {
            if !gate.is_closed.swap(true, Relaxed) {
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
