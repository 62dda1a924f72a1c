//! What a pool keeps under its lock.

use std::sync::Arc;

use super::Pool;
use super::allowance::Allowance;
use super::block::{Block, Need, Origin};
use super::heap::{HEAPS, Heap, HeapId};
use super::lanes::Lanes;
use super::park::Parking;
use super::shelf::Shelf;
use super::slot::Slot;
use super::stitches::Stitches;
use super::stream::Stream;
use crate::base::{Address, Kind};
use crate::observe::{Ledger, Stats, Tally};
use crate::ranges::{Effort, Lane, NodeId, Tick};
use crate::source::Source;

#[derive(Default)]
pub struct State {
    pub heaps: [Heap; HEAPS],
    pub stitches: Stitches,
    pub shelf: Shelf,
    pub lanes: Lanes,
    pub parking: Parking,
    pub ledgers: [Ledger; Kind::ALL.len()],
    pub allowances: [Allowance; Kind::ALL.len()],
    /// Every thread's caches and tallies for this pool.
    pub slots: Vec<Arc<Slot>>,
    pub tallies: Vec<Arc<Tally>>,
}

impl State {
    #[inline(always)]
    pub fn heap(&mut self, heap: HeapId) -> &mut Heap {
        &mut self.heaps[usize::from(heap.0)]
    }

    #[inline(always)]
    pub fn ledger(&mut self, kind: Kind) -> &mut Ledger {
        &mut self.ledgers[kind as usize]
    }

    pub fn fold_all(&mut self) {
        self.tallies.iter().for_each(|tally| self.ledgers[Kind::Device as usize].fold(tally));
    }

    /// A thread that has the pool to itself never folds its tally, so that is done when a second one comes.
    pub fn add_tally(&mut self, tally: Arc<Tally>) {
        if !self.is_shared() {
            self.fold_all();
        }
        self.tallies.push(tally);
    }

    #[inline(always)]
    pub fn is_shared(&self) -> bool {
        self.tallies.len() > 1
    }

    pub fn stats(&self, kind: Kind) -> Stats {
        let tallies = if kind == Kind::Device { &self.tallies[..] } else { &[] };
        self.ledgers[kind as usize].stats(tallies.iter().map(|tally| &**tally))
    }

    pub fn block(&mut self, pool: &'static Pool, heap: HeapId, node: NodeId) -> Block {
        let range = &self.heap(heap).ranges[node];
        Block { pool, source: heap.source(), address: range.start, size: range.size, origin: Origin::Heap(heap, node) }
    }

    /// The source of a stitch or a whole allocation around `address`, live or not.
    pub fn source_off_heap(&self, address: Address) -> Option<Source> {
        self.stitches.covers(address).then_some(Source::Pages).or_else(|| self.shelf.source_around(address))
    }

    /// A cached block that can be used at once.
    pub fn take(&mut self, pool: &'static Pool, need: &Need, effort: Effort) -> Option<Block> {
        let Some(heap) = need.heap() else {
            return self.shelf.take(pool, need, effort);
        };
        let may_borrow = effort == Effort::Exhaustive || self.heap(heap.large()).reserved;
        let borrowed = (may_borrow && !heap.is_large()).then_some(heap.large());
        let block = std::iter::once(heap).chain(borrowed).find_map(|heap| {
            let ranges = &mut self.heap(heap).ranges;
            if effort > Effort::Quick {
                ranges.fuse(need.lane(), effort);
            }
            let node = ranges.take(need.lane(), need.size, effort)?;
            Some(self.block(pool, heap, node))
        });
        if block.is_some() || heap != HeapId::LARGE_PAGES || effort == Effort::Quick {
            return block;
        }
        let address = self.stitches.take(&mut self.heaps[usize::from(heap.0)], need.lane(), need.size)?;
        Some(Block { pool, source: need.source, address, size: need.size, origin: Origin::Stitched })
    }

    /// Frees a range behind the work that `stream` has queued; with no stream, for anyone.
    #[inline(always)]
    pub fn put(&mut self, heap: HeapId, node: NodeId, stream: Option<&Stream>, tick: Tick) {
        let ranges = &mut self.heap(heap).ranges;
        match stream {
            // Merged into ever newer frees, a range would never be seen to finish by the stream that wants it.
            Some(stream) if stream.is_wanted() => ranges.put_apart(node, stream.lane, tick),
            _ => ranges.put(node, stream.map_or(Lane::CLEAN, |stream| stream.lane), tick),
        };
    }
}
