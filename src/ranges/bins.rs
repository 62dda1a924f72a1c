//! Lists of free ranges by size, 32 to each doubling, with bitmaps that find the next list in constant time.

use std::ops::Index;

use super::alignment::Alignment;
use super::cover::Cover;
use super::effort::Effort;
use super::node::{Lane, Node, NodeId};
use super::nodes::{Nodes, Table};
use crate::base::{ALIGNMENT, MAX_SIZE, Size};

const PER_DOUBLING: usize = 32;
const BINS: usize = 32 * PER_DOUBLING;
const _: () = assert!(bin_of(MAX_SIZE) < BINS && BINS <= u16::MAX as usize);

#[repr(C)]
pub(super) struct Bins {
    pub cover: Cover,
    /// A bit for each list that is not empty.
    words: [u64; BINS / 64],
    heads: [NodeId; BINS],
}

/// Rounds down: a range in a later bin is larger than every size of this one.
#[inline(always)]
const fn bin_of(size: Size) -> usize {
    let steps = size.0 / ALIGNMENT.0;
    let shift = (steps | PER_DOUBLING as u64).ilog2() - PER_DOUBLING.ilog2();
    shift as usize * PER_DOUBLING + (steps >> shift) as usize
}

impl Bins {
    pub fn of(lane: Lane) -> Self {
        Self { words: [0; BINS / 64], heads: [NodeId::NONE; BINS], cover: Cover::of(lane) }
    }

    pub fn is_empty(&self) -> bool {
        self.words.iter().all(|&word| word == 0)
    }

    #[inline(always)]
    fn head(&self, bin: usize) -> NodeId {
        self.heads[bin % BINS]
    }

    /// The first bin from `bin` on that holds a range.
    #[inline(always)]
    fn occupied_from(&self, bin: usize) -> Option<usize> {
        let mut word = bin / 64;
        let mut bits = self.words.get(word)? & (!0 << (bin % 64));
        while bits == 0 {
            word += 1;
            bits = *self.words.get(word)?;
        }
        Some(word * 64 + bits.trailing_zeros() as usize)
    }

    /// A range that holds `size` with little to spare.
    #[inline(always)]
    pub fn find(
        &self,
        nodes: &impl Index<NodeId, Output = Node>,
        size: Size,
        alignment: Alignment,
        effort: Effort,
    ) -> Option<NodeId> {
        let mut bin = bin_of(size);
        loop {
            bin = self.occupied_from(bin)?;
            let (mut id, mut best, mut least_spare) = (self.head(bin), NodeId::NONE, u64::MAX >> 1);
            let mut reach = effort.reach();
            while reach != 0 {
                let node = &nodes[id];
                // A range that is too small wraps round to more than any that fits.
                let spare = node.size.0.wrapping_sub((size + alignment.padding(node.start)).0);
                if spare < least_spare && (node.least <= size || effort == Effort::Exhaustive) {
                    (best, least_spare) = (id, spare);
                }
                (id, reach) = (node.next, reach - 1);
                if id == NodeId::NONE || least_spare == 0 {
                    break;
                }
            }
            if best != NodeId::NONE {
                return Some(best);
            }
            bin += 1;
        }
    }

    /// The first range of the last bin before `end` that holds any.
    fn head_below(&self, end: usize) -> Option<NodeId> {
        let last = end.checked_sub(1)?;
        let mut word = last / 64;
        let mut bits = self.words[word] & (!0 >> (63 - last % 64));
        while bits == 0 {
            word = word.checked_sub(1)?;
            bits = self.words[word];
        }
        Some(self.head(word * 64 + bits.ilog2() as usize))
    }

    /// Where a walk over all ranges, from the largest bin down, goes after `id`; with none, where it starts.
    pub fn walk(&self, nodes: &Nodes, id: Option<NodeId>) -> Option<NodeId> {
        match id.map(|id| &nodes[id]) {
            Some(node) if node.next != NodeId::NONE => Some(node.next),
            node => self.head_below(node.map_or(BINS, |node| node.bin.into())),
        }
    }

    #[inline(always)]
    pub fn link(&mut self, nodes: &mut Table, id: NodeId) {
        self.link_in(nodes, id, bin_of(nodes[id].size));
    }

    #[inline(always)]
    fn link_in(&mut self, nodes: &mut Table, id: NodeId, bin: usize) {
        let bin = bin % BINS;
        let head = std::mem::replace(&mut self.heads[bin], id);
        let node = &mut nodes[id];
        (node.bin, node.previous, node.next) = (bin as u16, NodeId::NONE, head);
        nodes[head].previous = id;
        self.words[bin / 64] |= 1 << (bin % 64);
    }

    #[inline(always)]
    pub fn unlink(&mut self, nodes: &mut Table, id: NodeId) {
        let node = &nodes[id];
        let (bin, previous, next) = (usize::from(node.bin) % BINS, node.previous, node.next);
        nodes[next].previous = previous;
        if previous != NodeId::NONE {
            nodes[previous].next = next;
            return;
        }
        self.heads[bin] = next;
        if next == NodeId::NONE {
            self.words[bin / 64] &= !(1 << (bin % 64));
        }
    }

    /// Moves a range whose size has changed to its new list, if that is another.
    #[inline(always)]
    pub fn relink(&mut self, nodes: &mut Table, id: NodeId) {
        let bin = bin_of(nodes[id].size);
        if bin != usize::from(nodes[id].bin) {
            self.unlink(nodes, id);
            self.link_in(nodes, id, bin);
        }
    }

    /// Panics unless the lists are sound and hold only ranges of `lane`. It returns how many they hold.
    pub fn check(&self, nodes: &Nodes, lane: Lane) -> usize {
        let mut count = 0;
        for (bin, &head) in self.heads.iter().enumerate() {
            assert_eq!(self.words[bin / 64] >> (bin % 64) & 1 != 0, head != NodeId::NONE, "the bit of bin {bin}");
            let (mut previous, mut id) = (NodeId::NONE, head);
            while id != NodeId::NONE {
                let node = &nodes[id];
                assert_eq!((node.lane, node.previous), (lane, previous), "{node:?}");
                assert_eq!((bin_of(node.size) % BINS, node.bin.into()), (bin, bin), "{node:?}");
                (previous, id, count) = (id, node.next, count + 1);
            }
        }
        count
    }
}
