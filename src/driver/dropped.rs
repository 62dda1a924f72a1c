//! Errors that no caller can be told of, such as one from tidying up after a call that has succeeded. They are counted,
//! and shown in snapshots and in the summary at exit.

use crate::base::{Error, PerProcess, Result, SpinLock, rank};

#[derive(Clone, Default)]
pub struct DroppedErrors {
    pub count: u64,
    pub last: Option<Error>,
}

static DROPPED: PerProcess<SpinLock<DroppedErrors, rank::Leaf>> = PerProcess::new();

pub fn dropped_errors() -> DroppedErrors {
    DROPPED.get().lock().clone()
}

pub trait OrCount<T> {
    /// Like `ok`, but an error is counted.
    fn or_count(self) -> Option<T>;
}

impl<T> OrCount<T> for Result<T> {
    #[inline]
    fn or_count(self) -> Option<T> {
        self.map_err(count).ok()
    }
}

/// Tries a step several times, where giving up would lose memory or leave it in use. It returns the last error.
pub fn insist<T>(mut step: impl FnMut() -> Result<T>) -> Result<T> {
    const TRIES: usize = 8;
    (1..TRIES).fold(step(), |result, _| result.or_else(|_| step()))
}

#[cold]
fn count(error: Error) {
    let mut dropped = DROPPED.get().lock();
    *dropped = DroppedErrors { count: dropped.count + 1, last: Some(error) };
}
