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
    Quick = 4,
    /// Worth it to spare a driver call.
    Careful = 64,
    /// Before a request fails: every range, even in a segment too large for it.
    Exhaustive = isize::MAX,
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
        &self.nodes[id]
    }
}

impl Ranges {
    /// Adds a span as one taken range. It never merges with another span.
    pub fn add_span(&mut self, start: Address, size: Bytes, least: Bytes) -> NodeId {
        self.nodes.add(Node::taken(start, size, least))
    }

    /// Forgets a taken range that is a whole span.
    pub fn remove_span(&mut self, id: NodeId) {
        debug_assert!(self.is_whole_span(id) && self[id].lane == Lane::TAKEN);
        self.nodes.remove(id);
    }

    /// Lets requests of any size use a taken range, once it is freed.
    pub fn admit_any_size(&mut self, id: NodeId) {
        let Node { before, after, .. } = self[id];
        [before, id, after].into_iter().for_each(|id| self.nodes[id].least = 0);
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
            for _ in 0..effort as usize {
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
        let nodes = &mut self.nodes;
        let free = nodes[id];
        debug_assert!(free.lane != Lane::TAKEN && (1..=free.size).contains(&size));
        let bins = &mut self.lanes[free.lane.0 as usize];
        if free.size == size {
            bins.unlink(nodes, id);
            nodes[id].lane = Lane::TAKEN;
            return id;
        }
        let taken = nodes.add(Node { size, lane: Lane::TAKEN, after: id, ..free });
        nodes[free.before].after = taken;
        let rest = &mut nodes[id];
        (rest.start, rest.size, rest.before) = (free.start + size, free.size - size, taken);
        bins.relink(nodes, id);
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
        let Node { before, after, .. } = self[id];
        let (merge_before, merge_after) = (self[before].lane == lane, self[after].lane == lane);
        if !merge_before && !merge_after {
            self.put_apart(id, lane, tick);
            return id;
        }
        let (nodes, bins) = (&mut self.nodes, &mut self.lanes[lane.0 as usize]);
        let (kept, last) = (if merge_after { after } else { before }, if merge_after { after } else { id });
        let first = if merge_before { before } else { id };
        let (start, outer_before) = (nodes[first].start, nodes[first].before);
        let (end, outer_after) = (nodes[last].end(), nodes[last].after);
        let mut tick = tick.max(nodes[kept].tick);
        if merge_before && merge_after {
            tick = tick.max(nodes[before].tick);
            bins.unlink(nodes, before);
            nodes.remove(before);
        }
        nodes.remove(id);
        let node = &mut nodes[kept];
        (node.start, node.size, node.tick, node.before, node.after) =
            (start, end - start, tick, outer_before, outer_after);
        nodes[outer_before].after = kept;
        nodes[outer_after].before = kept;
        bins.relink(nodes, kept);
        kept
    }

    /// Frees without merging, so that older neighbours keep their earlier ticks.
    #[inline(always)]
    pub fn put_apart(&mut self, id: NodeId, lane: Lane, tick: Tick) {
        if self.lanes.len() <= lane.0 as usize {
            self.open_lanes(lane);
        }
        let node = &mut self.nodes[id];
        (node.lane, node.tick) = (lane, tick);
        self.lanes[lane.0 as usize].link(&mut self.nodes, id);
    }

    #[cold]
    fn open_lanes(&mut self, last: Lane) {
        self.lanes.resize_with(last.0 as usize + 1, Bins::default);
    }
}
