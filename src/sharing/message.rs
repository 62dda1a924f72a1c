//! What an importer and an exporter say to each other. Each request gets one reply before the next is sent.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use crate::base::socket::Socket;
use crate::base::{Code, Size};
use crate::driver::IpcHandle;

/// Where a block lies in the memory that an importer has to map.
#[derive(Clone, Copy)]
pub struct Place {
    pub offset: Size,
    pub size: Size,
}

#[derive(Clone, Copy)]
pub enum Message {
    /// Hold this block for me. The reply is `Segment`, `Pages`, `Freed` or `Unknown`.
    Open(IpcHandle),
    /// Send this page of a block that I hold. The reply is `Page` or `Failed`.
    SendPage(IpcHandle, u64),
    /// Undo one `Open`. The reply is `Closed`.
    Close(IpcHandle),

    Segment(Place, IpcHandle),
    /// With the size of all its pages.
    Pages(Place, Size),
    /// Its descriptor comes with it.
    Page(Size),
    Closed,
    Freed,
    /// The handle is another process's.
    Unknown,
    Failed(Code),
}

const WORDS: usize = 4;
const NO_HANDLE: IpcHandle = [0; 64];

impl Message {
    pub fn send(self, socket: &Socket, descriptor: Option<BorrowedFd>) -> io::Result<()> {
        let (words, handle): ([u64; WORDS], _) = match self {
            Self::Open(handle) => ([1, 0, 0, 0], handle),
            Self::SendPage(handle, number) => ([2, number, 0, 0], handle),
            Self::Close(handle) => ([3, 0, 0, 0], handle),
            Self::Segment(place, handle) => ([4, place.offset.0, place.size.0, 0], handle),
            Self::Pages(place, total) => ([5, place.offset.0, place.size.0, total.0], NO_HANDLE),
            Self::Page(size) => ([6, size.0, 0, 0], NO_HANDLE),
            Self::Closed => ([7, 0, 0, 0], NO_HANDLE),
            Self::Freed => ([8, 0, 0, 0], NO_HANDLE),
            Self::Unknown => ([9, 0, 0, 0], NO_HANDLE),
            Self::Failed(code) => ([10, code.0 as u64, 0, 0], NO_HANDLE),
        };
        socket.send(&[&handle, words.map(u64::to_le_bytes).as_flattened()].concat(), descriptor)
    }

    pub fn receive(socket: &Socket) -> io::Result<(Self, Option<OwnedFd>)> {
        let mut bytes = [0; size_of::<IpcHandle>() + size_of::<[u64; WORDS]>()];
        let descriptor = socket.receive(&mut bytes)?;
        let handle: IpcHandle = std::array::from_fn(|at| bytes[at]);
        let words = bytes[handle.len()..].as_chunks().0;
        let [tag, first, second, third] = std::array::from_fn::<_, WORDS, _>(|at| u64::from_le_bytes(words[at]));
        let place = Place { offset: Size(first), size: Size(second) };
        let message = match tag {
            1 => Self::Open(handle),
            2 => Self::SendPage(handle, first),
            3 => Self::Close(handle),
            4 => Self::Segment(place, handle),
            5 => Self::Pages(place, Size(third)),
            6 => Self::Page(Size(first)),
            7 => Self::Closed,
            8 => Self::Freed,
            9 => Self::Unknown,
            10 if first as i32 > 0 => Self::Failed(Code(first as i32)),
            _ => return Err(io::ErrorKind::InvalidData.into()),
        };
        Ok((message, descriptor))
    }
}
