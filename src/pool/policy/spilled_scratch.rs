//! A capture's reuse of the spilled blocks that it has freed. They are parked behind its graph and belong to no arena, so
//! they neither split nor merge.

use crate::base::Result;
use crate::driver::{OrCount, StreamHandle};
use crate::pool::order::graph::Graph;
use crate::pool::order::scratch::Mark;
use crate::pool::order::ticket::Ticket;
use crate::pool::registry::pool::Pool;
use crate::pool::store::block::{Block, Need};
use crate::pool::store::parking::Parked;

/// For a block that is about to be parked, and that only this stream of its own capture has used.
pub fn offer(pool: &Pool, block: &Block, handle: StreamHandle) {
    let mark = pool.context().and_then(|context| Mark::new(context, handle).or_count());
    pool.lock().spills_mut().replace_mark(block.address, mark);
}

/// The smallest such block that will do, with `handle` ordered behind its last use.
pub fn take(pool: &Pool, need: &Need, graph: &Graph, handle: StreamHandle) -> Result<Option<Block>> {
    let mut state = pool.lock();
    let will_do = |block: &&Block| {
        !need.whole && block.source == need.source && block.size >= need.size && state.spills().has_mark(block.address)
    };
    let best = state.parking().behind_graph(graph.capture).filter(will_do).min_by_key(|block| block.size);
    let taken =
        best.map(|block| block.address).and_then(|start| state.parking_mut().take_from_graph(graph.capture, start));
    let Some(block) = taken else { return Ok(None) };
    let mark = state.spills_mut().replace_mark(block.address, None);
    drop(state);
    match mark.map_or(Ok(()), |mark| mark.hold_back(handle)) {
        Ok(()) => Ok(Some(block)),
        Err(error) => {
            pool.lock().parking_mut().add(Parked { block, tickets: vec![Ticket::Graph(graph.clone())], arena: None });
            Err(error)
        }
    }
}
