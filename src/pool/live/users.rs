//! The streams and graphs that use a block, beside the stream that will free it.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::pool::order::graph::Graph;
use crate::pool::order::progress::PoolId;
use crate::pool::order::stream::Stream;
use crate::pool::order::ticket::{Order, Ticket};
use crate::pool::registry::pool::Pool;
use crate::pool::registry::pools::{pool_by_id, pools};
use crate::pool::registry::tickets;
use crate::ranges::Tick;

/// A long-lived block may meet any number of streams. Past this many, only their contexts are remembered.
const MOST_NAMED: usize = 64;

#[derive(Default)]
pub struct Users {
    named: Vec<Arc<Stream>>,
    /// By capture. Those that are gone are dropped whenever their number has doubled.
    graphs: BTreeMap<u64, Graph>,
    graphs_after_pruning: usize,
    unnamed_in: Vec<PoolId>,
    /// The tick of the block's pool when a stream last dropped a reference. A wait that began earlier misses that work.
    last_drop: Tick,
    is_shared: bool,
}

impl Users {
    /// For a block that was allocated in a capture.
    pub fn starting_with(graph: Graph) -> Self {
        Self { graphs: [(graph.capture, graph)].into(), ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.named.is_empty() && self.unnamed_in.is_empty() && self.graphs.is_empty()
    }

    /// Whether a user was added after the allocation. In a capture, that may be a parallel branch of the same graph.
    pub fn is_shared(&self) -> bool {
        self.is_shared
    }

    pub fn add(&mut self, user: Order) {
        match user {
            Order::Running(stream) => self.add_stream(stream),
            Order::Capturing(graph) => self.add_graph(graph),
        }
        self.is_shared = true;
    }

    fn add_stream(&mut self, stream: Arc<Stream>) {
        if self.named.len() >= MOST_NAMED {
            self.unnamed_in.extend(self.named.drain(..).map(|known| known.progress.pool));
            self.unnamed_in.sort();
            self.unnamed_in.dedup();
        }
        self.named.retain(|known| !Arc::ptr_eq(known, &stream));
        self.named.push(stream);
    }

    fn add_graph(&mut self, graph: Graph) {
        if self.graphs.len() > 2 * self.graphs_after_pruning {
            self.graphs.retain(|_, known| !known.is_gone());
            self.graphs_after_pruning = self.graphs.len();
        }
        self.graphs.insert(graph.capture, graph);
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
        let is_covered = |user: &Arc<Stream>| match order {
            Some(Order::Running(stream)) => Arc::ptr_eq(user, stream),
            _ => is_ordered(user.progress.pool),
        };
        let capture = order.and_then(Order::graph).map(|graph| graph.capture);
        let graphs = self.graphs.values().filter(|graph| Some(graph.capture) != capture && !graph.is_gone());
        let unnamed = self
            .unnamed_in
            .iter()
            .copied()
            .filter(|&other| !is_ordered(other))
            .map(pool_by_id)
            .map(tickets::behind_context);
        let streams = self.named.iter().filter(|user| !is_covered(user)).map(tickets::behind_stream);
        graphs.cloned().map(Ticket::Graph).chain(streams).chain(unnamed).collect()
    }
}
