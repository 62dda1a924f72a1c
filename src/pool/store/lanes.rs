//! The streams that a pool knows, each with a lane in every heap.

use std::collections::HashMap;
use std::sync::Arc;

use crate::pool::order::context::Context;
use crate::pool::order::progress::Progress;
use crate::pool::order::stream::{REQUESTED, Stream, StreamKey};
use crate::ranges::Lane;

/// For how many frees a new stream is young, and so records an event for each. The number doubles in a program whose
/// streams keep being destroyed later than that.
const YOUTH: u32 = 256;
const LATE_DEATHS_TO_DOUBLE_YOUTH: u32 = 8;
const MOST_DOUBLINGS: u32 = 8;
const _: () = assert!(YOUTH << MOST_DOUBLINGS < REQUESTED);

#[derive(Default)]
pub struct Lanes {
    by_key: HashMap<StreamKey, Arc<Stream>>,
    unused: Vec<Lane>,
    kept_by_last_pruning: usize,
    late_deaths: u32,
}

impl Lanes {
    pub fn streams(&self) -> impl Iterator<Item = &Arc<Stream>> {
        self.by_key.values()
    }

    /// The stream of this key, which is given a lane if it is new.
    pub fn stream(&mut self, key: StreamKey, progress: &'static Progress, context: &Arc<Context>) -> Arc<Stream> {
        let next = Lane(Lane::FIRST_STREAM.0 + self.by_key.len() as u32);
        let youth = YOUTH << (self.late_deaths / LATE_DEATHS_TO_DOUBLE_YOUTH).min(MOST_DOUBLINGS);
        let make = || Arc::new(Stream::new(key, self.unused.pop().unwrap_or(next), progress, context.clone(), youth));
        self.by_key.entry(key).or_insert_with(make).clone()
    }

    pub fn note_destroyed(&mut self, stream: &Stream) {
        self.late_deaths += u32::from(!stream.is_young());
    }

    /// Pruning costs a look at each stream, so it is due only when their number has doubled.
    pub fn is_pruning_due(&self) -> bool {
        self.by_key.len() > 2 * self.kept_by_last_pruning + 16
    }

    /// Forgets the streams that nothing refers to, and whose lanes are empty.
    pub fn prune(&mut self, has_memory: impl Fn(Lane) -> bool) {
        let unused = self.by_key.extract_if(|_, stream| Arc::strong_count(stream) == 1 && !has_memory(stream.lane));
        self.unused.extend(unused.map(|(_, stream)| stream.lane));
        self.kept_by_last_pruning = self.by_key.len();
    }
}
