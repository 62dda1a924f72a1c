//! The tuned path for plain device memory, pinned memory and arrays. Each function gives `None` for whatever it cannot
//! do at once, and has then changed nothing: the caller goes on to the general path.

use std::num::NonZero;
use std::sync::Arc;

use super::request::Request;
use crate::base::{Addr, Address, Bytes, Kind, Result, Size};
use crate::driver::{OrCount, StreamHandle};
use crate::observe::Tag;
use crate::pool::contexts::resolve::resolve;
use crate::pool::contexts::waits::{Waiter, wait_to_free};
use crate::pool::live::details::{self, Details};
use crate::pool::order::context::Context;
use crate::pool::order::stream::{Coverage, Stream};
use crate::pool::order::ticket::Order;
use crate::pool::policy::release::release_overgrowth;
use crate::pool::policy::shrink::enforce_limits_after_free;
use crate::pool::registry::pool::Pool;
use crate::pool::store::block::Need;
use crate::pool::store::heap::HeapId;
use crate::pool::store::index;
use crate::pool::thread::cache::{Freed, ThreadCache};
use crate::pool::thread::local;
use crate::pool::thread::lookup;
use crate::ranges::{Alignment, Effort, Lane, NodeId};
use crate::source::Source;

#[inline(always)]
pub fn allocate(size: Bytes, stream: Option<StreamHandle>) -> Option<Address> {
    if !Size(size).is_possible() {
        return None;
    }
    // SAFETY: a cache calls neither the driver, nor `local`, nor a user's code.
    allocate_from(unsafe { lookup::verified_cache(stream) }?, Size(size))
}

#[inline(always)]
pub(super) fn allocate_from(cache: &ThreadCache, size: Size) -> Option<Address> {
    if cache.stream.as_ref().is_some_and(|stream| stream.is_event_requested()) {
        return None;
    }
    cache.allocate(size).map(NonZero::get)
}

#[inline(always)]
pub fn free_async(address: Address, handle: StreamHandle) -> Option<()> {
    // SAFETY: as for an allocation. `announce` may close the cache, so it comes last, with a stream of its own.
    let cache = unsafe { lookup::presumed_cache(handle) }?;
    let stream = cache.stream.as_ref().filter(|stream| !stream.is_eager())?;
    let freed = cache.free(Addr(address))?;
    if freed != Freed::Quietly {
        announce(cache.pool, stream.clone(), handle, cache.large_heap(), freed);
    }
    Some(())
}

/// For generic code. Were the path inlined into other crates, it would reach all its statics through a table.
#[inline(never)]
pub fn allocate_outlined(size: Bytes, handle: StreamHandle) -> Option<Address> {
    allocate(size, Some(handle))
}

/// For a request for stream-ordered device memory with no feature that a hit has to heed.
pub fn allocate_if_plain(request: &Request) -> Option<Address> {
    let Request {
        kind: Kind::Device,
        alignment: 0,
        name: "",
        device: None,
        zero: false,
        exclusive: false,
        driver_flags: 0,
        size,
        stream,
        no_spill: _,
        spill_later: _,
    } = *request
    else {
        return None;
    };
    allocate_outlined(size, stream?)
}

/// Like `allocate_outlined`.
#[inline(never)]
pub fn free_async_outlined(address: Address, handle: StreamHandle) -> Option<()> {
    free_async(address, handle)
}

/// What a free has left undone.
pub enum FollowUp {
    Nothing,
    /// Until then, no other stream can have the block.
    RecordEvent,
}

/// `free_async` that asks the driver only for the stream's state. An event that is due is left to the stream's next call.
pub fn free_without_event(address: Address, handle: StreamHandle) -> Option<FollowUp> {
    // SAFETY: as for an allocation.
    let cache = unsafe { lookup::verified_cache(Some(handle)) }?;
    let stream = cache.stream.as_ref().filter(|stream| !stream.is_eager())?;
    let freed = cache.free(Addr(address))?;
    if let Freed::Withheld(node) = freed {
        let mut state = cache.pool.lock();
        let tick = state.tick();
        state.heap_mut(cache.large_heap()).put(node, Some(stream), tick);
    }
    if freed == Freed::Quietly {
        return Some(FollowUp::Nothing);
    }
    stream.request_event();
    Some(FollowUp::RecordEvent)
}

#[cold]
#[inline(never)]
fn announce(pool: &Pool, stream: Arc<Stream>, handle: StreamHandle, large_heap: HeapId, freed: Freed) {
    if let Freed::Withheld(node) = freed {
        cache_and_announce(pool, stream, handle, large_heap, node);
    } else if pool.announce(&stream, handle) == Coverage::Uncovered {
        local::forget(&stream);
    }
}

/// The stream was only presumed. A dead one can record nothing, so the block goes to the one that has its handle now.
fn cache_and_announce(pool: &Pool, presumed: Arc<Stream>, handle: StreamHandle, heap: HeapId, node: NodeId) {
    let heir = || {
        local::forget(&presumed);
        let Some(((own, _), Order::Running(stream))) = resolve(handle).or_count() else { return None };
        (own == pool && stream.answers_to(handle)).then_some(stream)
    };
    let verified = if presumed.answers_to(handle) { Some(presumed.clone()) } else { heir() };
    let mut state = pool.lock();
    let tick = state.tick();
    let Some(stream) = verified else { return state.heap_mut(heap).ranges.put_unrecorded(node, presumed.lane, tick) };
    state.heap_mut(heap).put(node, Some(&stream), tick);
    pool.announce_in(state, &stream, handle);
}

/// Looks at this thread's cache in the current context. That it has one proves that the context is alive.
fn of_current_cache<T>(look: impl FnOnce(&ThreadCache) -> Option<T>) -> Option<T> {
    // SAFETY: as for an allocation; the callers below only use the cache.
    look(unsafe { lookup::verified_cache(None) }?)
}

/// The pool's context, if the tuned path knows it to be current.
pub(super) fn current_context(pool: &Pool) -> Option<Arc<Context>> {
    of_current_cache(|cache| (cache.pool == pool).then(|| cache.context.clone()))
}

/// Pinned memory has no thread cache, since each free of it waits for the device anyway.
pub(super) fn allocate_pinned(requested: Size, source: Source) -> Option<Addr> {
    let alignment = Alignment::as_the_driver(requested);
    let size = requested.is_possible().then(|| alignment.block_size(requested))?;
    let pool = of_current_cache(|cache| Some(cache.pool))?;
    let heap = HeapId::of(source, size);
    let mut state = pool.lock();
    let node = state.heap_mut(heap).ranges.take(Lane::CLEAN, size, alignment, Effort::Quick)?;
    state.counters(source.kind()).allocated(size);
    state.counters(source.kind()).large_allocations += u64::from(alignment == Alignment::Page);
    let block = state.block(heap, node);
    drop(state);
    block.listing()?.publish(requested);
    Some(block.address)
}

/// An array with no name, in no stream's order.
pub(super) fn allocate_array(source: Source, size: Size) -> Option<Addr> {
    let pool = of_current_cache(|cache| Some(cache.pool))?;
    let need =
        Need { source, size, alignment: Alignment::Any, whole: true, stream: None, capturing: false, watched: false };
    let mut state = pool.lock();
    let whole = state.whole_blocks_mut().take(&need, Effort::Quick)?;
    state.counters(source.kind()).allocated(size);
    drop(state);
    details::insert(whole.address, Details::new(whole.block(pool.id), size, Tag::default()));
    Some(whole.address)
}

/// `pool_free` of device or pinned memory of the current context.
pub fn free(address: Address) -> Option<Result<()>> {
    let address = Addr(address);
    let listing = index::find(address)?;
    let home = listing.entry.home();
    let (heap, source) = (home.heap(), home.heap().source());
    let is_pinned = matches!(source, Source::Pinned(_)) && !listing.entry.is_detailed();
    let (pool, context) = of_current_cache(|cache| {
        let is_ours = if is_pinned { home.pool() == cache.pool.id } else { cache.serves(address) };
        is_ours.then(|| (cache.pool, cache.context.clone()))
    })?;
    let has_waited = match wait_to_free(pool, &context, source, address) {
        Ok(waiter) => waiter == Waiter::Host,
        Err(error) => return Some(Err(error)),
    };
    if is_pinned {
        let mut state = pool.lock();
        let node = listing.claim(&state)?.entry.node();
        let (size, tick) = (state.heaps()[heap].ranges[node].size, state.tick());
        state.counters(source.kind()).freed(size);
        state.heap_mut(heap).put(node, None, tick);
    } else {
        of_current_cache(|cache| cache.free(address))?;
    }
    if has_waited {
        release_overgrowth(pool);
    }
    if is_pinned {
        enforce_limits_after_free(pool.budget(source.kind()), has_waited, None);
    }
    Some(Ok(()))
}
