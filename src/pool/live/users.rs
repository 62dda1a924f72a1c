//! The streams and graphs that use a block, beside the stream that will free it.

use std::sync::Arc;

use crate::pool::order::progress::PoolId;
use crate::pool::order::ticket::{Order, Ticket};
use crate::pool::registry::pool::Pool;
use crate::pool::registry::pools::{pool_by_id, pools};
use crate::pool::registry::tickets;
use crate::ranges::Tick;

/// A long-lived block may meet any number of streams. Past this many, only their contexts are remembered.
const MOST_NAMED: usize = 64;

#[derive(Default)]
pub struct Users {
    named: Vec<Order>,
    unnamed_in: Vec<PoolId>,
    /// The tick of the block's pool when a stream last dropped a reference. A wait that began earlier misses that work.
    last_drop: Tick,
    is_shared: bool,
}

impl Users {
    /// For a block that was allocated in a capture.
    pub fn starting_with(capture: Order) -> Self {
        Self { named: vec![capture], ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.named.is_empty() && self.unnamed_in.is_empty()
    }

    /// Whether a user was added after the allocation. In a capture, that may be a parallel branch of the same graph.
    pub fn is_shared(&self) -> bool {
        self.is_shared
    }

    pub fn add(&mut self, user: Order) {
        let is_crowded = self.named.len() >= MOST_NAMED;
        self.named.retain(|known| match (known, &user) {
            (Order::Running(known), _) if is_crowded => {
                if !self.unnamed_in.contains(&known.progress.pool) {
                    self.unnamed_in.push(known.progress.pool);
                }
                false
            }
            (Order::Running(known), Order::Running(new)) => !Arc::ptr_eq(known, new),
            (Order::Capturing(known), Order::Capturing(new)) => known.capture != new.capture && !known.is_gone(),
            _ => true,
        });
        self.named.push(user);
        self.is_shared = true;
    }

    /// Adds a user that has just dropped its reference to a block of `pool`.
    pub fn add_dropped(&mut self, user: Order, pool: &Pool) {
        self.add(user);
        self.last_drop = pool.lock().tick();
    }

    /// Likewise for a user that cannot be named, and may be in any context.
    pub fn add_dropped_anywhere(&mut self, pool: &Pool) {
        self.unnamed_in = pools().filter(|pool| pool.device.is_some()).map(|pool| pool.id).collect();
        self.last_drop = pool.lock().tick();
    }

    /// What a block of `pool` must still wait for, once freed in `order`; with none, behind a wait or a fence.
    pub fn tickets(&self, pool: &Pool, order: Option<&Order>) -> Vec<Ticket> {
        let is_ordered =
            |other: PoolId| other == pool.id && order.is_none() && pool.progress.finished() >= self.last_drop;
        let is_covered = |user: &Order| match (user, order) {
            (Order::Running(user), Some(Order::Running(stream))) => Arc::ptr_eq(user, stream),
            (Order::Running(user), _) => is_ordered(user.progress.pool),
            (Order::Capturing(user), Some(Order::Capturing(graph))) => user.capture == graph.capture,
            (Order::Capturing(user), _) => user.is_gone(),
        };
        let unnamed = self
            .unnamed_in
            .iter()
            .copied()
            .filter(|&other| !is_ordered(other))
            .map(pool_by_id)
            .map(tickets::behind_context);
        self.named.iter().filter(|user| !is_covered(user)).map(tickets::behind).chain(unnamed).collect()
    }
}
