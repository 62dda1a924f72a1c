//! Arenas that graphs share.

use std::sync::atomic::Ordering::Relaxed;

use super::process::start;
use crate::base::sync::AtomicU64;
use crate::base::{Result, invalid};
use crate::driver::StreamHandle;
use crate::pool::contexts::resolve::resolve;
use crate::pool::store::arenas::ArenaId;

/// Only a name. The memory belongs to the graphs that have used it, and goes with the last of them.
pub struct Arena(u64);

impl Arena {
    pub fn unique() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

/// Has the capture that `stream` is in allocate from `arena` from now on; with `None`, from memory of its own.
pub fn use_arena(arena: Option<&Arena>, stream: StreamHandle) -> Result<()> {
    start();
    let ((pool, _), order) = resolve(stream)?;
    let graph = order.graph().ok_or_else(|| invalid("the stream is not capturing: begin the capture first"))?;
    let id = arena.map_or(ArenaId::Own(graph.capture), |arena| ArenaId::Shared(arena.0));
    let mut state = pool.lock();
    let (arenas, heaps, _) = state.parts();
    arenas.choose(heaps, graph.capture, id)
}
