//! Whether several threads keep taking turns at something.

use std::sync::atomic::Ordering::Relaxed;

use crate::base::lone::ThreadId;
use crate::base::sync::{AtomicU32, AtomicUsize};

/// A change of thread adds this to the score, and any other turn takes one off.
const CHANGE: u32 = 8;
const CROWDED: u32 = 8 * CHANGE;

/// Its answer is only a hint, so threads may race on it.
#[derive(Default)]
pub struct Company {
    last: AtomicUsize,
    score: AtomicU32,
}

impl Company {
    /// Notes this thread's turn, and says whether it is one among several that alternate.
    pub fn take_turn(&self) -> bool {
        let (this, score) = (ThreadId::current().number(), self.score.load(Relaxed));
        let is_change = self.last.swap(this, Relaxed) != this;
        let score = if is_change { (score + CHANGE).min(4 * CROWDED) } else { score.saturating_sub(1) };
        self.score.store(score, Relaxed);
        score > CROWDED
    }
}
