//! Freed blocks that stream order alone cannot protect. Each waits here until all of its tickets are done.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::mpsc::{Receiver, Sender, channel};

use super::arenas::ArenaId;
use super::block::Block;
use super::tally::Tally;
use crate::base::{Addr, Kind, Size};
use crate::pool::order::graph::Graph;
use crate::pool::order::progress::{PoolId, Progress};
use crate::pool::order::ticket::Ticket;
use crate::ranges::Lane;

pub struct Parked {
    pub block: Block,
    pub tickets: Vec<Ticket>,
    /// The shared arena that it came from, and goes back to: other graphs there may use its bytes as scratch.
    pub arena: Option<ArenaId>,
}

impl Parked {
    /// It waits for nothing but the next look.
    pub fn ready(block: Block) -> Self {
        Self { block, tickets: Vec::new(), arena: None }
    }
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
    pub ready: Vec<Parked>,
    /// How many moved to the queue of their next ticket, which has not been polled.
    pub requeued: usize,
}

pub struct Parking {
    /// Only the front of each is looked at, however many blocks wait behind it.
    queues: BTreeMap<Queue, VecDeque<Parked>>,
    /// By capture. Kept apart, since a graph may live long and hold many blocks, and one flag answers for them all.
    graphs: HashMap<u64, (Graph, Vec<Parked>)>,
    /// The sizes of the blocks in `graphs`.
    behind_graphs: Tally,
    /// Graphs report their own end, so those that live cost nothing.
    endings: (Sender<u64>, Receiver<u64>),
}

impl Default for Parking {
    fn default() -> Self {
        let (queues, graphs, behind_graphs) = Default::default();
        Self { queues, graphs, behind_graphs, endings: channel() }
    }
}

impl Parking {
    pub fn add(&mut self, mut parked: Parked) {
        // One live graph is enough to keep it, so the tickets behind that are not looked at, however many there are.
        let is_graph = |ticket: &Ticket| matches!(ticket, Ticket::Graph(_));
        while let Some(at) = parked.tickets.iter().position(is_graph) {
            parked.tickets.swap(0, at);
            if !parked.tickets[0].is_done() {
                break;
            }
            parked.tickets.swap_remove(0);
        }
        if !parked.tickets.first().is_some_and(is_graph) {
            parked.tickets.retain(|ticket| !ticket.is_done());
        }
        let queue = match parked.tickets.first() {
            None => Queue::Ready,
            Some(Ticket::Stream(stream, _)) => Queue::Stream(stream.progress.pool, stream.lane),
            Some(Ticket::Context(progress, _)) => Queue::Context(progress.pool),
            Some(Ticket::Fences(progress, _)) => Queue::Fences(progress.pool),
            Some(Ticket::Graph(graph)) => {
                self.behind_graphs.add(parked.block.kind(), parked.block.size);
                return self.held_by(graph.clone()).push(parked);
            }
        };
        self.queues.entry(queue).or_default().push_back(parked);
    }

    /// The graph of a capture that the pool has met.
    pub fn graph(&self, capture: u64) -> Option<Graph> {
        self.graphs.get(&capture).map(|(graph, _)| graph.clone())
    }

    pub fn add_graph(&mut self, graph: Graph) {
        self.held_by(graph);
    }

    fn held_by(&mut self, graph: Graph) -> &mut Vec<Parked> {
        let entry = self.graphs.entry(graph.capture).or_insert_with(|| {
            graph.report_end_to(self.endings.0.clone());
            (graph, Vec::new())
        });
        &mut entry.1
    }

    pub fn behind_graph(&self, capture: u64) -> impl Iterator<Item = &Block> {
        self.graphs.get(&capture).into_iter().flat_map(|(_, held)| held).map(|parked| &parked.block)
    }

    /// Takes out a block that waits for that graph alone.
    pub fn take_from_graph(&mut self, capture: u64, start: Addr) -> Option<Block> {
        let (_, held) = self.graphs.get_mut(&capture)?;
        let at = held.iter().position(|parked| parked.block.address == start && parked.tickets.len() == 1)?;
        let block = held.swap_remove(at).block;
        self.behind_graphs.remove(block.kind(), block.size);
        Some(block)
    }

    /// The capture of a graph that is gone, and has not been ended yet.
    pub fn next_gone(&self) -> Option<u64> {
        if self.graphs.is_empty() { None } else { self.endings.1.try_recv().ok() }
    }

    /// Moves on the blocks of a graph that is gone.
    pub fn end_graph(&mut self, capture: u64) {
        for parked in self.graphs.remove(&capture).into_iter().flat_map(|(_, held)| held) {
            self.behind_graphs.remove(parked.block.kind(), parked.block.size);
            self.add(parked);
        }
    }

    /// The size of the blocks that wait for a graph.
    pub fn behind_graphs(&self, kind: Kind) -> Size {
        self.behind_graphs.of(kind)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Parked> {
        self.queues.values().flatten().chain(self.graphs.values().flat_map(|(_, held)| held))
    }

    pub fn remove_if(&mut self, is_lost: impl Fn(&Block) -> bool) -> Vec<Block> {
        let mut all: Vec<_> = std::mem::take(&mut self.queues).into_values().flatten().collect();
        all.extend(self.graphs.values_mut().flat_map(|(_, held)| held.drain(..)));
        self.behind_graphs = Tally::default();
        let removed = all.extract_if(.., |parked| is_lost(&parked.block)).map(|parked| parked.block).collect();
        all.into_iter().for_each(|parked| self.add(parked));
        removed
    }

    /// Whether any block waits for anything but a live graph.
    pub fn has_queued(&self) -> bool {
        !self.queues.is_empty()
    }

    /// The ticket that comes due first in each queue.
    pub fn next_tickets(&self) -> Vec<Ticket> {
        self.queues.values().filter_map(|queue| queue.front()?.tickets.first().cloned()).collect()
    }

    /// The contexts whose work the parked blocks are waiting for.
    pub fn awaited(&self) -> Vec<&'static Progress> {
        let tickets = self.queues.values().flatten().flat_map(|parked| &parked.tickets);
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
        Advanced { requeued: count - ready.len(), ready: ready.into() }
    }
}
