//! One thread's way into a pool's device memory for one stream, or for calls with none.

use std::sync::Arc;

use super::Pool;
use super::cache::{Cache, Cached};
use super::context::Context;
use super::heap::HeapId;
use super::index::{Entry, Home, Listing};
use super::state::State;
use super::stream::Stream;
use crate::base::solo::Section;
use crate::base::{Address, Bytes, Kind, SpinGuard, SpinLock};
use crate::driver::PAGE_GRAIN;
use crate::observe::Tally;
use crate::ranges::{Class, Effort, LARGEST_SMALL, Lane, NodeId, block_size};
use crate::source::Source;

#[repr(align(128))]
pub struct Slot {
    pub pool: &'static Pool,
    pub context: Arc<Context>,
    pub stream: Option<Arc<Stream>>,
    pub source: Source,
    lane: Lane,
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
        let slot =
            Arc::new(Self { pool, context, stream, source, lane, small, large, tally, cache: SpinLock::default() });
        pool.lock().slots.push(slot.clone());
        slot
    }

    pub fn close(&self) {
        self.drain();
        self.pool.lock().slots.retain(|slot| !std::ptr::eq(&**slot, self));
    }

    /// Whether a block is plain, and belongs to the heap that this slot serves for its size.
    #[inline(always)]
    pub fn serves(&self, listing: Listing, is_small: bool) -> bool {
        listing.entry.is_plain_in(if is_small { self.small } else { self.large })
    }

    /// A live block, if one can be had with no driver call.
    #[inline(always)]
    pub fn allocate(&self, size: Bytes, section: &Section) -> Option<Address> {
        if size <= LARGEST_SMALL {
            let cached = self.lock_cache(section).take(Class::of(size));
            if let Some(Cached { address, listing }) = cached {
                listing.publish();
                self.tally.allocated(listing.entry.class().size());
                return Some(address);
            }
        }
        self.allocate_from_pool(block_size(size), section)
    }

    #[inline(never)]
    fn allocate_from_pool(&self, size: Bytes, section: &Section) -> Option<Address> {
        let home = if size <= LARGEST_SMALL { self.small } else { self.large };
        let mut state = self.lock_pool(section);
        let ranges = &mut state.heap(home.heap()).ranges;
        let node = ranges.take(self.lane, size, Effort::Quick)?;
        let address = ranges[node].start;
        self.tally.allocated(size);
        if self.unlock(state) {
            self.lock_cache(section).note_collision();
        }
        Listing::new(address, size, home, node).publish();
        Some(address)
    }

    /// Takes back a block that it serves, and that the caller has claimed. It says `true` if the pool got memory.
    #[inline(always)]
    pub fn free(&self, address: Address, listing: Listing, is_small: bool, section: &Section) -> bool {
        if !is_small {
            self.free_to_pool(listing.entry.node(), section);
            return true;
        }
        let mut cache = self.lock_cache(section);
        self.tally.freed(listing.entry.class().size());
        let kept = cache.keep(Cached { address, listing });
        if !kept {
            self.overflow(&mut cache, listing.entry, section);
        }
        !kept
    }

    #[inline(never)]
    fn free_to_pool(&self, node: NodeId, section: &Section) {
        let mut state = self.lock_pool(section);
        self.tally.freed(state.heap(self.large.heap()).ranges[node].size);
        let tick = self.pool.tick(&state);
        state.put(self.large.heap(), node, self.stream.as_deref(), tick);
        self.unlock(state);
    }

    #[inline(never)]
    fn overflow(&self, cache: &mut Cache, entry: Entry, section: &Section) {
        let mut state = self.lock_pool(section);
        let small = state.heap(self.small.heap()).extents.len() as Bytes * PAGE_GRAIN;
        cache.note_pool_size(state.ledger(Kind::Device).held, small);
        self.put_small(&mut state, entry);
        let is_wanted = self.stream.as_ref().is_some_and(|stream| stream.is_wanted());
        cache.make_room(entry.class(), is_wanted, |cached| self.put_small(&mut state, cached.listing.entry));
        if self.unlock(state) {
            cache.note_collision();
        }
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
    fn lock_cache<'a>(&'a self, section: &'a Section) -> SpinGuard<'a, Cache> {
        // SAFETY: nothing here takes the lock while it holds it; with other threads about, that would deadlock.
        unsafe { self.cache.lock_in(section) }
    }

    #[inline(always)]
    fn lock_pool<'a>(&'a self, section: &'a Section) -> SpinGuard<'a, State> {
        // SAFETY: as for the cache.
        unsafe { self.pool.state.0.lock_in(section) }
    }

    /// Lets other threads see this one's share of the active bytes. It says `true` if they had collided at the lock.
    #[inline(always)]
    fn unlock(&self, mut state: SpinGuard<'_, State>) -> bool {
        if state.is_shared() {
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

impl Pool {
    pub(super) fn drain_caches(&self) {
        let slots = self.lock().slots.clone();
        slots.iter().for_each(|slot| slot.drain());
    }
}
