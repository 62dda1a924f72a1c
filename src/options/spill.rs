//! How much host memory spilling may take. Its pages are pinned, so the kernel can make no room by moving them out.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::base::{MAX_SIZE, Size, host};

/// The most that all devices together may pin, and what must stay available meanwhile, as shares of the host's memory.
const MOST_PINNED: f64 = 0.9;
const LEAST_AVAILABLE: f64 = 0.05;

static IS_HOST_SIMULATED: AtomicBool = AtomicBool::new(false);

/// For a replay on the simulated driver, whose host pages take no memory.
#[doc(hidden)]
pub fn simulate_host() {
    IS_HOST_SIMULATED.store(true, Relaxed);
}

pub(super) fn most_pinned() -> Size {
    if IS_HOST_SIMULATED.load(Relaxed) { MAX_SIZE } else { host::memory().times(MOST_PINNED) }
}

/// How much more may be pinned now, beside the `pinned` bytes that this process has spilled.
pub(crate) fn room_on_host(pinned: Size) -> Size {
    if IS_HOST_SIMULATED.load(Relaxed) {
        return MAX_SIZE;
    }
    let all = host::memory();
    all.times(MOST_PINNED).saturating_sub(pinned).min(host::spare_memory().saturating_sub(all.times(LEAST_AVAILABLE)))
}
