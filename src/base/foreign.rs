//! Locks inside other libraries, which cannot be made afresh in a forked child.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use super::fork_count;

/// Stands for one such lock. It holds the number of turns in its low half, and in the high one the `fork_count` of the
/// process that takes them.
pub struct ForeignLock(AtomicU64);

/// While it lives, this thread may call what takes the lock.
pub struct Turn<'a>(&'a ForeignLock);

impl ForeignLock {
    pub const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    /// `None` in a child that was forked during a turn, where the lock may be held for good.
    pub fn turn(&self) -> Option<Turn<'_>> {
        let process = u64::from(fork_count()) << 32;
        let join = |word: u64| {
            let turns = u64::from(word as u32);
            (turns == 0 || word - turns == process).then_some(process + turns + 1)
        };
        self.0.fetch_update(SeqCst, SeqCst, join).ok().map(|_| Turn(self))
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, SeqCst);
    }
}
