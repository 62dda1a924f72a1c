//! Placement: constant-time good fit with split and merge, over plain numbers.
#![deny(unsafe_code)]

mod bins;
mod classes;
mod node;
mod records;
mod sweep;
#[cfg(test)]
mod tests;

use crate::base::{Address, Bytes};
use bins::Bins;
pub use classes::{CLASSES, Class, LARGEST_SMALL, block_size, large_block_size};
pub use node::{Lane, Node, NodeId, Tick};
use records::{Link, Records};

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
    records: Records,
    lanes: Vec<Bins>,
}

impl std::ops::Index<NodeId> for Ranges {
    type Output = Node;

    #[inline(always)]
    fn index(&self, id: NodeId) -> &Node {
        &self.records[self.records.link(id)]
    }
}

impl Ranges {
    /// Adds a span as one taken range. It never merges with another span.
    pub fn add_span(&mut self, start: Address, size: Bytes, least: Bytes) -> NodeId {
        let link = self.records.add();
        self.records[link] = Node::taken(start, size, least);
        link.id()
    }

    /// Forgets a taken range that is a whole span.
    pub fn remove_span(&mut self, id: NodeId) {
        debug_assert!(self.is_whole_span(id) && self[id].lane == Lane::TAKEN);
        self.records.remove(self.records.link(id));
    }

    /// Lets requests of any size use a taken range, once it is freed.
    pub fn admit_any_size(&mut self, id: NodeId) {
        let Node { before, after, .. } = self[id];
        [before, self.records.link(id), after].into_iter().for_each(|link| self.records[link].least = 0);
    }

    pub fn is_whole_span(&self, id: NodeId) -> bool {
        self[id].before == Link::NONE && self[id].after == Link::NONE
    }

    pub fn has_any(&self, lane: Lane) -> bool {
        self.lanes.get(lane.0 as usize).is_some_and(|bins| !bins.is_empty())
    }

    /// Takes `size` from what `lane` has freed, or else from clean memory.
    pub fn take(&mut self, lane: Lane, size: Bytes, effort: Effort) -> Option<NodeId> {
        lane.and_clean().find_map(|lane| self.take_from(lane, size, effort)).map(|(id, _)| id)
    }

    /// Takes `size` from a free range of `lane` that holds it with little to spare, and gives its address too.
    #[inline(always)]
    pub fn take_from(&mut self, lane: Lane, size: Bytes, effort: Effort) -> Option<(NodeId, Address)> {
        let bins = self.lanes.get_mut(lane.0 as usize)?;
        let free = bins.find(&self.records, size, effort)?;
        let taken = split(&mut self.records, bins, free, size);
        Some((taken.id(), self.records[taken].start))
    }

    /// Takes the first `size` bytes of a free range. The rest keeps its record, lane and tick.
    pub fn take_front(&mut self, id: NodeId, size: Bytes) -> NodeId {
        let (free, lane) = (self.records.link(id), self[id].lane);
        split(&mut self.records, &mut self.lanes[lane.0 as usize], free, size).id()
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
        let link = self.records.link(id);
        match self.lanes.get_mut(lane.0 as usize) {
            Some(bins) => merge(&mut self.records, bins, link, lane, tick).id(),
            None => self.put_apart(id, lane, tick),
        }
    }

    /// Frees without merging, so that older neighbours keep their earlier ticks.
    #[inline(never)]
    pub fn put_apart(&mut self, id: NodeId, lane: Lane, tick: Tick) -> NodeId {
        if self.lanes.len() <= lane.0 as usize {
            self.lanes.resize_with(lane.0 as usize + 1, Bins::default);
        }
        let link = self.records.link(id);
        let node = &mut self.records[link];
        (node.lane, node.tick) = (lane, tick);
        self.lanes[lane.0 as usize].link(&mut self.records, link);
        id
    }
}

/// Takes the first `size` bytes of a free range in `bins`.
#[inline(always)]
fn split(records: &mut Records, bins: &mut Bins, free: Link, size: Bytes) -> Link {
    debug_assert!(records[free].lane != Lane::TAKEN && (1..=records[free].size).contains(&size));
    if records[free].size == size {
        bins.unlink(records, free);
        records[free].lane = Lane::TAKEN;
        return free;
    }
    let taken = records.add();
    let rest = &mut records[free];
    let Node { start, before, tick, least, .. } = *rest;
    (rest.start, rest.size, rest.before) = (start + size, rest.size - size, taken);
    let node = &mut records[taken];
    (node.start, node.size, node.tick, node.least) = (start, size, tick, least);
    (node.lane, node.before, node.after) = (Lane::TAKEN, before, free);
    records[before].after = taken;
    bins.relink(records, free);
    taken
}

/// Frees a taken range into `lane`, whose bins these are, together with its neighbours in that lane.
#[inline(always)]
fn merge(records: &mut Records, bins: &mut Bins, freed: Link, lane: Lane, tick: Tick) -> Link {
    debug_assert!(records[freed].lane == Lane::TAKEN);
    let Node { before, after, .. } = records[freed];
    let kept = if records[after].lane == lane {
        let mut tick = tick;
        if records[before].lane == lane {
            bins.unlink(records, before);
            tick = tick.max(records[before].tick);
            absorb_before(records, freed, before, tick);
        }
        absorb_before(records, after, freed, tick);
        after
    } else if records[before].lane == lane {
        let size = records[freed].size;
        let kept = &mut records[before];
        (kept.size, kept.tick, kept.after) = (kept.size + size, kept.tick.max(tick), after);
        records[after].before = before;
        records.remove(freed);
        before
    } else {
        let node = &mut records[freed];
        (node.lane, node.tick) = (lane, tick);
        bins.link(records, freed);
        return freed;
    };
    bins.relink(records, kept);
    kept
}

/// Extends `kept` downwards over `gone`, which is in no list and was freed at `tick`.
#[inline(always)]
fn absorb_before(records: &mut Records, kept: Link, gone: Link, tick: Tick) {
    let Node { start, size, before, .. } = records[gone];
    let node = &mut records[kept];
    (node.start, node.size, node.tick, node.before) = (start, node.size + size, node.tick.max(tick), before);
    records[before].after = kept;
    records.remove(gone);
}
