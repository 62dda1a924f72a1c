//! Which idle memory to give back to the driver, and how much.

use super::heap::HeapId;
use crate::base::Size;
use crate::ranges::Tick;
use crate::source::Source;

/// Says which memory is meant, by its source and its heap. Blocks that are cached whole have no heap.
pub trait Choice: Fn(Source, Option<HeapId>) -> bool + Copy {}
impl<F: Fn(Source, Option<HeapId>) -> bool + Copy> Choice for F {}

/// Memory goes back until both figures are met.
#[derive(Clone, Copy)]
pub struct Quota {
    pub size: Size,
    /// Driver allocations.
    pub blocks: u64,
    /// Memory freed after this tick stays.
    pub idle_since: Tick,
    /// So does memory of this heap that could serve a request of this size.
    pub spares: Option<(HeapId, Size)>,
}

impl Quota {
    pub const ALL: Quota = Quota::of(Size::MAX);

    pub const fn of(size: Size) -> Self {
        Self { size, blocks: 0, idle_since: Tick::END, spares: None }
    }

    pub fn is_met(&self) -> bool {
        self.size == Size::ZERO && self.blocks == 0
    }

    /// Counts one driver allocation towards it.
    pub fn count(&mut self, size: Size) {
        (self.size, self.blocks) = (self.size.saturating_sub(size), self.blocks.saturating_sub(1));
    }
}
