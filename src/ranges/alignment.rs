//! Where in a free range a block may start.

use super::classes::block_size;
use crate::base::{Addr, Size};

#[derive(Clone, Copy, PartialEq)]
pub enum Alignment {
    /// Where the range starts, which is always a multiple of 512.
    Any,
    /// On a multiple of [`Alignment::PAGE`].
    Page,
}

impl Alignment {
    /// The driver gives an allocation of this size or more pages of its own, and programs have come to rely on that.
    pub const PAGE: Size = Size::mib(2);

    /// What the driver's allocation of `size` would have, unless it is stream-ordered.
    #[inline(always)]
    pub fn as_the_driver(size: Size) -> Self {
        if size >= Self::PAGE { Self::Page } else { Self::Any }
    }

    /// The size of the block for a request of `size`. An aligned one fills its last page, so the next starts aligned.
    #[inline(always)]
    pub fn block_size(self, size: Size) -> Size {
        if self == Self::Page { size.round_up(Self::PAGE) } else { block_size(size) }
    }

    /// How far above `start` a block would begin.
    #[inline(always)]
    pub(super) fn padding(self, start: Addr) -> Size {
        Size(if self == Self::Page { start.0.wrapping_neg() % Self::PAGE.0 } else { 0 })
    }
}
