//! Scratch memory that the same users may have. To its heap each range is taken, so nothing else can touch it.

use std::collections::{BTreeMap, BTreeSet};

use super::heap::HeapId;
use super::heaps::Heaps;
use super::tally::Tally;
use super::whole_blocks::Whole;
use crate::base::{Addr, Size};
use crate::ranges::{Lane, NodeId, Ranges, Tick};
use crate::source::Source;

#[derive(Clone, Copy)]
pub enum Piece {
    Range(HeapId, NodeId),
    Whole(Whole),
}

impl Piece {
    pub fn source(self) -> Source {
        match self {
            Piece::Range(heap, _) => heap.source(),
            Piece::Whole(whole) => whole.source,
        }
    }

    pub fn start_and_size(self, heaps: &Heaps) -> (Addr, Size) {
        match self {
            Piece::Range(heap, node) => (heaps[heap].ranges[node].start, heaps[heap].ranges[node].size),
            Piece::Whole(whole) => (whole.address, whole.size),
        }
    }
}

/// The heaps that the ranges lie in, and the count of all scratch memory, which each `Spare` keeps up to date.
pub struct Ground<'a> {
    pub heaps: &'a mut Heaps,
    pub tally: &'a mut Tally,
}

#[derive(Default)]
pub struct Spare {
    /// By heap, size and start. No two are neighbours.
    ranges: BTreeMap<(u8, Size, Addr), NodeId>,
    wholes: BTreeSet<Whole>,
}

fn key(heap: HeapId, ranges: &Ranges, node: NodeId) -> (u8, Size, Addr) {
    (heap.0, ranges[node].size, ranges[node].start)
}

impl Spare {
    pub fn pieces(&self) -> impl Iterator<Item = Piece> {
        let ranges = self.ranges.iter().map(|(&(heap, ..), &node)| Piece::Range(HeapId(heap), node));
        ranges.chain(self.wholes.iter().copied().map(Piece::Whole))
    }

    pub fn add(&mut self, ground: &mut Ground, piece: Piece) {
        ground.tally.add(piece.source().kind(), piece.start_and_size(ground.heaps).1);
        match piece {
            Piece::Whole(whole) => _ = self.wholes.insert(whole),
            Piece::Range(heap, node) => {
                let ranges = &mut ground.heaps[heap].ranges;
                for neighbour in [ranges[node].before, ranges[node].after] {
                    if self.ranges.remove(&key(heap, ranges, neighbour)).is_some() {
                        ranges.put(neighbour, Lane::SCRATCH, Tick::START);
                    }
                }
                let merged = ranges.put(node, Lane::SCRATCH, Tick::START);
                let merged = ranges.take_whole(merged);
                self.ranges.insert(key(heap, ranges, merged), merged);
            }
        }
    }

    /// Cuts `size` from the smallest range of `heap` that holds it.
    pub fn take_range(&mut self, ground: &mut Ground, heap: HeapId, size: Size) -> Option<Piece> {
        let (&found, &node) = self.ranges.range((heap.0, size, Addr(0))..(heap.0, Size::MAX, Addr(0))).next()?;
        self.ranges.remove(&found);
        ground.tally.remove(heap.source().kind(), size);
        let ranges = &mut ground.heaps[heap].ranges;
        ranges.put_apart(node, Lane::SCRATCH, Tick::START);
        let front = ranges.take_front(node, size);
        if front != node {
            ranges.take_whole(node);
            self.ranges.insert(key(heap, ranges, node), node);
        }
        Some(Piece::Range(heap, front))
    }

    /// The size of the largest range of `heap`.
    pub fn largest(&self, heap: HeapId) -> Size {
        let last = self.ranges.range((heap.0, Size::ZERO, Addr(0))..(heap.0, Size::MAX, Addr(0))).next_back();
        last.map_or(Size::ZERO, |(&(_, size, _), _)| size)
    }

    pub fn take_whole(&mut self, ground: &mut Ground, source: Source, size: Size) -> Option<Piece> {
        let next = self.wholes.range(Whole { source, size, address: Addr(0) }..).next();
        let whole = *next.filter(|whole| (whole.source, whole.size) == (source, size))?;
        self.wholes.remove(&whole);
        ground.tally.remove(source.kind(), size);
        Some(Piece::Whole(whole))
    }

    pub fn take_all(&mut self, ground: &mut Ground) -> Vec<Piece> {
        let pieces: Vec<_> = std::mem::take(self).pieces().collect();
        pieces.iter().for_each(|it| ground.tally.remove(it.source().kind(), it.start_and_size(ground.heaps).1));
        pieces
    }

    /// Panics unless each range is listed as it stands in its heap, and has merged with its neighbours.
    pub fn check(&self, heaps: &Heaps) {
        for (&listed, &node) in &self.ranges {
            let (heap, ranges) = (HeapId(listed.0), &heaps[HeapId(listed.0)].ranges);
            assert!(listed == key(heap, ranges, node), "scratch is not listed as {:?}", ranges[node]);
            let has_merged = !self.ranges.contains_key(&key(heap, ranges, ranges[node].after));
            assert!(has_merged, "scratch has not merged: {:?}", ranges[node]);
        }
    }
}
