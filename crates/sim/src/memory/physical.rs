//! Physical memory, which any number of addresses may lead to.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Contents, HostBytes};
use crate::order::History;

/// Queued work holds on to this, so a free that comes too early cannot harm the simulator.
#[derive(Default)]
pub struct Physical {
    pub contents: Mutex<Contents>,
    pub history: Mutex<History>,
}

/// Bytes of one piece of physical memory.
#[derive(Clone)]
pub struct Span {
    pub physical: Arc<Physical>,
    pub range: Range<u64>,
    /// The address that led to offset 0, or the handle of an array.
    pub base: u64,
}

impl Physical {
    pub fn on_host(bytes: HostBytes) -> Arc<Physical> {
        Arc::new(Physical { contents: Mutex::new(Contents::Host(bytes)), history: Mutex::default() })
    }
}

impl Span {
    pub fn size(&self) -> u64 {
        self.range.end - self.range.start
    }

    pub fn read_u32(&self) -> u32 {
        self.physical.contents.lock().read_u32(self.range.start)
    }
}

pub fn fill(to: &[Span], pattern: &Arc<[u8]>) {
    for span in to {
        span.physical.contents.lock().fill(span.range.clone(), pattern.clone());
    }
}

/// A copy of what the spans hold now, end to end.
pub fn snapshot(from: &[Span]) -> Span {
    let mut contents = Contents::default();
    let mut size = 0;
    for span in from {
        contents.copy_from(size, &span.physical.contents.lock(), span.range.clone());
        size += span.size();
    }
    let physical = Arc::new(Physical { contents: Mutex::new(contents), history: Mutex::default() });
    Span { physical, range: 0..size, base: 0 }
}

pub fn copy(to: &[Span], from: &[Span]) {
    // By way of a snapshot, since the two may overlap.
    let staged = snapshot(from);
    let staged = staged.physical.contents.lock();
    let mut done = 0;
    for span in to {
        span.physical.contents.lock().copy_from(span.range.start, &staged, done..done + span.size());
        done += span.size();
    }
}
