//! The streams that a pool knows, each with a lane in every heap.

use std::collections::HashMap;
use std::sync::Arc;

use super::Pool;
use super::context::Context;
use super::heap::HeapId;
use super::state::State;
use super::stream::{Stream, StreamKey};
use crate::ranges::Lane;

/// A stream records each of its first frees. The number rises in a program whose streams keep dying older than that.
const YOUTH: u32 = 256;
const LATE_DEATHS_TO_DOUBLE_YOUTH: u32 = 8;
const MOST_DOUBLINGS: u32 = 8;

#[derive(Default)]
pub struct Lanes {
    by_key: HashMap<StreamKey, Arc<Stream>>,
    unused: Vec<Lane>,
    /// Forgetting idle streams costs a look at each, so it is done whenever their number has doubled.
    kept_by_last_pruning: usize,
    pub late_deaths: u32,
}

impl State {
    /// The streams that have memory pending in some heap that `heaps` accepts.
    pub fn pending_streams(&self, heaps: impl Fn(HeapId) -> bool) -> Vec<Arc<Stream>> {
        let heaps: Vec<_> =
            HeapId::all().filter(|&heap| heaps(heap)).map(|heap| &self.heaps[usize::from(heap.0)]).collect();
        let has_pending = |stream: &&Arc<Stream>| heaps.iter().any(|heap| heap.ranges.has_any(stream.lane));
        self.lanes.by_key.values().filter(has_pending).cloned().collect()
    }
}

impl Pool {
    pub(super) fn stream(&'static self, key: StreamKey, context: &Arc<Context>) -> Arc<Stream> {
        let crowded = {
            let lanes = &self.lock().lanes;
            lanes.by_key.len() > 2 * lanes.kept_by_last_pruning + 16
        };
        if crowded {
            self.prune_streams();
        }
        let lanes = &mut self.lock().lanes;
        let next = Lane(Lane::FIRST_STREAM.0 + lanes.by_key.len() as u32);
        let youth = YOUTH << (lanes.late_deaths / LATE_DEATHS_TO_DOUBLE_YOUTH).min(MOST_DOUBLINGS);
        let make = || Arc::new(Stream::new(key, lanes.unused.pop().unwrap_or(next), self, context.clone(), youth));
        lanes.by_key.entry(key).or_insert_with(make).clone()
    }

    /// Makes clean what these streams have finished with, in the heaps that `heaps` accepts.
    pub(super) fn settle(&self, streams: &[Arc<Stream>], heaps: impl Fn(HeapId) -> bool) {
        for stream in streams {
            let finished = stream.poll();
            let mut state = self.lock();
            HeapId::all()
                .filter(|&heap| heaps(heap))
                .for_each(|heap| state.heap(heap).ranges.settle(stream.lane, finished));
        }
    }

    pub(super) fn settle_all(&self) {
        let streams = self.lock().pending_streams(|_| true);
        self.settle(&streams, |_| true);
    }

    fn prune_streams(&self) {
        self.settle_all();
        let State { heaps, lanes, .. } = &mut *self.lock();
        lanes.by_key.retain(|_, stream| {
            let in_use = Arc::strong_count(stream) > 1 || heaps.iter().any(|heap| heap.ranges.has_any(stream.lane));
            if !in_use {
                lanes.unused.push(stream.lane);
            }
            in_use
        });
        lanes.kept_by_last_pruning = lanes.by_key.len();
    }
}
