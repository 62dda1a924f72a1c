//! Plans a growth of the pages backing: where to map, which idle pages to move there, and which to make.

use super::heap::{Heap, Lifted};
use crate::base::{Address, Bytes, MIB};
use crate::driver::PAGE_GRAIN;
use crate::ranges::{Lane, Node, NodeId};

/// A mapping costs the same whatever its size, but a partly live page cannot be moved or returned. So pages start
/// small, and grow with the pool and the request.
const LARGEST_PAGE: Bytes = 32 * MIB;
const PAGES_PER_POOL: Bytes = 512;
const PAGES_PER_REQUEST: Bytes = 8;

pub struct Demand {
    pub size: Bytes,
    pub lane: Lane,
    /// What the pool holds now.
    pub held: Bytes,
    /// How much may be made before idle pages are moved instead.
    pub spare: Bytes,
    pub may_move: bool,
}

/// Everything in it is taken out of the heap, until the plan is finished or undone.
pub struct Plan {
    /// The addresses to map: the moved pages first, then the fresh ones.
    pub site: NodeId,
    pub start: Address,
    pub size: Bytes,
    /// Free ranges beside the site that become part of the block, as they were.
    pub neighbours: Vec<(NodeId, Node)>,
    pub moved: Vec<Lifted>,
    pub fresh: Vec<Bytes>,
}

impl Demand {
    fn can_use(&self, range: &Node) -> bool {
        range.lane == self.lane || range.lane == Lane::CLEAN
    }

    /// How much of a hole must be mapped, and whether the block then reaches into the range after it.
    fn missing_at(&self, heap: &Heap, hole: &Node) -> Option<(Bytes, bool)> {
        let usable = |id: NodeId| if self.can_use(&heap.ranges[id]) { heap.ranges[id].size } else { 0 };
        let missing = self.size.saturating_sub(usable(hole.before)).max(1).next_multiple_of(PAGE_GRAIN);
        if missing <= hole.size {
            return Some((missing, false));
        }
        (usable(hole.before) + hole.size + usable(hole.after) >= self.size).then_some((hole.size, true))
    }

    /// Idle pages that add up to at least `wanted`, if there are any, and to no more than `room`.
    fn lift_idle(&self, heap: &mut Heap, wanted: Bytes, room: Bytes) -> Vec<Lifted> {
        let lanes = std::iter::once(Lane::CLEAN).chain((self.lane != Lane::CLEAN).then_some(self.lane));
        let mut donors: Vec<_> = lanes.flat_map(|lane| heap.idle_in(lane)).collect();
        // Small ranges serve the fewest requests where they are.
        donors.sort_by_key(|&id| heap.ranges[id].size);
        let (mut lifted, mut total) = (Vec::new(), 0);
        for id in donors {
            if total >= wanted {
                break;
            }
            lifted.extend(heap.lift(id, |size| {
                let is_taken = total < wanted && total + size <= room;
                total += if is_taken { size } else { 0 };
                is_taken
            }));
        }
        lifted
    }

    /// `None` if no hole is large enough.
    pub fn plan(&self, heap: &mut Heap) -> Option<Plan> {
        let sites =
            heap.ranges.free_in(Lane::HOLE).filter_map(|id| Some((self.missing_at(heap, &heap.ranges[id])?, id)));
        let ((missing, bridges), id) = sites.min_by_key(|&((missing, _), id)| (missing, heap.ranges[id].size))?;
        let hole = heap.ranges[id];
        let beside = std::iter::once(hole.before).chain(bridges.then_some(hole.after));
        let mut neighbours: Vec<_> =
            beside.map(|id| (id, heap.ranges[id])).filter(|(_, range)| self.can_use(range)).collect();
        // What the block does not reach stays in the heap, where its pages can be moved into the hole.
        let mut lacking = self.size.saturating_sub(hole.size);
        for (id, range) in &mut neighbours {
            let part = if *id == hole.before { range.size } else { lacking };
            lacking = lacking.saturating_sub(part);
            *id = heap.ranges.take_front(*id, part);
        }

        let wanted = if self.may_move { missing.saturating_sub(self.spare) } else { 0 };
        let moved = if wanted > 0 { self.lift_idle(heap, wanted, hole.size) } else { Vec::new() };
        let moved_size: Bytes = moved.iter().map(|page| page.extent.size).sum();

        let in_grains = |size: Bytes| (size / PAGE_GRAIN * PAGE_GRAIN).clamp(PAGE_GRAIN, LARGEST_PAGE);
        let step = in_grains(self.held / PAGES_PER_POOL);
        let page = step.max(in_grains(self.size / PAGES_PER_REQUEST));
        let needed = missing.saturating_sub(moved_size);
        let roomy = needed.next_multiple_of(step);
        let made = if roomy <= self.spare.min(hole.size - moved_size) { roomy } else { needed };
        let fresh = (0..made).step_by(page as usize).map(|offset| page.min(made - offset)).collect();

        let size = moved_size + made;
        Some(Plan { site: heap.ranges.take_front(id, size), start: hole.start, size, neighbours, moved, fresh })
    }
}

impl Plan {
    pub fn undo(self, heap: &mut Heap) {
        heap.ranges.put(self.site, Lane::HOLE, 0);
        for (id, range) in self.neighbours {
            heap.ranges.put(id, range.lane, range.tick);
        }
        self.moved.into_iter().for_each(|page| heap.restore(page));
    }

    /// Joins the mapped site to its neighbours, and takes the block. Whatever was pending on any part is pending on all.
    pub fn finish(&self, heap: &mut Heap, size: Bytes) -> NodeId {
        let parts = self.neighbours.iter().map(|(_, range)| (range.lane, range.tick));
        let parts = parts.chain(self.moved.iter().map(|page| (page.lane, page.tick)));
        let (lane, tick) =
            parts.fold((Lane::CLEAN, 0), |(lane, tick), part| (Lane(lane.0.max(part.0.0)), tick.max(part.1)));
        let mut joined = heap.ranges.put(self.site, lane, tick);
        for &(id, _) in &self.neighbours {
            joined = heap.ranges.put(id, lane, tick);
        }
        heap.ranges.take_front(joined, size)
    }
}
