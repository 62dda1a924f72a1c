//! Freed blocks that stream order alone cannot protect. Each waits here until all of its tickets are done.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Acquire;

use super::Pool;
use super::block::{Block, Need, Origin};
use super::stream::Stream;
use crate::base::Result;
use crate::driver::{Capture, StreamHandle, driver};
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

    /// It may ask the driver, so no spin lock may be held.
    pub fn is_done(&self) -> bool {
        match self {
            Ticket::Stream(stream, tick) => stream.finished() >= *tick || stream.poll() >= *tick,
            Ticket::Context(pool, tick) => pool.passed.load(Acquire) >= *tick,
            Ticket::Fences(pool, count) => pool.poll_fences() >= *count,
            Ticket::Graph(graph) => graph.is_gone(),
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
    pub scratch_on: Option<StreamHandle>,
}

#[derive(Default)]
pub struct Parking {
    waiting: Vec<Parked>,
    /// Kept apart, since a graph may live long and hold many blocks, and one flag answers for them all.
    graphs: Vec<(Graph, Vec<Parked>)>,
}

impl Parking {
    pub fn add(&mut self, parked: Parked) {
        let holder = parked.tickets.iter().find_map(|ticket| match ticket {
            Ticket::Graph(graph) if !graph.is_gone() => Some(graph.clone()),
            _ => None,
        });
        match holder {
            Some(graph) => self.held_by(graph).push(parked),
            None => self.waiting.push(parked),
        }
    }

    fn held_by(&mut self, graph: Graph) -> &mut Vec<Parked> {
        let at = self.graphs.iter().rposition(|(known, _)| known.capture == graph.capture).unwrap_or_else(|| {
            self.graphs.push((graph, Vec::new()));
            self.graphs.len() - 1
        });
        &mut self.graphs[at].1
    }

    /// The smallest block, at most twice too large, that this capture has freed on this stream.
    pub fn take_scratch(&mut self, graph: &Graph, handle: StreamHandle, need: &Need) -> Option<Block> {
        let held = self.held_by(graph.clone());
        let fits = |Parked { block, scratch_on, .. }: &Parked| {
            *scratch_on == Some(handle)
                && (block.source, matches!(block.origin, Origin::Whole)) == (need.source, need.whole)
                && (need.size..=if need.whole { need.size } else { 2 * need.size }).contains(&block.size)
        };
        let (at, _) =
            held.iter().enumerate().filter(|(_, parked)| fits(parked)).min_by_key(|(_, parked)| parked.block.size)?;
        Some(held.swap_remove(at).block)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Parked> {
        self.waiting.iter().chain(self.graphs.iter().flat_map(|(_, held)| held))
    }

    pub fn remove_if(&mut self, doomed: impl Fn(&Block) -> bool) -> Vec<Block> {
        let lists = std::iter::once(&mut self.waiting).chain(self.graphs.iter_mut().map(|(_, held)| held));
        lists.flat_map(|list| list.extract_if(.., |parked| doomed(&parked.block))).map(|parked| parked.block).collect()
    }

    /// Moves on the blocks of graphs that are gone, and gives all that wait for work.
    fn waiting(&mut self) -> &mut Vec<Parked> {
        let gone: Vec<_> = self.graphs.extract_if(.., |(graph, _)| graph.is_gone()).collect();
        gone.into_iter().flat_map(|(_, held)| held).for_each(|parked| self.add(parked));
        &mut self.waiting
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
        let waiting = std::mem::take(self.lock().parking.waiting());
        if waiting.is_empty() {
            return;
        }
        // A stream that has not reached one tick has not reached a later one, so each is asked about once.
        let mut lagging: Vec<(Arc<Stream>, Tick)> = Vec::new();
        let mut is_done = |ticket: &Ticket| match ticket {
            Ticket::Stream(stream, tick)
                if lagging.iter().any(|(other, at)| Arc::ptr_eq(other, stream) && at <= tick) =>
            {
                false
            }
            Ticket::Stream(stream, tick) if !ticket.is_done() => {
                lagging.push((stream.clone(), *tick));
                false
            }
            _ => ticket.is_done(),
        };
        let (ready, unready): (Vec<_>, Vec<_>) =
            waiting.into_iter().partition(|parked| parked.tickets.iter().all(&mut is_done));
        let mut state = self.lock();
        let newer = std::mem::take(&mut state.parking.waiting);
        unready.into_iter().chain(newer).for_each(|parked| state.parking.add(parked));
        drop(state);
        ready.into_iter().for_each(|parked| parked.block.dispose(None));
    }

    /// The pools whose work the parked blocks are waiting for.
    pub(super) fn awaited_pools(&self) -> Vec<&'static Pool> {
        let mut pools: Vec<_> =
            self.lock().parking.waiting().iter().flat_map(|parked| &parked.tickets).filter_map(Ticket::pool).collect();
        pools.sort_by_key(|pool| pool.id);
        pools.dedup();
        pools
    }
}
