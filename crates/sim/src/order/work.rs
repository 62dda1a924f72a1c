//! What a queued operation does when its turn comes.

use std::sync::Arc;

use crate::graph::UserObject;
use crate::memory::{Span, copy, fill};
use crate::stream::StreamHandle;

pub enum Work {
    Nothing,
    Fill {
        to: Vec<Span>,
        pattern: Arc<[u8]>,
    },
    Copy {
        to: Vec<Span>,
        from: Vec<Span>,
    },
    /// Holds the stream until the word in memory opens the gate.
    Wait(Span, Gate),
    Call(HostCall),
    /// A `Call` that has begun.
    Calling,
    /// Keeps a graph's objects alive until its launch has finished.
    Release(Vec<Arc<UserObject>>),
}

/// The condition of `cuStreamWaitValue32`.
#[derive(Clone, Copy)]
pub struct Gate {
    pub value: u32,
    pub comparison: u32,
}

/// A user's function with its argument.
#[derive(Clone, Copy)]
pub enum HostCall {
    Function(extern "C" fn(usize), usize),
    StreamCallback(extern "C" fn(StreamHandle, i32, usize), StreamHandle, usize),
}

impl Work {
    /// Whether it may stay unfinished after its turn has come.
    pub fn can_block(&self) -> bool {
        matches!(self, Work::Wait(..) | Work::Call(_) | Work::Calling)
    }

    /// Does whatever is left once nothing holds the work back.
    pub fn finish(self) {
        match self {
            Work::Fill { to, pattern } => fill(&to, &pattern),
            Work::Copy { to, from } => copy(&to, &from),
            Work::Release(objects) => drop(objects),
            Work::Nothing | Work::Wait(..) | Work::Call(_) | Work::Calling => {}
        }
    }
}

impl Gate {
    pub fn is_open(self, word: u32) -> bool {
        match self.comparison {
            0 => word.wrapping_sub(self.value) as i32 >= 0,
            1 => word == self.value,
            2 => word & self.value != 0,
            _ => !(word | self.value) != 0,
        }
    }
}

impl HostCall {
    pub fn run(self) {
        match self {
            HostCall::Function(function, argument) => function(argument),
            HostCall::StreamCallback(function, stream, argument) => function(stream, 0, argument),
        }
    }
}
