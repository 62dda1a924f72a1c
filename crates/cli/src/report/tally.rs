//! What a group of blocks holds now, and what it held at the peak, found in one pass.

use std::ops::AddAssign;

use serde::Serialize;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Usage {
    pub bytes: u64,
    pub blocks: u64,
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.bytes += other.bytes;
        self.blocks += other.blocks;
    }
}

/// Counts a budget's new peaks, or other moments of which only the last will be asked about.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Epoch(pub u64);

/// A new peak touches no tally: each saves its own share the first time that it changes afterwards.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub live: Usage,
    saved: Usage,
    saved_in: Epoch,
}

impl Tally {
    pub fn add(&mut self, size: u64, now: Epoch) {
        self.save(now);
        self.live += Usage { bytes: size, blocks: 1 };
    }

    pub fn remove(&mut self, size: u64, now: Epoch) {
        self.save(now);
        self.live.bytes -= size;
        self.live.blocks -= 1;
    }

    pub fn at_peak(&self, now: Epoch) -> Usage {
        if self.saved_in == now { self.saved } else { self.live }
    }

    fn save(&mut self, now: Epoch) {
        self.saved = self.at_peak(now);
        self.saved_in = now;
    }
}
