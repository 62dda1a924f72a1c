//! Scratch blocks are allocated and freed within one capture, which may then use them again.

use std::sync::Arc;
use std::thread::ThreadId;

use super::context::Context;
use crate::base::Result;
use crate::driver::{Event, OrCount, StreamHandle};

/// One stream of a capture, as far as its handle tells: asking for its id would break the capture. Reuse keeps to a
/// branch, so that it does not make parallel branches of the graph wait for each other.
#[derive(Clone, Copy, PartialEq)]
pub struct Branch(StreamHandle, Option<ThreadId>);

impl Branch {
    pub fn of(handle: StreamHandle) -> Self {
        Self(handle, (handle == StreamHandle::PER_THREAD).then(|| std::thread::current().id()))
    }
}

/// Where in a capture a block was freed. The driver recycles handles even during a capture, so an equal branch may be
/// another stream. The block's next owner is therefore ordered behind this point by an edge of the graph.
pub struct Scratch {
    pub branch: Branch,
    event: Event,
    context: Arc<Context>,
}

impl Scratch {
    /// `None` if the point cannot be marked; the block is then only kept for its graph.
    pub fn freed_on(context: Arc<Context>, handle: StreamHandle) -> Option<Self> {
        let scratch = Self { branch: Branch::of(handle), event: context.capture_event().or_count()?, context };
        scratch.context.driver.record_event(scratch.event, handle).or_count().map(|()| scratch)
    }

    /// Orders what `handle` captures from now on behind the free.
    pub fn hold_back(&self, handle: StreamHandle) -> Result<()> {
        self.context.driver.stream_wait(handle, self.event)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        self.context.return_capture_event(self.event);
    }
}
