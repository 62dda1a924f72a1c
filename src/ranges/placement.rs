//! Spans of addresses, cut into ranges that are either taken or free in some lane.

use super::alignment::Alignment;
use super::bins::Bins;
use super::effort::Effort;
use super::node::{Lane, Node, NodeId, Tick};
use super::nodes::Nodes;
use crate::base::{Addr, Size};

#[derive(Default)]
pub struct Ranges {
    /// The ranges of a span are linked by address, with no gap between them.
    nodes: Nodes,
    /// Each free range is in exactly one list: that of its lane and size.
    lanes: Vec<Bins>,
}

impl std::ops::Index<NodeId> for Ranges {
    type Output = Node;

    #[inline(always)]
    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id]
    }
}

/// Calls that take constant time.
impl Ranges {
    /// Adds a span as one taken range. It never merges with another span.
    pub fn add_span(&mut self, start: Addr, size: Size, least: Size) -> NodeId {
        let id = self.nodes.add();
        self.nodes[id] = Node::taken(start, size, least);
        id
    }

    /// Forgets a taken range that is a whole span.
    pub fn remove_span(&mut self, id: NodeId) {
        debug_assert!(self.is_whole_span(id) && self[id].lane == Lane::TAKEN);
        self.nodes.remove(id);
    }

    /// Lets requests of any size use a taken range, once it is freed.
    pub fn admit_any_size(&mut self, id: NodeId) {
        let Node { before, after, .. } = self[id];
        [before, id, after].into_iter().for_each(|id| self.nodes[id].least = Size::ZERO);
    }

    pub fn is_whole_span(&self, id: NodeId) -> bool {
        self[id].before == NodeId::NONE && self[id].after == NodeId::NONE
    }

    pub fn has_any(&self, lane: Lane) -> bool {
        self.lanes.get(lane.0 as usize).is_some_and(|bins| !bins.is_empty())
    }

    /// Takes `size` from what `lane` has freed, or else from clean memory.
    pub fn take(&mut self, lane: Lane, size: Size, alignment: Alignment, effort: Effort) -> Option<NodeId> {
        lane.and_clean().find_map(|lane| self.take_from(lane, size, alignment, effort)).map(|(id, _)| id)
    }

    /// Takes `size` from a free range of `lane` that holds it with little to spare, and gives its address too.
    #[inline(always)]
    pub fn take_from(
        &mut self,
        lane: Lane,
        size: Size,
        alignment: Alignment,
        effort: Effort,
    ) -> Option<(NodeId, Addr)> {
        let bins = self.lanes.get_mut(lane.0 as usize)?;
        let free = bins.find(&self.nodes, size, alignment, effort)?;
        let start = self.nodes[free].start;
        if alignment.padding(start) != Size::ZERO {
            let start = start + alignment.padding(start);
            return Some((self.take_part(free, start, size), start));
        }
        Some((split(&mut self.nodes, bins, free, size), start))
    }

    /// Takes the first `size` bytes of a free range. The rest keeps its node, lane and tick.
    pub fn take_front(&mut self, id: NodeId, size: Size) -> NodeId {
        let lane = self[id].lane;
        split(&mut self.nodes, &mut self.lanes[lane.0 as usize], id, size)
    }

    pub fn take_whole(&mut self, id: NodeId) -> NodeId {
        self.take_front(id, self[id].size)
    }

    /// Takes any part of a free range.
    pub fn take_part(&mut self, id: NodeId, start: Addr, size: Size) -> NodeId {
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
        match self.lanes.get_mut(lane.0 as usize) {
            Some(bins) => merge(&mut self.nodes, bins, id, lane, tick),
            None => self.put_apart(id, lane, tick),
        }
    }

    /// Frees without merging, so that older neighbours keep their earlier ticks.
    #[inline(never)]
    pub fn put_apart(&mut self, id: NodeId, lane: Lane, tick: Tick) -> NodeId {
        if self.lanes.len() <= lane.0 as usize {
            self.lanes.resize_with(lane.0 as usize + 1, Bins::default);
        }
        let node = &mut self.nodes[id];
        (node.lane, node.tick) = (lane, tick);
        self.lanes[lane.0 as usize].link(&mut self.nodes, id);
        id
    }
}

/// Walks over many ranges. Only calls that missed the cache pay for these.
impl Ranges {
    /// The free ranges of a lane, roughly from the largest down.
    pub fn free_in(&self, lane: Lane) -> impl Iterator<Item = NodeId> {
        let bins = self.lanes.get(lane.0 as usize);
        let step = move |id| bins?.walk(&self.nodes, id);
        std::iter::successors(step(None), move |&id| step(Some(id)))
    }

    /// Makes clean what `lane` freed up to `finished`.
    pub fn settle(&mut self, lane: Lane, finished: Tick) {
        self.transfer(lane, Lane::CLEAN, finished);
    }

    /// Gives all clean memory to `lane`, where it merges with what that lane frees.
    pub fn absorb_clean(&mut self, lane: Lane) {
        self.transfer(Lane::CLEAN, lane, Tick::END);
    }

    fn transfer(&mut self, from: Lane, to: Lane, until: Tick) {
        let ready: Vec<_> = self.free_in(from).filter(|&id| self[id].tick <= until).collect();
        for id in ready {
            self.take_whole(id);
            self.put(id, to, self[id].tick);
        }
    }

    /// Joins the largest runs of neighbours that `lane` may use into single ranges of that lane.
    pub fn fuse(&mut self, lane: Lane, effort: Effort) {
        if lane == Lane::CLEAN {
            return;
        }
        let largest = |lane| self.free_in(lane).take(effort.reach());
        let seeds: Vec<_> = largest(lane).chain(largest(Lane::CLEAN)).filter(|&id| self.can_fuse(id, lane)).collect();
        seeds.into_iter().for_each(|id| self.fuse_run(id, lane));
    }

    /// A range that an earlier run has swallowed is in no lane, so it cannot.
    fn can_fuse(&self, id: NodeId, lane: Lane) -> bool {
        let usable = |id: NodeId| self[id].lane == lane || self[id].lane == Lane::CLEAN;
        usable(id) && (usable(self[id].before) || usable(self[id].after))
    }

    /// Joins the run around one range.
    pub fn fuse_run(&mut self, mut id: NodeId, lane: Lane) {
        while self.can_fuse(id, lane) {
            for part in [self[id].before, self[id].after, id] {
                if self[part].lane == Lane::CLEAN {
                    self.take_whole(part);
                    self.put_apart(part, lane, self[part].tick);
                }
            }
            self.take_whole(id);
            id = self.put(id, lane, self[id].tick);
        }
    }

    /// Each stretch of idle memory, whatever its lanes.
    pub fn idle_runs(&self) -> impl Iterator<Item = (Addr, Size)> {
        let idle = (Lane::CLEAN.0..self.lanes.len() as u32).flat_map(|lane| self.free_in(Lane(lane)));
        idle.map(|id| &self[id]).filter(|node| !self[node.before].lane.is_idle()).map(|first| {
            let run =
                std::iter::successors(Some(first), |node| Some(&self[node.after]).filter(|next| next.lane.is_idle()));
            (first.start, run.map(|node| node.size).sum())
        })
    }

    pub fn taken(&self) -> impl Iterator<Item = &Node> {
        self.nodes.used().map(|(_, node)| node).filter(|node| node.lane == Lane::TAKEN)
    }

    /// Panics unless what the comments on the fields say is true.
    pub fn check(&self) {
        for (id, node) in self.nodes.used() {
            let (before, after) = (&self[node.before], &self[node.after]);
            assert!(node.size > Size::ZERO, "an empty range at {}", node.start);
            assert!(node.before == NodeId::NONE || (before.after, before.end()) == (id, node.start), "{node:?}");
            assert!(node.after == NodeId::NONE || (after.before, after.start) == (id, node.end()), "{node:?}");
        }
        let lanes = (0..).map(Lane).zip(&self.lanes);
        let listed: usize = lanes.map(|(lane, bins)| bins.check(&self.nodes, lane)).sum();
        assert_eq!(listed + self.taken().count(), self.nodes.used().count(), "a free range is in no list");
    }
}

/// Takes the first `size` bytes of a free range in `bins`.
#[inline(always)]
fn split(nodes: &mut Nodes, bins: &mut Bins, free: NodeId, size: Size) -> NodeId {
    debug_assert!(nodes[free].lane != Lane::TAKEN && (Size(1)..=nodes[free].size).contains(&size));
    if nodes[free].size == size {
        nodes[free].lane = Lane::TAKEN;
        bins.unlink(nodes, free);
        return free;
    }
    let taken = nodes.add();
    let rest = &mut nodes[free];
    let Node { start, before, tick, least, .. } = *rest;
    (rest.start, rest.size, rest.before) = (start + size, rest.size - size, taken);
    let node = &mut nodes[taken];
    (node.start, node.size, node.tick, node.least) = (start, size, tick, least);
    (node.lane, node.before, node.after) = (Lane::TAKEN, before, free);
    nodes[before].after = taken;
    bins.relink(nodes, free);
    taken
}

/// Frees a taken range into `lane`, whose bins these are, together with its neighbours in that lane.
#[inline(always)]
fn merge(nodes: &mut Nodes, bins: &mut Bins, freed: NodeId, lane: Lane, tick: Tick) -> NodeId {
    debug_assert!(nodes[freed].lane == Lane::TAKEN);
    let Node { before, after, .. } = nodes[freed];
    let kept = if nodes[after].lane == lane {
        let mut tick = tick;
        if nodes[before].lane == lane {
            bins.unlink(nodes, before);
            tick = tick.max(nodes[before].tick);
            absorb_before(nodes, freed, before, tick);
        }
        absorb_before(nodes, after, freed, tick);
        after
    } else if nodes[before].lane == lane {
        let size = nodes[freed].size;
        let kept = &mut nodes[before];
        (kept.size, kept.tick, kept.after) = (kept.size + size, kept.tick.max(tick), after);
        nodes[after].before = before;
        nodes.remove(freed);
        before
    } else {
        let node = &mut nodes[freed];
        (node.lane, node.tick) = (lane, tick);
        bins.link(nodes, freed);
        return freed;
    };
    bins.relink(nodes, kept);
    kept
}

/// Extends `kept` downwards over `gone`, which is in no list and was freed at `tick`.
#[inline(always)]
fn absorb_before(nodes: &mut Nodes, kept: NodeId, gone: NodeId, tick: Tick) {
    let Node { start, size, before, .. } = nodes[gone];
    let node = &mut nodes[kept];
    (node.start, node.size, node.tick, node.before) = (start, node.size + size, node.tick.max(tick), before);
    nodes[before].after = kept;
    nodes.remove(gone);
}
