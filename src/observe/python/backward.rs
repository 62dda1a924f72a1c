//! PyTorch runs a backward pass on threads of its own, which have no Python frames, and another thread's cannot be
//! read safely. But `backward()` allocates the first gradient before it hands over, so its stack has just been seen.

use crate::base::{PerProcess, SpinLock, rank};

/// The device's number follows.
const WORKER_NAME: &[u8] = b"pt_autograd_";
const ENTRIES: [&str; 2] = ["backward (torch/autograd/__init__.py:", "grad (torch/autograd/__init__.py:"];

/// What a backward pass is charged to.
#[derive(Clone, Copy)]
pub struct Cause {
    /// Of the Python stack.
    pub fingerprint: u64,
    frames: &'static str,
    /// The frames start at the call that began the pass. Otherwise they are only the last that allocated.
    is_exact: bool,
}

static LATEST: PerProcess<SpinLock<Option<(usize, Cause)>, rank::Leaf>> = PerProcess::new();

impl Cause {
    pub fn new(fingerprint: u64, frames: &'static str) -> Self {
        let entry = ENTRIES.iter().find_map(|entry| frames.find(entry));
        Self { fingerprint, frames: &frames[entry.unwrap_or(0)..], is_exact: entry.is_some() }
    }

    /// The calling thread has allocated with these frames. A thread that loads batches meanwhile does not displace
    /// one that is in a pass.
    pub fn note(self) {
        if !is_worker() {
            // SAFETY: the call has no arguments and cannot fail.
            let thread = unsafe { libc::pthread_self() } as usize;
            let mut latest = LATEST.get().lock();
            if self.is_exact || latest.is_none_or(|(other, cause)| other == thread || !cause.is_exact) {
                *latest = Some((thread, self));
            }
        }
    }

    /// `None` unless the calling thread runs backward passes.
    pub fn of_this_thread() -> Option<Self> {
        let (_, cause) = (*LATEST.get().lock())?;
        is_worker().then_some(cause)
    }

    pub fn describe(self) -> String {
        format!("{} < {}", if self.is_exact { "[backward pass]" } else { "[backward pass after]" }, self.frames)
    }
}

fn is_worker() -> bool {
    thread_local!(static IS_WORKER: bool = {
        let mut name = [0u8; 16];
        // SAFETY: a thread's name takes at most 16 bytes.
        unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
        name.starts_with(WORKER_NAME)
    });
    IS_WORKER.with(|is_worker| *is_worker)
}
