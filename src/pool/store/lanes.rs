//! The streams that a pool knows, each with a lane in every heap.

use std::collections::HashMap;
use std::sync::Arc;

use super::solo::Solo;
use crate::base::Size;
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
    /// From `Lane::FIRST_STREAM` on, with gaps where a lane is unused.
    by_lane: Vec<Option<Arc<Stream>>>,
    unused: Vec<Lane>,
    /// Where in `by_lane` the next search for lenders begins.
    turn: usize,
    /// What the pool held when all lenders were last asked in vain.
    pub asked_in_vain_at: Option<Size>,
    kept_by_last_pruning: usize,
    late_deaths: u32,
    solo: Solo,
}

fn place(lane: Lane) -> usize {
    (lane.0 - Lane::FIRST_STREAM.0) as usize
}

impl Lanes {
    pub fn streams(&self) -> impl Iterator<Item = &Arc<Stream>> {
        self.by_key.values()
    }

    pub fn known(&self, key: StreamKey) -> Option<Arc<Stream>> {
        self.by_key.get(&key).cloned()
    }

    /// The stream of this key, which is given a lane if it is new.
    pub fn stream(&mut self, key: StreamKey, progress: &'static Progress, context: &Arc<Context>) -> Arc<Stream> {
        let next = Lane(Lane::FIRST_STREAM.0 + self.by_key.len() as u32);
        let youth = YOUTH << (self.late_deaths / LATE_DEATHS_TO_DOUBLE_YOUTH).min(MOST_DOUBLINGS);
        let make = || {
            let stream =
                Arc::new(Stream::new(key, self.unused.pop().unwrap_or(next), progress, context.clone(), youth));
            self.by_lane.resize(self.by_lane.len().max(place(stream.lane) + 1), None);
            self.by_lane[place(stream.lane)].insert(stream).clone()
        };
        self.by_key.entry(key).or_insert_with(make).clone()
    }

    /// How many lanes there are for streams.
    pub fn count(&self) -> usize {
        self.by_lane.len()
    }

    pub fn are_several_busy(&self) -> bool {
        self.count() > 1 && !self.solo.is_on()
    }

    /// It says whether that has changed `are_several_busy`.
    pub fn note_event(&mut self, lane: Lane) -> bool {
        self.count() > 1 && self.solo.note_event(lane)
    }

    /// The next `most` streams whose lanes are wanted, going round from where the last call stopped. `lanes_left` counts
    /// down the lanes looked at.
    pub fn next_in_turn(
        &mut self,
        most: usize,
        lanes_left: &mut usize,
        is_wanted: impl Fn(Lane) -> bool,
    ) -> Vec<Arc<Stream>> {
        let mut found = Vec::new();
        while found.len() < most && *lanes_left > 0 {
            (self.turn, *lanes_left) = ((self.turn + 1) % self.by_lane.len(), *lanes_left - 1);
            found.extend(self.by_lane[self.turn].as_ref().filter(|stream| is_wanted(stream.lane)).cloned());
        }
        found
    }

    pub fn note_destroyed(&mut self, stream: &Stream) {
        self.late_deaths += u32::from(!stream.is_young());
    }

    /// Pruning costs a look at each stream, so it is due only when their number has doubled.
    pub fn is_pruning_due(&self) -> bool {
        self.by_key.len() > 2 * self.kept_by_last_pruning + 16
    }

    /// Forgets the streams that only the two tables here refer to, and whose lanes are empty.
    pub fn prune(&mut self, has_memory: impl Fn(Lane) -> bool) {
        let unused = self.by_key.extract_if(|_, stream| Arc::strong_count(stream) == 2 && !has_memory(stream.lane));
        for (_, stream) in unused {
            self.by_lane[place(stream.lane)] = None;
            self.unused.push(stream.lane);
        }
        self.kept_by_last_pruning = self.by_key.len();
    }
}
