//! Kinds of memory, and device numbers.

use std::fmt;

/// A GPU, by CUDA's number for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Device(pub i32);

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "device {}", self.0)
    }
}

/// What a block is made of. The numbers are those of the C interface.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Kind {
    /// `cudaMalloc` memory.
    #[default]
    Device = 0,
    /// `cudaMallocManaged` memory.
    Managed = 1,
    /// `cudaMallocHost` memory.
    Pinned = 2,
    /// Pinned memory that the host writes quickly and reads slowly.
    WriteCombined = 3,
    /// Pageable host memory. It needs no driver.
    System = 4,
    /// A CUDA array.
    Array = 5,
}

impl Kind {
    /// Every kind, in the order of their numbers.
    pub const ALL: [Kind; 6] =
        [Kind::Device, Kind::Managed, Kind::Pinned, Kind::WriteCombined, Kind::System, Kind::Array];

    /// The word used in traces and messages.
    pub fn name(self) -> &'static str {
        ["device", "managed", "pinned", "write-combined", "system", "array"][self as usize]
    }

    /// Whether the host can read and write it. Stream order cannot protect such memory from its next owner.
    pub fn host_can_touch(self) -> bool {
        !matches!(self, Kind::Device | Kind::Array)
    }

    /// Whether it belongs to the host and not to one device.
    pub fn is_host(self) -> bool {
        matches!(self, Kind::Pinned | Kind::WriteCombined | Kind::System)
    }
}

/// A set of devices fits in one word.
pub const MOST_DEVICES: usize = u64::BITS as usize;
