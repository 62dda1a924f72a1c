//! A heap: the memory of one source, for either small or large blocks.

use std::ops::RangeInclusive;

use super::extents::{Extent, Extents};
use super::gaps;
use super::idle::IdleExtents;
use crate::base::{Addr, Size};
use crate::driver::PAGE_GRAIN;
use crate::pool::order::stream::Stream;
use crate::ranges::{LARGEST_SMALL, Lane, NodeId, Ranges, Tick};
use crate::source::{PINNED_FLAG_SETS, Source};

/// Segments, pages, system memory, and pinned memory with each set of flags; two heaps for each.
pub const HEAPS: usize = 2 * (3 + PINNED_FLAG_SETS as usize);

const HEAP_PER_PRECIOUS: u64 = 32;
const LEAST_PRECIOUS: Size = Size::mib(32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HeapId(pub u8);

impl HeapId {
    pub const LARGE_PAGES: Self = Self::of(Source::Pages, Size::MAX);

    /// `source` must be one that splits.
    pub const fn of(source: Source, size: Size) -> Self {
        let number = match source {
            Source::Segments => 0,
            Source::Pages => 1,
            Source::System => 2,
            Source::Pinned(flags) => 3 + flags as u8,
            Source::Managed(_) | Source::Array(_) => panic!("cached whole, in no heap"),
        };
        Self(2 * number + (size.0 > LARGEST_SMALL.0) as u8)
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

/// An idle extent that has been taken out of its heap, to be given back or restored.
#[derive(Clone, Copy)]
pub struct Lifted {
    /// Only a page keeps it. The driver may give a segment's addresses to a new one before its release has ended.
    pub node: NodeId,
    pub least: Size,
    pub start: Addr,
    pub extent: Extent,
    pub lane: Lane,
    pub tick: Tick,
}

#[derive(Default)]
pub struct Heap {
    /// A span is a segment, or for pages a reservation of addresses, with holes where nothing is mapped.
    pub ranges: Ranges,
    pub extents: Extents,
    idle: IdleExtents,
    /// It holds memory reserved ahead of time, which blocks of any size may use.
    pub is_reserved: bool,
    /// Some of its reservations admit only large blocks.
    pub has_guarded_spans: bool,
}

impl Heap {
    /// Frees a range behind the work that `stream` has queued; with no stream, for anyone.
    #[inline(always)]
    pub fn put(&mut self, node: NodeId, stream: Option<&Stream>, tick: Tick) {
        self.ranges.put_freed(node, stream.map_or(Lane::CLEAN, |stream| stream.lane), tick);
    }

    /// Whether `lane` should look for gaps that others have finished with, before it cuts a block from a range with this
    /// much to spare. Such a range is better kept whole for a large block.
    pub fn should_look_for_gaps(&self, lane: Lane, spare: Size) -> bool {
        self.ranges.has_news_for(lane) && spare > (self.extents.size() / HEAP_PER_PRECIOUS).max(LEAST_PRECIOUS)
    }

    /// The hole where the least must be mapped for a range of `size` that `lane` may use, and how much that is.
    pub fn best_hole(&self, lane: Lane, size: Size) -> Option<(Size, NodeId)> {
        self.best_hole_for(lane, size, Size::ZERO..=size)
    }

    /// Likewise, among the spans whose smallest block is within `least`.
    pub fn best_hole_for(&self, lane: Lane, size: Size, least: RangeInclusive<Size>) -> Option<(Size, NodeId)> {
        let usable = |id: NodeId| {
            let range = &self.ranges[id];
            if [lane, Lane::CLEAN].contains(&range.lane) { range.size } else { Size::ZERO }
        };
        let missing = |id: NodeId| {
            let hole = &self.ranges[id];
            let missing = size.saturating_sub(usable(hole.before)).max(Size(1)).round_up(PAGE_GRAIN);
            let bridges = usable(hole.before) + hole.size + usable(hole.after) >= size;
            (missing <= hole.size || bridges).then_some((missing.min(hole.size), id))
        };
        let holes = self.ranges.free_in(Lane::HOLE).filter(|&id| least.contains(&self.ranges[id].least));
        holes.filter_map(missing).min_by_key(|&(missing, id)| (missing, self.ranges[id].size))
    }

    pub fn extent_around(&self, address: Addr) -> Option<(Addr, Extent)> {
        let (&start, &extent) = self.extents.range(..=address).next_back()?;
        address.is_within(start, extent.size).then_some((start, extent))
    }

    /// The extents that lie wholly inside a stretch of addresses, from the top down.
    pub fn extents_within(&self, start: Addr, size: Size) -> impl DoubleEndedIterator<Item = (Addr, Extent)> {
        let inside = self.extents.range(start..start + size).rev().map(|(&at, &extent)| (at, extent));
        inside.filter(move |&(at, extent)| at + extent.size <= start + size)
    }

    /// Whether one of its largest idle ranges is in a span that does not admit a block of `size`.
    pub fn has_idle_above(&self, size: Size) -> bool {
        self.has_guarded_spans
            && self
                .ranges
                .largest_idle()
                .any(|id| self.ranges[id].least > size && self.ranges[id].size >= self.ranges[id].least / 2)
    }

    /// Closes segments to small blocks, the largest first, until no more than `most` is at risk in those that stay open.
    pub fn guard_segments(&mut self, most: Size) {
        if self.extents.risk() <= most || self.is_reserved {
            return;
        }
        let mut firsts: Vec<_> =
            self.ranges.all().filter_map(|id| Some((*self.extents.get(&self.ranges[id].start)?, id))).collect();
        firsts.sort_by_key(|(extent, _)| extent.risk);
        while self.extents.risk() > most
            && let Some((extent, first)) = firsts.pop()
        {
            self.extents.remove(self.ranges[first].start);
            self.extents.insert(self.ranges[first].start, Extent { risk: Size::ZERO, ..extent });
            self.ranges.admit_from(first, gaps::guarded_least(extent.size));
        }
    }

    pub fn idle(&mut self) -> &IdleExtents {
        self.idle.refresh(&mut self.ranges, &self.extents);
        &self.idle
    }

    /// Takes out those extents of a free range whose sizes `wanted` accepts, from the top down.
    pub fn lift(&mut self, mut id: NodeId, mut wanted: impl FnMut(Size) -> bool) -> Vec<Lifted> {
        let free = self.ranges[id];
        let chosen: Vec<_> =
            self.extents_within(free.start, free.size).filter(|(_, extent)| wanted(extent.size)).collect();
        let lift = |(start, extent): (Addr, Extent)| {
            let node = self.ranges.take_part(id, start, extent.size);
            id = self.ranges[node].before;
            self.extents.remove(start);
            self.idle.remove(start);
            if extent.page.is_none() {
                self.ranges.remove_span(node);
            }
            Lifted { node, least: free.least, start, extent, lane: free.lane, tick: free.tick }
        };
        chosen.into_iter().map(lift).collect()
    }

    pub fn restore(&mut self, lifted: Lifted) {
        self.extents.insert(lifted.start, lifted.extent);
        let is_page = lifted.extent.page.is_some();
        let node =
            if is_page { lifted.node } else { self.ranges.add_span(lifted.start, lifted.extent.size, lifted.least) };
        self.ranges.put(node, lifted.lane, lifted.tick);
    }

    /// Panics unless the idle extents are those that a fresh look finds.
    pub fn check_idle(&mut self) {
        let within = self.ranges.idle_runs().flat_map(|(start, size)| self.extents_within(start, size));
        let size = within.map(|(_, extent)| extent.size).sum();
        assert_eq!(self.idle().size(), size, "the idle extents are out of date");
    }

    /// Panics unless the ranges are sound, memory stands behind every idle one, and none behind a hole.
    pub fn check(&self) {
        self.ranges.check();
        for (start, size) in self.ranges.idle_runs() {
            let mut address = start;
            while address < start + size {
                let (start, extent) = self.extent_around(address).unwrap_or_else(|| panic!("no memory at {address}"));
                address = start + extent.size;
            }
        }
        for hole in self.ranges.free_in(Lane::HOLE).map(|id| &self.ranges[id]) {
            let last = self.extents.range(..hole.end()).next_back();
            assert!(last.is_none_or(|(&start, extent)| start + extent.size <= hole.start), "memory in {hole:?}");
        }
    }
}
