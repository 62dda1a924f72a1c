//! What a pool does when its context is reset or destroyed.

use crate::base::Addr;
use crate::observe::{self, Action, Change, Tag};
use crate::pool::live::details::{self, Details};
use crate::pool::registry::pool::{Pool, StateGuard};
use crate::pool::store::block::{Block, Origin};
use crate::pool::store::heap::HeapId;
use crate::pool::store::index::{self, Home};
use crate::pool::store::parking::Parked;
use crate::pool::thread::cache::drain_caches;
use crate::pool::thread::local::lock_to_count;
use crate::source::Source;

/// Forgets all memory but pages: the driver has freed it. No driver call is made.
pub fn forget_context(pool: &Pool) {
    drain_caches(pool);
    let mut lost = details::remove_if(|block| block.pool == pool.id && !block.survives_reset());
    let mut state = lock_to_count(pool);
    for (_, details) in &lost {
        details.count_in_labels(Change::Remove);
        state.count_freed(&details.block);
    }
    let not_live = state.remove_lost();
    for block in lost.iter().map(|(_, details)| &details.block).chain(&not_live) {
        if matches!(block.origin, Origin::Direct) {
            state.let_go(block.kind(), block.size, 1);
        }
        // It ends like the segment that it stands in for, but its pages are left for a later call to unmap.
        if block.is_spilled() {
            state.parking_mut().add(Parked::ready(Block { origin: Origin::Spilled, ..*block }));
        }
    }
    for heap in HeapId::all().filter(|heap| heap.source() != Source::Pages) {
        lost.extend(forget_heap(pool, &mut state, heap));
    }
    for (whole, _) in std::mem::take(state.whole_blocks_mut()).all() {
        state.let_go(whole.source.kind(), whole.size, 1);
    }
    state.reset_slack(|_| true);
    drop(state);
    // This comes last. Until now, other threads have found a dead context, and so have waited for the binding lock.
    pool.progress.set_context(None);
    for (address, details) in &lost {
        observe::emit_under_lock(details.event(Action::Free, *address, None), &details.tag);
    }
}

/// Returns the plain blocks that were live there.
fn forget_heap(pool: &Pool, state: &mut StateGuard<'_>, id: HeapId) -> Vec<(Addr, Details)> {
    let (heap, kind) = (std::mem::take(state.heap_mut(id)), id.source().kind());
    let mut lost = Vec::new();
    for range in heap.ranges.taken() {
        let ours = index::find(range.start).filter(|listing| listing.entry.home() == Home::new(pool.id, id));
        if ours.and_then(|listing| listing.claim(state)).is_some_and(|listing| !listing.entry.is_detailed()) {
            state.counters(kind).freed(range.size);
            let block = Block::whole(pool.id, id.source(), range.start, range.size);
            lost.push((range.start, Details::new(block, range.size, Tag::default())));
        }
    }
    for extent in heap.extents.values() {
        state.let_go(kind, extent.size, 1);
    }
    lost
}
