//! A watched pool hears of all that can change what a created stream's handle means: a capture's beginning, the end of a
//! stream or a context, and new settings. Each begins an *epoch*, within which one look at a stream holds good.

use std::sync::atomic::Ordering::{Acquire, SeqCst};

use crate::base::CachePadded;
use crate::base::sync::AtomicU64;

static CURRENT: CachePadded<AtomicU64> = CachePadded(AtomicU64::new(1));

#[derive(Clone, Copy, PartialEq)]
pub struct Epoch(u64);

impl Epoch {
    pub const NEVER: Self = Self(0);

    /// Read it before the look. What changes after that then ends this epoch.
    #[inline(always)]
    pub fn current() -> Self {
        Self(CURRENT.0.load(Acquire))
    }
}

pub fn begin_epoch() {
    CURRENT.0.fetch_add(1, SeqCst);
}
