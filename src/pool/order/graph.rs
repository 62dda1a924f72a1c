//! A captured graph, which may be launched until it is destroyed.

use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::mpsc::Sender;
use std::sync::{Arc, PoisonError};

use crate::base::Result;
use crate::base::sync::unscheduled::{AtomicBool, Mutex, MutexGuard};
use crate::driver::{Capture, driver};

#[derive(Clone)]
pub struct Graph {
    /// The id of the capture that built it.
    pub capture: u64,
    end: Arc<End>,
}

/// A thread of the driver's changes this.
#[derive(Default)]
struct End {
    has_come: AtomicBool,
    /// One for each pool that keeps something for the graph.
    listeners: Mutex<Vec<Sender<u64>>>,
}

impl Graph {
    /// Has the driver say when the graph of this capture is gone.
    pub fn watch(capture: Capture) -> Result<Self> {
        let graph = Self { capture: capture.id, end: Arc::default() };
        let watched = graph.clone();
        let end = move || {
            let mut listeners = watched.listeners();
            watched.end.has_come.store(true, Release);
            watched.report(&mut listeners);
        };
        driver()?.watch_graph(capture, Box::new(end)).map(|()| graph)
    }

    /// Has the id of its capture sent to `listener` once it is gone, or now if it is.
    pub fn report_end_to(&self, listener: Sender<u64>) {
        let mut listeners = self.listeners();
        listeners.push(listener);
        if self.is_gone() {
            self.report(&mut listeners);
        }
    }

    fn listeners(&self) -> MutexGuard<'_, Vec<Sender<u64>>> {
        self.end.listeners.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn report(&self, listeners: &mut Vec<Sender<u64>>) {
        listeners.drain(..).for_each(|listener| listener.send(self.capture).unwrap_or_default());
    }

    /// Whether the graph, its copies and its launches have all ended.
    pub fn is_gone(&self) -> bool {
        self.end.has_come.load(Acquire)
    }
}
