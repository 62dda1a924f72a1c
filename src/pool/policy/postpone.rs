//! A free that may not wait, such as one from a stream's host function, where CUDA may not be called. The block is parked
//! behind all that it may still be used by, which a later call finds finished.

use std::sync::Arc;

use super::dispose::dispose;
use super::loans;
use crate::base::Kind;
use crate::driver::StreamHandle;
use crate::pool::contexts::binding::bound_pools;
use crate::pool::live::debug;
use crate::pool::live::details::Details;
use crate::pool::order::stream::{Stream, StreamKey};
use crate::pool::order::ticket::Order;
use crate::pool::registry::pools::pool_by_id;
use crate::pool::registry::{mode, tickets};
use crate::pool::store::block::Origin;
use crate::pool::store::parking::Parked;

/// The stream that last had this handle. If the handle has been recycled since, that stream is dead, and only a wait
/// for the context ends its tickets. That covers the handle's new stream too, while there is one context.
pub fn presumed_stream(handle: StreamHandle) -> Option<Arc<Stream>> {
    let (pool, context) =
        bound_pools().next().filter(|_| mode::has_one_context() && handle != StreamHandle::PER_THREAD)?;
    // Each green context has a default stream of its own.
    if handle.is_default() && context.has_greens() {
        return None;
    }
    let mut state = pool.lock();
    state.lanes_mut().streams().filter(|it| it.has_had_handle(handle)).max_by_key(|it| it.key.id).cloned()
}

pub fn known_stream(key: StreamKey) -> Option<Arc<Stream>> {
    bound_pools().find_map(|(pool, _)| pool.lock().lanes_mut().known(key))
}

/// How a free's stream was found.
#[derive(PartialEq)]
pub enum Naming {
    /// By its id. The stream's next allocation can then have the block at once.
    Certain,
    Presumed,
}

/// With no stream, the block waits for every context.
pub fn postpone(Details { block, users, arena, export, .. }: Details, stream: Option<Arc<Stream>>, naming: Naming) {
    let pool = pool_by_id(block.pool);
    let is_plain = matches!(block.origin, Origin::Heap(..) | Origin::Stitched) && block.kind() == Kind::Device;
    let order_suffices =
        is_plain && users.is_empty() && arena.is_none() && export.is_none() && !debug::is_watched(&block);
    if let Some(stream) =
        stream.as_ref().filter(|it| naming == Naming::Certain && order_suffices && it.progress == pool.progress)
    {
        dispose(block, Some(stream));
        // Without an event, no other stream would get the memory.
        if pool.lock().needs_cover(stream.lane) {
            stream.request_event();
        }
        return;
    }
    let order = stream.map(Order::Running);
    if let Some(export) = export {
        loans::begin(&block, *export);
    }
    let mut tickets = users.tickets(pool, order.as_ref());
    match order {
        Some(order) => tickets.push(tickets::behind(&order)),
        None => tickets.extend(bound_pools().map(|(pool, _)| tickets::behind_context(pool))),
    }
    pool.lock().parking_mut().add(Parked { block, tickets, arena });
}

/// For device memory: the block waits for the contexts of its device, and of that device's peers.
pub fn park_behind_reach(Details { block, users, arena, export, .. }: Details) {
    let pool = pool_by_id(block.pool);
    if let Some(export) = export {
        loans::begin(&block, *export);
    }
    let reaches = |device| Some(device) == pool.device || pool.budget(Kind::Device).has_peer(device);
    let mut tickets = users.tickets(pool, None);
    for (user, _) in bound_pools().filter(|(user, _)| user.device.is_some_and(reaches)) {
        tickets.push(tickets::behind_context(user));
        // A pool that runs short looks only at its own context.
        if user != pool {
            user.progress.probe();
        }
    }
    pool.lock().parking_mut().add(Parked { block, tickets, arena });
}
