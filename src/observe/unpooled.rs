//! The figures of device memory that the program gets from the driver itself, which the pool only counts.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::base::{Kind, Size};

/// What such memory is. The numbers are those of the C interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unpooled {
    /// From the program's own `cuMemCreate`.
    Mapping = 0,
    /// An array of a shape that the pool does not serve.
    Array = 1,
    /// What a memory pool of the driver's has reserved.
    DriverPool = 2,
    /// What the driver has reserved for the memory nodes of graphs.
    Graphs = 3,
}

impl Unpooled {
    pub const ALL: [Unpooled; 4] = [Unpooled::Mapping, Unpooled::Array, Unpooled::DriverPool, Unpooled::Graphs];

    /// The word used in traces and snapshots.
    pub fn name(self) -> &'static str {
        ["mapping", "array", "driver-pool", "graphs"][self as usize]
    }

    pub fn kind(self) -> Kind {
        if self == Unpooled::Array { Kind::Array } else { Kind::Device }
    }
}

/// A number of bytes, and its peak.
#[derive(Default)]
pub struct Level {
    now: AtomicU64,
    peak: AtomicU64,
}

impl Level {
    pub fn now(&self) -> Size {
        Size(self.now.load(Relaxed))
    }

    pub fn peak(&self) -> Size {
        Size(self.peak.load(Relaxed)).max(self.now())
    }

    fn replace(&self, old: Size, new: Size) {
        let now = self.now() - old + new;
        self.now.store(now.0, Relaxed);
        self.peak.fetch_max(now.0, Relaxed);
    }
}

/// Those of one device. Any thread may read them, but only one at a time may count.
#[derive(Default)]
pub struct UnpooledCounters {
    pub all: Level,
    parts: [Level; Unpooled::ALL.len()],
}

impl UnpooledCounters {
    pub fn of(&self, what: Unpooled) -> &Level {
        &self.parts[what as usize]
    }

    pub fn replace(&self, what: Unpooled, old: Size, new: Size) {
        self.of(what).replace(old, new);
        self.all.replace(old, new);
    }

    /// The bytes of the kinds that `kinds` accepts, and an upper bound of their peak.
    pub fn sum(&self, kinds: impl Fn(Kind) -> bool) -> (Size, Size) {
        let chosen = || Unpooled::ALL.into_iter().filter(|what| kinds(what.kind())).map(|what| self.of(what));
        (chosen().map(Level::now).sum(), self.all.peak().min(chosen().map(Level::peak).sum()))
    }

    pub fn reset_peaks(&self) {
        self.parts.iter().chain([&self.all]).for_each(|level| level.peak.store(level.now().0, Relaxed));
    }
}
