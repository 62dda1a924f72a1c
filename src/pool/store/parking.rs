//! Freed blocks that stream order alone cannot protect. Each waits here until all of its tickets are done.

use std::collections::{BTreeMap, VecDeque};

use super::block::{Block, Need, Origin};
use crate::pool::order::graph::Graph;
use crate::pool::order::progress::{PoolId, Progress};
use crate::pool::order::scratch::{Branch, Scratch};
use crate::pool::order::ticket::Ticket;
use crate::ranges::Lane;

pub struct Parked {
    pub block: Block,
    pub tickets: Vec<Ticket>,
    /// It was allocated and freed in one capture, so later work that this stream captures there may use it again.
    pub scratch: Option<Scratch>,
}

/// What a block's first ticket follows, by pool and lane. Tickets that follow the same thing come due in turn.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Queue {
    Ready,
    Stream(PoolId, Lane),
    Context(PoolId),
    Fences(PoolId),
}

pub struct Advanced {
    /// The blocks that have no ticket left. They are no longer parked.
    pub ready: Vec<Block>,
    /// How many moved to the queue of their next ticket, which has not been polled.
    pub requeued: usize,
}

#[derive(Default)]
pub struct Parking {
    /// Only the front of each is looked at, however many blocks wait behind it.
    queues: BTreeMap<Queue, VecDeque<Parked>>,
    /// Kept apart, since a graph may live long and hold many blocks, and one flag answers for them all.
    graphs: Vec<(Graph, Vec<Parked>)>,
}

impl Parking {
    pub fn add(&mut self, mut parked: Parked) {
        parked.tickets.retain(|ticket| !ticket.is_done());
        parked.tickets.sort_by_key(|ticket| !matches!(ticket, Ticket::Graph(_)));
        let queue = match parked.tickets.first() {
            None => Queue::Ready,
            Some(Ticket::Stream(stream, _)) => Queue::Stream(stream.progress.pool, stream.lane),
            Some(Ticket::Context(progress, _)) => Queue::Context(progress.pool),
            Some(Ticket::Fences(progress, _)) => Queue::Fences(progress.pool),
            Some(Ticket::Graph(graph)) => return self.held_by(graph.clone()).push(parked),
        };
        self.queues.entry(queue).or_default().push_back(parked);
    }

    /// The graph of a capture that the pool has met.
    pub fn graph(&self, capture: u64) -> Option<Graph> {
        self.graphs.iter().map(|(graph, _)| graph).rfind(|graph| graph.capture == capture).cloned()
    }

    pub fn add_graph(&mut self, graph: Graph) {
        self.held_by(graph);
    }

    fn held_by(&mut self, graph: Graph) -> &mut Vec<Parked> {
        let at = self.graphs.iter().rposition(|(known, _)| known.capture == graph.capture).unwrap_or_else(|| {
            self.graphs.push((graph, Vec::new()));
            self.graphs.len() - 1
        });
        &mut self.graphs[at].1
    }

    /// The smallest block, at most twice too large, that this capture has freed on this stream.
    pub fn take_scratch(&mut self, graph: &Graph, branch: Branch, need: &Need) -> Option<Parked> {
        let held = self.held_by(graph.clone());
        let fits = |Parked { block, scratch, .. }: &Parked| {
            scratch.as_ref().is_some_and(|scratch| scratch.branch == branch)
                && (block.source, matches!(block.origin, Origin::Whole)) == (need.source, need.whole)
                && (need.size..=if need.whole { need.size } else { need.size * 2 }).contains(&block.size)
        };
        let (at, _) =
            held.iter().enumerate().filter(|(_, parked)| fits(parked)).min_by_key(|(_, parked)| parked.block.size)?;
        Some(held.swap_remove(at))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Parked> {
        self.queues.values().flatten().chain(self.graphs.iter().flat_map(|(_, held)| held))
    }

    pub fn remove_if(&mut self, is_lost: impl Fn(&Block) -> bool) -> Vec<Block> {
        let mut all: Vec<_> = std::mem::take(&mut self.queues).into_values().flatten().collect();
        all.extend(self.graphs.iter_mut().flat_map(|(_, held)| held.drain(..)));
        let removed = all.extract_if(.., |parked| is_lost(&parked.block)).map(|parked| parked.block).collect();
        all.into_iter().for_each(|parked| self.add(parked));
        removed
    }

    /// Moves on the blocks of graphs that are gone, and gives the queues of all that wait for work.
    fn queues(&mut self) -> impl Iterator<Item = &VecDeque<Parked>> {
        let gone: Vec<_> = self.graphs.extract_if(.., |(graph, _)| graph.is_gone()).collect();
        gone.into_iter().flat_map(|(_, held)| held).for_each(|parked| self.add(parked));
        self.queues.values()
    }

    /// Whether any block waits for anything but a live graph.
    pub fn has_queued(&mut self) -> bool {
        self.queues().next().is_some()
    }

    /// The ticket that comes due first in each queue.
    pub fn next_tickets(&mut self) -> Vec<Ticket> {
        self.queues().filter_map(|queue| queue.front()?.tickets.first().cloned()).collect()
    }

    /// The contexts whose work the parked blocks are waiting for.
    pub fn awaited(&mut self) -> Vec<&'static Progress> {
        let tickets = self.queues().flatten().flat_map(|parked| &parked.tickets);
        let mut awaited: Vec<_> = tickets.filter_map(Ticket::ended_by).collect();
        awaited.sort_by_key(|progress| progress.pool);
        awaited.dedup();
        awaited
    }

    /// Drops the tickets that are done.
    pub fn advance(&mut self) -> Advanced {
        let mut due = Vec::new();
        self.queues.retain(|_, queue| {
            let count = queue.iter().take_while(|parked| parked.tickets.first().is_none_or(Ticket::is_done)).count();
            due.extend(queue.drain(..count));
            !queue.is_empty()
        });
        let count = due.len();
        due.into_iter().for_each(|parked| self.add(parked));
        let ready = self.queues.remove(&Queue::Ready).unwrap_or_default();
        Advanced { requeued: count - ready.len(), ready: ready.into_iter().map(|parked| parked.block).collect() }
    }
}
