//! Lets threads share a wait for a context. The driver's frees wait one at a time, so threads that arrive during one
//! wait all take the next. A wait also holds up other threads' launches, so threads that have lately waited together
//! are given a moment to gather again.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use crate::base::Result;
use crate::base::sync::{self, AtomicU32, AtomicU64};

/// Most waits end within this many yields. A sleep would take longer than they do.
const YIELDS: u32 = if cfg!(test) { 0 } else { 4000 };
const NAP: Duration = Duration::from_micros(50);
/// About the time in which a thread queues a few kernels.
const GATHERING: Duration = Duration::from_micros(if cfg!(test) { 0 } else { 60 });

#[derive(Default)]
pub struct Turns {
    /// Rises at each wait's start and at its end, so it is odd during one. That odd value is the wait's number.
    count: AtomicU64,
    last_success: AtomicU64,
    /// How many threads have arrived since the last wait began, and how many it met. Both are only hints.
    arrived: AtomicU32,
    expected: AtomicU32,
}

/// The steps of a wait.
pub trait Wait {
    /// Fails where `wait` would be forbidden to this thread. A thread that does not wait at once calls it first.
    fn check(&self) -> Result<()>;
    fn wait(&self) -> Result<()>;
    /// Runs before the next wait begins, which would hold it up. Meanwhile, threads that free again join that one.
    fn prepare_next(&self);
}

impl Turns {
    /// Returns once a wait that began after this call has succeeded, or a step of this thread's own has failed.
    pub fn share(&self, steps: &impl Wait) -> Result<()> {
        let (arrival, mut rounds, mut gathering_since) = (self.count.load(SeqCst), 0u32, None);
        self.arrived.fetch_add(1, Relaxed);
        let mut have_gathered = || {
            self.arrived.load(Relaxed) >= self.expected.load(Relaxed)
                || gathering_since.get_or_insert_with(Instant::now).elapsed() >= GATHERING
        };
        loop {
            let count = self.count.load(SeqCst);
            if count.is_multiple_of(2)
                && have_gathered()
                && self.count.compare_exchange(count, count + 1, SeqCst, SeqCst).is_ok()
            {
                return self.lead(count + 1, steps);
            }
            if rounds == 0 {
                steps.check()?;
            } else if rounds > YIELDS {
                sync::sleep(NAP);
            } else {
                std::thread::yield_now();
            }
            if self.last_success.load(SeqCst) > arrival {
                return Ok(());
            }
            rounds = rounds.saturating_add(1);
        }
    }

    fn lead(&self, number: u64, steps: &impl Wait) -> Result<()> {
        let served = self.arrived.swap(0, Relaxed);
        let waited = steps.wait().map(|()| {
            self.expected.store(served + self.arrived.load(Relaxed), Relaxed);
            self.last_success.store(number, SeqCst);
            steps.prepare_next();
        });
        self.count.store(number + 1, SeqCst);
        waited
    }
}
