//! An importer's connections: one to each exporter of which it holds a block.

use std::collections::HashMap;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Weak};

use rustix::net::SocketFlags;

use super::address::address;
use super::message::Message;
use crate::base::socket::Socket;
use crate::base::sync::Mutex;
use crate::base::{PerProcess, SpinLock, rank};
use crate::driver::IpcHandle;

struct Link(Mutex<Socket, rank::Link>);

static LINKS: PerProcess<SpinLock<HashMap<u16, Weak<Link>>, rank::Leaf>> = PerProcess::new();

impl Link {
    fn ask(&self, request: Message) -> io::Result<(Message, Option<OwnedFd>)> {
        let socket = self.0.lock();
        request.send(&socket, None)?;
        Message::receive(&socket)
    }
}

/// While it lives, the exporter does not use the block again.
pub struct Lease {
    link: Arc<Link>,
    handle: IpcHandle,
    /// Closing one that was refused would undo another open of the same handle.
    is_granted: bool,
}

impl Lease {
    /// Asks the exporter on `port` for a block, and returns its reply.
    pub fn take(port: u16, handle: IpcHandle) -> io::Result<(Self, Message)> {
        let open = |link: Arc<Link>| {
            let (reply, _) = link.ask(Message::Open(handle))?;
            let is_granted = matches!(reply, Message::Segment(..) | Message::Pages(..));
            Ok((Self { link, handle, is_granted }, reply))
        };
        let known = LINKS.get().lock().get(&port).and_then(Weak::upgrade);
        // A known link fails if its exporter has exited, and the port may be another's by now.
        if let Some(Ok(taken)) = known.map(open) {
            return Ok(taken);
        }
        let link = Arc::new(Link(Mutex::new(Socket::connect(&address(port)?, SocketFlags::empty())?)));
        let mut links = LINKS.get().lock();
        links.retain(|_, link| link.strong_count() > 0);
        links.insert(port, Arc::downgrade(&link));
        drop(links);
        open(link)
    }

    pub fn ask_for_page(&self, number: u64) -> io::Result<(Message, Option<OwnedFd>)> {
        self.link.ask(Message::SendPage(self.handle, number))
    }
}

impl Drop for Lease {
    /// It waits for the reply, so that a free which follows the close finds the block unheld. A failure means that the
    /// exporter has exited.
    fn drop(&mut self) {
        if self.is_granted {
            drop(self.link.ask(Message::Close(self.handle)));
        }
    }
}
