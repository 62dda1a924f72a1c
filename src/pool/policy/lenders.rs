//! A need's lenders are the other streams that have freed memory which could serve it.

use std::sync::Arc;

use super::dispose::{dispose, unpark};
use crate::base::Result;
use crate::pool::order::stream::{Coverage, Stream};
use crate::pool::registry::pool::Pool;
use crate::pool::store::block::{Block, Need};
use crate::pool::store::heap::HeapId;
use crate::pool::store::state::State;
use crate::pool::store::whole_blocks::Whole;
use crate::ranges::{Effort, NodeId, Tick};

fn lenders(pool: &Pool, need: &Need) -> Vec<Arc<Stream>> {
    let state = pool.lock();
    let mut streams = match need.heap() {
        Some(own) => state.pending_streams(|heap| heap == own),
        None => state.whole_blocks().fitting(need).filter_map(|(_, freed)| freed.stream.clone()).collect(),
    };
    drop(state);
    streams.retain(|stream| stream.lane != need.lane());
    streams.sort_by_key(|stream| stream.lane);
    streams.dedup_by_key(|stream| stream.lane);
    streams
}

/// Makes clean what the lenders have finished with, asks them to keep recording events, and returns them.
pub fn gather(pool: &Pool, need: &Need) -> Vec<Arc<Stream>> {
    unpark(pool);
    let lenders = lenders(pool, need);
    lenders.iter().for_each(|stream| stream.mark_wanted());
    pool.settle(&lenders, |heap| Some(heap) == need.heap());
    lenders
}

/// The oldest block that fits and is pending on a lender, with the need's stream ordered behind that work.
pub fn borrow(pool: &Pool, need: &Need) -> Result<Option<Block>> {
    let Some((_, handle)) = need.stream else { return Ok(None) };
    let dated = |lender: Arc<Stream>| Some((oldest_offer(&mut pool.lock(), need, &lender)?.0, lender));
    let mut offers: Vec<_> = lenders(pool, need).into_iter().filter_map(dated).collect();
    offers.sort_by_key(|(tick, _)| *tick);
    for (_, lender) in offers {
        let Some((tick, block)) = take_oldest_offer(pool, need, &lender) else { continue };
        match lender.hold_back(handle, tick) {
            Ok(Coverage::Covered) => return Ok(Some(block)),
            uncovered => {
                dispose(block, Some(&lender));
                uncovered?;
            }
        }
    }
    Ok(None)
}

enum Offer {
    Range(HeapId, NodeId),
    Whole(Whole),
}

/// Of what `lender` has freed and `need` fits in, the part that it freed first, and when.
fn oldest_offer(state: &mut State, need: &Need, lender: &Arc<Stream>) -> Option<(Tick, Offer)> {
    let Some(heap) = need.heap() else {
        let is_lenders = |stream: &Arc<Stream>| Arc::ptr_eq(stream, lender);
        let offers = state.whole_blocks().fitting(need).filter(|(_, it)| it.stream.as_ref().is_some_and(is_lenders));
        let (tick, whole) = offers.map(|(whole, freed)| (freed.tick, whole)).min()?;
        return Some((tick, Offer::Whole(whole)));
    };
    let ranges = &mut state.heap_mut(heap).ranges;
    ranges.fuse(lender.lane, Effort::Careful);
    let fitting = ranges.free_in(lender.lane).filter(|&id| (ranges[id].least..=ranges[id].size).contains(&need.size));
    fitting.min_by_key(|&id| ranges[id].tick).map(|id| (ranges[id].tick, Offer::Range(heap, id)))
}

fn take_oldest_offer(pool: &Pool, need: &Need, lender: &Arc<Stream>) -> Option<(Tick, Block)> {
    let mut state = pool.lock();
    match oldest_offer(&mut state, need, lender)? {
        (tick, Offer::Whole(whole)) => Some((tick, state.whole_blocks_mut().take_this(whole)?.block(pool.id))),
        (tick, Offer::Range(heap, id)) => {
            let node = state.heap_mut(heap).ranges.take_front(id, need.size);
            Some((tick, state.block(heap, node)))
        }
    }
}
