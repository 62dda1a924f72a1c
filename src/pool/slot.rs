//! One thread's way into a pool's device memory for one stream, or for calls with none.

use std::sync::Arc;

use super::Pool;
use super::cache::{Cache, Cached};
use super::context::Context;
use super::heap::HeapId;
use super::index::{Home, Listing};
use super::state::State;
use super::stream::Stream;
use crate::base::{Address, Bytes, Kind, SpinGuard, SpinLock};
use crate::observe::Tally;
use crate::ranges::{Class, Effort, LARGEST_SMALL, Lane, block_size};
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

    /// Whether a block belongs to the heap that this slot serves for its size.
    #[inline(always)]
    pub fn serves(&self, listing: Listing, is_small: bool) -> bool {
        listing.entry.home() == if is_small { self.small } else { self.large }
    }

    /// A live block, if one can be had with no driver call.
    #[inline(always)]
    pub fn allocate(&self, size: Bytes) -> Option<Address> {
        if size <= LARGEST_SMALL {
            let cached = self.cache.lock().take(Class::of(size));
            if let Some(Cached { address, listing }) = cached {
                listing.publish();
                self.tally.allocated(listing.entry.class().size());
                return Some(address);
            }
        }
        self.allocate_from_pool(block_size(size))
    }

    #[inline(never)]
    fn allocate_from_pool(&self, size: Bytes) -> Option<Address> {
        let home = if size <= LARGEST_SMALL { self.small } else { self.large };
        let mut state = self.lock();
        let ranges = &mut state.heap(home.heap()).ranges;
        let node = ranges.take(self.lane, size, Effort::Quick)?;
        let address = ranges[node].start;
        state.ledger(Kind::Device).allocated(size);
        let collided = state.waited;
        drop(state);
        if collided {
            self.cache.lock().enlarge();
        }
        Listing::new(address, size, home, node).publish();
        Some(address)
    }

    /// Takes back a block that it serves, and that the caller has claimed. It says `true` if the pool got memory.
    #[inline(always)]
    pub fn free(&self, address: Address, listing: Listing, is_small: bool) -> bool {
        if !is_small {
            self.free_to_pool(listing);
            return true;
        }
        let mut cache = self.cache.lock();
        self.tally.freed(listing.entry.class().size());
        let kept = cache.keep(Cached { address, listing });
        if !kept {
            self.overflow(&mut cache, listing);
        }
        !kept
    }

    #[inline(never)]
    fn free_to_pool(&self, listing: Listing) {
        let mut state = self.lock();
        let size = state.heap(self.large.heap()).ranges[listing.entry.node()].size;
        state.ledger(Kind::Device).freed(size);
        self.put(&mut state, listing);
    }

    #[inline(never)]
    fn overflow(&self, cache: &mut Cache, listing: Listing) {
        let mut state = self.lock();
        if state.waited {
            cache.enlarge();
        }
        self.put(&mut state, listing);
        let is_wanted = self.stream.as_ref().is_some_and(|stream| stream.is_wanted());
        cache.make_room(listing.entry.class(), is_wanted, |cached| self.put(&mut state, cached.listing));
    }

    /// Any thread may call it.
    pub fn drain(&self) {
        let mut cache = self.cache.lock();
        let mut state = self.pool.lock();
        while let Some(cached) = cache.evict() {
            self.put(&mut state, cached.listing);
        }
    }

    #[inline(always)]
    fn lock(&self) -> SpinGuard<'_, State> {
        let mut state = self.pool.lock();
        state.ledger(Kind::Device).fold(&self.tally);
        state
    }

    #[inline(always)]
    fn put(&self, state: &mut State, listing: Listing) {
        let tick = self.pool.tick(state);
        state.put(listing.entry.home().heap(), listing.entry.node(), self.stream.as_deref(), tick);
    }
}

impl Pool {
    pub(super) fn drain_caches(&self) {
        let slots = self.lock().slots.clone();
        slots.iter().for_each(|slot| slot.drain());
    }
}
