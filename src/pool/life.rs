//! What a pool does when its context is reset or destroyed.

use super::block::{Block, Origin};
use super::heap::HeapId;
use super::index::{self, Home};
use super::records::{self, Record};
use super::state::State;
use super::{Pool, shelf};
use crate::base::{Bytes, Kind};
use crate::observe::{self, Tag};
use crate::source::Source;

impl Block {
    /// Mapped pages, and memory that is not the pool's to lose, outlive their context.
    fn survives_reset(&self) -> bool {
        self.source == Source::Pages || matches!(self.origin, Origin::Adopted(_))
    }
}

impl Pool {
    /// Forgets all memory but pages: the driver has freed it. No driver call is made.
    pub(super) fn retire(&'static self) {
        self.drain_caches();
        let mut lost = records::remove_if(|block| block.pool == self && !block.survives_reset());
        let mut state = self.lock_to_count();
        for (_, record) in &lost {
            record.count(-1);
            state.ledger(record.block.kind()).freed(record.block.size);
        }
        let parked = state.parking.remove_if(|block| !block.survives_reset());
        for block in lost.iter().map(|(_, record)| &record.block).chain(&parked) {
            if matches!(block.origin, Origin::Direct) {
                self.lose(&mut state, block.kind(), block.size);
            }
        }
        for id in HeapId::all().filter(|id| id.source() != Source::Pages) {
            let (heap, kind) = (std::mem::take(state.heap(id)), id.source().kind());
            for range in heap.ranges.taken() {
                let ours = index::find(range.start).filter(|listing| listing.entry.home() == Home::new(self.id, id));
                if ours.is_some_and(|listing| listing.claim() && !listing.entry.is_recorded()) {
                    state.ledger(kind).freed(range.size);
                    let block = shelf::whole(self, (id.source(), range.size, range.start));
                    lost.push((range.start, Record::new(block, range.size, Tag::default())));
                }
            }
            heap.extents.values().for_each(|extent| self.lose(&mut state, kind, extent.size));
        }
        for (source, size) in std::mem::take(&mut state.shelf).all.into_values() {
            self.lose(&mut state, source.kind(), size);
        }
        state.forget_history(|_| true);
        drop(state);
        // Until now, other threads have found a dead context, and so have waited for this to end.
        *self.context.lock() = None;
        lost.iter().for_each(|(address, record)| observe::emit_under_lock(record.free_event(*address, None)));
    }

    fn lose(&self, state: &mut State, kind: Kind, size: Bytes) {
        state.ledger(kind).shrank(size, 1);
        self.budget(kind).give_back(size);
    }
}
