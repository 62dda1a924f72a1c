//! Tickets for the work that has been queued up to now. Each takes a new tick, so no earlier event or wait can end it.

use std::sync::Arc;

use super::pool::Pool;
use super::pools::pool_by_id;
use crate::pool::order::stream::Stream;
use crate::pool::order::ticket::{Order, Ticket};

pub fn behind_stream(stream: &Arc<Stream>) -> Ticket {
    let tick = pool_by_id(stream.progress.pool).lock().tick();
    stream.request_event();
    Ticket::Stream(stream.clone(), tick)
}

pub fn behind_context(pool: &Pool) -> Ticket {
    Ticket::Context(pool.progress, pool.lock().tick())
}

pub fn behind(order: &Order) -> Ticket {
    match order {
        Order::Running(stream) => behind_stream(stream),
        Order::Capturing(graph) => Ticket::Graph(graph.clone()),
    }
}
