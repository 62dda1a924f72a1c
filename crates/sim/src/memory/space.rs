//! Hands out ranges of addresses: best fit, with split and merge.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

pub struct Space {
    ends: BTreeMap<u64, u64>,
    /// The same free ranges, as (size, start).
    by_size: BTreeSet<(u64, u64)>,
    /// Free ranges never merge across a multiple of this.
    boundary: u64,
}

impl Space {
    pub fn new(boundary: u64) -> Space {
        Space { ends: BTreeMap::new(), by_size: BTreeSet::new(), boundary }
    }

    pub fn take(&mut self, size: u64, alignment: u64) -> Option<u64> {
        let start = self.by_size.range((size, 0)..).find_map(|&(room, start)| {
            let aligned = start.checked_next_multiple_of(alignment)?;
            (aligned - start <= room - size).then_some(aligned)
        })?;
        self.take_at(start, size)
    }

    pub fn take_at(&mut self, start: u64, size: u64) -> Option<u64> {
        let end = start.checked_add(size)?;
        let (&free_start, &free_end) =
            self.ends.range(..=start).next_back().filter(|(_, free_end)| **free_end >= end)?;
        self.remove(free_start..free_end);
        self.insert(free_start..start);
        self.insert(end..free_end);
        Some(start)
    }

    pub fn give(&mut self, mut range: Range<u64>) {
        let joins = |at: u64| !at.is_multiple_of(self.boundary);
        let before = self.ends.range(..range.start).next_back().filter(|(_, end)| **end == range.start && joins(**end));
        let before = before.map(|(start, end)| *start..*end);
        let after = self.ends.get(&range.end).filter(|_| joins(range.end)).map(|end| range.end..*end);
        for neighbour in before.into_iter().chain(after) {
            range = range.start.min(neighbour.start)..range.end.max(neighbour.end);
            self.remove(neighbour);
        }
        self.insert(range);
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    fn insert(&mut self, range: Range<u64>) {
        if !range.is_empty() {
            self.ends.insert(range.start, range.end);
            self.by_size.insert((range.end - range.start, range.start));
        }
    }

    fn remove(&mut self, range: Range<u64>) {
        self.ends.remove(&range.start);
        self.by_size.remove(&(range.end - range.start, range.start));
    }
}
