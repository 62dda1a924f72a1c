//! Makes a block that is larger than any one range of scratch. For one hold of the pool's lock the ranges are put in
//! `Lane::SCRATCH`, where the heap can join them with clean memory, grow them in place or stitch them, as for a stream.

use std::collections::BTreeMap;

use super::arenas::Usable;
use super::heap::{Heap, HeapId};
use super::spare::Piece;
use super::stitches::{Page, Stitches, Vacancies};
use crate::base::{Addr, Size};
use crate::driver::PAGE_GRAIN;
use crate::ranges::{LARGEST_SMALL, Lane, NodeId, Tick};

/// The largest ranges are offered, until they add up to this many times the request. That keeps the cost of a request
/// apart from the size of its arena.
const OFFERED_PER_REQUESTED: u64 = 8;
/// A stitch is only for a block this large, and must save this share of it.
const SMALLEST_STITCH: Size = Size::mib(8);
const STITCHED_PER_SAVED: u64 = 16;

/// What to do next for a request. What it names has been taken out of the heap.
pub enum Step {
    Take(NodeId),
    /// A stitch that was still mapped, and is live again.
    Restitch(Addr),
    Stitch(Vec<Page>, Vec<NodeId>),
    /// Map pages all over this former hole, and ask again.
    Extend(NodeId),
    /// This much scratch was offered, and was of no use.
    Grow(Size),
}

#[derive(Clone, Copy)]
struct Offered {
    end: Addr,
    is_common: bool,
}

/// By start.
struct Offer(BTreeMap<Addr, Offered>);

pub fn next_step(usable: &mut Usable, stitches: &mut Stitches, heap: HeapId, size: Size) -> Step {
    let offer = Offer::begin(usable, heap, size);
    if offer.0.is_empty() {
        return Step::Grow(Size::ZERO);
    }
    let step = offer.next_step(&mut usable.ground.heaps[heap], stitches, size);
    offer.end(usable, heap);
    step
}

impl Offer {
    fn begin(usable: &mut Usable, heap: HeapId, size: Size) -> Self {
        let (mut offer, mut total) = (BTreeMap::new(), Size::ZERO);
        while total < size * OFFERED_PER_REQUESTED {
            let (spare, is_common) = match usable.common.as_deref_mut() {
                Some(common) if common.largest(heap) > usable.own.largest(heap) => (common, true),
                _ => (&mut *usable.own, false),
            };
            let largest = spare.largest(heap).max(LARGEST_SMALL);
            let Some(Piece::Range(_, node)) = spare.take_range(&mut usable.ground, heap, largest) else { break };
            let ranges = &mut usable.ground.heaps[heap].ranges;
            offer.insert(ranges[node].start, Offered { end: ranges[node].end(), is_common });
            ranges.put(node, Lane::SCRATCH, Tick::START);
            total += largest;
        }
        let ranges = &mut usable.ground.heaps[heap].ranges;
        for node in ranges.free_in(Lane::SCRATCH).collect::<Vec<_>>() {
            ranges.fuse_run(node, Lane::SCRATCH);
        }
        Self(offer)
    }

    /// Gives each byte that is left back to where it came from.
    fn end(self, usable: &mut Usable, heap: HeapId) {
        let mut pieces = Vec::new();
        let ranges = &mut usable.ground.heaps[heap].ranges;
        while let Some(node) = { ranges.free_in(Lane::SCRATCH).next() } {
            let range = ranges[node];
            let offered = self.0.range(..=range.start).next_back().map(|(_, it)| *it).filter(|it| it.end > range.start);
            let next_offered = || self.0.range(range.start..).next().map_or(range.end(), |(&start, _)| start);
            let part =
                ranges.take_front(node, offered.map_or_else(next_offered, |it| it.end).min(range.end()) - range.start);
            match offered {
                Some(offered) => pieces.push((Piece::Range(heap, part), offered.is_common)),
                None => _ = ranges.put(part, Lane::CLEAN, range.tick),
            }
        }
        for (piece, is_common) in pieces {
            usable.common.as_deref_mut().filter(|_| is_common).unwrap_or(usable.own).add(&mut usable.ground, piece);
        }
    }

    /// How many of these bytes are scratch.
    fn within(&self, start: Addr, size: Size) -> Size {
        let overlapping = self.0.range(..start + size).rev().take_while(|(_, offered)| offered.end > start);
        overlapping.map(|(&at, offered)| offered.end.min(start + size) - at.max(start)).sum()
    }

    /// Of the places that hold `size` as they are, the one with the most scratch; and how much that is.
    fn best_place(&self, heap: &Heap, size: Size) -> Option<(Size, NodeId, Addr)> {
        let places =
            heap.ranges.free_in(Lane::SCRATCH).filter(|&node| heap.ranges[node].size >= size).flat_map(|node| {
                let range = &heap.ranges[node];
                self.0.range(range.start..range.end()).map(move |(&start, _)| (node, start.min(range.end() - size)))
            });
        places.map(|(node, start)| (self.within(start, size), node, start)).max_by_key(|place| place.0)
    }

    /// What a graph takes it keeps, so the step that adds the least to the arena wins, whatever the slack allows.
    fn next_step(&self, heap: &mut Heap, stitches: &mut Stitches, size: Size) -> Step {
        let vacancies = (size >= SMALLEST_STITCH).then(|| Vacancies::of(heap, Lane::SCRATCH, Size::MAX));
        let mut pages = vacancies.iter().flat_map(|vacancies| vacancies.pages(heap)).collect::<Vec<_>>();
        pages.sort_by_cached_key(|page| self.within(page.home, page.size) == Size::ZERO);
        let mut total = Size::ZERO;
        pages.retain(|page| (total < size).then(|| total += page.size).is_some());
        let stitchable = pages.iter().map(|page| self.within(page.home, page.size)).sum::<Size>().min(size);
        let is_stitch_better = |reused: Size| stitchable >= reused + size / STITCHED_PER_SAVED;

        let place = self.best_place(heap, size);
        if let Some((_, node, start)) = place.filter(|place| !is_stitch_better(place.0)) {
            return Step::Take(heap.ranges.take_part(node, start, size));
        }
        let hole = heap.best_hole(Lane::SCRATCH, size);
        if let Some((missing, hole)) = hole {
            let below = heap.ranges[heap.ranges[hole].before];
            let reused = self.within(below.start, below.size);
            if place.is_none() && below.lane == Lane::SCRATCH && !is_stitch_better(reused) {
                return Step::Extend(heap.ranges.take_front(hole, missing));
            }
        }
        if let Some(vacancies) = vacancies.filter(|_| is_stitch_better(Size::ZERO)) {
            if let Some(start) = stitches.take(heap, Lane::SCRATCH, size) {
                return Step::Restitch(start);
            }
            if let Some(nodes) = vacancies.take(heap, &pages, size) {
                return Step::Stitch(pages, nodes);
            }
            if let Some((missing, hole)) = hole.filter(|_| total < size) {
                return Step::Extend(heap.ranges.take_front(hole, missing.min((size - total).round_up(PAGE_GRAIN))));
            }
        }
        Step::Grow(self.0.iter().map(|(&start, offered)| offered.end - start).sum())
    }
}
