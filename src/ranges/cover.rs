//! How much of a lane no event covers. Nobody else can ever learn that those bytes are finished, so they are bounded.
//!
//! A merged range has the latest tick of its parts. So that a small free does not hide that a large neighbour is covered,
//! the range keeps the largest covered stretch as its *core*.

use super::node::{Core, Lane, Node, Tick};
use crate::base::Size;

pub(super) struct Cover {
    /// An event stands behind all that was freed up to here, and behind every core.
    pub tick: Tick,
    /// The sum of the ranges with a later tick, less their cores.
    pub uncovered: Size,
    /// No range is older.
    pub oldest: Tick,
    pub merging: Merging,
    /// The lane's own bound on `uncovered`.
    pub most: Size,
}

/// Whether a free merges with neighbours that an event covers.
#[derive(Clone, Copy, PartialEq)]
pub enum Merging {
    /// For the best packing.
    Always,
    /// Another lane wants them. Were new frees to merge in all the time, it would never see them finish.
    UncoveredOnly,
}

impl Cover {
    pub fn of(lane: Lane) -> Self {
        let tick = if lane >= Lane::FIRST_STREAM { Tick::START } else { Tick::END };
        Self { tick, uncovered: Size::ZERO, oldest: Tick::START, merging: Merging::Always, most: Size::MAX }
    }

    /// What a range adds to `uncovered`.
    pub fn share(&self, range: &Node) -> Size {
        if range.tick > self.tick { range.size - range.core.size() } else { Size::ZERO }
    }

    /// Whether a free into `lane`, whose cover this is, merges with a neighbour.
    pub fn joins(&self, neighbour: &Node, lane: Lane, merging: Merging) -> bool {
        neighbour.lane == lane && (merging == Merging::Always || neighbour.tick > self.tick)
    }

    pub fn core_of(&self, range: &Node) -> Core {
        if range.tick > self.tick { range.core } else { Core::within(range.start, range.end()) }
    }
}

/// Which lanes have been covered since someone last looked for what they have finished.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum News {
    #[default]
    None,
    From(Lane),
    FromSeveral,
}

impl News {
    pub fn add(&mut self, lane: Lane) {
        *self = if self.has_any_beside(lane) { Self::FromSeveral } else { Self::From(lane) };
    }

    pub fn has_any_beside(self, lane: Lane) -> bool {
        self != Self::None && self != Self::From(lane)
    }
}
