//! The answering side. No caller can make it wait, or hold more than a bounded number of descriptors.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::event::PollFlags;

use super::folder::{Folder, Peer, SOCKET, UNREADY};
use super::message::{Reply, Request, send_reply};
use crate::base::socket::{Socket, wait_for_any};

/// How long a caller has for its request, and how many may be taking their time. Past that, the oldest is sent away.
const TIME_TO_SPEAK: Duration = Duration::from_secs(1);
const MOST_WAITING: usize = 32;
/// The pause after a failure that may pass, such as a lack of descriptors.
const PAUSE: Duration = Duration::from_millis(50);

/// This process's socket and files.
pub struct Listener {
    socket: Socket,
    pub peer: Peer,
}

impl Listener {
    pub fn open(folder: &Path) -> io::Result<Self> {
        let peer = Folder::make(folder)?.new_peer()?;
        // Others must be able to name it by its final path.
        peer.address(SOCKET)?;
        let socket = Socket::listen(&peer.address(UNREADY)?)?;
        fs::rename(peer.file(UNREADY), peer.file(SOCKET))?;
        Ok(Self { socket, peer })
    }

    /// Lets others know that this process uses a card.
    pub fn add_card(&self, uuid: &str) -> io::Result<()> {
        File::create(self.peer.file(uuid)).map(drop)
    }

    /// Cleaners of `/tmp` remove files that have lain there for days.
    pub fn has_files<'a>(&self, cards: impl Iterator<Item = &'a str>) -> bool {
        cards.chain([SOCKET]).all(|ending| self.peer.file(ending).exists())
    }

    pub fn remove_files(&self) {
        self.peer.remove_files();
    }
}

/// The callers that have connected, and not yet spoken.
#[derive(Default)]
pub struct Desk(Vec<(Socket, Instant)>);

impl Desk {
    /// Deals with what has come, or else waits for something until the deadline.
    pub fn attend(&mut self, listener: Option<&Listener>, deadline: Instant, mut answer: impl FnMut(Request) -> Reply) {
        let sockets = self.0.iter().map(|(socket, _)| socket).chain(listener.map(|it| &it.socket));
        let mut events = wait_for_any(sockets, deadline).into_iter();
        self.0.retain(|(socket, since)| match events.next() {
            Some(PollFlags::IN) => {
                // A caller that cannot be read or written has gone.
                drop(Request::receive(socket).and_then(|request| reply(socket, request.and_then(&mut answer))));
                false
            }
            // One that has hung up no longer wants what it asked for.
            events => events.is_some_and(|events| events.is_empty()) && since.elapsed() < TIME_TO_SPEAK,
        });
        if let Some(listener) = listener.filter(|_| events.next().is_some_and(|events| !events.is_empty())) {
            match listener.socket.accept() {
                Ok(socket) => self.0.push((socket, Instant::now())),
                Err(error) if matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::WouldBlock) => {}
                Err(_) => std::thread::sleep(PAUSE),
            }
            self.0.drain(..self.0.len().saturating_sub(MOST_WAITING));
        }
    }
}

fn reply(socket: &Socket, reply: Reply) -> io::Result<()> {
    send_reply(socket, &reply).or_else(|error| send_reply(socket, &Err(format!("cannot send the answer: {error}"))))
}
