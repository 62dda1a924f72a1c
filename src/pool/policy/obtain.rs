//! Finds memory for a need, cheapest first: what its stream freed, what has finished, and then growth.

use super::dispose::finish_pending;
use super::release::release;
use super::rescue::rescue;
use super::{direct, lenders};
use crate::base::{Code, Error, Kind, MAX_SIZE, Result, Size};
use crate::driver::{OrCount, StreamHandle};
use crate::pool::backing::grow::grow;
use crate::pool::contexts::binding::inside;
use crate::pool::registry::accounts::pools_of;
use crate::pool::registry::pool::Pool;
use crate::pool::store::block::{Block, Need, Obtained};
use crate::pool::store::heap::HeapId;
use crate::pool::store::quota::Quota;
use crate::pool::store::slack::{self, Fit};
use crate::pool::store::state::State;
use crate::pool::thread::local::lock_to_count;
use crate::ranges::Effort;
use crate::source::Source;

/// Less idle memory than this is not worth asking whether the context is idle, which could break a capture that nobody
/// announced.
const WORTH_RELEASING: Size = Size::mib(16);
/// That many growths of 2 MiB add up to the slack's floor.
const SMALL_GROWTHS_PER_RELEASE: usize = 32;

/// It waits for the GPU only if growth is refused.
pub fn obtain(pool: &Pool, need: &Need) -> Result<Obtained> {
    let take = |effort| pool.lock().take(need, effort);
    if let Some(block) = take(Effort::Quick) {
        return Ok(Obtained::hit(block));
    }
    let budget = pool.budget(need.kind());
    let most = if need.kind() == Kind::Device { budget.total } else { MAX_SIZE };
    if need.size > most.min(budget.most_held()) {
        let bound = if need.size > most { "the memory that exists" } else { "the limit" };
        return Err(Error::new(Code::OUT_OF_MEMORY, format!("the request alone is more than {bound}")));
    }
    let _inside = inside(pool)?;
    let has_lenders = !lenders::gather(pool, need).is_empty();
    let obtained = match take(Effort::Careful).or_else(|| make_room(pool, need)) {
        Some(block) => Obtained::hit(block),
        None => match grow(pool, need, Fit::Roomy) {
            Err(refusal) if refusal.is_out_of_memory() => rescue(pool, need, refusal)?,
            grown => grown?,
        },
    };
    if let Some((stream, handle)) = need.stream {
        if let Some(heap) = need.heap().filter(|_| !has_lenders && !stream.is_wanted()) {
            // A stream with a heap to itself packs it best with all idle memory in one lane.
            let mut state = pool.lock();
            let heap = state.heap_mut(heap);
            if !heap.is_reserved {
                heap.ranges.absorb_clean(stream.lane);
            }
        }
        // Next to a driver call an event costs nothing, and it lets others have what this stream has freed so far.
        if obtained.is_miss {
            stream.record(handle);
        }
    }
    Ok(obtained)
}

/// For `DISABLE`. Even with no cache, freed blocks may be parked behind streams and graphs.
pub fn obtain_direct(pool: &Pool, need: &Need, size: Size, stream: Option<StreamHandle>) -> Result<Obtained> {
    let allocate = || direct::allocate(pool, need, size, stream).map(Obtained::miss);
    match allocate() {
        Err(refusal) if refusal.is_out_of_memory() => {
            let _inside = inside(pool)?;
            pools_of(pool.account(need.kind())).try_for_each(finish_pending)?;
            allocate()
        }
        allocated => allocated,
    }
}

/// How much idle memory should go before the pool grows for `need`.
fn excess_to_release(state: &State, need: &Need) -> Size {
    let excess = state.excess(need.kind(), need.size);
    let Some(small) = need.heap().filter(|heap| !heap.is_large()) else { return excess };
    // One growth for small blocks adds too little to be worth upsetting the places of the large ones.
    let is_due = (state.heaps()[small].extents.len() + 1).is_multiple_of(SMALL_GROWTHS_PER_RELEASE);
    if is_due { excess.min(slack::FLOOR) } else { Size::ZERO }
}

/// Before the pool grows past its slack, releases idle memory that `need` cannot use, without waiting.
/// Finding the context idle may turn up a block after all.
fn make_room(pool: &Pool, need: &Need) -> Option<Block> {
    let kind = need.kind();
    let excess = excess_to_release(&lock_to_count(pool), need);
    if excess < WORTH_RELEASING {
        return None;
    }
    // Idle pages of the need's own heap are cheaper to stitch than to make again.
    let is_other = |source: Source, heap: Option<HeapId>| {
        source.kind() == kind && (source != Source::Pages || heap != need.heap())
    };
    let idle = pool.lock().idle_sizes(is_other);
    // Freeing a segment waits for the device, so that is done only if the context is seen to be idle.
    let has_segments = idle.others >= WORTH_RELEASING;
    let is_idle = has_segments && !need.capturing && pool.progress.is_idle();
    if has_segments && !is_idle {
        pool.mark_overgrown();
    }
    if is_idle || idle.pages >= WORTH_RELEASING {
        pool.settle_all();
        if let Some(block) = pool.lock().take(need, Effort::Careful) {
            return Some(block);
        }
        let chosen = |source, heap| is_other(source, heap) && (is_idle || source == Source::Pages);
        // The slack is soft: memory that the driver will not take back now simply stays cached.
        let released = release(pool, chosen, Quota::of(excess)).or_count().unwrap_or_default();
        pool.lock().note_churn(kind, need.size, released);
    }
    None
}
