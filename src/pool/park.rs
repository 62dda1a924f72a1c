//! Freed blocks that stream order alone cannot protect. Each waits here until all of its tickets are done.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Acquire;

use super::Pool;
use super::block::{Block, Need, Origin};
use super::scratch::{Branch, Scratch};
use super::stream::Stream;
use crate::base::Result;
use crate::driver::{Capture, driver};
use crate::ranges::Tick;

/// A captured graph, which may be launched until it is destroyed.
#[derive(Clone)]
pub struct Graph {
    pub capture: u64,
    gone: Arc<AtomicBool>,
}

impl Graph {
    pub fn is_gone(&self) -> bool {
        self.gone.load(Acquire)
    }
}

#[derive(Clone)]
pub enum Ticket {
    /// The stream's work up to this tick of its pool.
    Stream(Arc<Stream>, Tick),
    /// Work on a stream that cannot be named: only a wait for its context ends it.
    Context(&'static Pool, Tick),
    /// This many of the pool's fences.
    Fences(&'static Pool, u64),
    Graph(Graph),
}

impl Ticket {
    /// Stands for what the stream has queued so far. Only a later event can end it.
    pub fn behind(stream: &Arc<Stream>) -> Self {
        let tick = stream.pool.tick(&stream.pool.lock());
        stream.request();
        Ticket::Stream(stream.clone(), tick)
    }

    /// Stands for all that the pool's context has queued so far.
    pub(super) fn behind_all(pool: &'static Pool) -> Self {
        Ticket::Context(pool, pool.tick(&pool.lock()))
    }

    /// By what is known already.
    fn is_done(&self) -> bool {
        match self {
            Ticket::Stream(stream, tick) => stream.finished() >= *tick,
            Ticket::Context(pool, tick) => pool.passed.load(Acquire) >= *tick,
            Ticket::Fences(pool, count) => pool.fences_passed.load(Acquire) >= *count,
            Ticket::Graph(graph) => graph.is_gone(),
        }
    }

    /// Asks the driver, so no spin lock may be held.
    fn poll(&self) {
        match self {
            Ticket::Stream(stream, _) => _ = stream.poll(),
            Ticket::Fences(pool, _) => _ = pool.poll_fences(),
            Ticket::Context(..) | Ticket::Graph(_) => {}
        }
    }

    /// The pool whose wait would end it.
    fn pool(&self) -> Option<&'static Pool> {
        match self {
            Ticket::Stream(stream, _) => Some(stream.pool),
            Ticket::Context(pool, _) | Ticket::Fences(pool, _) => Some(pool),
            Ticket::Graph(_) => None,
        }
    }
}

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
    Stream(u16, u32),
    Context(u16),
    Fences(u16),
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
            Some(Ticket::Stream(stream, _)) => Queue::Stream(stream.pool.id, stream.lane.0),
            Some(Ticket::Context(pool, _)) => Queue::Context(pool.id),
            Some(Ticket::Fences(pool, _)) => Queue::Fences(pool.id),
            Some(Ticket::Graph(graph)) => return self.held_by(graph.clone()).push(parked),
        };
        self.queues.entry(queue).or_default().push_back(parked);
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
                && (need.size..=if need.whole { need.size } else { 2 * need.size }).contains(&block.size)
        };
        let (at, _) =
            held.iter().enumerate().filter(|(_, parked)| fits(parked)).min_by_key(|(_, parked)| parked.block.size)?;
        Some(held.swap_remove(at))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Parked> {
        self.queues.values().flatten().chain(self.graphs.iter().flat_map(|(_, held)| held))
    }

    pub fn remove_if(&mut self, doomed: impl Fn(&Block) -> bool) -> Vec<Block> {
        let mut all: Vec<_> = std::mem::take(&mut self.queues).into_values().flatten().collect();
        all.extend(self.graphs.iter_mut().flat_map(|(_, held)| held.drain(..)));
        let removed = all.extract_if(.., |parked| doomed(&parked.block)).map(|parked| parked.block).collect();
        all.into_iter().for_each(|parked| self.add(parked));
        removed
    }

    /// Moves on the blocks of graphs that are gone, and gives the queues of all that wait for work.
    fn queues(&mut self) -> impl Iterator<Item = &VecDeque<Parked>> {
        let gone: Vec<_> = self.graphs.extract_if(.., |(graph, _)| graph.is_gone()).collect();
        gone.into_iter().flat_map(|(_, held)| held).for_each(|parked| self.add(parked));
        self.queues.values()
    }

    /// Takes out the blocks whose tickets are all done. It also says whether any has only moved to another queue.
    fn advance(&mut self) -> (Vec<Block>, bool) {
        let mut due = Vec::new();
        self.queues.retain(|_, queue| {
            let count = queue.iter().take_while(|parked| parked.tickets.first().is_none_or(Ticket::is_done)).count();
            due.extend(queue.drain(..count));
            !queue.is_empty()
        });
        let count = due.len();
        due.into_iter().for_each(|parked| self.add(parked));
        let ready = self.queues.remove(&Queue::Ready).unwrap_or_default();
        let has_moved = ready.len() < count;
        (ready.into_iter().map(|parked| parked.block).collect(), has_moved)
    }
}

impl Pool {
    /// The graph that a capture is building.
    pub(super) fn graph(&self, capture: Capture) -> Result<Graph> {
        let known = self
            .lock()
            .parking
            .graphs
            .iter()
            .rfind(|(graph, _)| graph.capture == capture.id)
            .map(|(graph, _)| graph.clone());
        if let Some(graph) = known {
            return Ok(graph);
        }
        let graph = Graph { capture: capture.id, gone: driver()?.watch_graph(capture)? };
        let parking = &mut self.lock().parking;
        parking.held_by(graph.clone());
        Ok(graph)
    }

    /// Caches the parked blocks whose tickets are done. Deleters of adopted blocks run here.
    pub(super) fn unpark(&self) {
        if self.lock().parking.queues().next().is_none() {
            return;
        }
        // This drops what a reset has taken, and keeps a deleter from breaking a capture.
        let _inside = self.inside();
        loop {
            let front = |queue: &VecDeque<Parked>| queue.front()?.tickets.first().cloned();
            let fronts: Vec<_> = self.lock().parking.queues().filter_map(front).collect();
            fronts.iter().for_each(Ticket::poll);
            let mut state = self.lock();
            let (ready, has_moved) = state.parking.advance();
            let returning = (!ready.is_empty()).then(|| self.returns.begin());
            drop(state);
            let (cached, uncached): (Vec<_>, Vec<_>) = ready.into_iter().partition(Block::is_cached);
            cached.into_iter().for_each(|block| block.dispose(None));
            drop(returning);
            uncached.into_iter().for_each(|block| block.dispose(None));
            if !has_moved {
                break;
            }
        }
    }

    /// The pools whose work the parked blocks are waiting for.
    pub(super) fn awaited_pools(&self) -> Vec<&'static Pool> {
        let mut pools: Vec<_> = self
            .lock()
            .parking
            .queues()
            .flatten()
            .flat_map(|parked| &parked.tickets)
            .filter_map(Ticket::pool)
            .collect();
        pools.sort_by_key(|pool| pool.id);
        pools.dedup();
        pools
    }
}
