//! Keeps threads that do little but take one lock out of each other's way.
//!
//! Each change of hands moves the guarded data to another core, which takes far longer than the work itself. So a thread
//! that keeps colliding in a crowd stands back, and the holder gets through many calls in a row. One that waits alone does
//! not: the holder may be its producer or its consumer, who would soon be idle too.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::PerProcess;
use super::sync::unscheduled::AtomicUsize;

/// Collisions that are further apart than this cause no pause.
const STEP: Duration = Duration::from_micros(2);
const LONGEST: Duration = Duration::from_micros(32);

/// The threads that have collided, on whichever lock, and do not have it yet.
static WAITING: PerProcess<AtomicUsize> = PerProcess::new();

thread_local! {
    /// When this thread last got a lock after a collision in a crowd, and how long it had stood back.
    static LAST: Cell<Option<(Instant, Duration)>> = const { Cell::new(None) };
}

/// Runs `acquire`, after a pause if other threads are waiting too.
pub fn after_collision(acquire: impl FnOnce()) {
    let waiting = WAITING.get();
    let pause = (waiting.fetch_add(1, Relaxed) > 0).then(stand_back);
    acquire();
    waiting.fetch_sub(1, Relaxed);
    pause.inspect(|&pause| LAST.set(Some((Instant::now(), pause))));
}

/// Pauses, for a time that doubles at each collision and shrinks by the time that has passed since the last.
fn stand_back() -> Duration {
    let start = Instant::now();
    let next = |(then, pause): (Instant, Duration)| (pause * 2 + STEP).saturating_sub(start - then).min(LONGEST);
    let pause = LAST.get().map_or(Duration::ZERO, next);
    while !pause.is_zero() && start.elapsed() < pause {
        std::hint::spin_loop();
    }
    pause
}
