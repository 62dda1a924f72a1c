//! How much a pool may hold before it reuses idle memory rather than growing.

use super::state::State;
use crate::base::{Bytes, Kind, MIB};
use crate::options::SLACK;

/// Below this, shuffling memory saves nothing that matters.
const FLOOR: Bytes = 64 * MIB;
/// Moving or returning this many bytes earns one more byte of allowance. A steady loop thus stops shuffling.
const SHUFFLED_PER_EARNED: Bytes = 16;

#[derive(Clone, Copy, Default)]
pub struct Allowance {
    earned: Bytes,
    /// The peak of active bytes at the last shuffle.
    last_peak: Bytes,
    pub reserved: Bytes,
}

impl State {
    /// How much of `kind` may be held once `size` more is active.
    pub fn allowed(&self, kind: Kind, size: Bytes) -> Bytes {
        let peak = self.ledgers[kind as usize].high_water_with(size);
        let allowance = self.allowances[kind as usize];
        // The other kinds cost far more to make again, or are cached whole and so fit fewer requests.
        let slack = if kind == Kind::Device { SLACK.number() } else { SLACK.number().max(1.0) };
        ((peak as f64 * (1.0 + slack)) as Bytes + allowance.earned).max(allowance.reserved).max(FLOOR)
    }

    /// By how much growing by `size` would pass the allowance.
    pub fn excess(&self, kind: Kind, size: Bytes) -> Bytes {
        (self.ledgers[kind as usize].held + size).saturating_sub(self.allowed(kind, size))
    }

    /// Notes that `shuffled` idle bytes were moved or returned to make room for `size`.
    pub fn note_shuffle(&mut self, kind: Kind, size: Bytes, shuffled: Bytes) {
        let peak = self.ledgers[kind as usize].high_water_with(size);
        let allowance = &mut self.allowances[kind as usize];
        // While the peak still rises, the program is not yet repeating itself.
        if peak <= std::mem::replace(&mut allowance.last_peak, peak) {
            allowance.earned += shuffled / SHUFFLED_PER_EARNED;
        }
    }
}
