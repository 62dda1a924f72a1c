//! Lets threads share a wait for a context. The driver's frees wait one at a time, so threads that arrive during one
//! wait all take the next.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use crate::base::Result;
use crate::base::sync::{self, AtomicU64};

/// Most waits end within this many yields. A sleep would take longer than they do.
const YIELDS: u32 = if cfg!(test) { 0 } else { 4000 };
const NAP: Duration = Duration::from_micros(50);

#[derive(Default)]
pub struct Turns {
    /// Rises at each wait's start and at its end, so it is odd during one. That odd value is the wait's number.
    count: AtomicU64,
    last_success: AtomicU64,
}

/// The steps of a wait.
pub trait Wait {
    /// Fails where `wait` would be forbidden to this thread. A thread that finds another waiting calls it first.
    fn check(&self) -> Result<()>;
    fn wait(&self) -> Result<()>;
    /// Runs before the next wait begins, which would hold it up. Meanwhile, threads that free again join that one.
    fn prepare_next(&self);
}

impl Turns {
    /// Returns once a wait that began after this call has succeeded, or a step of this thread's own has failed.
    pub fn share(&self, steps: &impl Wait) -> Result<()> {
        let (arrival, mut rounds) = (self.count.load(SeqCst), 0u32);
        loop {
            let count = self.count.load(SeqCst);
            if count.is_multiple_of(2) && self.count.compare_exchange(count, count + 1, SeqCst, SeqCst).is_ok() {
                let waited = steps.wait().map(|()| {
                    self.last_success.store(count + 1, SeqCst);
                    steps.prepare_next();
                });
                self.count.store(count + 2, SeqCst);
                return waited;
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
}
