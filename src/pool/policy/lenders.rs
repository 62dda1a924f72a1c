//! A need's lenders are the other streams that have freed memory which could serve it.

use std::sync::Arc;

use super::dispose::{dispose, unpark};
use crate::base::{Result, Size};
use crate::pool::order::stream::{Coverage, Stream};
use crate::pool::registry::pool::Pool;
use crate::pool::store::block::{Block, Need};
use crate::pool::store::heap::HeapId;
use crate::pool::store::state::State;
use crate::pool::store::whole_blocks::Whole;
use crate::pool::thread::cache::reclaim_caches;
use crate::ranges::{Effort, NodeId, Tick};

const LENDERS_AT_ONCE: usize = 8;
/// After all lenders were asked in vain, the pool grows by this share before they are all asked again.
const HELD_PER_UNASKED_GROWTH: u64 = 32;

fn lenders(pool: &Pool, need: &Need) -> Vec<Arc<Stream>> {
    let state = pool.lock();
    let mut streams = match need.heap() {
        Some(own) => state.pending_streams(|heap| heap == own),
        None => state
            .whole_blocks()
            .fitting(need)
            .take(Effort::Careful.reach())
            .filter_map(|(_, freed)| freed.stream.clone())
            .collect(),
    };
    drop(state);
    streams.retain(|stream| stream.lane != need.lane());
    streams.sort_by_key(|stream| stream.lane);
    streams.dedup_by_key(|stream| stream.lane);
    streams
}

/// Makes clean what these lenders have finished with.
fn ask(pool: &Pool, need: &Need, lenders: &[Arc<Stream>]) {
    lenders.iter().for_each(|stream| stream.mark_wanted());
    pool.settle(lenders, |heap| Some(heap) == need.heap());
}

/// Asks all lenders, and has each record an event in its next call.
pub fn gather(pool: &Pool, need: &Need) {
    unpark(pool);
    let lenders = lenders(pool, need);
    lenders.iter().for_each(|stream| stream.request_event());
    ask(pool, need, &lenders);
}

/// Whether a stream that shares its heap has nothing for a need but a range that is worth keeping whole.
pub fn would_cut_precious(state: &State, need: &Need) -> bool {
    need.heap().map(|heap| &state.heaps()[heap]).filter(|heap| heap.ranges.is_wanted(need.lane())).is_some_and(|heap| {
        let tightest = heap.ranges.tightest(need.lane(), need.size, need.alignment, Effort::Quick);
        tightest.is_some_and(|(_, size)| heap.should_look_for_gaps(need.lane(), size - need.size))
    })
}

/// Makes clean what the need's own stream and a few others have finished with, which may open a gap that fits.
pub fn open_gaps(pool: &Pool, need: &Need) {
    let (Some(heap), Some((own, _))) = (need.heap(), need.stream) else { return };
    let mut state = pool.lock();
    state.heap_mut(heap).ranges.clear_news();
    let mut lanes_left = state.lanes_mut().count().min(LENDERS_AT_ONCE * LENDERS_AT_ONCE);
    let mut streams = state.next_lenders(heap, own.lane, LENDERS_AT_ONCE, &mut lanes_left);
    drop(state);
    streams.push(own.clone());
    pool.settle(&streams, |other| other == heap);
}

pub struct Search {
    pub block: Option<Block>,
    pub met_lenders: bool,
}

/// Looks for a block among what has finished. It asks a few lenders at a time, until one has enough.
pub fn search(pool: &Pool, need: &Need) -> Search {
    unpark(pool);
    let take = || pool.lock().take(need, Effort::Careful);
    let Some(heap) = need.heap() else {
        let streams = lenders(pool, need);
        ask(pool, need, &streams);
        return Search { block: take(), met_lenders: !streams.is_empty() };
    };
    let mut state = pool.lock();
    let held = state.held(need.kind());
    let (mut lanes_left, in_vain_at) = (state.lanes_mut().count(), state.lanes_mut().asked_in_vain_at);
    drop(state);
    // Among many busy streams, asking them all at each growth would cost more than the growth.
    let asks_all =
        in_vain_at.is_none_or(|then| !(then..then + then / HELD_PER_UNASKED_GROWTH).contains(&(held + need.size)));
    let mut met_lenders = false;
    loop {
        let streams = pool.lock().next_lenders(heap, need.lane(), LENDERS_AT_ONCE, &mut lanes_left);
        met_lenders |= !streams.is_empty();
        ask(pool, need, &streams);
        let block = take();
        if block.is_some() || lanes_left == 0 || !asks_all {
            if asks_all {
                pool.lock().lanes_mut().asked_in_vain_at = block.is_none().then_some(held);
            }
            return Search { block, met_lenders };
        }
    }
}

/// Looks harder, before the pool grows past its slack: in other streams' thread caches, and for finished work that no
/// event covers.
pub fn search_harder(pool: &Pool, need: &Need) -> Option<Block> {
    let mut state = pool.lock();
    let (streams, has_parked) = (state.lanes_mut().count(), state.parking_mut().has_queued());
    let has_just_asked_all = Some(state.held(need.kind())) == state.lanes_mut().asked_in_vain_at;
    drop(state);
    let has_others = streams > usize::from(need.stream.is_some()) && (streams <= LENDERS_AT_ONCE || has_just_asked_all);
    if !has_others && !has_parked {
        return None;
    }
    if has_others && need.heap().is_some_and(|heap| !heap.is_large()) {
        reclaim_caches(pool, need.lane());
    }
    if !need.capturing {
        pool.progress.probe();
    }
    unpark(pool);
    if let Some(heap) = need.heap().filter(|_| has_others) {
        // The search has just asked the driver about their events.
        for stream in lenders(pool, need) {
            let mut state = pool.lock();
            let ranges = &mut state.heap_mut(heap).ranges;
            ranges.settle(stream.lane, stream.finished());
            if ranges.uncovered(stream.lane) > Size::ZERO {
                stream.request_event();
            }
        }
    }
    pool.lock().take(need, Effort::Careful)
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
