//! Growth of the pages backing: in place where the slack permits, and otherwise by stitching idle pages together.

use std::collections::BTreeSet;

use super::mapping::Mapper;
use crate::base::{Addr, Kind, Result, Size};
use crate::driver::PAGE_GRAIN;
use crate::pool::registry::pool::Pool;
use crate::pool::store::block::{Block, Need, Obtained};
use crate::pool::store::extents::Extent;
use crate::pool::store::gaps::Leeway;
use crate::pool::store::heap::HeapId;
use crate::pool::store::slack::Fit;
use crate::pool::store::stitches::{Page, Stitch, Use, Vacancies};
use crate::pool::thread::local::lock_to_count;
use crate::ranges::{Effort, LARGEST_SMALL, Lane, NodeId, Tick};

/// A mapping costs the same whatever its size, but a partly live page can be neither stitched nor given back. So pages
/// start small, and grow with the pool and the request. Under a limit they stay a small share of it.
pub const LARGEST_PAGE: Size = Size::mib(32);
const PAGES_PER_POOL: u64 = 128;
const PAGES_PER_REQUEST: u64 = 8;
const PAGES_PER_RISING_REQUEST: u64 = 3;
const SMALLEST_RISING: Size = Size::mib(16);
const PAGES_PER_LIMIT: u64 = 768;
/// A stream that has the pool to itself packs its large blocks so tightly that few pages are partly live.
const LEAST_IF_ALONE: Size = Size::mib(16);
/// A pool below this size is within the slack's floor whatever becomes of its pages, so they can be larger.
const STARTING: Size = Size::mib(48);
const FIRST_STEP: Size = Size::mib(8);
/// Unless memory is short or the pool is this far past its slack, a stitch is only for a block this large. It must save
/// this share of the block.
const EXCESS_FOR_ANY_STITCH: Size = Size::mib(16);
const SMALLEST_STITCH: Size = Size::mib(32);
const STITCHED_PER_SAVED: u64 = 32;

/// What to do next for a need. What it names has been taken out of the heap.
enum Step {
    Take(Block),
    /// Addresses for blocks of this size and more.
    Reserve(Size),
    /// Map pages of this size all over this former hole.
    Extend(NodeId, Size),
    Stitch(Vec<Page>, Vec<NodeId>),
    /// Add these pages to the stitch at this address, which is live again.
    Lengthen(Addr, Vec<Page>),
}

pub fn grow(pool: &Pool, need: &Need, heap: HeapId, fit: Fit) -> Result<Obtained> {
    let mut mapper = Mapper::lock(pool);
    let mut is_miss = false;
    loop {
        match next_step(pool, need, heap, fit) {
            Step::Take(block) => return Ok(Obtained { block, is_miss }),
            Step::Reserve(least) => mapper.reserve_addresses(heap, need.size, least)?,
            Step::Extend(site, page_size) => {
                extend(&mut mapper, heap, site, page_size, need.lane())?;
                is_miss = true;
            }
            Step::Stitch(pages, nodes) => return stitch(&mut mapper, need, heap, pages, nodes).map(Obtained::miss),
            Step::Lengthen(start, pages) => return lengthen(&mut mapper, need, start, pages).map(Obtained::miss),
        }
    }
}

fn next_step(pool: &Pool, need: &Need, id: HeapId, fit: Fit) -> Step {
    let budget = pool.budget(Kind::Device);
    let mut state = lock_to_count(pool);
    if let Some(block) = state.take(need, Effort::Careful) {
        return Step::Take(block);
    }
    let held = state.held(Kind::Device);
    let allowed = state.allowed(Kind::Device, need.size).saturating_sub(held);
    let excess = state.excess(Kind::Device, need.size);
    let spare = if fit == Fit::Roomy { allowed.min(budget.room()) } else { Size::ZERO };
    let is_rising = fit == Fit::Roomy && need.size >= SMALLEST_RISING && state.expects_larger();
    let is_alone = !state.lanes_mut().are_several_busy();
    let leeway = Leeway::new(budget.capacity(), state.heaps()[id].extents.risk());
    let (_, heaps, stitches) = state.parts();
    let heap = &mut heaps[id];
    let mut best = heap.best_hole(need.lane(), need.size);
    let open =
        best.map_or(Some(need.size), |(missing, hole)| (heap.ranges[hole].least == Size::ZERO).then_some(missing));
    let guarded = open.and_then(|missing| leeway.guarded_span_for(need.size, missing));
    if let Some(least) = guarded {
        best = heap.best_hole_for(need.lane(), need.size, least..=least);
    }
    let Some((mut missing, hole)) = best else { return Step::Reserve(guarded.unwrap_or_default()) };

    let may_stitch = fit == Fit::Tight || need.size >= SMALLEST_STITCH || excess > EXCESS_FOR_ANY_STITCH;
    if missing > spare && id.is_large() && may_stitch {
        let vacancies = Vacancies::of(heap, need.lane(), need.size);
        let stem = stitches.to_lengthen(&vacancies, need.size);
        let (mut pages, idle) = enough_of(after(stem, vacancies.pages(heap)), need.size);
        let stem = stem.filter(|stem| idle <= stem.reserved).map(|stem| (stem.start, stem.pages.len()));
        let lacking = need.size.saturating_sub(idle).round_up(PAGE_GRAIN);
        let saved = missing.saturating_sub(lacking.max(spare));
        if fit == Fit::Tight || saved >= need.size / STITCHED_PER_SAVED {
            match (vacancies.take(heap, &pages, need.size), stem) {
                (Some(nodes), Some((start, mapped))) => {
                    stitches.at(start).state = Use::Live(nodes);
                    return Step::Lengthen(start, pages.split_off(mapped));
                }
                (Some(nodes), None) => return Step::Stitch(pages, nodes),
                // Map only what the idle pages lack. The next step stitches them all.
                (None, _) => missing = missing.min(lacking),
            }
        }
    }

    let (step, page_size) = steps_for(need, held, budget.most_held(), is_rising, is_alone);
    // A buffer that keeps growing will soon use a whole step, so that may pass the slack.
    let spare = if is_rising { spare.max(missing + step).min(budget.room()) } else { spare };
    let roomy = missing.round_up(step);
    let size = if roomy <= spare.min(heap.ranges[hole].size) { roomy } else { missing };
    Step::Extend(heap.ranges.take_front(hole, size), page_size)
}

/// In what steps a pool that holds `held` under `limit` should grow for a need, and with pages of what size.
fn steps_for(need: &Need, held: Size, limit: Size, is_rising: bool, is_alone: bool) -> (Size, Size) {
    let largest = LARGEST_PAGE.min(limit / PAGES_PER_LIMIT);
    let as_page = |size: Size| size.min(largest).round_down(PAGE_GRAIN).max(PAGE_GRAIN);
    let step = as_page(match need {
        // A graph keeps what it takes, so a capture adds less that it does not need.
        Need { capturing: true, .. } => held / PAGES_PER_POOL / 4,
        _ if is_rising => (need.size / PAGES_PER_RISING_REQUEST).max(held / PAGES_PER_POOL),
        _ if held < STARTING && need.size > LARGEST_SMALL => FIRST_STEP,
        _ if is_alone && need.size > LARGEST_SMALL => (held / PAGES_PER_POOL).max(LEAST_IF_ALONE),
        _ => held / PAGES_PER_POOL,
    });
    (step, step.max(as_page(need.size / PAGES_PER_REQUEST)))
}

/// The pages of `stem`, and then the other `idle` ones.
fn after(stem: Option<&Stitch>, idle: Vec<Page>) -> impl Iterator<Item = Page> {
    let first = stem.map_or(&[][..], |stem| &stem.pages);
    let homes: BTreeSet<_> = first.iter().map(|page| page.home).collect();
    first.iter().copied().chain(idle.into_iter().filter(move |page| !homes.contains(&page.home)))
}

/// The first pages that together hold `size`, or all if they do not; and their total size.
fn enough_of(pages: impl Iterator<Item = Page>, size: Size) -> (Vec<Page>, Size) {
    let mut total = Size::ZERO;
    let enough = pages.take_while(|page| (total < size).then(|| total += page.size).is_some()).collect();
    (enough, total)
}

/// Backs a former hole with new pages, and frees it next to what `lane` may use.
pub fn extend(mapper: &mut Mapper, id: HeapId, site: NodeId, page_size: Size, lane: Lane) -> Result<()> {
    let pool = mapper.pool;
    let state = pool.lock();
    let range = state.heaps()[id].ranges[site];
    let leeway = Leeway::new(pool.budget(Kind::Device).capacity(), state.heaps()[id].extents.risk());
    drop(state);
    let (page_size, is_at_risk) = leeway.for_pages(page_size, range.size, range.least);
    let offsets = (0..).map(|count| page_size * count).take_while(|&offset| offset < range.size);
    let sizes: Vec<_> = offsets.map(|offset| page_size.min(range.size - offset)).collect();
    let made = pool.budget(Kind::Device).spend(range.size, || mapper.map_new(range.start, &sizes));
    let mut state = lock_to_count(pool);
    let (pages, charge) = made.inspect_err(|_| {
        state.heap_mut(id).ranges.put(site, Lane::HOLE, Tick::START);
    })?;
    let heap = state.heap_mut(id);
    for Page { home, size, handle } in pages {
        let risk = if is_at_risk { size - PAGE_GRAIN } else { Size::ZERO };
        heap.extents.insert(home, Extent { size, page: Some(handle), risk });
    }
    let grown = heap.ranges.put(site, Lane::CLEAN, Tick::START);
    heap.ranges.fuse_run(grown, lane);
    state.hold(Kind::Device, charge, sizes.len() as u64);
    Ok(())
}

fn stitch(mapper: &mut Mapper, need: &Need, heap: HeapId, pages: Vec<Page>, nodes: Vec<NodeId>) -> Result<Block> {
    let pool = mapper.pool;
    mapper.unmap_surplus();
    let mapped = mapper.map_again(&pages);
    let mut state = lock_to_count(pool);
    let (start, reserved) = mapped.inspect_err(|_| {
        let (tick, stream) = (state.tick(), need.stream.map(|(stream, _)| &**stream));
        nodes.iter().for_each(|&node| state.heap_mut(heap).put(node, stream, tick));
    })?;
    state.counters(Kind::Device).page_moves += pages.len() as u64;
    state.note_moved_pages(need.size);
    state.stitches_mut().add(Stitch { start, reserved, pages, state: Use::Live(nodes), graphs: Vec::new() });
    Ok(Block::stitched(pool.id, start, need.size))
}

fn lengthen(mapper: &mut Mapper, need: &Need, start: Addr, pages: Vec<Page>) -> Result<Block> {
    let pool = mapper.pool;
    let block = Block::stitched(pool.id, start, need.size);
    let end = start + pool.lock().stitches_mut().at(start).size();
    // Pages that were cut off its end may not be unmapped yet.
    mapper.undo([]);
    let mapped = mapper.map(end, &pages);
    let mut state = lock_to_count(pool);
    mapped.inspect_err(|_| state.put(&block, need.stream.map(|(stream, _)| stream)))?;
    state.counters(Kind::Device).page_moves += pages.len() as u64;
    state.note_moved_pages(need.size);
    state.stitches_mut().at(start).pages.extend(pages);
    Ok(block)
}
