//! Lists of free ranges by size, 32 to each doubling, with bitmaps that find the next list in constant time.

use std::num::NonZeroU64;

use super::node::{Node, NodeId};
use crate::base::{ALIGNMENT, Bytes};

const PER_DOUBLING: usize = 32;
const BINS: usize = 32 * PER_DOUBLING;

pub struct Bins {
    /// A bit for each word that is not zero.
    summary: u64,
    /// A bit for each list that is not empty.
    words: [u64; BINS / 64],
    heads: [NodeId; BINS],
}

/// Rounds down: a range in a later bin is larger than every size of this one.
#[inline(always)]
pub fn bin_of(size: Bytes) -> usize {
    let steps = size / ALIGNMENT;
    let shift = (steps | PER_DOUBLING as u64).ilog2() - PER_DOUBLING.ilog2();
    shift as usize * PER_DOUBLING + (steps >> shift) as usize
}

impl Default for Bins {
    fn default() -> Self {
        Self { summary: 0, words: [0; BINS / 64], heads: [NodeId::NONE; BINS] }
    }
}

impl Bins {
    pub fn is_empty(&self) -> bool {
        self.summary == 0
    }

    #[inline(always)]
    pub fn head(&self, bin: usize) -> NodeId {
        self.heads[bin % BINS]
    }

    /// The first bin from `bin` on that holds a range.
    #[inline(always)]
    pub fn occupied_from(&self, bin: usize) -> Option<usize> {
        let word = bin % BINS / 64;
        let rest = self.words[word] >> (bin % 64);
        if rest != 0 {
            return Some(bin + rest.trailing_zeros() as usize);
        }
        let word = NonZeroU64::new(self.summary & (!1 << word))?.trailing_zeros() as usize % self.words.len();
        Some(word * 64 + NonZeroU64::new(self.words[word])?.trailing_zeros() as usize)
    }

    /// The bins that hold ranges, largest first.
    pub fn descending(&self) -> impl Iterator<Item = usize> {
        fn bits(word: u64) -> impl Iterator<Item = usize> {
            let without_top = |&word: &u64| Some(word & !(1 << word.checked_ilog2()?));
            std::iter::successors(Some(word), without_top).map_while(u64::checked_ilog2).map(|bit| bit as usize)
        }
        bits(self.summary).flat_map(|word| bits(self.words[word]).map(move |bit| word * 64 + bit))
    }

    #[inline(always)]
    pub fn link(&mut self, nodes: &mut [Node], id: NodeId, bin: usize) {
        let bin = bin % BINS;
        let head = std::mem::replace(&mut self.heads[bin], id);
        let node = &mut nodes[id];
        (node.bin, node.previous, node.next) = (bin as u16, NodeId::NONE, head);
        nodes[head].previous = id;
        self.words[bin / 64] |= 1 << (bin % 64);
        self.summary |= 1 << (bin / 64);
    }

    #[inline(always)]
    pub fn unlink(&mut self, nodes: &mut [Node], id: NodeId) {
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
            if self.words[bin / 64] == 0 {
                self.summary &= !(1 << (bin / 64));
            }
        }
    }

    /// Moves a range whose size has changed to its new list, if that is another.
    #[inline(always)]
    pub fn relink(&mut self, nodes: &mut [Node], id: NodeId) {
        let bin = bin_of(nodes[id].size);
        if bin != usize::from(nodes[id].bin) {
            self.unlink(nodes, id);
            self.link(nodes, id, bin);
        }
    }
}
