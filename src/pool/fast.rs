//! The tuned path for plain device memory, pinned memory and arrays. Whatever it cannot do at once, it leaves
//! untouched for the general path.

use std::num::NonZero;
use std::sync::Arc;

use super::block::Need;
use super::context::Context;
use super::heap::HeapId;
use super::records::{self, Record};
use super::slot::{Freed, Slot};
use super::stream::Stream;
use super::{Pool, front, index, local};
use crate::base::{Address, Bytes, MAX_SIZE, Result};
use crate::driver::StreamHandle;
use crate::observe::Tag;
use crate::ranges::{Effort, Lane, block_size};
use crate::source::Source;

#[inline(always)]
pub fn allocate(size: Bytes, stream: Option<StreamHandle>) -> Option<Address> {
    if !(1..=MAX_SIZE).contains(&size) {
        return None;
    }
    // SAFETY: a slot calls neither the driver, nor `local`, nor a user's code.
    let slot = unsafe { front::verified_slot(stream) }?;
    if slot.stream.as_ref().is_some_and(|stream| stream.is_requested()) {
        return None;
    }
    slot.allocate(size).map(NonZero::get)
}

/// Says whether it freed the block.
#[inline(always)]
pub fn free_async(address: Address, handle: StreamHandle) -> bool {
    // SAFETY: as for an allocation. `announce` may close the slot, so it comes last, with a stream of its own.
    let Some(slot) = (unsafe { front::presumed_slot(handle) }) else { return false };
    let Some(stream) = slot.stream.as_ref().filter(|stream| !stream.is_eager()) else { return false };
    let Some(freed) = slot.free(address) else { return false };
    if freed == Freed::ToPool && stream.is_wanted() {
        announce(stream.clone(), handle);
    }
    true
}

/// For generic code. Were the path inlined into other crates, it would reach all its statics through a table.
#[inline(never)]
pub fn allocate_outlined(size: Bytes, handle: StreamHandle) -> Option<Address> {
    allocate(size, Some(handle))
}

/// Likewise.
#[inline(never)]
pub fn free_async_outlined(address: Address, handle: StreamHandle) -> bool {
    free_async(address, handle)
}

/// Lets the streams that want this one's memory see when it is finished.
#[cold]
fn announce(stream: Arc<Stream>, handle: StreamHandle) {
    stream.count_free();
    if !stream.record(handle) {
        local::forget(&stream);
    }
}

/// Looks at this thread's slot in the current context. That it has one proves that the context is alive.
fn of_current_slot<T>(look: impl FnOnce(&Slot) -> Option<T>) -> Option<T> {
    // SAFETY: as for an allocation; the callers below only use the slot.
    look(unsafe { front::verified_slot(None) }?)
}

/// The pool's context, if the tuned path knows it to be current.
pub(super) fn current_context(pool: &Pool) -> Option<Arc<Context>> {
    of_current_slot(|slot| (slot.pool == pool).then(|| slot.context.clone()))
}

/// Pinned memory has no thread cache, since each free of it waits for the device anyway.
pub(super) fn allocate_pinned(size: Bytes, source: Source) -> Option<Address> {
    let size = block_size(Some(size).filter(|size| (1..=MAX_SIZE).contains(size))?);
    let pool = of_current_slot(|slot| Some(slot.pool))?;
    let heap = HeapId::of(source, size);
    let mut state = pool.lock();
    let node = state.heap(heap).ranges.take(Lane::CLEAN, size, Effort::Quick)?;
    state.ledger(source.kind()).allocated(size);
    let block = state.block(pool, heap, node);
    drop(state);
    block.listing()?.publish();
    Some(block.address)
}

/// An array with no name, in no stream's order.
pub(super) fn allocate_array(source: Source, size: Bytes) -> Option<Address> {
    let pool = of_current_slot(|slot| Some(slot.pool))?;
    let need = Need { source, size, whole: true, stream: None, capturing: false, watched: false };
    let mut state = pool.lock();
    let block = state.shelf.take(pool, &need, Effort::Quick)?;
    state.ledger(source.kind()).allocated(size);
    drop(state);
    let address = block.address;
    records::insert(address, Record::new(block, size, Tag::default()));
    Some(address)
}

/// `pool_free` of device or pinned memory of the current context. `None` if the general path must do it.
pub fn free(address: Address) -> Option<Result<()>> {
    let listing = index::find(address)?;
    let home = listing.entry.home();
    let (heap, source) = (home.heap(), home.heap().source());
    let is_pinned = matches!(source, Source::Pinned(_)) && !listing.entry.is_recorded();
    let (pool, context) = of_current_slot(|slot| {
        let is_ours = if is_pinned { home.pool() == slot.pool.id } else { slot.serves(address) };
        is_ours.then(|| (slot.pool, slot.context.clone()))
    })?;
    let has_waited = match pool.wait_to_free(&context, source, address) {
        Ok(has_waited) => has_waited,
        Err(error) => return Some(Err(error)),
    };
    if is_pinned {
        listing.claim().then_some(())?;
        let (mut state, node) = (pool.lock(), listing.entry.node());
        let (size, tick) = (state.heap(heap).ranges[node].size, pool.tick(&state));
        state.ledger(source.kind()).freed(size);
        state.put(heap, node, None, tick);
    } else {
        of_current_slot(|slot| slot.free(address))?;
    }
    pool.shed_if_overgrown(has_waited);
    if is_pinned {
        pool.budget(source.kind()).enforce_after_free(has_waited, None);
    }
    Some(Ok(()))
}
