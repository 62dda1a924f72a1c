//! The 64 bytes that stand for a block: a handle of our own, or the driver's with a mark.
//!
//! The driver ignores a handle's first and last bytes, and refuses with error 1 one that has zeros between them.

use std::ops::Range;

use crate::driver::IpcHandle;

const MAGIC: &[u8; 6] = b"cupool";
/// The top of a host address in the driver's handles, and so zero there.
const PORT: Range<usize> = 6..8;
const TOKEN: Range<usize> = 8..16;
const SERIAL: Range<usize> = 56..64;

/// A process that has exported a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exporter {
    /// Names its socket. It is never zero.
    pub port: u16,
    /// Random, which tells it from a later process on the same port.
    pub token: u64,
}

/// One export. No other ever has the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Name {
    pub exporter: Exporter,
    pub serial: u64,
}

/// What a handle turns out to be.
pub enum Reference {
    Named(Name),
    /// The driver opens it as it is. The exporter on this port may know more.
    Marked(u16),
    Plain,
}

impl Exporter {
    pub fn mark(self, mut handle: IpcHandle) -> IpcHandle {
        handle[PORT].copy_from_slice(&self.port.to_le_bytes());
        handle
    }
}

impl Name {
    pub fn handle(self) -> IpcHandle {
        let mut handle = self.exporter.mark([0; 64]);
        handle[..MAGIC.len()].copy_from_slice(MAGIC);
        handle[TOKEN].copy_from_slice(&self.exporter.token.to_le_bytes());
        handle[SERIAL].copy_from_slice(&self.serial.to_le_bytes());
        handle
    }

    /// As it travels beside a driver's handle. No name is all zeros.
    pub fn words(self) -> [u64; 3] {
        [self.exporter.port.into(), self.exporter.token, self.serial]
    }

    pub fn of_words([port, token, serial]: [u64; 3]) -> Option<Self> {
        let port = u16::try_from(port).ok().filter(|&port| port != 0)?;
        Some(Self { exporter: Exporter { port, token }, serial })
    }
}

impl Reference {
    pub fn of(handle: &IpcHandle) -> Self {
        let word = |field: Range<usize>| u64::from_le_bytes(std::array::from_fn(|at| handle[field.start + at]));
        match u16::from_le_bytes([handle[PORT.start], handle[PORT.start + 1]]) {
            0 => Self::Plain,
            port if handle.starts_with(MAGIC) => {
                Self::Named(Name { exporter: Exporter { port, token: word(TOKEN) }, serial: word(SERIAL) })
            }
            port => Self::Marked(port),
        }
    }
}
