//! Stream capture, and the calls that it forbids.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::command::Command;
use crate::context::Context;
use crate::driver::{Driver, Handle, new_id};
use crate::graph::{Graph, Node};
use crate::order::Clock;
use crate::status::{Error, Status, ensure};
use crate::stream::Stream;
use crate::thread::{THREAD, Thread};

/// Lets stream queries do without the lock while nothing is being captured.
pub static ANY_CAPTURE: AtomicBool = AtomicBool::new(false);

/// `CUstreamCaptureMode`.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Global,
    ThreadLocal,
    Relaxed,
}

impl Mode {
    pub fn from_number(number: u32) -> Status<Mode> {
        [Mode::Global, Mode::ThreadLocal, Mode::Relaxed].get(number as usize).copied().ok_or(Error::INVALID_VALUE)
    }
}

pub struct Capture {
    pub id: u64,
    pub graph: Handle,
    pub invalidated: bool,
    owns_graph: bool,
    mode: Mode,
    thread: u64,
    nodes: Vec<Node>,
    /// The streams in it, the origin first, each with the nodes that its next one comes after.
    branches: Vec<(Stream, Clock)>,
}

impl Capture {
    fn branch_of(&self, stream: Stream) -> Option<usize> {
        self.branches.iter().position(|(member, _)| *member == stream)
    }

    /// The stream's branch, which is new if the stream joins now.
    fn enter(&mut self, stream: Stream) -> usize {
        self.branch_of(stream).unwrap_or_else(|| {
            self.branches.push((stream, Clock::default()));
            self.branches.len() - 1
        })
    }

    pub fn frontier(&mut self, stream: Stream) -> &mut Clock {
        let branch = self.enter(stream);
        &mut self.branches[branch].1
    }

    pub fn add(&mut self, stream: Stream, command: Command) {
        let branch = self.enter(stream);
        let frontier = &mut self.branches[branch].1;
        let after = frontier.clone();
        frontier.add(branch as u64, self.nodes.len() as u64);
        self.nodes.push(Node { command, branch, context: stream.context, after });
    }

    fn is_joined(&self) -> bool {
        let origin = &self.branches[0].1;
        self.branches
            .iter()
            .flat_map(|(_, frontier)| frontier.entries())
            .all(|(branch, node)| origin.contains(branch, node))
    }

    /// Whether work on `stream` would have to take turns with this capture.
    fn blocks(&self, stream: Stream) -> bool {
        stream.is_legacy()
            && self.branches.iter().any(|(member, _)| member.blocking && member.context == stream.context)
    }
}

#[derive(Default)]
pub struct Captures(Vec<Capture>);

impl Captures {
    pub fn by_id(&mut self, id: u64) -> Option<&mut Capture> {
        self.0.iter_mut().find(|capture| capture.id == id)
    }

    pub fn holds_graph(&self, graph: Handle) -> bool {
        self.0.iter().any(|capture| capture.graph == graph)
    }

    /// The capture that a stream is in. Asking never harms one.
    pub fn status_of(&mut self, stream: Stream) -> Status<Option<&mut Capture>> {
        ensure(!self.0.iter().any(|capture| capture.blocks(stream)), Error::STREAM_CAPTURE_IMPLICIT)?;
        Ok(self.0.iter_mut().find(|capture| capture.branch_of(stream).is_some()))
    }

    /// The capture that work on this stream goes into.
    pub fn joined_by(&mut self, stream: Stream) -> Status<Option<&mut Capture>> {
        ensure(!self.invalidate(|capture| capture.blocks(stream)), Error::STREAM_CAPTURE_IMPLICIT)?;
        let capture = self.status_of(stream)?;
        ensure(capture.as_ref().is_none_or(|capture| !capture.invalidated), Error::STREAM_CAPTURE_INVALIDATED)?;
        Ok(capture)
    }

    /// Says whether it hit any.
    pub fn invalidate(&mut self, hit: impl Fn(&Capture) -> bool) -> bool {
        self.0.iter_mut().filter(|capture| hit(capture)).map(|capture| capture.invalidated = true).count() > 0
    }

    fn forbid(&mut self, hit: impl Fn(&Capture) -> bool) -> Status {
        ensure(!self.invalidate(hit), Error::STREAM_CAPTURE_UNSUPPORTED)
    }

    /// For a call that can never be made on a capturing stream.
    pub fn check_stream_call(&mut self, stream: Stream) -> Status {
        self.forbid(|capture| capture.branch_of(stream).is_some())
    }

    /// For a call that concerns all streams of a context.
    pub fn check_context_call(&mut self, context: Context) -> Status {
        self.forbid(|capture| capture.branches.iter().any(|(member, _)| member.context == context))
    }

    /// For a call that CUDA names "potentially unsafe": the modes of the thread and of each capture decide.
    pub fn check_unsafe_call(&mut self) -> Status {
        let (thread, mode) = THREAD.with(|thread| (thread.number(), thread.capture_mode.get()));
        self.forbid(|capture| match (mode, capture.mode) {
            (Mode::Relaxed, _) | (_, Mode::Relaxed) => false,
            (Mode::Global, Mode::Global) => true,
            _ => capture.thread == thread,
        })
    }
}

impl Driver {
    /// Captures into a new graph, unless the program brings its own.
    pub fn begin_capture(&mut self, stream: Stream, mode: Mode, graph: Option<Handle>) -> Status {
        ensure(!stream.is_legacy(), Error::STREAM_CAPTURE_UNSUPPORTED)?;
        ensure(self.captures.status_of(stream)?.is_none(), Error::ILLEGAL_STATE)?;
        self.captures.0.push(Capture {
            id: new_id(),
            graph: graph.unwrap_or_else(|| self.graphs.add(Graph::default())),
            owns_graph: graph.is_none(),
            invalidated: false,
            mode,
            thread: THREAD.with(Thread::number),
            nodes: Vec::new(),
            branches: vec![(stream, Clock::default())],
        });
        ANY_CAPTURE.store(true, SeqCst);
        Ok(())
    }

    pub fn end_capture(&mut self, stream: Stream) -> Status<Handle> {
        let capture = self.captures.status_of(stream)?.ok_or(Error::ILLEGAL_STATE)?;
        if capture.branch_of(stream) != Some(0) {
            capture.invalidated = true;
            return Err(Error::STREAM_CAPTURE_UNMATCHED);
        }
        let right_thread = capture.mode == Mode::Relaxed || capture.thread == THREAD.with(Thread::number);
        let outcome = ensure(right_thread, Error::STREAM_CAPTURE_WRONG_THREAD)
            .and(ensure(!capture.invalidated, Error::STREAM_CAPTURE_INVALIDATED))
            .and(ensure(capture.is_joined(), Error::STREAM_CAPTURE_UNJOINED));
        let (handle, nodes) = (capture.graph, std::mem::take(&mut capture.nodes));
        let graph = Graph { nodes: nodes.into(), ..self.graphs.get(handle)?.clone() };
        self.drop_captures(|origin| origin == stream);
        outcome?;
        self.graphs.graphs.insert(handle, graph);
        Ok(handle)
    }

    /// Ends the captures that began on a `doomed` stream, and destroys the graphs that they made.
    pub fn drop_captures(&mut self, doomed: impl Fn(Stream) -> bool) {
        for capture in self.captures.0.extract_if(.., |capture| doomed(capture.branches[0].0)) {
            if capture.owns_graph {
                self.graphs.graphs.remove(&capture.graph);
            }
        }
        ANY_CAPTURE.store(!self.captures.0.is_empty(), SeqCst);
    }
}
