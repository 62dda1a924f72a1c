//! How far the held bytes of one kind may pass the peak of its active bytes, before the pool *churns* rather than grows:
//! stitches idle pages together, or gives back idle segments.

use crate::base::{Kind, Size};
use crate::options::SLACK;

/// Below this, churning saves nothing that matters.
pub const FLOOR: Size = Size::mib(64);
/// A loop settles after a few churns. A program that goes on needing them with no new peak earns a share of each as
/// further slack, so that they die out there too.
const FREE_CHURNS: u32 = 32;
const CHURNED_PER_EARNED: u64 = 8;

#[derive(Clone, Copy, Default)]
pub struct Slack {
    earned: Size,
    /// The peak of active bytes when it last rose markedly, and the churns since.
    last_peak: Size,
    churns: u32,
    /// What was held after the program last reserved memory.
    pub reserved: Size,
}

impl Slack {
    /// How much may be held at this peak of active bytes.
    pub fn allowed(&self, kind: Kind, peak: Size) -> Size {
        // The other kinds cost far more to make again, or are cached whole and so fit fewer requests.
        let share = if kind == Kind::Device { SLACK.number() } else { SLACK.number().max(1.0) };
        (peak.times(1.0 + share) + self.earned).max(self.reserved).max(FLOOR)
    }

    pub fn note_churn(&mut self, peak: Size, churned: Size) {
        if peak > self.last_peak + self.last_peak / 64 {
            (self.last_peak, self.churns) = (peak, 0);
        }
        self.churns = self.churns.saturating_add(1);
        if self.churns > FREE_CHURNS {
            self.earned += churned / CHURNED_PER_EARNED;
        }
    }
}

/// How much to grow by.
#[derive(Clone, Copy, PartialEq)]
pub enum Fit {
    /// Enough to spare the next few requests a driver call.
    Roomy,
    /// Memory is short: as little as can be.
    Tight,
}
