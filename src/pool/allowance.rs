//! How much a pool may hold before it reuses idle memory rather than growing.

use super::block::Need;
use super::state::State;
use crate::base::{Bytes, Kind, MIB};
use crate::options::SLACK;

/// Below this, shuffling memory saves nothing that matters.
const FLOOR: Bytes = 64 * MIB;
/// A loop settles after a few shuffles. A program that goes on needing them with no new peak earns a share of each
/// as further allowance, so that they die out there too.
const FREE_SHUFFLES: u32 = 32;
const SHUFFLED_PER_EARNED: Bytes = 8;

/// That many growths of 2 MiB add up to the floor.
const SMALL_GROWTHS_PER_SHED: usize = 32;

#[derive(Clone, Copy, Default)]
pub struct Allowance {
    earned: Bytes,
    /// The peak of active bytes when it last rose markedly, and the shuffles since.
    last_peak: Bytes,
    shuffles: u32,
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

    /// How much idle memory should go before the pool grows for `need`.
    pub fn excess_to_shed(&mut self, need: &Need) -> Bytes {
        let excess = self.excess(need.kind(), need.size);
        match need.heap().filter(|&heap| !heap.is_large()) {
            // Each growth for small blocks adds too little to be worth upsetting the places of the large ones.
            Some(small) if (self.heap(small).extents.len() + 1).is_multiple_of(SMALL_GROWTHS_PER_SHED) => {
                excess.min(FLOOR)
            }
            Some(_) => 0,
            None => excess,
        }
    }

    /// Notes that `shuffled` idle bytes were stitched or returned to make room for `size`.
    pub fn note_shuffle(&mut self, kind: Kind, size: Bytes, shuffled: Bytes) {
        let peak = self.ledgers[kind as usize].high_water_with(size);
        let allowance = &mut self.allowances[kind as usize];
        if peak > allowance.last_peak + allowance.last_peak / 64 {
            (allowance.last_peak, allowance.shuffles) = (peak, 0);
        }
        allowance.shuffles = allowance.shuffles.saturating_add(1);
        if allowance.shuffles > FREE_SHUFFLES {
            allowance.earned += shuffled / SHUFFLED_PER_EARNED;
        }
    }
}
