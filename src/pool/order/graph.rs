//! A captured graph, which may be launched until it is destroyed.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::mpsc::Sender;

use crate::base::Result;
use crate::driver::{Capture, GoneFlag, driver};

#[derive(Clone)]
pub struct Graph {
    /// The id of the capture that built it.
    pub capture: u64,
    gone: Arc<GoneFlag>,
}

impl Graph {
    /// Has the driver say when the graph of this capture is gone. Its id is sent to `endings` once `is_gone` is true.
    pub fn watch(capture: Capture, endings: Sender<u64>) -> Result<Self> {
        let graph = Self { capture: capture.id, gone: Arc::default() };
        let watched = graph.clone();
        let end = move || {
            watched.gone.store(true, Release);
            endings.send(watched.capture).unwrap_or_default();
        };
        driver()?.watch_graph(capture, Box::new(end)).map(|()| graph)
    }

    /// Whether the graph, its copies and its launches have all ended.
    pub fn is_gone(&self) -> bool {
        self.gone.load(Acquire)
    }
}
