//! Driver allocations that are cached whole: exclusive blocks, managed blocks and arrays.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::block::{Block, Need};
use crate::base::{Addr, Kind, Size};
use crate::options::EXCLUSIVE_RATIO;
use crate::pool::order::progress::PoolId;
use crate::pool::order::stream::Stream;
use crate::ranges::{Effort, Tick};
use crate::source::Source;

/// The order of the fields puts the allocations that may serve one need side by side.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Whole {
    pub source: Source,
    pub size: Size,
    pub address: Addr,
}

impl Whole {
    pub fn of(block: &Block) -> Self {
        Self { source: block.source, size: block.size, address: block.address }
    }

    /// The smallest request that it may be used for. A managed block is attached to a stream by its exact size.
    pub fn least_served(self) -> Size {
        if self.source.splits() { self.size.times(1.0 / EXCLUSIVE_RATIO.number().max(1.0)) } else { self.size }
    }

    pub fn block(self, pool: PoolId) -> Block {
        Block::whole(pool, self.source, self.address, self.size)
    }
}

/// When an idle one was freed.
pub struct Freed {
    pub tick: Tick,
    /// The stream that freed it, whose work may still use it.
    pub stream: Option<Arc<Stream>>,
}

impl Freed {
    pub fn is_finished(&self) -> bool {
        self.stream.as_ref().is_none_or(|stream| stream.finished() >= self.tick)
    }
}

#[derive(Default)]
pub struct WholeBlocks {
    /// Live, parked or idle.
    all: BTreeMap<Addr, Whole>,
    /// Each is in `all` too.
    idle: BTreeMap<Whole, Freed>,
    /// For each kind that has had idle ones: a source of that kind, their size, and their number.
    totals: [Option<(Source, Size, u64)>; Kind::ALL.len()],
}

impl WholeBlocks {
    pub fn add(&mut self, whole: Whole) {
        self.all.insert(whole.address, whole);
    }

    /// Forgets one, idle or not.
    pub fn remove(&mut self, address: Addr) {
        self.all.remove(&address).and_then(|whole| self.take_this(whole));
    }

    pub fn all(&self) -> impl Iterator<Item = (Whole, Option<&Freed>)> {
        self.all.values().map(|whole| (*whole, self.idle.get(whole)))
    }

    pub fn idle(&self) -> impl Iterator<Item = (Whole, &Freed)> {
        self.idle.iter().map(|(&whole, freed)| (whole, freed))
    }

    /// The idle ones of a size that may serve `need`, smallest first.
    pub fn fitting(&self, need: &Need) -> impl Iterator<Item = (Whole, &Freed)> + use<'_> {
        // A managed block is attached to a stream by its exact size.
        let ratio = if need.source.splits() { EXCLUSIVE_RATIO.number() } else { 1.0 };
        let (source, most) = (need.source, need.size.max(need.size.times(ratio)));
        let from_smallest = self.idle.range(Whole { source, size: need.size, address: Addr(0) }..);
        from_smallest
            .map(|(&whole, freed)| (whole, freed))
            .take_while(move |(whole, _)| whole.source == source && whole.size <= most)
    }

    /// An idle one that `need` can use at once.
    pub fn take(&mut self, need: &Need, effort: Effort) -> Option<Whole> {
        let is_ours = |freed: &Freed| freed.stream.as_ref().is_some_and(|stream| stream.lane == need.lane());
        let (whole, _) =
            self.fitting(need).take(effort.reach()).find(|(_, freed)| freed.is_finished() || is_ours(freed))?;
        self.take_this(whole)
    }

    /// `None` unless it was idle.
    pub fn take_this(&mut self, whole: Whole) -> Option<Whole> {
        self.idle.remove(&whole)?;
        let (_, size, count) = self.total_of(whole.source);
        (*size, *count) = (*size - whole.size, *count - 1);
        Some(whole)
    }

    pub fn put(&mut self, whole: Whole, freed: Freed) {
        if self.idle.insert(whole, freed).is_none() {
            let (_, size, count) = self.total_of(whole.source);
            (*size, *count) = (*size + whole.size, *count + 1);
        }
    }

    fn total_of(&mut self, source: Source) -> &mut (Source, Size, u64) {
        self.totals[source.kind() as usize].get_or_insert((source, Size::ZERO, 0))
    }

    pub fn idle_totals(&self) -> impl Iterator<Item = (Source, Size, u64)> {
        self.totals.iter().flatten().copied()
    }

    pub fn source_around(&self, address: Addr) -> Option<Source> {
        let (_, whole) = self.all.range(..=address).next_back()?;
        address.is_within(whole.address, whole.source.addresses_of(whole.size)).then_some(whole.source)
    }
}
