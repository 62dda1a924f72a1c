//! A captured graph, which may be launched until it is destroyed.

use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;

use crate::base::Result;
use crate::driver::{Capture, GoneFlag, driver};

#[derive(Clone)]
pub struct Graph {
    /// The id of the capture that built it.
    pub capture: u64,
    gone: Arc<GoneFlag>,
}

impl Graph {
    /// Has the driver say when the graph of this capture is gone.
    pub fn watch(capture: Capture) -> Result<Self> {
        Ok(Self { capture: capture.id, gone: driver()?.watch_graph(capture)? })
    }

    /// Whether the graph, its copies and its launches have all ended.
    pub fn is_gone(&self) -> bool {
        self.gone.load(Acquire)
    }
}
