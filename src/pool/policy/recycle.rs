//! Decides whether a freed block can be cached at once, or must be parked, and behind what.

use super::dispose::{dispose, unpark};
use super::scratch::Scratch;
use super::{loans, spilled_scratch};
use crate::driver::StreamHandle;
use crate::pool::contexts::waits::Waiter;
use crate::pool::live::debug;
use crate::pool::live::details::Details;
use crate::pool::order::ticket::{Order, Ticket};
use crate::pool::registry::pool::Pool;
use crate::pool::registry::pools::pool_by_id;
use crate::pool::registry::tickets;
use crate::pool::store::arenas::ArenaId;
use crate::pool::store::block::{Block, Origin};
use crate::pool::store::parking::Parked;

/// What keeps a block's next owner behind the work of the one that frees it.
#[derive(Clone)]
pub enum Barrier {
    /// A free with no stream has waited, or has made a fence.
    Wait(Waiter),
    /// The order of the free's stream, which belongs to this pool. That need not be the block's.
    Stream(&'static Pool, Order, StreamHandle),
}

pub fn recycle(details: Details, barrier: &Barrier) {
    let Details { block, users, born_in, arena, export, .. } = details;
    let pool = pool_by_id(block.pool);
    let (is_cached, is_watched) = (block.is_cached(), debug::is_watched(&block));
    let is_whole = matches!(block.origin, Origin::Whole);
    let is_lent = export.is_some_and(|export| loans::begin(&block, *export));
    let shared_arena = arena.filter(|&arena| is_shared_with_graphs(pool, arena));
    let order_suffices =
        is_cached && shared_arena.is_none() && !is_lent && !is_watched && !block.kind().host_can_touch();
    let order = if let Barrier::Stream(_, order, _) = barrier { Some(order) } else { None };
    let mut tickets = users.tickets(pool, order);
    let mut own_stream = None;
    match *barrier {
        Barrier::Stream(stream_pool, Order::Running(ref stream), handle) => {
            let is_only_user = tickets.is_empty() && stream_pool == pool;
            if is_only_user && is_watched {
                debug::freed_on(&block, handle);
            }
            if is_only_user && order_suffices {
                own_stream = Some(stream);
            } else {
                tickets.push(tickets::behind_stream(stream));
            }
        }
        Barrier::Stream(stream_pool, Order::Capturing(ref graph), handle) => {
            let is_only_user = !users.is_shared() && stream_pool == pool;
            if born_in != Some(graph.capture) {
                // The stream may still be running what it was given before the capture began.
                tickets.push(tickets::behind_context(stream_pool));
            } else if let Some(arena) = arena.filter(|_| tickets.is_empty() && !is_lent) {
                let scratch = Scratch::new(pool, arena, graph, handle);
                return if is_only_user { scratch.free(&block) } else { scratch.set_aside(&block) };
            } else if block.is_spilled() && is_only_user && tickets.is_empty() && !is_lent {
                spilled_scratch::offer(pool, &block, handle);
            }
            tickets.insert(0, Ticket::Graph(graph.clone()));
        }
        // A fence does not hold back a deleter or the driver's free.
        Barrier::Wait(Waiter::Gpu) if !is_cached => tickets.push(Ticket::Fences(pool.progress, pool.progress.fences())),
        Barrier::Wait(_) => {}
    }
    if tickets.is_empty() && shared_arena.is_none() {
        dispose(block, own_stream);
    } else {
        pool.lock().parking_mut().add(Parked { block, tickets, arena: shared_arena });
    }
    // Only heaps count their uncovered bytes, so a whole block always gets an event.
    if let Barrier::Stream(stream_pool, Order::Running(stream), handle) = barrier
        && (stream.count_free() || is_whole || stream_pool.lock().needs_cover(stream.lane))
    {
        stream_pool.announce(stream, *handle);
    }
    // Nothing else would run an adopted block's deleter until the next miss, or check a watched one.
    if !is_cached || is_watched {
        unpark(pool);
    }
}

/// Whether graphs that a block's tickets do not name may use its bytes as scratch.
fn is_shared_with_graphs(pool: &Pool, arena: ArenaId) -> bool {
    matches!(arena, ArenaId::Shared(_)) && pool.lock().arenas().has(arena)
}

/// Takes back a block that could not be made ready. Work of unknown extent may have been queued on it.
pub fn abandon(block: Block, order: Option<&Order>, arena: Option<ArenaId>) {
    let pool = pool_by_id(block.pool);
    let behind_context = tickets::behind_context(pool);
    let tickets = order.map(tickets::behind).into_iter().chain([behind_context]).collect();
    pool.lock().parking_mut().add(Parked { block, tickets, arena });
}
