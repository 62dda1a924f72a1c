//! Whether one of a pool's streams has it to itself for now, as in a program that used others only to start up.

use crate::ranges::Lane;

/// A solo begins after this many events in a row.
const FIRST_RUN: u32 = 64;
/// Each solo that another stream ends makes the next one this much harder to begin, so streams that take turns get few.
const PENALTY: u32 = 8;

pub struct Solo {
    last: Lane,
    run: u32,
    needed: u32,
}

impl Default for Solo {
    fn default() -> Self {
        Self { last: Lane::CLEAN, run: 0, needed: FIRST_RUN }
    }
}

impl Solo {
    pub fn is_on(&self) -> bool {
        self.run >= self.needed
    }

    /// Notes that a stream records an event, as each does that lacks memory. It says whether a solo has begun or ended. The
    /// first call ends that of the pool's first stream.
    pub fn note_event(&mut self, lane: Lane) -> bool {
        let (was_on, is_first) = (self.is_on(), self.last == Lane::CLEAN);
        self.run = if std::mem::replace(&mut self.last, lane) == lane { self.run.saturating_add(1) } else { 0 };
        if was_on && !self.is_on() {
            self.needed = self.needed.saturating_mul(PENALTY);
        }
        is_first || was_on != self.is_on()
    }
}
