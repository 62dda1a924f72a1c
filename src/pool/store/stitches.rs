//! Stitched blocks: idle pages from all over the heap, mapped a second time so that they lie side by side.
//!
//! While such a block is live, its pages' home addresses are taken out of the heap; its free puts them back. The heap's
//! own mappings never change, so a loop meets the same gaps at each turn, and finds its stitch still mapped.

use std::sync::Arc;

use super::heap::Heap;
use crate::base::{Addr, Size};
use crate::driver::PageHandle;
use crate::pool::order::graph::Graph;
use crate::pool::order::stream::Stream;
use crate::ranges::{LARGEST_SMALL, Lane, NodeId, Tick};

/// Past this many, the longest unused stitch is unmapped.
const MOST_IDLE: usize = 128;

#[derive(Clone, Copy)]
pub struct Page {
    pub home: Addr,
    pub size: Size,
    pub handle: PageHandle,
}

pub enum Use {
    /// The ranges of the heap that it stands for. A block may use only the first part of a stitch.
    Live(Vec<NodeId>),
    /// Work of this stream, or a fence, may still use the stitch's addresses.
    Idle(Tick, Option<Arc<Stream>>),
}

pub struct Stitch {
    /// A reservation of its own, with room for more pages.
    pub start: Addr,
    pub reserved: Size,
    /// In the order in which they are mapped from `start` on.
    pub pages: Vec<Page>,
    pub state: Use,
    /// Those that use its addresses as scratch. It stays mapped while any of them lives.
    pub graphs: Vec<Graph>,
}

/// What no work uses any more, and the driver has still to be told of.
pub enum Leftover {
    Mapping(Addr, Size),
    Reservation(Addr, Size),
    Page(PageHandle),
}

impl Stitch {
    pub fn size(&self) -> Size {
        self.pages.iter().map(|page| page.size).sum()
    }

    /// The ranges that it stands for; `None` while it is idle.
    pub fn live_ranges(&self) -> Option<&[NodeId]> {
        if let Use::Live(nodes) = &self.state { Some(nodes) } else { None }
    }

    /// Drops the pages from `keep` on.
    fn truncate(&mut self, keep: usize, leftovers: &mut Vec<Leftover>) {
        let mut end = self.start + self.size();
        for page in self.pages.drain(keep..).rev() {
            end = end - page.size;
            leftovers.push(Leftover::Mapping(end, page.size));
        }
        if keep == 0 {
            leftovers.push(Leftover::Reservation(self.start, self.reserved));
        }
    }
}

/// The large free ranges that one lane may use for a block of some size, by address.
pub struct Vacancies(Vec<(Addr, Addr, NodeId)>);

impl Vacancies {
    pub fn of(heap: &Heap, lane: Lane, size: Size) -> Self {
        let large = lane
            .and_clean()
            .flat_map(|lane| heap.ranges.free_in(lane).take_while(|&id| heap.ranges[id].size >= LARGEST_SMALL));
        let mut ranges: Vec<_> = large
            .filter(|&id| heap.ranges[id].least <= size)
            .map(|id| (heap.ranges[id].start, heap.ranges[id].end(), id))
            .collect();
        ranges.sort_unstable_by_key(|range| range.0);
        Self(ranges)
    }

    /// Whole idle pages: from the smallest ranges first, since those serve the fewest requests where they are.
    pub fn pages(&self, heap: &Heap) -> Vec<Page> {
        let mut ranges = self.0.clone();
        ranges.sort_by_key(|&(start, end, _)| end - start);
        let mut pages = Vec::new();
        for (start, end, _) in ranges {
            let within = heap.extents_within(start, end - start).rev();
            pages.extend(
                within.filter_map(|(home, extent)| Some(Page { home, size: extent.size, handle: extent.page? })),
            );
        }
        pages
    }

    fn has_all_of(&self, page: &Page) -> bool {
        let above = self.0.partition_point(|range| range.0 <= page.home);
        above.checked_sub(1).is_some_and(|at| page.home + page.size <= self.0[at].1)
    }

    /// Takes the homes of the first `size` bytes of `pages` out of the heap, if they are all vacant.
    pub fn take(&self, heap: &mut Heap, pages: &[Page], size: Size) -> Option<Vec<NodeId>> {
        let (mut parts, mut left) = (Vec::<(Addr, Size, usize)>::new(), size);
        let mut pages = pages.iter();
        while left > Size::ZERO {
            let page = pages.next()?;
            let used = page.size.min(left);
            left -= used;
            match parts.last_mut() {
                Some((start, size, at)) if *start + *size == page.home && page.home + used <= self.0[*at].1 => {
                    *size += used
                }
                _ => {
                    let at = self.0.partition_point(|range| range.0 <= page.home).checked_sub(1)?;
                    (page.home + used <= self.0[at].1).then(|| parts.push((page.home, used, at)))?;
                }
            }
        }
        // A range keeps its node for what lies above a part, so parts are taken from the bottom up.
        parts.sort_unstable();
        Some(parts.into_iter().map(|(start, size, at)| heap.ranges.take_part(self.0[at].2, start, size)).collect())
    }
}

/// Oldest first. A search takes the first that will do, so that later stitches do not change a loop's choices.
#[derive(Default)]
pub struct Stitches(Vec<Stitch>);

impl Stitches {
    pub fn add(&mut self, stitch: Stitch) {
        self.0.push(stitch);
    }

    pub fn iter(&self) -> impl Iterator<Item = &Stitch> {
        self.0.iter()
    }

    /// Makes live an idle stitch whose pages `lane` may use.
    pub fn take(&mut self, heap: &mut Heap, lane: Lane, size: Size) -> Option<Addr> {
        let mut idle = self
            .0
            .iter_mut()
            .filter(|stitch| matches!(stitch.state, Use::Idle(..)) && stitch.reserved >= size)
            .peekable();
        idle.peek()?;
        let vacancies = Vacancies::of(heap, lane, size);
        idle.find_map(|stitch| {
            stitch.state = Use::Live(vacancies.take(heap, &stitch.pages, size)?);
            Some(stitch.start)
        })
    }

    /// The longest idle stitch that lacks only further pages to hold `size`. A buffer that keeps growing finds its own.
    pub fn to_lengthen(&self, vacancies: &Vacancies, size: Size) -> Option<&Stitch> {
        let idle = self.0.iter().filter(|stitch| matches!(stitch.state, Use::Idle(..)) && stitch.reserved >= size);
        let vacant = idle.filter(|stitch| stitch.pages.iter().all(|page| vacancies.has_all_of(page)));
        vacant.filter(|stitch| stitch.size() < size).max_by_key(|stitch| stitch.size())
    }

    /// The stitch at `start`, which must be listed.
    pub fn at(&mut self, start: Addr) -> &mut Stitch {
        self.0.iter_mut().find(|stitch| stitch.start == start).expect("the stitch is listed")
    }

    /// Ends the block at `start`, and gives the ranges that go back to the heap.
    pub fn dissolve(&mut self, start: Addr, stream: Option<&Arc<Stream>>, tick: Tick) -> Vec<NodeId> {
        match std::mem::replace(&mut self.at(start).state, Use::Idle(tick, stream.cloned())) {
            Use::Live(nodes) => nodes,
            Use::Idle(..) => unreachable!("a block is freed once"),
        }
    }

    /// Keeps the live stitch at `start` mapped for as long as `graph` lives.
    pub fn keep_for(&mut self, start: Addr, graph: &Graph) {
        let stitch = self.0.iter_mut().rfind(|stitch| stitch.start == start).expect("a live stitch is listed");
        stitch.graphs.retain(|known| known.capture != graph.capture && !known.is_gone());
        stitch.graphs.push(graph.clone());
    }

    /// Cuts every stitch short of a page that is to be given back. The page is clean, and a block uses a stitch from its
    /// start, so no work can be pending on that page or on any after it.
    pub fn cut_short(&mut self, home: Addr, leftovers: &mut Vec<Leftover>) {
        for stitch in &mut self.0 {
            if let Some(at) = stitch.pages.iter().position(|page| page.home == home) {
                stitch.truncate(at, leftovers);
            }
        }
        self.0.retain(|stitch| !stitch.pages.is_empty());
    }

    /// The idle stitches beyond the bound, longest unused first, with what must finish before each is unmapped.
    pub fn surplus(&self) -> Vec<(Tick, Option<Arc<Stream>>, Addr)> {
        let unkept = self.0.iter().filter(|stitch| stitch.graphs.iter().all(Graph::is_gone));
        let idle = unkept.filter_map(|stitch| match &stitch.state {
            Use::Idle(tick, stream) => Some((*tick, stream.clone(), stitch.start)),
            Use::Live(_) => None,
        });
        let mut idle: Vec<_> = idle.collect();
        idle.sort_by_key(|stitch| stitch.0);
        idle.truncate(idle.len().saturating_sub(MOST_IDLE));
        idle
    }

    /// Forgets a stitch, unless it has been used since `tick`.
    pub fn evict(&mut self, start: Addr, tick: Tick, leftovers: &mut Vec<Leftover>) {
        let is_it =
            |stitch: &Stitch| stitch.start == start && matches!(stitch.state, Use::Idle(since, _) if since == tick);
        if let Some(at) = self.0.iter().position(is_it) {
            self.0.remove(at).truncate(0, leftovers);
        }
    }

    pub fn covers(&self, address: Addr) -> bool {
        self.0.iter().any(|stitch| address.is_within(stitch.start, stitch.reserved))
    }
}
