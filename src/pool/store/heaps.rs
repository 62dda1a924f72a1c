//! All heaps of one pool.

use std::ops::{Index, IndexMut};

use super::block::Need;
use super::heap::{HEAPS, Heap, HeapId};
use super::quota::Choice;
use crate::base::{Addr, Kind, Size};
use crate::ranges::{Effort, NodeId};
use crate::source::Source;

#[derive(Default)]
pub struct Heaps([Heap; HEAPS]);

impl Heaps {
    pub fn iter(&self) -> impl Iterator<Item = (HeapId, &Heap)> {
        HeapId::all().zip(&self.0)
    }

    pub fn chosen(&self, chosen: impl Choice) -> impl Iterator<Item = (HeapId, &Heap)> {
        self.iter().filter(move |(id, _)| chosen(id.source(), Some(*id)))
    }

    /// The heap that has memory at `address`.
    pub fn around(&self, address: Addr) -> Option<HeapId> {
        self.iter().find(|(_, heap)| heap.extent_around(address).is_some()).map(|(id, _)| id)
    }

    /// Takes a range from `own`. A small block may come from the large heap if that was reserved, or as a last resort.
    pub fn take(&mut self, own: HeapId, need: &Need, effort: Effort) -> Option<(HeapId, NodeId)> {
        let may_borrow = !own.is_large() && (effort == Effort::Exhaustive || self[own.large()].is_reserved);
        std::iter::once(own).chain(may_borrow.then_some(own.large())).find_map(|heap| {
            let ranges = &mut self[heap].ranges;
            if effort > Effort::Quick {
                ranges.fuse(need.lane(), effort);
            }
            Some((heap, ranges.take(need.lane(), need.size, need.alignment, effort)?))
        })
    }

    /// Those that have any memory.
    pub fn chosen_mut(&mut self, chosen: impl Choice) -> impl Iterator<Item = (HeapId, &mut Heap)> {
        HeapId::all()
            .zip(&mut self.0)
            .filter(move |(id, heap)| !heap.extents.is_empty() && chosen(id.source(), Some(*id)))
    }

    /// Those of device memory, which alone have lanes for streams.
    pub fn on_device(&mut self) -> impl Iterator<Item = (HeapId, &mut Heap)> {
        HeapId::all().zip(&mut self.0).take_while(|(id, _)| id.source().kind() == Kind::Device)
    }

    pub fn largest_idle_run(&self, kind: Kind) -> Size {
        let heaps = self.chosen(|source: Source, _| source.kind() == kind);
        heaps.map(|(_, heap)| heap.ranges.largest_idle_run()).max().unwrap_or_default()
    }
}

impl Index<HeapId> for Heaps {
    type Output = Heap;

    #[inline(always)]
    fn index(&self, id: HeapId) -> &Heap {
        &self.0[usize::from(id.0)]
    }
}

impl IndexMut<HeapId> for Heaps {
    #[inline(always)]
    fn index_mut(&mut self, id: HeapId) -> &mut Heap {
        &mut self.0[usize::from(id.0)]
    }
}
