//! The extents of a heap in which nothing is live, whether or not work is pending there. They are worked out on request,
//! from the ranges that have changed since the last one.

use std::collections::BTreeMap;

use super::extents::Extents;
use crate::base::{Addr, Size};
use crate::ranges::{NodeId, Ranges};

#[derive(Default)]
pub struct IdleExtents {
    /// By start, with the range that holds the first byte.
    all: BTreeMap<Addr, (Size, NodeId)>,
    size: Size,
}

/// The first range of the extent, if all of it is idle. The range `id` must overlap it.
fn first_if_idle(ranges: &Ranges, id: NodeId, start: Addr, size: Size) -> Option<NodeId> {
    let is_idle = |&id: &NodeId| ranges[id].lane.is_idle();
    let (mut first, mut last) = (Some(id).filter(is_idle)?, id);
    while ranges[first].start > start {
        first = Some(ranges[first].before).filter(is_idle)?;
    }
    while ranges[last].end() < start + size {
        last = Some(ranges[last].after).filter(is_idle)?;
    }
    Some(first)
}

impl IdleExtents {
    pub fn refresh(&mut self, ranges: &mut Ranges, extents: &Extents) {
        let changed = ranges.changes().unwrap_or_else(|| {
            *self = Self::default();
            ranges.idle_from(extents.smallest()).collect()
        });
        for id in changed {
            for (start, extent) in extents.overlapping(ranges[id].start, ranges[id].size) {
                self.remove(start);
                if let Some(first) = first_if_idle(ranges, id, start, extent.size) {
                    self.all.insert(start, (extent.size, first));
                    self.size += extent.size;
                }
            }
        }
    }

    pub fn remove(&mut self, start: Addr) {
        self.size -= self.all.remove(&start).map_or(Size::ZERO, |(size, _)| size);
    }

    pub fn size(&self) -> Size {
        self.size
    }

    pub fn count(&self) -> u64 {
        self.all.len() as u64
    }

    /// The ranges in which they start, each once.
    pub fn ranges(&self) -> Vec<NodeId> {
        let mut ranges: Vec<_> = self.all.values().map(|&(_, id)| id).collect();
        ranges.dedup();
        ranges
    }
}
