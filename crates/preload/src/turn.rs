//! Lets threads take turns at work that calls the driver or the pool. Those may wait for the device or for the loader,
//! and so for the very thread that is next. A lock would then never come free, so a turn that lasts too long is taken over.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

const LONGEST_WAIT: Duration = Duration::from_secs(1);
/// Most turns are over well within this.
const NAP: Duration = Duration::from_micros(200);
const NOBODY: usize = 0;

/// The thread whose turn it is.
pub struct Turns(AtomicUsize);

/// Dropping it ends the turn, unless that has been taken over.
pub struct Turn<'a>(&'a Turns);

fn this_thread() -> usize {
    // SAFETY: it has no preconditions.
    unsafe { libc::pthread_self() as usize }
}

impl Turns {
    pub const fn new() -> Self {
        Self(AtomicUsize::new(NOBODY))
    }

    /// `None` during any turn, be it this thread's.
    pub fn try_take(&self) -> Option<Turn<'_>> {
        self.0.compare_exchange(NOBODY, this_thread(), SeqCst, SeqCst).ok().map(|_| Turn(self))
    }

    /// `None` if it is this thread's turn already.
    #[must_use]
    pub fn take(&self) -> Option<Turn<'_>> {
        self.try_take().or_else(|| (self.0.load(SeqCst) != this_thread()).then(|| self.wait()))
    }

    #[cold]
    fn wait(&self) -> Turn<'_> {
        let start = Instant::now();
        while start.elapsed() < LONGEST_WAIT {
            if let Some(turn) = self.try_take() {
                return turn;
            }
            if start.elapsed() < NAP { std::thread::yield_now() } else { std::thread::sleep(NAP) }
        }
        self.0.store(this_thread(), SeqCst);
        Turn(self)
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        _ = self.0.0.compare_exchange(this_thread(), NOBODY, SeqCst, SeqCst);
    }
}
