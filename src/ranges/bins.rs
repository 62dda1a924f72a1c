//! Lists of free ranges by size, 32 to each doubling, with bitmaps that find the next list in constant time.

use super::node::{NodeId, Nodes};
use crate::base::{ALIGNMENT, Bytes};

const ROWS: usize = 32;
const COLUMNS: usize = 32;

pub struct Bins {
    /// Bit `r` is set when `columns[r]` is not zero.
    rows: u64,
    /// Bit `c` of row `r` is set when list `r * COLUMNS + c` is not empty.
    columns: [u32; ROWS],
    heads: [NodeId; ROWS * COLUMNS],
}

/// Rounds down: a range in a later bin is larger than every size of this one.
#[inline(always)]
pub fn bin_of(size: Bytes) -> usize {
    let steps = size / ALIGNMENT;
    let shift = (steps | COLUMNS as u64).ilog2() - COLUMNS.ilog2();
    shift as usize * COLUMNS + (steps >> shift) as usize
}

impl Default for Bins {
    fn default() -> Self {
        Self { rows: 0, columns: [0; ROWS], heads: [NodeId::NONE; ROWS * COLUMNS] }
    }
}

impl Bins {
    pub fn is_empty(&self) -> bool {
        self.rows == 0
    }

    #[inline(always)]
    pub fn head(&self, bin: usize) -> NodeId {
        self.heads[bin % (ROWS * COLUMNS)]
    }

    /// The first bin from `bin` on that holds a range.
    #[inline(always)]
    pub fn occupied_from(&self, bin: usize) -> Option<usize> {
        let row = bin / COLUMNS % ROWS;
        let rest = self.columns[row] >> (bin % COLUMNS);
        if rest != 0 {
            return Some(bin + rest.trailing_zeros() as usize);
        }
        let later = self.rows & (!1 << row);
        let row = later.trailing_zeros() as usize % ROWS;
        (later != 0).then(|| row * COLUMNS + self.columns[row].trailing_zeros() as usize)
    }

    /// The bins that hold ranges, largest first.
    pub fn descending(&self) -> impl Iterator<Item = usize> {
        fn bits(word: u64) -> impl Iterator<Item = usize> {
            let without_top = |&word: &u64| Some(word & !(1 << word.checked_ilog2()?));
            std::iter::successors(Some(word), without_top).map_while(u64::checked_ilog2).map(|bit| bit as usize)
        }
        bits(self.rows).flat_map(|row| bits(self.columns[row].into()).map(move |column| row * COLUMNS + column))
    }

    #[inline(always)]
    pub fn link(&mut self, nodes: &mut Nodes, id: NodeId) {
        let node = &mut nodes[id];
        let bin = bin_of(node.size) % (ROWS * COLUMNS);
        let head = std::mem::replace(&mut self.heads[bin], id);
        (node.bin, node.previous, node.next) = (bin as u16, NodeId::NONE, head);
        nodes[head].previous = id;
        self.columns[bin / COLUMNS] |= 1 << (bin % COLUMNS);
        self.rows |= 1 << (bin / COLUMNS);
    }

    #[inline(always)]
    pub fn unlink(&mut self, nodes: &mut Nodes, id: NodeId) {
        let node = &nodes[id];
        let (bin, previous, next) = (usize::from(node.bin) % (ROWS * COLUMNS), node.previous, node.next);
        nodes[next].previous = previous;
        if previous != NodeId::NONE {
            nodes[previous].next = next;
            return;
        }
        self.heads[bin] = next;
        let columns = &mut self.columns[bin / COLUMNS];
        *columns &= !(u32::from(next == NodeId::NONE) << (bin % COLUMNS));
        self.rows &= !(u64::from(*columns == 0) << (bin / COLUMNS));
    }

    /// Moves a range whose size has changed to its new list, if that is another.
    #[inline(always)]
    pub fn relink(&mut self, nodes: &mut Nodes, id: NodeId) {
        if bin_of(nodes[id].size) != usize::from(nodes[id].bin) {
            self.unlink(nodes, id);
            self.link(nodes, id);
        }
    }
}
