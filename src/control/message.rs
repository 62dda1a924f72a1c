//! Requests and replies, as text. Each is one message, so no reader waits for the rest of one, and no writer for a reader.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::os::fd::AsFd;

use rustix::fs::{MemfdFlags, memfd_create};

use crate::base::Bytes;
use crate::base::socket::Socket;

/// In bytes: room for a path of any length. A longer reply goes in a file, whose descriptor is sent.
const LONGEST: usize = 8192;
const LONGEST_FILE: u64 = 1 << 30;

/// What a process is asked. A card is named by its UUID.
#[derive(Clone, Debug, PartialEq)]
pub enum Request {
    /// Its figures, as JSON.
    Reading,
    /// Its snapshot.
    Snapshot,
    /// Give back all caches. The reply is a [`Holding`].
    Trim,
    /// Set this option to this value. The reply is the value in force.
    Set(String, String),
    /// What it has on this card, as a [`Holding`].
    Holding(String),
    /// Give back the cache on this card. The reply is a [`Holding`].
    GiveWay(String),
    /// Likewise, but without waiting for kernels. A process asks this of its own helper as it exits.
    Leave(String),
}

/// The answer, or the reason for a refusal.
pub type Reply = Result<String, String>;

impl Request {
    pub(super) fn send(&self, socket: &Socket) -> io::Result<()> {
        let text = match self {
            Request::Reading => "reading".into(),
            Request::Snapshot => "snapshot".into(),
            Request::Trim => "trim".into(),
            Request::Set(name, value) => format!("set {name}={value}"),
            Request::Holding(card) => format!("holding {card}"),
            Request::GiveWay(card) => format!("give-way {card}"),
            Request::Leave(card) => format!("leave {card}"),
        };
        socket.send(text.as_bytes(), None)
    }

    /// The inner error is for the caller to hear.
    pub(super) fn receive(socket: &Socket) -> io::Result<Result<Self, String>> {
        let mut bytes = [0; LONGEST + 1];
        let (length, _) = socket.receive_up_to(&mut bytes)?;
        if length > LONGEST {
            return Ok(Err(format!("a request has at most {LONGEST} bytes")));
        }
        let text = str::from_utf8(&bytes[..length]).ok().filter(|text| !text.contains('\0'));
        Ok(text.and_then(Self::parse).ok_or(format!("cudapool {} knows no such request", env!("CARGO_PKG_VERSION"))))
    }

    fn parse(text: &str) -> Option<Self> {
        Some(match text.split_once(' ').unwrap_or((text, "")) {
            ("reading", "") => Request::Reading,
            ("snapshot", "") => Request::Snapshot,
            ("trim", "") => Request::Trim,
            ("set", setting) => setting.split_once('=').map(|(name, value)| Request::Set(name.into(), value.into()))?,
            ("holding", card) => Request::Holding(card.into()),
            ("give-way", card) => Request::GiveWay(card.into()),
            ("leave", card) => Request::Leave(card.into()),
            _ => return None,
        })
    }
}

pub fn send_reply(socket: &Socket, reply: &Reply) -> io::Result<()> {
    let (word, text) = match reply {
        Ok(text) => ("ok ", text),
        Err(reason) => ("refused ", reason),
    };
    if word.len() + text.len() <= LONGEST {
        return socket.send(format!("{word}{text}").as_bytes(), None);
    }
    let mut file = File::from(memfd_create("cudapool-reply", MemfdFlags::CLOEXEC)?);
    file.write_all(text.as_bytes())?;
    file.rewind()?;
    socket.send(word.as_bytes(), Some(file.as_fd()))
}

pub fn receive_reply(socket: &Socket) -> io::Result<Reply> {
    let mut bytes = [0; LONGEST];
    let (length, file) = socket.receive_up_to(&mut bytes)?;
    let message = String::from_utf8_lossy(&bytes[..length]);
    let (word, text) = message.split_once(' ').ok_or(ErrorKind::ConnectionReset)?;
    let mut text = text.to_owned();
    file.map(|file| read_file(file.into(), &mut text)).transpose()?;
    Ok(if word == "ok" { Ok(text) } else { Err(text) })
}

/// The descriptor is the other end's choice. A pipe would keep the reader waiting, and a device might never end.
fn read_file(file: File, text: &mut String) -> io::Result<usize> {
    let found = file.metadata()?;
    if !found.is_file() || found.len() > LONGEST_FILE {
        return Err(ErrorKind::InvalidData.into());
    }
    file.take(found.len()).read_to_string(text)
}

/// What a process has of a card's memory.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Holding {
    /// What it has just given back.
    pub given: Bytes,
    /// What it could give back.
    pub spare: Bytes,
    /// What it has in all.
    pub held: Bytes,
    /// Its name, as `ps` gives it.
    pub program: String,
}

impl Holding {
    /// Reads a reply.
    pub fn parse(text: &str) -> Option<Self> {
        let mut words = text.splitn(4, ' ');
        let mut number = || words.next()?.parse().ok();
        Some(Self { given: number()?, spare: number()?, held: number()?, program: words.next()?.into() })
    }

    pub(crate) fn text(&self) -> String {
        format!("{} {} {} {}", self.given, self.spare, self.held, self.program)
    }
}
