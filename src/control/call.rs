//! One request, from the caller's side.

use std::io::{self, ErrorKind};
use std::time::Instant;

use super::folder::Peer;
use super::message::{Request, receive_reply};
use crate::base::socket::{Socket, wait_for_any};

/// A request that has been sent. Dropping it withdraws the request, unless work on it has begun.
pub struct Call(pub(super) Socket);

impl Call {
    /// It never waits. `NotFound` means that the process has gone.
    pub fn place(peer: &Peer, request: &Request) -> io::Result<Self> {
        let socket = peer.connect()?;
        request.send(&socket).map(|()| Self(socket))
    }

    /// Whether the reply is there by the deadline, or the process has gone.
    pub fn ends_by(&self, deadline: Instant) -> bool {
        wait_for_any([&self.0], deadline).iter().any(|events| !events.is_empty())
    }

    /// The answer. A refusal is an error of the kind `Other`, and `ConnectionReset` means that the process has gone.
    pub fn reply(&self, deadline: Instant) -> io::Result<String> {
        if !self.ends_by(deadline) {
            return Err(ErrorKind::TimedOut.into());
        }
        receive_reply(&self.0)?.map_err(io::Error::other)
    }
}
