//! Keeps gaps from making a request fail. An extent goes back only when it is wholly idle, so a small block in a large one
//! puts the rest at risk. Up to a share of the device may be at risk; beyond that, an extent admits only blocks so large
//! that they leave little of it.

use crate::base::Size;
use crate::driver::PAGE_GRAIN;

const CAPACITY_PER_RISK: u64 = 10;
/// Beyond that share, a block spans at least this many pages, and so leaves about an eighth of its size in the two at its ends.
const PAGES_PER_BLOCK: u64 = 8;
/// Each size of page has reservations of its own, which admit only such blocks.
const GUARDED_PAGES: [Size; 4] = [Size::mib(32), Size::mib(16), Size::mib(8), Size::mib(4)];

/// The share of the device that the active bytes of a crowded pool have reached.
const CROWDED: f64 = 0.4;
const CAPACITY_PER_HUGE: u64 = 32;

/// The smallest block that a guarded segment admits.
pub fn guarded_least(segment: Size) -> Size {
    segment - segment / 8
}

/// What may still be put at risk in a pool.
#[derive(Clone, Copy)]
pub struct Leeway {
    capacity: Size,
    left: Size,
}

impl Leeway {
    /// `capacity` is the size of the device, or its limit.
    pub fn new(capacity: Size, at_risk: Size) -> Self {
        Self { capacity, left: (capacity / CAPACITY_PER_RISK).saturating_sub(at_risk) }
    }

    /// The smallest block that a new segment admits, and the risk that this adds. A high bound means less sharing, and so
    /// more segments. `peak` is that of the active bytes.
    pub fn for_segment(self, segment: Size, block: Size, peak: Size) -> (Size, Size) {
        let open = segment / if segment >= Size::gib(1).min(self.capacity / 8) { 16 } else { 128 };
        let is_spared = !self.is_crowded(peak) && segment < self.capacity / CAPACITY_PER_HUGE;
        if is_spared || segment <= self.left {
            (open, segment - open)
        } else {
            (guarded_least(segment).min(block), Size::ZERO)
        }
    }

    /// Segments cannot be stitched, so guarding them all would double what a program of varying sizes holds. Until the pool
    /// is crowded, only huge ones are guarded.
    pub fn is_crowded(self, peak: Size) -> bool {
        peak > self.capacity.times(CROWDED)
    }

    pub fn most_at_risk(self) -> Size {
        self.capacity / CAPACITY_PER_RISK
    }

    /// The size of page to use, up to `wanted`, for `size` bytes of a span that admits blocks from `least` on; and whether
    /// those pages are at risk.
    pub fn for_pages(self, wanted: Size, size: Size, least: Size) -> (Size, bool) {
        let safe = (least / PAGES_PER_BLOCK).max(PAGE_GRAIN);
        if wanted > safe && least == Size::ZERO && size <= self.left {
            (wanted, true)
        } else {
            (wanted.min(safe), false)
        }
    }

    /// If `missing` bytes of an open span would have to be mapped in many small pages, the smallest block of the guarded
    /// spans that `block` should grow instead.
    pub fn guarded_span_for(self, block: Size, missing: Size) -> Option<Size> {
        let least = GUARDED_PAGES.into_iter().map(|page| page * PAGES_PER_BLOCK).find(|&least| least <= block);
        least.filter(|&least| missing > self.left && missing >= least / 2)
    }
}
