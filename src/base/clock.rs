//! A clock for paths on which reading the exact one would show.

use std::time::Duration;

/// The monotonic time of the kernel's last tick, which is some milliseconds old at most.
pub fn coarse_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it only writes its result. Every kernel since 2.6.32 has this clock.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC_COARSE, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
