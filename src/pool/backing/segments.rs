//! Growth by segments: driver allocations that are cut into blocks.

use crate::base::{Result, Size};
use crate::pool::registry::pool::Pool;
use crate::pool::store::block::{Block, Need};
use crate::pool::store::heap::{Extent, HeapId};
use crate::pool::store::slack::Fit;
use crate::pool::thread::local::lock_to_count;
use crate::ranges::Lane;

/// The driver hands out device memory in multiples of this.
const SEGMENT_GRAIN: Size = Size::mib(2);

/// The smallest block that may go into a segment, so that a small, long-lived one cannot pin it. A high bound means less
/// sharing, and so more segments. That pays only for a segment that is huge, in itself or for the memory that there is.
fn least_block(segment: Size, capacity: Size) -> Size {
    segment / if segment >= Size::gib(1).min(capacity / 8) { 16 } else { 128 }
}

fn segment_size(block: Size, heap: HeapId, fit: Fit) -> Size {
    match fit {
        Fit::Tight => block,
        // Room for a few such blocks, if one alone would waste much of the last grain.
        Fit::Roomy if heap.is_large() => {
            let snug = (1..).map(|count| block * count).find(|&size| size.round_up(SEGMENT_GRAIN) - size <= size / 8);
            snug.unwrap_or(block).round_up(SEGMENT_GRAIN)
        }
        Fit::Roomy => SEGMENT_GRAIN,
    }
}

pub fn grow(pool: &Pool, need: &Need, heap: HeapId, fit: Fit) -> Result<Block> {
    let (budget, size) = (pool.budget(need.kind()), segment_size(need.size, heap, fit));
    let (start, charge) = budget.spend(size, || need.source.allocate(size))?;
    let least = if heap.is_large() { least_block(size, budget.total.min(budget.most_held())) } else { Size::ZERO };
    let mut state = lock_to_count(pool);
    state.hold(need.kind(), charge, 1);
    let tick = state.tick();
    let grown = state.heap_mut(heap);
    grown.extents.insert(start, Extent { size, page: None });
    let span = grown.ranges.add_span(start, size, least);
    let span = grown.ranges.put(span, Lane::CLEAN, tick);
    let node = grown.ranges.take_front(span, need.size);
    Ok(state.block(heap, node))
}
