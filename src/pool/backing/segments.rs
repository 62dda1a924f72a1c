//! Growth by segments: driver allocations that are cut into blocks.

use crate::base::{Kind, Result, Size};
use crate::pool::registry::pool::Pool;
use crate::pool::store::block::{Block, Need};
use crate::pool::store::extents::Extent;
use crate::pool::store::gaps::Leeway;
use crate::pool::store::heap::HeapId;
use crate::pool::store::slack::Fit;
use crate::pool::thread::local::lock_to_count;
use crate::ranges::Lane;

/// The driver hands out device memory in multiples of this.
const SEGMENT_GRAIN: Size = Size::mib(2);
const BLOCK_PER_HEADROOM: u64 = 11;
/// No other request can have the headroom of a live block, so it stays a small share of the device.
const CAPACITY_PER_HEADROOM: u64 = 512;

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
    // Otherwise a buffer that keeps growing would cost what it does without the pool, and the pool's own work on top.
    let has_headroom = fit == Fit::Roomy && need.kind() == Kind::Device && pool.lock().expects_larger();
    let budget = pool.budget(need.kind());
    let headroom = (need.size / BLOCK_PER_HEADROOM).min(budget.capacity() / CAPACITY_PER_HEADROOM);
    let size = segment_size(if has_headroom { need.size + headroom } else { need.size }, heap, fit);
    let (start, charge) = budget.spend(size, || need.source.allocate(size))?;
    let mut state = lock_to_count(pool);
    let leeway = Leeway::new(budget.capacity(), state.heap_mut(heap).extents.risk());
    let peak = state.counters(need.kind()).high_water_with(need.size);
    if leeway.is_crowded(peak) {
        state.heap_mut(heap).guard_segments(leeway.most_at_risk());
    }
    let (least, risk) = if heap.is_large() { leeway.for_segment(size, need.size, peak) } else { Default::default() };
    let tick = state.tick();
    let grown = state.heap_mut(heap);
    grown.extents.insert(start, Extent { size, page: None, risk });
    let span = grown.ranges.add_span(start, size, least);
    let span = grown.ranges.put(span, Lane::CLEAN, tick);
    let node = grown.ranges.take_front(span, need.size);
    state.hold(need.kind(), charge, 1);
    Ok(state.block(heap, node))
}
