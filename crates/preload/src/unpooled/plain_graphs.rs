//! Executable graphs that are known to have no memory nodes. Launching one asks the driver nothing.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::cuda::Ptr;

/// Handles, each at its hash. A graph that another has displaced is only looked at once more.
static KNOWN: [AtomicUsize; 1 << HASH_BITS] = [const { AtomicUsize::new(0) }; _];
const HASH_BITS: u32 = 10;

#[inline]
fn slot(graph: Ptr) -> &'static AtomicUsize {
    &KNOWN[graph.addr().wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - HASH_BITS)]
}

#[inline]
pub fn contains(graph: Ptr) -> bool {
    slot(graph).load(Relaxed) == graph.addr()
}

pub fn insert(graph: Ptr) {
    slot(graph).store(graph.addr(), Relaxed);
}

pub fn clear() {
    KNOWN.iter().for_each(|slot| slot.store(0, Relaxed));
}
