//! Keeps threads that do little but take one lock out of each other's way.
//!
//! Each change of hands moves the guarded data to another core, which takes far longer than the work itself. So a thread
//! that keeps colliding stands back, and the holder gets through many calls in a row. One that collides now and then does not.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// Collisions that are further apart than this cause no pause.
const STEP: Duration = Duration::from_micros(2);
const LONGEST: Duration = Duration::from_micros(32);

thread_local! {
    /// When this thread last got a lock after a collision, and how long it had stood back.
    static LAST: Cell<Option<(Instant, Duration)>> = const { Cell::new(None) };
}

/// Runs `acquire` after a pause, which doubles at each collision and shrinks by the time that has passed since the last.
pub fn after_collision(acquire: impl FnOnce()) {
    let start = Instant::now();
    let next = |(then, pause): (Instant, Duration)| (pause * 2 + STEP).saturating_sub(start - then).min(LONGEST);
    let pause = LAST.get().map_or(Duration::ZERO, next);
    while !pause.is_zero() && start.elapsed() < pause {
        std::hint::spin_loop();
    }
    acquire();
    LAST.set(Some((Instant::now(), pause)));
}
