//! Vocabulary and small tools that every layer shares.

mod error;
mod kind;
mod process;
#[cfg(test)]
pub(crate) mod scheduled;
pub(crate) mod solo;
mod spin;
pub(crate) mod sync;
pub(crate) mod thread_line;
mod units;

pub use error::{Code, Error, Result};
pub(crate) use error::{invalid, warn};
pub use kind::{Device, Kind};
pub(crate) use process::{PerProcess, fork_count};
pub(crate) use spin::{SpinGuard, SpinLock};
pub(crate) use units::{ALIGNMENT, GIB, KIB, MAX_SIZE, MIB};
pub use units::{Address, Bytes, Readable};

/// Marks a branch as rare, so that the other runs straight on.
#[cold]
#[inline(always)]
pub(crate) fn rarely() {}
