//! A heap: the memory of one source, for either small or large blocks.

use std::collections::BTreeMap;

use crate::base::{Address, Bytes};
use crate::driver::PageHandle;
use crate::ranges::{LARGEST_SMALL, Lane, NodeId, Ranges, Tick};
use crate::source::Source;

/// Segments, pages, system memory, and pinned memory with each set of flags; two heaps for each.
pub const HEAPS: usize = 2 * (3 + 8);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HeapId(pub u8);

impl HeapId {
    pub const LARGE_PAGES: Self = Self(3);

    /// `source` must be one that splits.
    pub fn of(source: Source, size: Bytes) -> Self {
        let number = match source {
            Source::Segments => 0,
            Source::Pages => 1,
            Source::System => 2,
            Source::Pinned(flags) => 3 + flags as u8,
            Source::Managed(_) | Source::Array(_) => unreachable!("cached whole, on the shelf"),
        };
        Self(2 * number + u8::from(size > LARGEST_SMALL))
    }

    pub fn all() -> impl Iterator<Item = HeapId> {
        (0..HEAPS as u8).map(HeapId)
    }

    #[inline(always)]
    pub fn source(self) -> Source {
        match self.0 / 2 {
            0 => Source::Segments,
            1 => Source::Pages,
            2 => Source::System,
            number => Source::Pinned(u32::from(number) - 3),
        }
    }

    pub fn is_large(self) -> bool {
        self == self.large()
    }

    /// The heap of the same source for large blocks.
    #[inline(always)]
    pub fn large(self) -> Self {
        Self(self.0 | 1)
    }
}

/// One driver allocation: a segment, or a page at its home address.
#[derive(Clone, Copy)]
pub struct Extent {
    pub size: Bytes,
    pub page: Option<PageHandle>,
}

/// An idle extent that has been taken out of its heap, to be released or restored.
#[derive(Clone, Copy)]
pub struct Lifted {
    pub node: NodeId,
    pub start: Address,
    pub extent: Extent,
    pub lane: Lane,
    pub tick: Tick,
}

#[derive(Default)]
pub struct Heap {
    /// A span is a segment, or for pages a reservation of addresses, with holes where nothing is mapped.
    pub ranges: Ranges,
    pub extents: BTreeMap<Address, Extent>,
    /// It holds memory reserved ahead of time, which blocks of any size may use.
    pub reserved: bool,
}

impl Heap {
    pub fn extent_around(&self, address: Address) -> Option<(Address, Extent)> {
        let (&start, &extent) = self.extents.range(..=address).next_back()?;
        (address - start < extent.size).then_some((start, extent))
    }

    /// The extents that lie wholly inside a stretch of addresses, from the top down.
    pub fn extents_within(&self, start: Address, size: Bytes) -> impl DoubleEndedIterator<Item = (Address, Extent)> {
        let inside = self.extents.range(start..start + size).rev().map(|(&at, &extent)| (at, extent));
        inside.filter(move |(at, extent)| at + extent.size <= start + size)
    }

    /// The free ranges of a lane that hold a whole extent.
    pub fn idle_in(&self, lane: Lane) -> impl Iterator<Item = NodeId> {
        // Only a segment made as a last resort is smaller than a small block; it would be the whole span.
        let may_hold = |&id: &NodeId| self.ranges[id].size > LARGEST_SMALL || self.ranges.is_whole_span(id);
        let holds = |&id: &NodeId| self.extents_within(self.ranges[id].start, self.ranges[id].size).next().is_some();
        self.ranges.free_in(lane).filter(may_hold).filter(holds)
    }

    /// Takes out those extents of a free range whose sizes `wanted` accepts, from the top down.
    pub fn lift(&mut self, mut id: NodeId, mut wanted: impl FnMut(Bytes) -> bool) -> Vec<Lifted> {
        let free = self.ranges[id];
        let chosen: Vec<_> =
            self.extents_within(free.start, free.size).filter(|(_, extent)| wanted(extent.size)).collect();
        let lift = |(start, extent): (Address, Extent)| {
            let node = self.ranges.take_part(id, start, extent.size);
            id = self.ranges[node].before();
            self.extents.remove(&start);
            Lifted { node, start, extent, lane: free.lane, tick: free.tick }
        };
        chosen.into_iter().map(lift).collect()
    }

    pub fn restore(&mut self, lifted: Lifted) {
        self.extents.insert(lifted.start, lifted.extent);
        self.ranges.put(lifted.node, lifted.lane, lifted.tick);
    }
}
