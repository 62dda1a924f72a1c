//! The tuned path for plain device and pinned memory. Whatever it cannot do at once, it leaves untouched for the
//! general path.

use std::sync::Arc;

use super::heap::HeapId;
use super::index::{self, Home};
use super::local::{self, Local, Route};
use super::slot::Slot;
use super::stream::{Stream, StreamKey};
use crate::base::solo::Section;
use crate::base::{Address, Bytes, MAX_SIZE, Result};
use crate::driver::StreamHandle;
use crate::ranges::{Effort, Lane, block_size};
use crate::source::Source;

impl Local {
    #[inline(always)]
    fn route_of(&self, handle: StreamHandle) -> Option<&Route> {
        self.routes.iter().find(|route| route.handle == handle)
    }

    /// The slot of the stream that `handle` is now. That is nearly always the stream that it was last time.
    #[inline(always)]
    fn verified_slot<'a>(&'a self, likely: &'a Route, handle: StreamHandle) -> Option<&'a Slot> {
        let key = StreamKey::of(likely.driver, handle).ok()??;
        if likely.key == key { Some(&likely.slot) } else { self.slot_of(key) }
    }

    #[inline(never)]
    fn slot_of(&self, key: StreamKey) -> Option<&Slot> {
        self.routes.iter().find(|route| route.key == key).map(|route| &*route.slot)
    }

    fn unordered_slot(&self) -> Option<&Slot> {
        self.slot_of(StreamKey::unordered(self.routes.first()?.driver.current_id().ok()?))
    }

    /// The slot for a free, if it can be, without asking the driver for the stream's id.
    ///
    /// The handle may have been recycled since its id was last seen, and the block then lands in a dead stream's lane.
    /// That is safe. Memory leaves a lane only in a later call that finds the same id again, which proves that the
    /// stream lived all along, or after a wait for the whole context. Such a wait misses other contexts' streams, so
    /// this is only for pages, which no unknown device can reach, while there is one context.
    #[inline(always)]
    fn presumed_slot(&self, handle: StreamHandle) -> Option<&Slot> {
        let route = self.route_of(handle)?;
        if route.may_presume {
            (!route.driver.is_capturing(handle).ok()?).then_some(&route.slot)
        } else {
            self.verified_slot(route, handle)
        }
    }
}

#[inline(always)]
pub fn allocate(size: Bytes, stream: Option<StreamHandle>) -> Option<Address> {
    if !(1..=MAX_SIZE).contains(&size) {
        return None;
    }
    let local = local::plain()?;
    let slot = match stream {
        Some(handle) => local.verified_slot(local.route_of(handle)?, handle)?,
        None => local.unordered_slot()?,
    };
    if slot.stream.as_ref().is_some_and(|stream| stream.is_requested()) {
        return None;
    }
    slot.allocate(size, &Section::begin(local.thread))
}

/// Says whether it freed the block.
#[inline(always)]
pub fn free_async(address: Address, handle: StreamHandle) -> bool {
    let Some(local) = local::plain() else { return false };
    let Some(slot) = local.presumed_slot(handle) else { return false };
    let Some(stream) = slot.stream.as_ref().filter(|stream| !stream.is_eager()) else { return false };
    let Some((listing, is_small)) = index::find(address) else { return false };
    let section = Section::begin(local.thread);
    if !(slot.serves(listing, is_small) && listing.claim_in(&section)) {
        return false;
    }
    let has_reached_pool = slot.free(address, listing, is_small, &section);
    drop(section);
    if has_reached_pool && stream.is_wanted() {
        let stream = stream.clone();
        drop(local);
        announce(stream, handle);
    }
    true
}

/// Lets the streams that want this one's memory see when it is finished.
#[cold]
fn announce(stream: Arc<Stream>, handle: StreamHandle) {
    stream.count_free();
    if !stream.record(handle) {
        local::forget(&stream);
    }
}

/// Pinned memory has no thread cache, since each free of it waits for the device anyway.
pub(super) fn allocate_pinned(size: Bytes, source: Source) -> Option<Address> {
    let size = block_size(Some(size).filter(|size| (1..=MAX_SIZE).contains(size))?);
    let pool = local::plain()?.unordered_slot()?.pool;
    let heap = HeapId::of(source, size);
    let mut state = pool.lock();
    let node = state.heap(heap).ranges.take(Lane::CLEAN, size, Effort::Quick)?;
    state.ledger(source.kind()).allocated(size);
    let block = state.block(pool, heap, node);
    drop(state);
    block.listing()?.publish();
    Some(block.address)
}

/// `pool_free` of device or pinned memory of the current context. `None` if the general path must do it.
pub fn free(address: Address) -> Option<Result<()>> {
    let local = local::plain()?;
    let (listing, is_small) = index::find(address)?;
    let slot = local.unordered_slot()?;
    let (pool, heap) = (slot.pool, listing.entry.home().heap());
    let source = heap.source();
    let is_pinned = matches!(source, Source::Pinned(_)) && listing.entry.is_plain_in(Home::new(pool.id, heap));
    if !is_pinned && !slot.serves(listing, is_small) {
        return None;
    }
    let has_waited = match pool.wait_to_free(&slot.context, source, address) {
        Ok(has_waited) => has_waited,
        Err(error) => return Some(Err(error)),
    };
    if !listing.claim() {
        return None;
    }
    if is_pinned {
        let (mut state, node) = (pool.lock(), listing.entry.node());
        let (size, tick) = (state.heap(heap).ranges[node].size, pool.tick(&state));
        state.ledger(source.kind()).freed(size);
        state.put(heap, node, None, tick);
    } else {
        slot.free(address, listing, is_small, &Section::begin(local.thread));
    }
    drop(local);
    pool.shed_if_overgrown(has_waited);
    if is_pinned {
        pool.budget(source.kind()).enforce_after_free(has_waited, None);
    }
    Some(Ok(()))
}
