//! Reuse within one capture, of blocks that were allocated and freed there.

use std::sync::Arc;
use std::thread::ThreadId;

use super::Pool;
use super::block::{Block, Need};
use super::context::Context;
use super::park::Graph;
use crate::base::Result;
use crate::driver::{Event, StreamHandle};

/// What seems to be one stream in a capture, where its id cannot be asked for. Reuse keeps to a branch, so that it
/// does not tie parallel ones together.
#[derive(Clone, Copy, PartialEq)]
pub struct Branch(StreamHandle, Option<ThreadId>);

impl Branch {
    fn of(handle: StreamHandle) -> Self {
        Self(handle, (handle == StreamHandle::PER_THREAD).then(|| std::thread::current().id()))
    }
}

/// Where in a capture a block was freed. The driver recycles handles even during a capture, so the block's next owner
/// is ordered behind this point by an edge of the graph.
pub struct Scratch {
    pub branch: Branch,
    event: Event,
    context: Arc<Context>,
}

impl Scratch {
    /// `None` if the point cannot be marked; the block is then only kept for its graph.
    pub(super) fn freed_on(pool: &Pool, handle: StreamHandle) -> Option<Self> {
        let context = pool.context()?;
        let scratch = Self { branch: Branch::of(handle), event: context.capture_event().ok()?, context };
        scratch.context.driver.record_event(scratch.event, handle).ok().map(|()| scratch)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        self.context.recycle_capture_event(self.event);
    }
}

impl Pool {
    /// A block that this capture has freed on this stream.
    pub(super) fn reuse_scratch(&self, graph: &Graph, handle: StreamHandle, need: &Need) -> Result<Option<Block>> {
        let Some(parked) = self.lock().parking.take_scratch(graph, Branch::of(handle), need) else { return Ok(None) };
        let order = |scratch: &Scratch| scratch.context.driver.stream_wait(handle, scratch.event);
        match parked.scratch.as_ref().map_or(Ok(()), order) {
            Ok(()) => Ok(Some(parked.block)),
            Err(error) => {
                self.lock().parking.add(parked);
                Err(error)
            }
        }
    }
}
