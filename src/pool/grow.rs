//! Growth by segments and by whole blocks.

use super::Pool;
use super::block::{Block, Need};
use super::budget::Limit;
use super::heap::{Extent, HeapId};
use super::shelf;
use crate::base::{Bytes, GIB, MIB, Result};
use crate::ranges::Lane;
use crate::source::Source;

/// The driver hands out device memory in multiples of this.
const SEGMENT_GRAIN: Bytes = 2 * MIB;

/// The smallest block that may go into a segment, so that a small, long-lived one cannot pin it. Being strict costs
/// sharing, and so more segments; it pays only for one that is huge, in itself or for the memory that there is.
fn least_block(segment: Bytes, capacity: Bytes) -> Bytes {
    segment / if segment >= GIB.min(capacity / 8) { 16 } else { 128 }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Fit {
    /// Grow by enough to spare the next few requests a driver call.
    Roomy,
    /// Memory is short: grow by as little as can be.
    Tight,
}

impl Pool {
    /// The pool's context must be current. It says whether the driver was needed after all.
    pub(super) fn grow(&'static self, need: &Need, fit: Fit) -> Result<(Block, bool)> {
        match need.heap() {
            Some(heap) if need.source == Source::Pages => self.grow_pages(need, heap, fit),
            Some(heap) => self.grow_segment(need, heap, fit).map(|block| (block, true)),
            None => self.grow_whole(need).map(|block| (block, true)),
        }
    }

    fn grow_segment(&'static self, need: &Need, heap: HeapId, fit: Fit) -> Result<Block> {
        let budget = self.budget(need.kind());
        let size = match fit {
            Fit::Tight => need.size,
            // Room for a few such blocks, if one alone would waste much of the last grain.
            Fit::Roomy if heap.is_large() => {
                let mut sizes = (1..).map(|count| count * need.size);
                let snug = sizes.find(|size| size.next_multiple_of(SEGMENT_GRAIN) - size <= size / 8);
                snug.unwrap_or(need.size).next_multiple_of(SEGMENT_GRAIN)
            }
            Fit::Roomy => SEGMENT_GRAIN,
        };
        let start = budget.spend(size, || need.source.allocate(size))?;
        let mut state = self.lock_to_count();
        state.ledger(need.kind()).grew(size, 1);
        let tick = self.tick(&state);
        let grown = state.heap(heap);
        grown.extents.insert(start, Extent { size, page: None });
        let least = if heap.is_large() { least_block(size, budget.total.min(budget.limit(Limit::Held))) } else { 0 };
        let span = grown.ranges.add_span(start, size, least);
        let span = grown.ranges.put(span, Lane::CLEAN, tick);
        let node = grown.ranges.take_front(span, need.size);
        Ok(state.block(self, heap, node))
    }

    fn grow_whole(&'static self, need: &Need) -> Result<Block> {
        let address = self.budget(need.kind()).spend(need.size, || need.source.allocate(need.size))?;
        let mut state = self.lock_to_count();
        state.ledger(need.kind()).grew(need.size, 1);
        state.shelf.all.insert(address, (need.source, need.size));
        Ok(shelf::whole(self, (need.source, need.size, address)))
    }
}
