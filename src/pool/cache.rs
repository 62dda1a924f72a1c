//! A thread's small blocks for one stream, by size class.

use super::index::Listing;
use crate::base::{Address, Bytes, KIB, MIB};
use crate::ranges::{CLASSES, Class};

/// A cache starts small, and grows with its pool, or when threads collide at the pool's lock.
const FIRST_LIMIT: Bytes = 4 * MIB;
const LAST_LIMIT: Bytes = 64 * MIB;
const POOL_PER_CACHE: Bytes = 512;
const SMALL_HEAP_PER_CACHE: Bytes = 3;
const DEPTH: usize = 32;
/// From this size on, a block of one of the next few classes will do.
const LOOSE_FROM: Bytes = 64 * KIB;
const LOOSE_CLASSES: usize = 4;

#[derive(Clone, Copy)]
pub struct Cached {
    pub address: Address,
    pub listing: Listing,
}

pub struct Cache {
    bytes: Bytes,
    limit: Bytes,
    has_collided: bool,
    /// A set bit means that the class may hold blocks.
    occupied: u128,
    classes: [Vec<Cached>; CLASSES],
}

impl Default for Cache {
    fn default() -> Self {
        Self {
            bytes: 0,
            limit: FIRST_LIMIT,
            has_collided: false,
            occupied: 0,
            classes: [const { Vec::new() }; CLASSES],
        }
    }
}

impl Cache {
    #[inline(always)]
    fn pop(&mut self, class: Class) -> Option<Cached> {
        let cached = self.classes[class.index()].pop()?;
        self.bytes -= class.size();
        Some(cached)
    }

    #[inline(always)]
    pub fn take(&mut self, class: Class) -> Option<Cached> {
        if self.classes[class.index()].is_empty() { self.pop(self.next_best(class)?) } else { self.pop(class) }
    }

    #[inline(always)]
    fn next_best(&self, class: Class) -> Option<Class> {
        let loose = if class.size() >= LOOSE_FROM { LOOSE_CLASSES } else { 0 };
        (class.index() + 1..CLASSES).take(loose).find(|&index| !self.classes[index].is_empty()).map(Class::at)
    }

    /// Says `false` if there is no room.
    #[inline(always)]
    pub fn keep(&mut self, cached: Cached) -> bool {
        let class = cached.listing.entry.class();
        let blocks = &mut self.classes[class.index()];
        if blocks.len() == DEPTH || self.bytes + class.size() > self.limit {
            return false;
        }
        if blocks.is_empty() {
            blocks.reserve_exact(DEPTH);
            self.occupied |= 1 << class.index();
        }
        // Shows a reader that lacks the lock a cache that is half changed.
        #[cfg(test)]
        crate::base::scheduled::give(crate::base::scheduled::Turn::Offered);
        blocks.push(cached);
        self.bytes += class.size();
        true
    }

    /// Gives up the largest block.
    pub fn evict(&mut self) -> Option<Cached> {
        loop {
            let index = self.occupied.checked_ilog2()? as usize;
            if let Some(cached) = self.pop(Class::at(index)) {
                return Some(cached);
            }
            self.occupied &= !(1 << index);
        }
    }

    /// Makes room after a block of `class` found none. A batch spares later visits to a pool that others use too.
    pub fn make_room(&mut self, class: Class, batch: bool, mut give: impl FnMut(Cached)) {
        let is_deep = self.classes[class.index()].len() == DEPTH;
        let count = if batch || self.has_collided { DEPTH / 2 } else { usize::from(!is_deep) };
        std::iter::from_fn(|| if is_deep { self.pop(class) } else { self.evict() }).take(count).for_each(&mut give);
    }

    pub fn note_collision(&mut self) {
        (self.limit, self.has_collided) = ((2 * self.limit).min(LAST_LIMIT), true);
    }

    /// `small` is the part of `held` that is for small blocks.
    pub fn note_pool_size(&mut self, held: Bytes, small: Bytes) {
        self.limit = (held / POOL_PER_CACHE).max(small / SMALL_HEAP_PER_CACHE).clamp(self.limit, LAST_LIMIT);
    }
}
