//! The order of scratch memory: what a capture has allocated and freed, and may then use again.

use std::sync::Arc;
use std::thread::ThreadId;

use super::context::Context;
use crate::base::Result;
use crate::driver::{Event, StreamHandle};

/// One stream of a capture, as far as its handle tells: asking for its id would break the capture. Reuse keeps to a
/// branch, so that it does not make parallel branches of the graph wait for each other.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Branch(usize, Option<ThreadId>);

impl Branch {
    pub fn of(handle: StreamHandle) -> Self {
        Self(handle.raw().addr(), (handle == StreamHandle::PER_THREAD).then(|| std::thread::current().id()))
    }
}

/// A point in a capture that comes after all of a branch's frees. The driver recycles handles even during a capture, so
/// an equal branch may be another stream. Reuse is therefore ordered behind the mark by an edge of the graph.
pub struct Mark {
    event: Event,
    context: Arc<Context>,
}

impl Mark {
    /// Marks what `handle` has captured so far.
    pub fn new(context: Arc<Context>, handle: StreamHandle) -> Result<Self> {
        let mark = Self { event: context.capture_event()?, context };
        mark.context.driver.record_event(mark.event, handle).map(|()| mark)
    }

    /// Orders what `handle` captures from now on behind the mark.
    pub fn hold_back(&self, handle: StreamHandle) -> Result<()> {
        self.context.driver.stream_wait(handle, self.event)
    }

    /// Makes it cover what `handle` has captured too. One mark then answers for a range that many frees have merged into.
    pub fn advance(&self, handle: StreamHandle) -> Result<()> {
        self.hold_back(handle)?;
        self.context.driver.record_event(self.event, handle)
    }
}

impl Drop for Mark {
    fn drop(&mut self) {
        self.context.return_capture_event(self.event);
    }
}
