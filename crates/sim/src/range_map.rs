//! Values attached to ranges of numbers.

use std::collections::BTreeMap;
use std::ops::Range;

/// Keyed by start. The ranges are not empty and do not overlap.
pub struct RangeMap<V>(BTreeMap<u64, (u64, V)>);

impl<V> Default for RangeMap<V> {
    fn default() -> Self {
        RangeMap(BTreeMap::new())
    }
}

impl<V: Clone> RangeMap<V> {
    /// The parts of `range` in order, each with its value or with `None` for a gap.
    pub fn parts(&self, range: Range<u64>) -> impl Iterator<Item = (Range<u64>, Option<&V>)> {
        let mut at = range.start;
        std::iter::from_fn(move || {
            let start = Some(at).filter(|at| *at < range.end)?;
            let (end, value) = match self.0.range(..=start).next_back() {
                Some((_, (end, value))) if *end > start => (*end, Some(value)),
                _ => (self.0.range(start..).next().map_or(range.end, |(next, _)| *next), None),
            };
            at = end.min(range.end);
            Some((start..at, value))
        })
    }

    /// Gives `range` one value, or makes it a gap.
    pub fn set(&mut self, range: Range<u64>, value: Option<V>) {
        if range.is_empty() {
            return;
        }
        self.split_at(range.start);
        self.split_at(range.end);
        while let Some((&start, _)) = self.0.range(range.clone()).next() {
            self.0.remove(&start);
        }
        if let Some(value) = value {
            self.0.insert(range.start, (range.end, value));
        }
    }

    /// Changes the values in `range`, starting from the default in gaps.
    pub fn update(&mut self, range: Range<u64>, mut change: impl FnMut(&mut V))
    where
        V: Default,
    {
        let parts: Vec<_> = self.parts(range).map(|(part, value)| (part, value.cloned().unwrap_or_default())).collect();
        for (part, mut value) in parts {
            change(&mut value);
            self.set(part, Some(value));
        }
    }

    fn split_at(&mut self, at: u64) {
        if let Some((_, (end, value))) = self.0.range_mut(..at).next_back().filter(|(_, (end, _))| *end > at) {
            let tail = (std::mem::replace(end, at), value.clone());
            self.0.insert(at, tail);
        }
    }
}
