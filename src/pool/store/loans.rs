//! Exported blocks that have been freed, but that another process may still have open.
//!
//! Most go back to the cache once their importers have closed them. A *public* one can have importers that nobody knows
//! of, so it is not used again: it goes to the driver with its segment, and the driver keeps it for them.

use std::collections::BTreeMap;

use super::block::{Block, Origin};
use super::heaps::Heaps;
use crate::base::{Addr, Size};
use crate::ranges::Lane;
use crate::sharing::Export;

struct Loan {
    export: Export,
    /// `None` while it is parked behind work of this process.
    block: Option<Block>,
}

#[derive(Default)]
pub struct Loans(BTreeMap<Addr, Loan>);

/// The size of the driver allocation that `block` starts, if all the rest of it lies in lanes that `is_free` accepts.
fn size_if_alone(block: &Block, heaps: &Heaps, is_free: impl Fn(Lane) -> bool) -> Option<Size> {
    let Origin::Heap(heap, node) = block.origin else { return Some(block.size) };
    let (ranges, size) = (&heaps[heap].ranges, heaps[heap].extents.get(&block.address)?.size);
    let mut range = &ranges[node];
    while range.end() < block.address + size {
        range = Some(&ranges[range.after]).filter(|next| is_free(next.lane))?;
    }
    Some(size)
}

impl Loans {
    /// Notes that the block at `address` is being freed.
    pub fn expect(&mut self, address: Addr, export: Export) {
        self.0.insert(address, Loan { export, block: None });
    }

    pub fn expects(&self, address: Addr) -> bool {
        self.0.contains_key(&address)
    }

    /// Keeps a block that was expected, and gives back any other.
    pub fn keep(&mut self, block: Block) -> Option<Block> {
        let Some(loan) = self.0.get_mut(&block.address) else { return Some(block) };
        loan.block = Some(block);
        None
    }

    pub fn blocks(&self) -> impl Iterator<Item = &Block> {
        self.0.values().filter_map(|loan| loan.block.as_ref())
    }

    fn take_if(&mut self, is_wanted: impl Fn(&Export, &Block) -> bool) -> Vec<Block> {
        let is_wanted = |loan: &Loan| loan.block.as_ref().is_some_and(|block| is_wanted(&loan.export, block));
        let addresses: Vec<_> = self.0.iter().filter(|(_, loan)| is_wanted(loan)).map(|(&at, _)| at).collect();
        addresses.iter().filter_map(|address| self.0.remove(address)?.block).collect()
    }

    /// Those that every importer has closed.
    pub fn take_returned(&mut self) -> Vec<Block> {
        self.take_if(|export, _| !export.is_public() && !export.is_held())
    }

    /// Those that no importer is known to have open.
    pub fn take_unheld(&mut self) -> Vec<Block> {
        self.take_if(|export, _| !export.is_held())
    }

    /// The public blocks that alone keep their driver allocation, with its size. Work may be pending on the rest.
    pub fn spent(&self, heaps: &Heaps) -> impl Iterator<Item = (&Block, Size)> {
        let public = self.0.values().filter(|loan| loan.export.is_public()).filter_map(|loan| loan.block.as_ref());
        public.filter_map(|block| Some((block, size_if_alone(block, heaps, Lane::is_idle)?)))
    }

    /// Those of them whose allocation can go to the driver now.
    pub fn take_spent(&mut self, heaps: &Heaps, is_chosen: impl Fn(&Block) -> bool) -> Vec<Block> {
        self.take_if(|export, block| {
            export.is_public() && is_chosen(block) && size_if_alone(block, heaps, |lane| lane == Lane::CLEAN).is_some()
        })
    }

    /// Adds its own to the blocks that a reset has taken, and forgets them all.
    pub fn remove_lost(&mut self, lost: &mut Vec<Block>) {
        lost.iter().for_each(|block| _ = self.0.remove(&block.address));
        lost.extend(self.take_if(|_, block| !block.survives_reset()));
    }
}
