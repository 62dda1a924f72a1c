//! One thread's way into a pool's device memory for one stream, or for calls with none.

use std::num::NonZero;
use std::sync::Arc;

use super::Pool;
use super::cache::{Cache, Cached};
use super::context::Context;
use super::heap::HeapId;
use super::index::{self, Entry, Home, Listing};
use super::state::State;
use super::stream::Stream;
use crate::base::solo::{Section, ThreadId};
use crate::base::{Address, Bytes, Kind, SpinGuard, SpinLock};
use crate::driver::PAGE_GRAIN;
use crate::observe::Tally;
use crate::ranges::{Class, Effort, LARGEST_SMALL, Lane, NodeId, Ranges, large_block_size};
use crate::source::Source;

#[derive(Clone, Copy, PartialEq)]
pub enum Freed {
    ToCache,
    ToPool,
}

#[repr(align(128))]
pub struct Slot {
    pub pool: &'static Pool,
    pub context: Arc<Context>,
    pub stream: Option<Arc<Stream>>,
    pub source: Source,
    lane: Lane,
    /// The one that opened it, which alone allocates and frees through it.
    thread: ThreadId,
    small: Home,
    large: Home,
    tally: Arc<Tally>,
    /// Only its thread takes this lock, unless another is draining the cache.
    cache: SpinLock<Cache>,
}

impl Slot {
    pub fn open(
        pool: &'static Pool,
        context: Arc<Context>,
        stream: Option<Arc<Stream>>,
        tally: Arc<Tally>,
    ) -> Arc<Self> {
        let source = context.device_source(stream.is_some());
        let lane = stream.as_ref().map_or(Lane::CLEAN, |stream| stream.lane);
        let heap = HeapId::of(source, 1);
        let (small, large) = (Home::new(pool.id, heap), Home::new(pool.id, heap.large()));
        let slot = Arc::new(Self {
            pool,
            context,
            stream,
            source,
            lane,
            thread: ThreadId::current(),
            small,
            large,
            tally,
            cache: SpinLock::new(Cache::new(source)),
        });
        pool.lock().slots.push(slot.clone());
        slot
    }

    pub fn close(&self) {
        self.drain();
        self.pool.lock().slots.retain(|slot| !std::ptr::eq(&**slot, self));
    }

    /// Whether a plain block starts at `address`, in the heap that this slot has for its size.
    pub fn serves(&self, address: Address) -> bool {
        index::window_of_block(address).is_some_and(|window| match window.small(address) {
            Some(listing) => listing.entry.is_plain_in(self.small),
            None => window.large(address).is_some_and(|listing| listing.entry.is_plain_in(self.large)),
        })
    }

    /// A live block, if one can be had with no driver call.
    #[inline(always)]
    pub fn allocate(&self, size: Bytes) -> Option<NonZero<Address>> {
        match Section::solo(self.thread) {
            Some(section) => self.allocate_in(size, section),
            None => self.allocate_shared(size),
        }
    }

    #[inline(never)]
    fn allocate_shared(&self, size: Bytes) -> Option<NonZero<Address>> {
        self.allocate_in(size, Section::SHARED)
    }

    #[inline(always)]
    fn allocate_in<const SOLO: bool>(&self, size: Bytes, section: Section<SOLO>) -> Option<NonZero<Address>> {
        if size > LARGEST_SMALL {
            return self.allocate_large(size, section);
        }
        let class = Class::of(size);
        let mut cache = self.lock_cache(&section);
        if let Some(cached) = cache.pop(class) {
            return self.revive(cached, class);
        }
        drop(cache);
        self.allocate_uncached(class, section)
    }

    #[inline(always)]
    fn revive(&self, Cached { address, listing }: Cached, class: Class) -> Option<NonZero<Address>> {
        self.tally.allocated(class.size());
        listing.publish();
        NonZero::new(address)
    }

    #[cold]
    #[inline(never)]
    fn allocate_uncached<const SOLO: bool>(&self, class: Class, section: Section<SOLO>) -> Option<NonZero<Address>> {
        let larger = self.lock_cache(&section).pop_next_best(class);
        match larger {
            Some(cached) => self.revive(cached, cached.listing.entry.class()),
            None => self.allocate_from_pool(self.small, class.size(), section),
        }
    }

    #[inline(never)]
    fn allocate_large<const SOLO: bool>(&self, size: Bytes, section: Section<SOLO>) -> Option<NonZero<Address>> {
        self.allocate_from_pool(self.large, large_block_size(size), section)
    }

    #[inline(always)]
    fn allocate_from_pool<const SOLO: bool>(
        &self,
        home: Home,
        size: Bytes,
        section: Section<SOLO>,
    ) -> Option<NonZero<Address>> {
        let mut state = self.lock_pool(&section);
        let ranges = &mut state.heap(home.heap()).ranges;
        let (node, address) = ranges.take_from(self.lane, size, Effort::Quick).or_else(|| take_clean(ranges, size))?;
        self.tally.allocated(size);
        if self.unlock(state, &section) {
            self.lock_cache(&section).note_collision();
        }
        Listing::new(address, size, home, node).publish();
        NonZero::new(address)
    }

    /// Ends a block's life and takes it back, unless the slot does not serve it or another thread has just freed it.
    #[inline(always)]
    pub fn free(&self, address: Address) -> Option<Freed> {
        match Section::solo(self.thread) {
            Some(section) => self.free_in(address, section),
            None => self.free_shared(address),
        }
    }

    #[inline(never)]
    fn free_shared(&self, address: Address) -> Option<Freed> {
        self.free_in(address, Section::SHARED)
    }

    #[inline(always)]
    fn free_in<const SOLO: bool>(&self, address: Address, section: Section<SOLO>) -> Option<Freed> {
        let window = index::window_of_block(address)?;
        let Some(listing) = window.small(address) else {
            let listing = window.large(address)?.claim_in(self.large, &section)?;
            self.free_large(listing.entry.node(), section);
            return Some(Freed::ToPool);
        };
        listing.claim_in(self.small, &section)?;
        self.tally.freed(listing.entry.class().size());
        let mut cache = self.lock_cache(&section);
        if cache.keep(Cached { address, listing }) {
            return Some(Freed::ToCache);
        }
        drop(cache);
        Some(self.overflow(address, listing, section))
    }

    #[inline(never)]
    fn free_large<const SOLO: bool>(&self, node: NodeId, section: Section<SOLO>) {
        let mut state = self.lock_pool(&section);
        let (heap, tick) = (self.large.heap(), self.pool.tick(&state));
        self.tally.freed(state.heap(heap).ranges[node].size);
        state.put(heap, node, self.stream.as_deref(), tick);
        self.unlock(state, &section);
    }

    /// For a block that the cache had no room for.
    #[cold]
    #[inline(never)]
    fn overflow<const SOLO: bool>(&self, address: Address, listing: Listing, section: Section<SOLO>) -> Freed {
        let (entry, mut cache) = (listing.entry, self.lock_cache(&section));
        cache.deepen(entry.class());
        if cache.keep(Cached { address, listing }) {
            return Freed::ToCache;
        }
        let mut state = self.lock_pool(&section);
        let small = state.heap(self.small.heap()).extents.len() as Bytes * PAGE_GRAIN;
        cache.note_pool_size(state.ledger(Kind::Device).held, small);
        self.put_small(&mut state, entry);
        let is_wanted = self.stream.as_ref().is_some_and(|stream| stream.is_wanted());
        cache.make_room(entry.class(), is_wanted, |cached| self.put_small(&mut state, cached.listing.entry));
        if self.unlock(state, &section) {
            cache.note_collision();
        }
        Freed::ToPool
    }

    /// Any thread may call it.
    pub fn drain(&self) {
        let mut cache = self.cache.lock();
        let mut state = self.pool.lock();
        while let Some(cached) = cache.evict() {
            self.put_small(&mut state, cached.listing.entry);
        }
    }

    #[inline(always)]
    fn lock_cache<'a, const SOLO: bool>(&'a self, section: &'a Section<SOLO>) -> SpinGuard<'a, Cache> {
        // SAFETY: nothing here takes the lock while it holds it; with other threads about, that would deadlock.
        unsafe { self.cache.lock_in(section) }
    }

    #[inline(always)]
    fn lock_pool<'a, const SOLO: bool>(&'a self, section: &'a Section<SOLO>) -> SpinGuard<'a, State> {
        // SAFETY: as for the cache.
        unsafe { self.pool.state.0.lock_in(section) }
    }

    /// Lets other threads see this one's share of the active bytes. It says `true` if they had collided at the lock.
    #[inline(always)]
    fn unlock<const SOLO: bool>(&self, mut state: SpinGuard<'_, State>, _: &Section<SOLO>) -> bool {
        if !SOLO && state.is_shared() {
            state.ledger(Kind::Device).fold(&self.tally);
        }
        state.waited
    }

    #[inline(always)]
    fn put_small(&self, state: &mut State, entry: Entry) {
        let tick = self.pool.tick(state);
        state.put(self.small.heap(), entry.node(), self.stream.as_deref(), tick);
    }
}

#[cold]
#[inline(never)]
fn take_clean(ranges: &mut Ranges, size: Bytes) -> Option<(NodeId, Address)> {
    ranges.take_from(Lane::CLEAN, size, Effort::Quick)
}

impl Pool {
    pub(super) fn drain_caches(&self) {
        let slots = self.lock().slots.clone();
        slots.iter().for_each(|slot| slot.drain());
    }
}
