//! A thread cache: one thread's way into a pool's device memory for one stream, or for calls with none. It keeps small
//! blocks in free lists of its own, and takes large ones straight from the pool's heap.

use std::num::NonZero;
use std::sync::Arc;
use std::time::Instant;

use super::free_lists::{Cached, FreeLists};
use crate::base::lone::{self, Section, ThreadId};
use crate::base::{Addr, Address, Kind, PerProcess, Size, SpinGuard, SpinLock, rank, rarely};
use crate::observe::ThreadCounters;
use crate::pool::order::context::Context;
use crate::pool::order::stream::Stream;
use crate::pool::registry::pool::{Pool, StateGuard};
use crate::pool::registry::pools::pools;
use crate::pool::store::cells::Window;
use crate::pool::store::heap::{Heap, HeapId};
use crate::pool::store::index::{self, Entry, Home, Listing};
use crate::pool::store::state::State;
use crate::ranges::{Alignment, Class, Effort, LARGEST_SMALL, Lane, NodeId, large_block_size};
use crate::source::Source;

/// The open caches of all threads.
static OPEN: PerProcess<SpinLock<Vec<Arc<ThreadCache>>, rank::Leaf>> = PerProcess::new();

pub fn caches_of(pool: &Pool) -> Vec<Arc<ThreadCache>> {
    OPEN.get().lock().iter().filter(|cache| cache.pool == pool).cloned().collect()
}

/// Moves the blocks in all threads' caches to the pool's heaps.
pub fn drain_caches(pool: &Pool) {
    caches_of(pool).iter().for_each(|cache| cache.drain());
}

/// Drains the caches of streams other than `own`, and makes each earn its room again. A busy one whose thread has collided
/// with others stays: it would fill again at once, block by block and through the pool's lock.
pub fn reclaim_caches(pool: &Pool, own: Lane) {
    for cache in caches_of(pool).iter().filter(|cache| cache.stream.is_some() && cache.lane != own) {
        if !cache.lists.lock().is_in_demand(cache.counters.allocations(), Instant::now()) {
            cache.drain();
            cache.lists.lock().shrink();
        }
    }
}

#[cold]
pub fn bid_for_lone_mode(round: u64) {
    lone::bid(round, || {
        let caches = OPEN.get().lock().clone();
        caches.iter().for_each(|cache| drop(cache.lists.lock()));
        // The last lone thread's peaks came before this one's, and must not be added to them.
        pools().for_each(|pool| pool.lock().counts_mut().merge_own(None));
    });
}

#[derive(Clone, Copy, PartialEq)]
pub enum Freed {
    Quietly,
    /// Its stream now has more uncovered bytes than its share, and must record an event.
    PastBound,
    /// This large block would take its stream past that share. It is no longer live, and the caller must cache it.
    Withheld(NodeId),
}

/// A block's address. `None` fits in the same register.
type Allocated = Option<NonZero<Address>>;

#[repr(align(128))]
pub struct ThreadCache {
    pub pool: &'static Pool,
    pub context: Arc<Context>,
    pub stream: Option<Arc<Stream>>,
    pub source: Source,
    lane: Lane,
    /// The one that opened it, which alone allocates and frees through it.
    thread: ThreadId,
    small: Home,
    large: Home,
    counters: Arc<ThreadCounters>,
    /// Only its thread takes this lock, unless another is draining the cache.
    lists: SpinLock<FreeLists, rank::ThreadCache>,
}

impl ThreadCache {
    pub fn open(
        pool: &'static Pool,
        context: Arc<Context>,
        stream: Option<Arc<Stream>>,
        counters: Arc<ThreadCounters>,
    ) -> Arc<Self> {
        let source = context.device_source(stream.is_some());
        let lane = stream.as_ref().map_or(Lane::CLEAN, |stream| stream.lane);
        let heap = HeapId::of(source, LARGEST_SMALL);
        let (small, large) = (Home::new(pool.id, heap), Home::new(pool.id, heap.large()));
        let most = most_cached(&pool.lock().heaps()[heap], lane);
        let (thread, lists) = (ThreadId::current(), SpinLock::new(FreeLists::new(source, most)));
        let cache = Arc::new(Self { pool, context, stream, source, lane, thread, small, large, counters, lists });
        OPEN.get().lock().push(cache.clone());
        cache
    }

    pub fn close(&self) {
        self.drain();
        OPEN.get().lock().retain(|cache| !std::ptr::eq(&**cache, self));
    }

    /// Any thread may call it.
    fn drain(&self) {
        let mut lists = self.lists.lock();
        let mut state = self.pool.lock();
        while let Some(cached) = lists.evict() {
            self.put_small(&mut state, cached.listing.entry);
        }
    }

    /// Where its blocks start.
    pub fn addresses(&self) -> Vec<Addr> {
        self.lists.lock().iter().map(|cached| cached.address).collect()
    }

    /// Whether a plain block starts at `address`, in the heap that this cache has for its size.
    pub fn serves(&self, address: Addr) -> bool {
        Window::of(address).is_some_and(|window| match index::small(window, address) {
            Some(listing) => listing.entry.is_plain_in(self.small),
            None => index::large(window, address).is_some_and(|listing| listing.entry.is_plain_in(self.large)),
        })
    }

    /// A live block, if one can be had with no driver call.
    #[inline(always)]
    pub fn allocate(&self, size: Size) -> Allocated {
        match Section::lone(self.thread) {
            Some(section) => self.allocate_in(size, section),
            None => self.allocate_shared(size),
        }
    }

    #[inline(never)]
    fn allocate_shared(&self, size: Size) -> Allocated {
        let address = self.allocate_in(size, Section::SHARED)?;
        let allocations = self.counters.allocations();
        if allocations.is_multiple_of(lone::ALLOCATIONS_PER_ROUND) {
            bid_for_lone_mode(allocations / lone::ALLOCATIONS_PER_ROUND);
        }
        Some(address)
    }

    #[inline(always)]
    fn allocate_in<const LONE: bool>(&self, size: Size, section: Section<LONE>) -> Allocated {
        if size > LARGEST_SMALL {
            return self.allocate_large(size, section);
        }
        let class = Class::of(size);
        let mut lists = self.lock_lists(&section);
        if let Some(cached) = lists.pop(class) {
            return self.hand_out(cached, class, size);
        }
        drop(lists);
        self.allocate_uncached(size, section)
    }

    #[inline(always)]
    fn hand_out(&self, Cached { address, listing }: Cached, class: Class, requested: Size) -> Allocated {
        self.counters.allocated(class.size());
        listing.publish(requested);
        NonZero::new(address.0)
    }

    #[cold]
    #[inline(never)]
    fn allocate_uncached<const LONE: bool>(&self, size: Size, section: Section<LONE>) -> Allocated {
        let class = Class::of(size);
        let larger = self.lock_lists(&section).pop_next_best(class);
        match larger {
            Some(cached) => self.hand_out(cached, cached.listing.entry.class(), size),
            None => self.allocate_from_heap(self.small, class.size(), size, Alignment::Any, section),
        }
    }

    #[inline(never)]
    fn allocate_large<const LONE: bool>(&self, size: Size, section: Section<LONE>) -> Allocated {
        if self.stream.is_none() && Alignment::as_the_driver(size) == Alignment::Page {
            return self.allocate_aligned(size, section);
        }
        self.allocate_from_heap(self.large, large_block_size(size), size, Alignment::Any, section)
    }

    #[inline(never)]
    fn allocate_aligned<const LONE: bool>(&self, size: Size, section: Section<LONE>) -> Allocated {
        self.allocate_from_heap(self.large, Alignment::Page.block_size(size), size, Alignment::Page, section)
            .inspect(|_| self.counters.note_large())
    }

    #[inline(always)]
    fn allocate_from_heap<const LONE: bool>(
        &self,
        home: Home,
        size: Size,
        requested: Size,
        alignment: Alignment,
        section: Section<LONE>,
    ) -> Allocated {
        let mut state = self.lock_pool(&section);
        let heap = state.heap_mut(home.heap());
        let is_own_first = !heap.ranges.is_wanted(self.lane);
        let own = if is_own_first { heap.ranges.take_from(self.lane, size, alignment, Effort::Quick) } else { None };
        let (node, address) = match own {
            Some(own) => own,
            None => take_shared(heap, self.lane, size, alignment).map(|node| (node, heap.ranges[node].start))?,
        };
        self.counters.allocated(size);
        let was_contended = state.was_contended();
        self.unlock_pool(state, &section);
        if was_contended {
            self.lock_lists(&section).note_contention();
        }
        Listing::new(address, size, home, node).publish(requested);
        NonZero::new(address.0)
    }

    /// Ends a block's life and takes it back, unless this cache does not serve it or another thread has just freed it.
    #[inline(always)]
    pub fn free(&self, address: Addr) -> Option<Freed> {
        match Section::lone(self.thread) {
            Some(section) => self.free_in(address, section),
            None => self.free_shared(address),
        }
    }

    #[inline(never)]
    fn free_shared(&self, address: Addr) -> Option<Freed> {
        self.free_in(address, Section::SHARED)
    }

    #[inline(always)]
    fn free_in<const LONE: bool>(&self, address: Addr, section: Section<LONE>) -> Option<Freed> {
        let window = Window::of(address)?;
        let Some(listing) = index::small(window, address) else {
            return self.free_large(index::large(window, address)?, section);
        };
        let mut lists = self.lock_lists(&section);
        listing.claim_in(self.small, &section, &lists)?;
        if lists.push(Cached { address, listing }).is_ok() {
            self.counters.freed(listing.entry.class().size());
            return Some(Freed::Quietly);
        }
        drop(lists);
        Some(self.overflow(address, listing, section))
    }

    #[inline(never)]
    fn free_large<const LONE: bool>(&self, listing: Listing, section: Section<LONE>) -> Option<Freed> {
        let mut state = self.lock_pool(&section);
        let node = listing.claim_in(self.large, &section, &state)?.entry.node();
        let tick = state.tick();
        let ranges = &mut state.heap_mut(self.large.heap()).ranges;
        let size = ranges[node].size;
        self.counters.freed(size);
        let freed = if !ranges.would_need_cover(self.lane, size) && ranges.put_keeping_cover(node, self.lane, tick) {
            Freed::Quietly
        } else {
            rarely();
            Freed::Withheld(node)
        };
        self.unlock_pool(state, &section);
        Some(freed)
    }

    pub fn large_heap(&self) -> HeapId {
        self.large.heap()
    }

    /// For a block that the free lists had no room for.
    #[cold]
    #[inline(never)]
    fn overflow<const LONE: bool>(&self, address: Addr, listing: Listing, section: Section<LONE>) -> Freed {
        let (entry, mut lists) = (listing.entry, self.lock_lists(&section));
        // Counted in the hold that places it, so that whoever sees the count and then drains finds the block.
        self.counters.freed(entry.class().size());
        lists.deepen(entry.class());
        if lists.push(Cached { address, listing }).is_ok() {
            return Freed::Quietly;
        }
        let mut state = self.lock_pool(&section);
        let small = &state.heaps()[self.small.heap()];
        lists.note_pool_size(state.held(Kind::Device), small.extents.size(), most_cached(small, self.lane));
        self.put_small(&mut state, entry);
        let is_wanted = self.stream.as_ref().is_some_and(|stream| stream.is_wanted());
        lists.make_room(entry.class(), is_wanted, |cached| self.put_small(&mut state, cached.listing.entry));
        let needs_cover = state.heaps()[self.small.heap()].ranges.needs_cover(self.lane);
        let was_contended = state.was_contended();
        self.unlock_pool(state, &section);
        if was_contended {
            lists.note_contention();
        }
        if needs_cover { Freed::PastBound } else { Freed::Quietly }
    }

    #[inline(always)]
    fn lock_lists<'a, const LONE: bool>(
        &'a self,
        section: &'a Section<LONE>,
    ) -> SpinGuard<'a, FreeLists, rank::ThreadCache> {
        // SAFETY: nothing here takes the lock while it holds it, which the ranks check.
        unsafe { self.lists.lock_in(section) }
    }

    #[inline(always)]
    fn lock_pool<'a, const LONE: bool>(&'a self, section: &'a Section<LONE>) -> StateGuard<'a> {
        // SAFETY: as for the free lists.
        unsafe { self.pool.lock_in(section) }
    }

    /// First lets other threads see this one's share of the active bytes. After a lone thread, the next one looks for itself.
    #[inline(always)]
    fn unlock_pool<const LONE: bool>(&self, mut state: StateGuard<'_>, _: &Section<LONE>) {
        if LONE {
            state.counts_mut().note_lone_counts();
        } else if state.counts_mut().is_shared() {
            state.counts_mut().merge_own(Some(&self.counters));
        }
    }

    #[inline(always)]
    fn put_small(&self, state: &mut State, entry: Entry) {
        let tick = state.tick();
        state.heap_mut(self.small.heap()).ranges.put_unrecorded(entry.node(), self.lane, tick);
    }
}

/// From the clean lane; for a wanted lane, from that or its own, whichever fits better.
#[cold]
#[inline(never)]
fn take_shared(heap: &mut Heap, own: Lane, size: Size, alignment: Alignment) -> Option<NodeId> {
    let mut lane = Lane::CLEAN;
    if heap.ranges.is_wanted(own) {
        let tightest = heap.ranges.tightest(own, size, alignment, Effort::Quick);
        (lane, _) = tightest.filter(|&(_, range)| !heap.should_look_for_gaps(own, range - size))?;
    }
    heap.ranges.take_from(lane, size, alignment, Effort::Quick).map(|(node, _)| node)
}

/// No event covers what lies in a stream's cache, so that is bounded like the stream's other uncovered bytes.
fn most_cached(small: &Heap, lane: Lane) -> Size {
    if lane == Lane::CLEAN { Size::MAX } else { small.ranges.share_of_bound(lane) }
}
