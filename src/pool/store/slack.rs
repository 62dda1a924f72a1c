//! How far the held bytes of one kind may pass the peak of its active bytes, before the pool *churns* rather than grows:
//! stitches idle pages together, or gives back idle memory. docs/architecture.md states the bounds.

use std::collections::VecDeque;

use super::block::Need;
use crate::base::{Kind, Size};
use crate::options::SLACK;
use crate::source::Source;

/// Below this, churning saves nothing that matters.
pub const FLOOR: Size = Size::mib(64);
/// A loop settles after a few churns. A program that goes on needing them with no new peak earns a share of each as
/// further slack, so that they die out there too.
const FREE_CHURNS: u32 = 32;
const MOVED_PER_EARNED: u64 = 8;
/// Of the slack, for a pool with guarded pages. With less, a loop takes more rounds to settle.
const GUARDED_SHARE: f64 = 0.75;
/// How many allocations that the slack sent back to the driver are remembered.
const MOST_GHOSTS: usize = 256;
/// After each this many growths, what was earned and not needed again decays, and so does a peak that is long past.
const GROWTHS_PER_DECAY: u32 = 64;

/// An allocation that was given back, and the sizes that it could have served.
#[derive(Clone, Copy)]
pub struct Ghost {
    pub source: Source,
    pub least: Size,
    pub size: Size,
}

#[derive(Default)]
pub struct Slack {
    /// By moving pages, and by growing for what a ghost would have served.
    earned_by_pages: Size,
    earned_by_ghosts: Size,
    ghosts: VecDeque<Ghost>,
    /// The peak of active bytes when it last rose markedly, and the churns since.
    last_peak: Size,
    churns: u32,
    /// Since the last decay.
    growths: u32,
    has_earned: bool,
    /// What was held after the program last reserved memory.
    pub reserved: Size,
}

#[derive(PartialEq)]
pub enum Decay {
    Due,
    NotYet,
}

impl Slack {
    /// How much may be held at this peak of active bytes.
    pub fn allowed(&self, kind: Kind, peak: Size, has_guarded_pages: bool) -> Size {
        // The other kinds cost far more to make again, or are cached whole and so fit fewer requests.
        let share = if kind == Kind::Device { SLACK.number() } else { SLACK.number().max(1.0) };
        // Guarded pages lie idle while smaller blocks need memory, so such a pool fills whatever slack it has.
        let share = if kind == Kind::Device && has_guarded_pages { share * GUARDED_SHARE } else { share };
        let (by_pages, by_ghosts) = Self::ceilings(peak);
        let earned = self.earned_by_pages.min(by_pages) + self.earned_by_ghosts.min(by_ghosts);
        (peak.times(1.0 + share) + earned).max(self.reserved).max(FLOOR)
    }

    /// The most that can be earned by pages, and by ghosts.
    fn ceilings(peak: Size) -> (Size, Size) {
        (peak.times(SLACK.number() / 2.0) + FLOOR / 2, (peak / 4).max(FLOOR * 4))
    }

    /// Counts a churn, and says whether it is one of many.
    fn keeps_churning(&mut self, peak: Size) -> bool {
        if peak > self.last_peak + self.last_peak / 64 {
            (self.last_peak, self.churns) = (peak, 0);
        }
        self.churns = self.churns.saturating_add(1);
        self.has_earned |= self.churns > FREE_CHURNS;
        self.churns > FREE_CHURNS
    }

    pub fn note_moved_pages(&mut self, peak: Size, size: Size) {
        if self.keeps_churning(peak) {
            self.earned_by_pages = (self.earned_by_pages + size / MOVED_PER_EARNED).min(Self::ceilings(peak).0);
        }
    }

    pub fn note_release(&mut self, ghost: Ghost) {
        self.ghosts.truncate(MOST_GHOSTS - 1);
        self.ghosts.push_front(ghost);
    }

    /// The pool is about to grow for `need`. Slack is earned only if more of it would have made this a hit.
    pub fn note_growth(&mut self, peak: Size, need: &Need) -> Decay {
        let serves = |ghost: &Ghost| ghost.source == need.source && (ghost.least..=ghost.size).contains(&need.size);
        if self.ghosts.iter().position(serves).and_then(|at| self.ghosts.remove(at)).is_some()
            && self.keeps_churning(peak)
        {
            self.earned_by_ghosts = (self.earned_by_ghosts + need.size).min(Self::ceilings(peak).1);
        }
        self.growths = (self.growths + 1) % GROWTHS_PER_DECAY;
        if self.growths != 0 {
            return Decay::NotYet;
        }
        if !std::mem::take(&mut self.has_earned) {
            (self.earned_by_pages, self.earned_by_ghosts) = (self.earned_by_pages / 2, self.earned_by_ghosts / 2);
        }
        Decay::Due
    }
}

/// How many bytes all streams together may have freed into a heap of `size` with no event behind them. `held` is all of
/// the pool's device memory.
pub fn most_uncovered(size: Size, is_large: bool, held: Size, is_shared: bool) -> Size {
    let own = size.times(SLACK.number() * 2.25);
    let alone = own + if is_large { FLOOR } else { FLOOR / 8 + held.times(SLACK.number() / 4.0) };
    // A lone stream reuses its uncovered bytes. Among several, they may be lost to the rest.
    if is_shared { alone / 4 } else { alone }
}

/// How much to grow by.
#[derive(Clone, Copy, PartialEq)]
pub enum Fit {
    /// Enough to spare the next few requests a driver call.
    Roomy,
    /// Memory is short: as little as can be.
    Tight,
}
