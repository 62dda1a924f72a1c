//! Walks over many ranges. Only calls that missed the cache pay for these.

use super::{Effort, Lane, Link, Node, NodeId, Ranges, Tick};
use crate::base::{Address, Bytes};

impl Ranges {
    /// The free ranges of a lane, roughly from the largest down.
    pub fn free_in(&self, lane: Lane) -> impl Iterator<Item = NodeId> {
        let bins = self.lanes.get(lane.0 as usize);
        let step = move |link| bins?.walk(&self.records, link);
        std::iter::successors(step(None), move |&link| step(Some(link))).map(Link::id)
    }

    pub fn take_whole(&mut self, id: NodeId) -> NodeId {
        self.take_front(id, self[id].size)
    }

    /// Makes clean what `lane` freed up to `finished`.
    pub fn settle(&mut self, lane: Lane, finished: Tick) {
        self.transfer(lane, Lane::CLEAN, finished);
    }

    /// Gives all clean memory to `lane`, where it merges with what that lane frees.
    pub fn absorb_clean(&mut self, lane: Lane) {
        self.transfer(Lane::CLEAN, lane, Tick::MAX);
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

    /// It is false for a range that an earlier run has swallowed.
    fn can_fuse(&self, id: NodeId, lane: Lane) -> bool {
        let usable = |id: NodeId| self[id].lane == lane || self[id].lane == Lane::CLEAN;
        usable(id) && (usable(self[id].before()) || usable(self[id].after()))
    }

    /// Joins the run around one range.
    pub fn fuse_run(&mut self, mut id: NodeId, lane: Lane) {
        while self.can_fuse(id, lane) {
            for part in [self[id].before(), self[id].after(), id] {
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
    pub fn idle_runs(&self) -> impl Iterator<Item = (Address, Bytes)> {
        let idle = (Lane::CLEAN.0..self.lanes.len() as u32).flat_map(|lane| self.free_in(Lane(lane)));
        idle.map(|id| &self[id]).filter(|node| !self[node.before()].lane.is_idle()).map(|first| {
            let run =
                std::iter::successors(Some(first), |node| Some(&self[node.after()]).filter(|next| next.lane.is_idle()));
            (first.start, run.map(|node| node.size).sum())
        })
    }

    pub fn taken(&self) -> impl Iterator<Item = &Node> {
        self.records.all().iter().filter(|node| node.lane == Lane::TAKEN)
    }
}
