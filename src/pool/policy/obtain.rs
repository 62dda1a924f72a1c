//! Finds memory for a need, cheapest first: what its stream freed, what has finished, and then growth.

use super::dispose::finish_pending;
use super::lenders::Search;
use super::rescue::rescue;
use super::room::make_room;
use super::{direct, lenders};
use crate::base::{Code, Error, Kind, MAX_SIZE, Result, Size};
use crate::driver::StreamHandle;
use crate::pool::backing::grow::grow;
use crate::pool::contexts::binding::inside;
use crate::pool::registry::accounts::pools_of;
use crate::pool::registry::pool::Pool;
use crate::pool::store::block::{Need, Obtained};
use crate::pool::store::slack::Fit;
use crate::ranges::Effort;

/// It waits for the GPU only if growth is refused, or at the ceiling that `make_room` keeps.
pub fn obtain(pool: &Pool, need: &Need) -> Result<Obtained> {
    let mut state = pool.lock();
    if lenders::would_cut_precious(&state, need) {
        drop(state);
        lenders::open_gaps(pool, need);
        state = pool.lock();
    }
    if let Some(block) = state.take(need, Effort::Quick) {
        return Ok(Obtained::hit(block));
    }
    drop(state);
    let budget = pool.budget(need.kind());
    let most = if need.kind() == Kind::Device { budget.total } else { MAX_SIZE };
    if need.size > most.min(budget.most_held()) {
        let bound = if need.size > most { "the memory that exists" } else { "the limit" };
        return Err(Error::new(Code::OUT_OF_MEMORY, format!("the request alone is more than {bound}")));
    }
    let _inside = inside(pool)?;
    let Search { block, met_lenders } = lenders::search(pool, need);
    let obtained = match block.or_else(|| make_room(pool, need)) {
        Some(block) => Obtained::hit(block),
        None => match grow(pool, need, Fit::Roomy) {
            Err(refusal) if refusal.is_out_of_memory() => rescue(pool, need, refusal)?,
            grown => grown?,
        },
    };
    if let Some((stream, handle)) = need.stream {
        if let Some(heap) = need.heap().filter(|_| !met_lenders && !stream.is_wanted()) {
            // A stream with a heap to itself packs it best with all idle memory in one lane.
            let mut state = pool.lock();
            let heap = state.heap_mut(heap);
            if !heap.is_reserved {
                heap.ranges.absorb_clean(stream.lane);
            }
        }
        // Next to a driver call an event costs nothing, and it lets others have what this stream has freed so far.
        if obtained.is_miss || pool.lock().needs_cover(stream.lane) {
            pool.announce(stream, handle);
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
