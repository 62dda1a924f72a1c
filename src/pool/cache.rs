//! A thread's small blocks for one stream, by size class.

use super::index::Listing;
use crate::base::{Address, Bytes, KIB, MIB};
use crate::ranges::{CLASSES, Class};
use crate::source::Source;

/// A cache starts small, and grows with its pool, or when threads collide at the pool's lock.
const FIRST_LIMIT: Bytes = 4 * MIB;
const LAST_LIMIT: Bytes = 64 * MIB;
const POOL_PER_CACHE: Bytes = 512;
const SMALL_HEAP_PER_CACHE: Bytes = 3;
/// A class's space for blocks doubles from this up to the cache's depth.
const FIRST_DEPTH: usize = 4;
/// A training step frees hundreds of blocks of one size together. Segments keep fewer, since a cached block holds its
/// segment back from the driver, and their free mostly waits anyway.
const DEPTH_WITH_PAGES: usize = 512;
const DEPTH_WITH_SEGMENTS: usize = 32;
const BATCH: usize = 16;
/// From this size on, a block of one of the next few classes will do.
const LOOSE_FROM: Bytes = 64 * KIB;
const LOOSE_CLASSES: usize = 4;

#[derive(Clone, Copy)]
pub struct Cached {
    pub address: Address,
    pub listing: Listing,
}

pub struct Cache {
    /// How much of the limit is not in use.
    room: Bytes,
    limit: Bytes,
    depth: usize,
    has_collided: bool,
    /// Whether its thread has ever found it wanting. One that is only freed into gains nothing by holding blocks.
    has_missed: bool,
    /// 1 for each class that may hold blocks. A byte is quicker to set than a bit.
    occupied: [u8; CLASSES],
    classes: [Vec<Cached>; CLASSES],
}

impl Cache {
    pub fn new(source: Source) -> Self {
        Self {
            room: FIRST_LIMIT,
            limit: FIRST_LIMIT,
            depth: if source == Source::Pages { DEPTH_WITH_PAGES } else { DEPTH_WITH_SEGMENTS },
            has_collided: false,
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

    /// For after `pop` has failed.
    #[inline(always)]
    pub fn pop_next_best(&mut self, class: Class) -> Option<Cached> {
        self.has_missed = true;
        let larger = &self.classes[class.index() + 1..];
        let loose = if class.size() >= LOOSE_FROM { LOOSE_CLASSES.min(larger.len()) } else { 0 };
        let step = larger[..loose].iter().position(|blocks| !blocks.is_empty())?;
        self.pop(Class::at(class.index() + 1 + step))
    }

    /// Says `false` if there is no room.
    #[inline(always)]
    pub fn keep(&mut self, cached: Cached) -> bool {
        let class = cached.listing.entry.class();
        let blocks = &mut self.classes[class.index()];
        if self.room < class.size() || blocks.len() == blocks.capacity() {
            return false;
        }
        // Shows a reader that lacks the lock a cache that is half changed.
        #[cfg(test)]
        crate::base::scheduled::give(crate::base::scheduled::Turn::Offered);
        blocks.push(cached);
        self.room -= class.size();
        self.occupied[class.index()] = 1;
        true
    }

    /// Gives a class space for more blocks, if it has none left and may have more.
    pub fn deepen(&mut self, class: Class) {
        let blocks = &mut self.classes[class.index()];
        if blocks.len() == blocks.capacity() && blocks.len() < self.depth {
            blocks.reserve_exact(blocks.len().max(FIRST_DEPTH));
        }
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
        let count = if batch || self.has_collided { BATCH } else { usize::from(!is_deep) };
        std::iter::from_fn(|| if is_deep { self.pop(class) } else { self.evict() }).take(count).for_each(&mut give);
    }

    pub fn note_collision(&mut self) {
        self.has_collided = true;
        self.raise_limit(2 * self.limit);
    }

    /// `small` is the part of `held` that is for small blocks.
    pub fn note_pool_size(&mut self, held: Bytes, small: Bytes) {
        self.raise_limit((held / POOL_PER_CACHE).max(small / SMALL_HEAP_PER_CACHE));
    }

    fn raise_limit(&mut self, wanted: Bytes) {
        let rise = if self.has_missed { wanted.min(LAST_LIMIT).saturating_sub(self.limit) } else { 0 };
        (self.limit, self.room) = (self.limit + rise, self.room + rise);
    }
}
