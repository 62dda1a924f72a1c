//! The general free: any block, in any order.

use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;

use super::block::{Block, Origin};
use super::context::Context;
use super::group::Sweep;
use super::heap::HeapId;
use super::order::{self, Order};
use super::park::{Parked, Ticket};
use super::records::{self, Record};
use super::scratch::Scratch;
use super::stream::Stream;
use super::{Pool, debug, fast, index, local, registry};
use crate::base::{Address, Code, Kind, Result};
use crate::driver::{StreamHandle, driver};
use crate::observe::{self, Action, Event, callbacks};
use crate::options;
use crate::source::Source;

/// What orders a block's next owner behind the one that frees it.
pub(super) enum Release {
    /// The host has waited, or there was nothing to wait for.
    Waited,
    Fenced,
    Stream(&'static Pool, Order),
    /// The driver's own free will do it.
    Driver,
    /// CUDA may be gone, so the block is never reused.
    Leaked,
}

/// Drops one reference to a block of any kind; the last one frees it. With no stream it is `cudaFree`.
///
/// If the block cannot be ordered, the call fails and the block stays live.
pub fn free(address: Address, stream: Option<StreamHandle>) -> Result<()> {
    free_for(address, stream, None)
}

/// With a sweep, the reference is its group's, and a block that is not a member is left alone.
pub(super) fn free_for(address: Address, stream: Option<StreamHandle>, mut sweep: Option<&mut Sweep>) -> Result<()> {
    if address == 0 {
        return Ok(());
    }
    registry::start();
    let (pool, source) = records::owner(address).ok_or_else(|| records::not_a_block(address))?;
    if pool.is_inherited() {
        return Ok(());
    }
    let _entered = match stream {
        Some(handle) if !registry::is_exiting() && driver().is_ok() => {
            records::enter_owner_if_contextless(address, handle)?
        }
        _ => None,
    };
    let order = || order_release(pool, source, address, stream);
    let release = match sweep.as_mut().map_or_else(order, |sweep| sweep.order(pool, source, order)) {
        Err(error) if error.code() == Code::SHUT_DOWN => Release::Leaked,
        release => release?,
    };
    let Some(record) = claim(address, &release, sweep.as_deref())? else { return Ok(()) };
    let kind = record.block.kind();
    let has_waited = matches!(release, Release::Waited);
    record.end(address, stream);
    retire(record, address, release, stream)?;
    if !registry::is_exiting() {
        pool.shed_if_overgrown(has_waited);
        pool.budget(kind).enforce_after_free(has_waited, stream);
    }
    Ok(())
}

fn order_release(
    pool: &'static Pool,
    source: Source,
    address: Address,
    stream: Option<StreamHandle>,
) -> Result<Release> {
    if registry::is_exiting() {
        return Ok(if source == Source::System && stream.is_none() { Release::Waited } else { Release::Leaked });
    }
    let wait = |context: &Context| {
        Ok(if pool.wait_to_free(context, source, address)? { Release::Waited } else { Release::Fenced })
    };
    if let Some(context) = stream.is_none().then(|| fast::current_context(pool)).flatten() {
        return wait(&context);
    }
    pool.catch_up()?;
    let is_sole_direct = |record: &Record| {
        matches!(record.block.origin, Origin::Direct) && record.references == 1 && record.users.is_empty()
    };
    if options::DISABLE.is_on() && driver().is_ok() && records::lock().get(&address).is_some_and(is_sole_direct) {
        return Ok(Release::Driver);
    }
    match stream {
        // With no driver there are no streams, so code written for a GPU also runs on a machine without one.
        Some(handle) if source != Source::System || driver().is_ok() => {
            order::resolve(handle).map(|((pool, _), order)| Release::Stream(pool, order))
        }
        _ if source == Source::System => Ok(Release::Waited),
        _ => {
            let context = pool.context();
            let entered = context.as_ref().map(|context| context.enter()).transpose()?.flatten();
            let Some((context, _entered)) = context.zip(entered) else {
                return pool.wait_for_others(source, address).map(|_| Release::Waited);
            };
            if source.kind() == Kind::Device {
                local::slot((pool, context.clone()), None);
            }
            wait(&context)
        }
    }
}

/// Ends the block's life, or only drops a reference to it (`None`).
fn claim(address: Address, release: &Release, sweep: Option<&Sweep>) -> Result<Option<Record>> {
    let plain = || index::find(address).filter(|listing| !listing.entry.is_recorded());
    if let Some(listing) = plain().filter(|listing| sweep.is_none() && listing.claim()) {
        return Ok(Some(records::describe(listing)));
    }
    let mut all = records::lock();
    let Some(record) = all.get_mut(&address) else {
        drop(all);
        return Err(records::not_a_block(address));
    };
    if sweep.is_some_and(|sweep| !sweep.expel(record)) {
        return Ok(None);
    }
    if record.references > 1 {
        record.references -= 1;
        if let Release::Stream(_, order) = release {
            record.users.add_dropped(order.clone(), record.block.pool);
        }
        return Ok(None);
    }
    if matches!(record.block.origin, Origin::Heap(..)) {
        index::find(record.block.address).map(|listing| listing.claim());
    }
    Ok(all.remove(&address))
}

impl Record {
    /// Counts the block out, and tells observers.
    pub(super) fn end(&self, address: Address, stream: Option<StreamHandle>) {
        let (block, kind) = (&self.block, self.block.kind());
        debug::freed(block);
        self.count(-1);
        block.pool.lock_to_count().ledger(kind).freed(block.size);
        if observe::is_watched() {
            observe::emit(&self.free_event(address, stream));
        }
    }

    /// Undoes `end`, for a block that the driver would not free.
    fn revive(self, address: Address, stream: Option<StreamHandle>) {
        let event = Event { action: Action::Allocate, ..self.free_event(address, stream) };
        self.block.pool.lock_to_count().ledger(self.block.kind()).allocated(self.block.size);
        records::insert(address, self);
        observe::emit(&event);
    }

    pub(super) fn free_event(&self, address: Address, stream: Option<StreamHandle>) -> Event {
        let (block, kind) = (&self.block, self.block.kind());
        let (size, tag, device, held_bytes) = (self.size, self.tag, block.device(), block.pool.budget(kind).held());
        Event { action: Action::Free, address, size, stream, kind, device, tag, held_bytes }
    }
}

/// Caches a freed block, or parks it if its stream's order is not enough.
fn retire(record: Record, address: Address, release: Release, handle: Option<StreamHandle>) -> Result<()> {
    if matches!(release, Release::Driver) {
        return record.block.free_direct(handle).inspect_err(|_| record.revive(address, handle));
    }
    let Record { block, users, born_in, .. } = record;
    let pool = block.pool;
    let is_cached = block.is_cached();
    let is_watched = debug::is_watched(&block);
    let order_suffices = is_cached && !is_watched && !block.kind().host_can_touch();
    let order = match &release {
        Release::Leaked => {
            std::mem::forget(block);
            return Ok(());
        }
        Release::Stream(_, order) => Some(order),
        Release::Waited | Release::Fenced | Release::Driver => None,
    };
    let mut tickets = users.tickets(pool, order);
    let mut scratch = None;
    let mut own_stream = None;
    match &release {
        Release::Stream(_, Order::Running(stream)) => {
            if let Some(handle) = handle.filter(|_| is_watched && tickets.is_empty() && stream.pool == pool) {
                debug::freed_on(&block, handle);
            }
            if tickets.is_empty() && stream.pool == pool && order_suffices {
                own_stream = Some(stream);
            } else {
                tickets.push(Ticket::behind(stream));
            }
        }
        Release::Stream(stream_pool, order @ Order::Capturing(graph)) => {
            if born_in != Some(graph.capture) {
                // The stream may still be running what it was given before the capture began.
                tickets.push(Ticket::behind_all(stream_pool));
            } else if !users.is_shared() && *stream_pool == pool && order_suffices {
                scratch = handle.and_then(|handle| Scratch::freed_on(pool, handle));
            }
            tickets.insert(0, order.ticket());
        }
        Release::Fenced if !is_cached => tickets.push(Ticket::Fences(pool, pool.fences.load(Acquire))),
        _ => {}
    }
    if tickets.is_empty() {
        block.dispose(own_stream);
    } else {
        pool.lock().parking.add(Parked { block, tickets, scratch });
    }
    if let (Some(Order::Running(stream)), Some(handle)) = (order, handle)
        && stream.count_free()
    {
        stream.record(handle);
    }
    // Nothing else would run an adopted block's deleter until the next miss, or check a watched one.
    if !is_cached || is_watched {
        pool.unpark();
    }
    Ok(())
}

impl Order {
    pub(super) fn ticket(&self) -> Ticket {
        match self {
            Order::Running(stream) => Ticket::behind(stream),
            Order::Capturing(graph) => Ticket::Graph(graph.clone()),
        }
    }
}

impl Block {
    /// Caches a block that is not live, behind what `stream` has queued. A block that is never cached must be finished.
    pub(super) fn dispose(self, stream: Option<&Arc<Stream>>) {
        let pool = self.pool;
        match self.origin {
            Origin::Heap(heap, node) => {
                let mut state = pool.lock();
                let tick = pool.tick(&state);
                state.put(heap, node, stream.map(|stream| &**stream), tick);
            }
            Origin::Stitched => {
                let mut state = pool.lock();
                let tick = pool.tick(&state);
                for node in state.stitches.dissolve(self.address, stream, tick) {
                    state.put(HeapId::LARGE_PAGES, node, stream.map(|stream| &**stream), tick);
                }
            }
            Origin::Whole if !debug::finished(&self) => {}
            Origin::Whole => {
                let mut state = pool.lock();
                let tick = pool.tick(&state);
                state.shelf.put(&self, stream, tick);
            }
            Origin::Direct => self.free_direct(None).unwrap_or_else(crate::base::warn),
            Origin::Adopted(_) => {
                self.leave(0);
                if let Origin::Adopted(deleter) = self.origin {
                    deleter(self.address);
                }
            }
        }
    }

    /// Takes back a block that could not be made ready. Work of unknown extent may have been queued on it.
    pub(super) fn abandon(self, order: Option<&Order>) {
        let pool = self.pool;
        let tickets = order.map(Order::ticket).into_iter().chain([Ticket::behind_all(pool)]).collect();
        pool.lock().parking.add(Parked { block: self, tickets, scratch: None });
    }

    /// Gives a whole allocation to the driver. The pool's context must be current.
    pub(super) fn destroy(&self) -> Result<()> {
        if !debug::releasing(self) {
            return Ok(());
        }
        if let Some(callback) = callbacks::ARRAY.get().filter(|_| self.kind() == Kind::Array) {
            callback(self.address);
        }
        let _returning = self.pool.budget(self.kind()).returning();
        // SAFETY: the pool owns this allocation, and no caller holds any of it.
        unsafe { self.source.free(self.address, self.size) }
    }

    /// Stops counting a whole allocation as held.
    pub(super) fn leave(&self, driver_frees: u64) {
        self.pool.lock_to_count().ledger(self.kind()).shrank(self.size, driver_frees);
        self.pool.budget(self.kind()).give_back(self.size);
    }
}
