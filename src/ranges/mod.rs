//! Placement: constant-time good fit with split and merge, over plain numbers.
#![forbid(unsafe_code)]

mod bins;
mod classes;
mod node;
mod sweep;
#[cfg(test)]
mod tests;

use crate::base::{Address, Bytes};
use bins::{Bins, bin_of};
pub use classes::{CLASSES, Class, LARGEST_SMALL, block_size};
use node::Nodes;
pub use node::{Lane, Node, NodeId, Tick};

/// How hard a search tries.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Effort {
    /// A few ranges: for every call.
    Quick,
    /// Worth it to spare a driver call.
    Careful,
    /// Before a request fails: every range, even in a segment too large for it.
    Exhaustive,
}

impl Effort {
    /// How many candidates are looked at.
    #[inline(always)]
    pub fn reach(self) -> usize {
        [4, 64, usize::MAX][self as usize]
    }
}

/// Spans of addresses, cut into ranges that are either taken or free in some lane.
#[derive(Default)]
pub struct Ranges {
    nodes: Nodes,
    lanes: Vec<Bins>,
}

impl std::ops::Index<NodeId> for Ranges {
    type Output = Node;

    #[inline(always)]
    fn index(&self, id: NodeId) -> &Node {
        &self.nodes.all()[id]
    }
}

impl Ranges {
    /// Adds a span as one taken range. It never merges with another span.
    pub fn add_span(&mut self, start: Address, size: Bytes, least: Bytes) -> NodeId {
        let id = self.nodes.add();
        self.nodes.split().0[id] = Node::taken(start, size, least);
        id
    }

    /// Forgets a taken range that is a whole span.
    pub fn remove_span(&mut self, id: NodeId) {
        debug_assert!(self.is_whole_span(id) && self[id].lane == Lane::TAKEN);
        let (nodes, mut unused) = self.nodes.split();
        unused.push(nodes, id);
    }

    /// Lets requests of any size use a taken range, once it is freed.
    pub fn admit_any_size(&mut self, id: NodeId) {
        let Node { before, after, .. } = self[id];
        [before, id, after].into_iter().for_each(|id| self.nodes.split().0[id].least = 0);
    }

    pub fn is_whole_span(&self, id: NodeId) -> bool {
        self[id].before == NodeId::NONE && self[id].after == NodeId::NONE
    }

    pub fn has_any(&self, lane: Lane) -> bool {
        self.lanes.get(lane.0 as usize).is_some_and(|bins| !bins.is_empty())
    }

    /// A free range of `lane` that holds `size` with little to spare.
    #[inline(always)]
    pub fn find(&self, lane: Lane, size: Bytes, effort: Effort) -> Option<NodeId> {
        let bins = self.lanes.get(lane.0 as usize)?;
        let mut bin = bin_of(size);
        loop {
            bin = bins.occupied_from(bin)?;
            let (mut id, mut best, mut best_size) = (bins.head(bin), None, Bytes::MAX);
            for _ in 0..effort.reach() {
                let node = &self[id];
                if (size..best_size).contains(&node.size) && (node.least <= size || effort == Effort::Exhaustive) {
                    (best, best_size) = (Some(id), node.size);
                }
                id = node.next;
                if id == NodeId::NONE || best_size == size {
                    break;
                }
            }
            if best.is_some() {
                return best;
            }
            bin += 1;
        }
    }

    /// Takes `size` from what `lane` has freed, or else from clean memory.
    #[inline(always)]
    pub fn take(&mut self, lane: Lane, size: Bytes, effort: Effort) -> Option<NodeId> {
        let mut lane = lane;
        loop {
            if let Some(id) = self.find(lane, size, effort) {
                return Some(self.take_front(id, size));
            }
            if std::mem::replace(&mut lane, Lane::CLEAN) == Lane::CLEAN {
                return None;
            }
        }
    }

    /// Takes the first `size` bytes of a free range. The rest keeps its record, lane and tick.
    #[inline(always)]
    pub fn take_front(&mut self, id: NodeId, size: Bytes) -> NodeId {
        let (lane, free_size) = (self[id].lane, self[id].size);
        debug_assert!(lane != Lane::TAKEN && (1..=free_size).contains(&size));
        let bins = &mut self.lanes[lane.0 as usize];
        if free_size == size {
            let (nodes, _) = self.nodes.split();
            bins.unlink(nodes, id);
            nodes[id].lane = Lane::TAKEN;
            return id;
        }
        let taken = self.nodes.add();
        let (nodes, _) = self.nodes.split();
        let rest = &mut nodes[id];
        let (start, before, tick, least) = (rest.start, rest.before, rest.tick, rest.least);
        (rest.start, rest.size, rest.before) = (start + size, free_size - size, taken);
        bins.relink(nodes, id);
        let node = &mut nodes[taken];
        (node.start, node.size, node.tick, node.least) = (start, size, tick, least);
        (node.lane, node.before, node.after) = (Lane::TAKEN, before, id);
        nodes[before].after = taken;
        taken
    }

    /// Takes any part of a free range.
    pub fn take_part(&mut self, id: NodeId, start: Address, size: Bytes) -> NodeId {
        let free = self[id];
        let front = (start > free.start).then(|| self.take_front(id, start - free.start));
        let part = self.take_front(id, size);
        if let Some(front) = front {
            self.put(front, free.lane, free.tick);
        }
        part
    }

    /// Frees a taken range into `lane`, and returns the range that it merged into.
    #[inline(always)]
    pub fn put(&mut self, id: NodeId, lane: Lane, tick: Tick) -> NodeId {
        debug_assert!(self[id].lane == Lane::TAKEN);
        let Node { start, size, before, after, .. } = self[id];
        let (merges_before, merges_after) = (self[before].lane == lane, self[after].lane == lane);
        if !merges_before && !merges_after {
            self.put_apart(id, lane, tick);
            return id;
        }
        let ((nodes, mut unused), bins) = (self.nodes.split(), &mut self.lanes[lane.0 as usize]);
        unused.push(nodes, id);
        if !merges_after {
            let kept = &mut nodes[before];
            (kept.size, kept.tick, kept.after) = (kept.size + size, kept.tick.max(tick), after);
            nodes[after].before = before;
            bins.relink(nodes, before);
            return before;
        }
        let (mut start, mut size, mut tick, mut before) = (start, size, tick, before);
        if merges_before {
            bins.unlink(nodes, before);
            unused.push(nodes, before);
            let gone = &nodes[before];
            (start, size, tick, before) = (gone.start, gone.size + size, gone.tick.max(tick), gone.before);
        }
        let kept = &mut nodes[after];
        (kept.start, kept.size, kept.tick, kept.before) = (start, kept.size + size, kept.tick.max(tick), before);
        nodes[before].after = after;
        bins.relink(nodes, after);
        after
    }

    /// Frees without merging, so that older neighbours keep their earlier ticks.
    #[inline(always)]
    pub fn put_apart(&mut self, id: NodeId, lane: Lane, tick: Tick) {
        if self.lanes.len() <= lane.0 as usize {
            self.open_lanes(lane);
        }
        let (nodes, _) = self.nodes.split();
        (nodes[id].lane, nodes[id].tick) = (lane, tick);
        self.lanes[lane.0 as usize].link(nodes, id, bin_of(nodes[id].size));
    }

    #[cold]
    fn open_lanes(&mut self, last: Lane) {
        self.lanes.resize_with(last.0 as usize + 1, Bins::default);
    }
}
