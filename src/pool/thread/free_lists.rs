//! The small blocks in one thread cache, by size class.

use std::time::{Duration, Instant};

use crate::base::{Addr, Size};
use crate::pool::store::index::Listing;
use crate::ranges::{CLASSES, Class};
use crate::source::Source;

/// A cache starts small, and grows with its pool, or when threads contend for the pool's lock.
const FIRST_LIMIT: Size = Size::mib(4);
const LAST_LIMIT: Size = Size::mib(64);
/// A cache may hold this share of its pool, or this share of the pool's memory for small blocks.
const POOL_PER_CACHE: u64 = 512;
const SMALL_HEAP_PER_CACHE: u64 = 3;
/// A class's space for blocks doubles from this up to the cache's depth.
const FIRST_DEPTH: usize = 4;
/// A training step frees hundreds of blocks of one size together. Segments keep fewer, since a cached block holds its
/// segment back from the driver, and their free mostly waits anyway.
const DEPTH_WITH_PAGES: usize = 512;
const DEPTH_WITH_SEGMENTS: usize = 32;
const OVERFLOWS_PER_HALVING: u32 = 1 << 14;
const MOST_HALVINGS: u32 = 5;
/// A thread counts as busy for a period from the first look at it, and from each look that finds this many more allocations.
const BUSY_ALLOCATIONS: u64 = 256;
const BUSY_PERIOD: Duration = Duration::from_millis(10);
const BATCH: usize = 16;
/// From this size on, a block of one of the next few classes will do.
const LOOSE_FROM: Size = Size::kib(64);
const LOOSE_CLASSES: usize = 4;

#[derive(Clone, Copy)]
pub struct Cached {
    pub address: Addr,
    pub listing: Listing,
}

/// There is no room for a block.
pub struct Full;

pub struct FreeLists {
    /// How much of the limit is not in use.
    room: Size,
    limit: Size,
    /// Each `OVERFLOWS_PER_HALVING` of it halve what the limit may rise to. An overflow takes one off.
    penalty: u32,
    depth: usize,
    has_contended: bool,
    /// Its thread's count of allocations when it was last seen to be busy, and the time.
    last_seen_busy: Option<(u64, Instant)>,
    /// Whether an allocation has ever found its class empty. If none has, the thread only frees on this stream, as a
    /// consumer does, and more cached blocks would be of no use to it.
    has_missed: bool,
    /// 1 for each class that may hold blocks. A byte is quicker to set than a bit.
    occupied: [u8; CLASSES],
    classes: [Vec<Cached>; CLASSES],
}

impl FreeLists {
    pub fn new(source: Source, most: Size) -> Self {
        Self {
            room: FIRST_LIMIT.min(most),
            limit: FIRST_LIMIT.min(most),
            penalty: 0,
            depth: if source == Source::Pages { DEPTH_WITH_PAGES } else { DEPTH_WITH_SEGMENTS },
            has_contended: false,
            last_seen_busy: None,
            has_missed: false,
            occupied: [0; CLASSES],
            classes: [const { Vec::new() }; CLASSES],
        }
    }

    #[inline(always)]
    pub fn pop(&mut self, class: Class) -> Option<Cached> {
        let cached = self.classes[class.index()].pop()?;
        self.room += class.size();
        Some(cached)
    }

    /// A block of a slightly larger class, for after `pop` has failed.
    #[inline(always)]
    pub fn pop_next_best(&mut self, class: Class) -> Option<Cached> {
        self.has_missed = true;
        let larger = &self.classes[class.index() + 1..];
        let loose = if class.size() >= LOOSE_FROM { LOOSE_CLASSES.min(larger.len()) } else { 0 };
        let step = larger[..loose].iter().position(|blocks| !blocks.is_empty())?;
        self.pop(Class::at(class.index() + 1 + step))
    }

    #[inline(always)]
    pub fn push(&mut self, cached: Cached) -> Result<(), Full> {
        let class = cached.listing.entry.class();
        let blocks = &mut self.classes[class.index()];
        if self.room < class.size() || blocks.len() == blocks.capacity() {
            return Err(Full);
        }
        // A switch here exposes any other thread that uses the lists without their lock.
        #[cfg(test)]
        crate::base::scheduled::give(crate::base::scheduled::Turn::Offered);
        blocks.push(cached);
        self.room -= class.size();
        self.occupied[class.index()] = 1;
        Ok(())
    }

    /// Gives a class space for more blocks, if it has none left and may have more.
    pub fn deepen(&mut self, class: Class) {
        let blocks = &mut self.classes[class.index()];
        if blocks.len() == blocks.capacity() && blocks.len() < self.depth {
            blocks.reserve_exact(blocks.len().max(FIRST_DEPTH));
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Cached> {
        self.classes.iter().flatten()
    }

    /// Gives up the largest block.
    pub fn evict(&mut self) -> Option<Cached> {
        loop {
            let words = self.occupied.as_chunks().0.iter().map(|&bytes| u64::from_le_bytes(bytes));
            let (at, word) = words.enumerate().rfind(|&(_, word)| word != 0)?;
            let class = Class::at(at * 8 + word.ilog2() as usize / 8);
            if let Some(cached) = self.pop(class) {
                return Some(cached);
            }
            self.occupied[class.index()] = 0;
        }
    }

    /// Makes room after a block of `class` found none. A batch spares later visits to a pool that others use too.
    pub fn make_room(&mut self, class: Class, batch: bool, mut give: impl FnMut(Cached)) {
        if !self.has_missed {
            return std::iter::from_fn(|| self.evict()).for_each(give);
        }
        let is_deep = self.classes[class.index()].len() == self.depth;
        let count = if batch || self.has_contended { BATCH } else { usize::from(!is_deep) };
        std::iter::from_fn(|| if is_deep { self.pop(class) } else { self.evict() }).take(count).for_each(&mut give);
    }

    pub fn note_contention(&mut self) {
        self.has_contended = true;
        self.raise_limit(self.limit.max(FIRST_LIMIT) * 2);
    }

    /// Whether its thread, which has made so many `allocations`, has collided with others and is still busy.
    pub fn is_in_demand(&mut self, allocations: u64, now: Instant) -> bool {
        if !self.has_contended {
            return false;
        }
        let seen = self.last_seen_busy.filter(|&(count, _)| allocations < count + BUSY_ALLOCATIONS);
        now - self.last_seen_busy.insert(seen.unwrap_or((allocations, now))).1 < BUSY_PERIOD
    }

    /// `small` is the part of `held` that is for small blocks. They raise the limit no further than to `most`.
    pub fn note_pool_size(&mut self, held: Size, small: Size, most: Size) {
        self.penalty = self.penalty.saturating_sub(1);
        let earned = (held / POOL_PER_CACHE).max(small / SMALL_HEAP_PER_CACHE).max(FIRST_LIMIT);
        self.raise_limit(Size(earned.0 >> self.penalty.div_ceil(OVERFLOWS_PER_HALVING)).min(most));
    }

    /// Gives up the room that is not in use, and half of what it may earn again, unless threads have contended.
    pub fn shrink(&mut self) {
        if !self.has_contended {
            self.limit -= std::mem::take(&mut self.room);
            self.penalty = (self.penalty + OVERFLOWS_PER_HALVING).min(MOST_HALVINGS * OVERFLOWS_PER_HALVING);
        }
    }

    fn raise_limit(&mut self, wanted: Size) {
        let rise = if self.has_missed { wanted.min(LAST_LIMIT).saturating_sub(self.limit) } else { Size::ZERO };
        (self.limit, self.room) = (self.limit + rise, self.room + rise);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_busy_thread_that_has_collided_keeps_its_blocks() {
        let (mut lists, start) = (FreeLists::new(Source::Pages, Size::MAX), Instant::now());
        assert!(!lists.is_in_demand(1000, start));
        lists.note_contention();
        assert!(lists.is_in_demand(1000, start));
        assert!(lists.is_in_demand(2000, start + BUSY_PERIOD));
        assert!(!lists.is_in_demand(2010, start + BUSY_PERIOD * 2));
        assert!(lists.is_in_demand(3000, start + BUSY_PERIOD * 3));
    }
}
