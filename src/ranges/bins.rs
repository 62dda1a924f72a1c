//! Lists of free ranges by size, 32 to each doubling, with bitmaps that find the next list in constant time.

use super::Effort;
use super::records::{Link, Records};
use crate::base::{ALIGNMENT, Bytes};

const PER_DOUBLING: usize = 32;
const BINS: usize = 32 * PER_DOUBLING;

pub(super) struct Bins {
    /// A bit for each list that is not empty.
    words: [u64; BINS / 64],
    heads: [Link; BINS],
}

/// Rounds down: a range in a later bin is larger than every size of this one.
#[inline(always)]
fn bin_of(size: Bytes) -> usize {
    let steps = size / ALIGNMENT;
    let shift = (steps | PER_DOUBLING as u64).ilog2() - PER_DOUBLING.ilog2();
    shift as usize * PER_DOUBLING + (steps >> shift) as usize
}

impl Default for Bins {
    fn default() -> Self {
        Self { words: [0; BINS / 64], heads: [Link::NONE; BINS] }
    }
}

impl Bins {
    pub fn is_empty(&self) -> bool {
        self.words.iter().all(|&word| word == 0)
    }

    #[inline(always)]
    fn head(&self, bin: usize) -> Link {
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
    pub fn find(&self, records: &Records, size: Bytes, effort: Effort) -> Option<Link> {
        let mut bin = bin_of(size);
        loop {
            bin = self.occupied_from(bin)?;
            let (mut link, mut best, mut least_spare) = (self.head(bin), Link::NONE, Bytes::MAX >> 1);
            let mut reach = effort.reach();
            while reach != 0 {
                let node = &records[link];
                // A range that is too small wraps round to more than any that fits.
                let spare = node.size.wrapping_sub(size);
                if spare < least_spare && (node.least <= size || effort == Effort::Exhaustive) {
                    (best, least_spare) = (link, spare);
                }
                (link, reach) = (node.next, reach - 1);
                if link == Link::NONE || least_spare == 0 {
                    break;
                }
            }
            if best != Link::NONE {
                return Some(best);
            }
            bin += 1;
        }
    }

    /// The first range of the last bin before `end` that holds any.
    fn head_below(&self, end: usize) -> Option<Link> {
        let last = end.checked_sub(1)?;
        let mut word = last / 64;
        let mut bits = self.words[word] & (!0 >> (63 - last % 64));
        while bits == 0 {
            word = word.checked_sub(1)?;
            bits = self.words[word];
        }
        Some(self.head(word * 64 + bits.ilog2() as usize))
    }

    /// Where a walk over all ranges, from the largest bin down, goes after `link`; with none, where it starts.
    pub fn walk(&self, records: &Records, link: Option<Link>) -> Option<Link> {
        match link.map(|link| &records[link]) {
            Some(node) if node.next != Link::NONE => Some(node.next),
            node => self.head_below(node.map_or(BINS, |node| node.bin.into())),
        }
    }

    #[inline(always)]
    pub fn link(&mut self, records: &mut Records, link: Link) {
        self.link_in(records, link, bin_of(records[link].size));
    }

    #[inline(always)]
    fn link_in(&mut self, records: &mut Records, link: Link, bin: usize) {
        let bin = bin % BINS;
        let head = std::mem::replace(&mut self.heads[bin], link);
        let node = &mut records[link];
        (node.bin, node.previous, node.next) = (bin as u16, Link::NONE, head);
        records[head].previous = link;
        self.words[bin / 64] |= 1 << (bin % 64);
    }

    #[inline(always)]
    pub fn unlink(&mut self, records: &mut Records, link: Link) {
        let node = &records[link];
        let (bin, previous, next) = (usize::from(node.bin) % BINS, node.previous, node.next);
        records[next].previous = previous;
        if previous != Link::NONE {
            records[previous].next = next;
            return;
        }
        self.heads[bin] = next;
        if next == Link::NONE {
            self.words[bin / 64] &= !(1 << (bin % 64));
        }
    }

    /// Moves a range whose size has changed to its new list, if that is another.
    #[inline(always)]
    pub fn relink(&mut self, records: &mut Records, link: Link) {
        let bin = bin_of(records[link].size);
        if bin != usize::from(records[link].bin) {
            self.unlink(records, link);
            self.link_in(records, link, bin);
        }
    }
}
