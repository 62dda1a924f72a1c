//! A ticket names some GPU work that must finish before a freed block is used again.

use std::sync::Arc;

use super::graph::Graph;
use super::progress::{Fences, Progress};
use super::stream::Stream;
use crate::ranges::Tick;

#[derive(Clone)]
pub enum Ticket {
    /// The stream's work up to this tick of its pool.
    Stream(Arc<Stream>, Tick),
    /// Work on a stream that cannot be named, so only a wait for its whole context ends it.
    Context(&'static Progress, Tick),
    /// The work before this many of a pool's fences.
    Fences(&'static Progress, Fences),
    /// Every launch of a graph, now or later.
    Graph(Graph),
}

impl Ticket {
    /// Judges by what is known already, with no driver call.
    pub fn is_done(&self) -> bool {
        match self {
            Ticket::Stream(stream, tick) => stream.finished() >= *tick,
            Ticket::Context(progress, tick) => progress.finished() >= *tick,
            Ticket::Fences(progress, fences) => progress.fences_finished() >= *fences,
            Ticket::Graph(graph) => graph.is_gone(),
        }
    }

    /// Asks the driver, so that `is_done` is up to date.
    pub fn poll(&self) {
        match self {
            Ticket::Stream(stream, _) => {
                stream.mark_wanted();
                stream.poll();
            }
            Ticket::Fences(progress, _) => _ = progress.poll_fences(),
            Ticket::Context(..) | Ticket::Graph(_) => {}
        }
    }

    /// The context whose wait would end it. No wait ends a graph.
    pub fn ended_by(&self) -> Option<&'static Progress> {
        match self {
            Ticket::Stream(stream, _) => Some(stream.progress),
            Ticket::Context(progress, _) | Ticket::Fences(progress, _) => Some(progress),
            Ticket::Graph(_) => None,
        }
    }
}

/// The stream that a call names.
#[derive(Clone)]
pub enum Order {
    Running(Arc<Stream>),
    Capturing(Graph),
}

impl Order {
    pub fn graph(&self) -> Option<&Graph> {
        if let Order::Capturing(graph) = self { Some(graph) } else { None }
    }
}
