//! How long the driver has taken to allocate, for the summary's estimate of the time saved.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use crate::base::Result;

const KEPT: usize = 15;

/// The nanoseconds that the last few successful calls took. Zero is an empty place.
#[derive(Default)]
pub struct Timings {
    recent: [AtomicU64; KEPT],
    count: AtomicUsize,
}

/// Those of one byte beside another, which is the least that the driver takes.
pub static ONE_BYTE: Timings = Timings { recent: [const { AtomicU64::new(0) }; KEPT], count: AtomicUsize::new(0) };

impl Timings {
    pub fn time<T>(&self, call: impl FnOnce() -> Result<T>) -> Result<T> {
        let began = Instant::now();
        call().inspect(|_| {
            let nanoseconds = (began.elapsed().as_nanos() as u64).max(1);
            self.recent[self.count.fetch_add(1, Relaxed) % KEPT].store(nanoseconds, Relaxed);
        })
    }

    /// The lower one of an even number, since a first call is slow.
    pub fn median(&self) -> Option<Duration> {
        let mut times: Vec<_> = self.recent.iter().map(|time| time.load(Relaxed)).filter(|&time| time != 0).collect();
        times.sort_unstable();
        times.get(times.len().checked_sub(1)? / 2).copied().map(Duration::from_nanos)
    }
}
