//! Vocabulary and small tools that every layer shares.

mod aligned_vec;
mod backoff;
mod cgroup;
mod clock;
mod error;
mod foreign;
pub mod host;
mod inherited;
mod kind;
pub(crate) mod lone;
mod membarrier;
mod process;
pub(crate) mod rank;
#[cfg(test)]
pub(crate) mod scheduled;
mod signals;
pub(crate) mod socket;
mod spin;
pub(crate) mod sync;
mod thread_line;
mod units;

pub(crate) use aligned_vec::AlignedVec;
pub(crate) use clock::coarse_time;
pub use error::{Code, Error, Result};
pub(crate) use error::{invalid, warn};
pub(crate) use foreign::ForeignLock;
pub(crate) use inherited::Inherited;
pub(crate) use kind::MOST_DEVICES;
pub use kind::{Device, Kind};
pub(crate) use process::{PerProcess, fork_count};
pub(crate) use signals::{BlockedSignals, spawn_quietly};
pub(crate) use spin::{SpinGuard, SpinLock};
pub(crate) use thread_line::{Line, thread_line};
pub(crate) use units::{ALIGNMENT, Addr, MAX_SIZE, Size};
pub use units::{Address, Bytes, Readable};

/// Keeps what is often written off the cache lines of what is only read.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct CachePadded<T>(pub T);

/// Marks a branch as rare, so that the other runs straight on.
#[cold]
#[inline(always)]
pub(crate) fn rarely() {}
