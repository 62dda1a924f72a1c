//! Growth of the pages backing: in place where the allowance permits, and otherwise by stitching idle pages together.

use super::Pool;
use super::block::{Block, Need, Origin};
use super::budget::Limit;
use super::grow::Fit;
use super::heap::{Extent, Heap, HeapId};
use super::mapping::Mapping;
use super::stitches::{Page, Stitch, Use, Vacancies};
use crate::base::{Bytes, Kind, MIB, Result};
use crate::driver::PAGE_GRAIN;
use crate::ranges::{Effort, Lane, NodeId};
use crate::source::Source;

/// A mapping costs the same whatever its size, but a partly live page can be neither stitched nor returned. So pages
/// start small, and grow with the pool and the request. Under a limit they stay a small share of it.
const LARGEST_PAGE: Bytes = 32 * MIB;
const PAGES_PER_POOL: Bytes = 512;
const PAGES_PER_REQUEST: Bytes = 8;
const PAGES_PER_LIMIT: Bytes = 768;
/// Unless memory is short, a stitch is only for a block this large, and must save this share of it.
const SMALLEST_STITCH: Bytes = 32 * MIB;
const STITCHED_PER_SAVED: Bytes = 32;

impl Heap {
    /// The hole where the least must be mapped for a range of `size` that `lane` may use, and how much that is.
    fn site(&self, lane: Lane, size: Bytes) -> Option<(Bytes, NodeId)> {
        let usable = |id: NodeId| {
            Some(&self.ranges[id])
                .filter(|range| [lane, Lane::CLEAN].contains(&range.lane))
                .map_or(0, |range| range.size)
        };
        let missing = |id: NodeId| {
            let hole = &self.ranges[id];
            let missing = size.saturating_sub(usable(hole.before())).max(1).next_multiple_of(PAGE_GRAIN);
            let bridges = usable(hole.before()) + hole.size + usable(hole.after()) >= size;
            (missing <= hole.size || bridges).then_some((missing.min(hole.size), id))
        };
        self.ranges.free_in(Lane::HOLE).filter_map(missing).min_by_key(|&(missing, id)| (missing, self.ranges[id].size))
    }
}

/// What to do next for a need. What it names has been taken out of the heap.
enum Step {
    Take(Block),
    Reserve,
    /// Map pages of this size all over this former hole.
    Extend(NodeId, Bytes),
    Stitch(Vec<Page>, Vec<NodeId>),
}

impl Pool {
    pub(super) fn grow_pages(&'static self, need: &Need, heap: HeapId, fit: Fit) -> Result<(Block, bool)> {
        let mut mapping = self.mapping.lock();
        let mut has_grown = false;
        loop {
            match self.next_step(need, heap, fit) {
                Step::Take(block) => return Ok((block, has_grown)),
                Step::Reserve => self.reserve_addresses(heap, need.size)?,
                Step::Extend(site, page_size) => {
                    self.extend(&mut mapping, heap, site, page_size, need.lane())?;
                    has_grown = true;
                }
                Step::Stitch(pages, nodes) => return Ok((self.stitch(&mut mapping, need, heap, pages, nodes)?, true)),
            }
        }
    }

    fn next_step(&'static self, need: &Need, id: HeapId, fit: Fit) -> Step {
        let budget = self.budget(Kind::Device);
        let mut state = self.lock_to_count();
        if let Some(block) = state.take(self, need, Effort::Careful) {
            return Step::Take(block);
        }
        let held = state.ledger(Kind::Device).held;
        let allowed = state.allowed(Kind::Device, need.size).saturating_sub(held);
        let spare = if fit == Fit::Roomy { allowed.min(budget.room()) } else { 0 };
        let heap = state.heap(id);
        let Some((mut missing, hole)) = heap.site(need.lane(), need.size) else { return Step::Reserve };

        if missing > spare && id.is_large() && (fit == Fit::Tight || need.size >= SMALLEST_STITCH) {
            let vacancies = Vacancies::of(heap, need.lane());
            let (mut pages, mut idle) = (vacancies.pages(heap), 0);
            pages.retain(|page| {
                idle < need.size && {
                    idle += page.size;
                    true
                }
            });
            let lacking = need.size.saturating_sub(idle).next_multiple_of(PAGE_GRAIN);
            let is_worth_it =
                fit == Fit::Tight || missing.saturating_sub(lacking.max(spare)) >= need.size / STITCHED_PER_SAVED;
            if is_worth_it {
                match vacancies.take(heap, &pages, need.size) {
                    Some(nodes) => return Step::Stitch(pages, nodes),
                    None => missing = missing.min(lacking),
                }
            }
        }

        let largest = LARGEST_PAGE.min(budget.limit(Limit::Held) / PAGES_PER_LIMIT);
        let page_size = |size: Bytes| (size.min(largest) / PAGE_GRAIN).max(1) * PAGE_GRAIN;
        let step = page_size(held / PAGES_PER_POOL);
        let roomy = missing.next_multiple_of(step);
        let size = if roomy <= spare.min(heap.ranges[hole].size) { roomy } else { missing };
        Step::Extend(heap.ranges.take_front(hole, size), step.max(page_size(need.size / PAGES_PER_REQUEST)))
    }

    /// Backs a former hole with new pages, and frees it next to what `lane` may use.
    fn extend(&self, mapping: &mut Mapping, id: HeapId, site: NodeId, page_size: Bytes, lane: Lane) -> Result<()> {
        let range = self.lock().heap(id).ranges[site];
        let sizes: Vec<_> =
            (0..range.size).step_by(page_size as usize).map(|at| page_size.min(range.size - at)).collect();
        let made = self.budget(Kind::Device).spend(range.size, || self.map_new(mapping, range.start, &sizes));
        let mut state = self.lock_to_count();
        let pages = made.inspect_err(|_| {
            state.heap(id).ranges.put(site, Lane::HOLE, 0);
        })?;
        state.ledger(Kind::Device).grew(range.size, sizes.len() as u64);
        let heap = state.heap(id);
        heap.extents.extend(pages.iter().map(|page| (page.home, Extent { size: page.size, page: Some(page.handle) })));
        let grown = heap.ranges.put(site, Lane::CLEAN, 0);
        heap.ranges.fuse_run(grown, lane);
        Ok(())
    }

    fn stitch(
        &'static self,
        mapping: &mut Mapping,
        need: &Need,
        heap: HeapId,
        pages: Vec<Page>,
        nodes: Vec<NodeId>,
    ) -> Result<Block> {
        self.unmap_surplus(mapping);
        let mapped = self.map_again(mapping, &pages);
        let mut state = self.lock_to_count();
        let (start, reserved) = mapped.inspect_err(|_| {
            let tick = self.tick(&state);
            nodes.iter().for_each(|&node| state.put(heap, node, need.stream.map(|(stream, _)| &**stream), tick));
        })?;
        state.ledger(Kind::Device).page_moves += pages.len() as u64;
        state.note_shuffle(Kind::Device, need.size, need.size);
        state.stitches.0.push(Stitch { start, reserved, pages, state: Use::Live(nodes) });
        Ok(Block { pool: self, source: Source::Pages, address: start, size: need.size, origin: Origin::Stitched })
    }
}
