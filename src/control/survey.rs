//! One request to several processes at once, with a bounded wait.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::call::Call;
use super::folder::Peer;
use super::message::{Holding, Request};
use crate::base::socket::wait_for_any;
use crate::base::sync::Mutex;
use crate::base::{PerProcess, rank};

/// How long answers are waited for.
#[derive(Clone, Copy)]
pub struct Patience {
    pub usual: Duration,
    /// For a process that has been silent for that long already, and may have just been continued.
    pub overdue: Duration,
}

#[derive(Clone)]
struct Awaited {
    peer: Peer,
    call: Arc<Call>,
    /// When its process was first asked something that it has not answered.
    since: Instant,
}

/// A call to each process that has let a deadline pass. It stays open to show when that process is back, so one that is
/// stopped costs its wait only once.
static OVERDUE: PerProcess<Mutex<Vec<Awaited>, rank::Leaf>> = PerProcess::new();

/// Yields the answers as they come. One is `None` if its process has ended, or refused.
pub struct Survey {
    awaited: Vec<Awaited>,
    patience: Duration,
    /// The processes that have not answered in time.
    pub silent: Vec<u32>,
}

impl Survey {
    /// `request` must be one whose reply is a [`Holding`].
    pub fn begin(peers: Vec<Peer>, request: &Request, Patience { usual: patience, overdue }: Patience) -> Self {
        let (earlier, deadline) = (OVERDUE.get().lock().clone(), Instant::now() + overdue);
        earlier.iter().filter(|it| peers.contains(&it.peer)).for_each(|it| _ = it.call.ends_by(deadline));
        let now = Instant::now();
        let mut overdue = OVERDUE.get().lock();
        overdue.retain(|it| !it.call.ends_by(now));
        let since = |peer: &Peer| overdue.iter().find(|it| it.peer == *peer).map_or(now, |it| it.since);
        let peers: Vec<_> = peers.into_iter().map(|peer| (since(&peer), peer)).collect();
        drop(overdue);

        let mut survey = Self { awaited: Vec::new(), patience, silent: Vec::new() };
        for (since, peer) in peers {
            match (now < since + patience).then(|| Call::place(&peer, request)) {
                Some(Ok(call)) => survey.awaited.push(Awaited { peer, call: call.into(), since }),
                Some(Err(error)) if error.kind() == ErrorKind::NotFound => {}
                _ => survey.silent.push(peer.pid),
            }
        }
        survey
    }

    fn give_up(&mut self) {
        let mut overdue = OVERDUE.get().lock();
        for awaited in self.awaited.drain(..) {
            self.silent.push(awaited.peer.pid);
            if !overdue.iter().any(|it| it.peer == awaited.peer) {
                overdue.push(awaited);
            }
        }
    }
}

impl Iterator for Survey {
    type Item = (u32, Option<Holding>);

    fn next(&mut self) -> Option<Self::Item> {
        let deadline = self.awaited.iter().map(|it| it.since).max()? + self.patience;
        let events = wait_for_any(self.awaited.iter().map(|it| &it.call.0), deadline);
        let Some(ready) = events.iter().position(|events| !events.is_empty()) else {
            self.give_up();
            return None;
        };
        let Awaited { peer, call, .. } = self.awaited.swap_remove(ready);
        Some((peer.pid, call.reply(deadline).ok().and_then(|text| Holding::parse(&text))))
    }
}
