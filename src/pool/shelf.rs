//! Driver allocations that are cached whole: exclusive blocks, managed blocks and arrays.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Pool;
use super::block::{Block, Need, Origin};
use super::stream::Stream;
use crate::base::{Address, Bytes};
use crate::options::EXCLUSIVE_RATIO;
use crate::ranges::{Effort, Tick};
use crate::source::Source;

pub type Key = (Source, Bytes, Address);

pub struct Shelved {
    pub tick: Tick,
    /// The stream that freed it, until that work is known to have finished.
    pub stream: Option<Arc<Stream>>,
}

impl Shelved {
    pub fn is_finished(&self) -> bool {
        self.stream.as_ref().is_none_or(|stream| stream.finished() >= self.tick)
    }
}

#[derive(Default)]
pub struct Shelf {
    /// Every such allocation, whether live, parked or idle.
    pub all: BTreeMap<Address, (Source, Bytes)>,
    pub idle: BTreeMap<Key, Shelved>,
}

impl Shelf {
    /// The idle blocks of a size that may serve `need`, smallest first.
    pub fn fitting(&self, need: &Need) -> impl Iterator<Item = (&Key, &Shelved)> + use<'_> {
        // A managed block is attached to a stream by its exact size.
        let ratio = if need.source.splits() { EXCLUSIVE_RATIO.number() } else { 1.0 };
        let most = need.size.max((need.size as f64 * ratio) as Bytes);
        let source = need.source;
        self.idle.range((source, need.size, 0)..).take_while(move |(key, _)| key.0 == source && key.1 <= most)
    }

    pub fn take(&mut self, pool: &'static Pool, need: &Need, effort: Effort) -> Option<Block> {
        let is_ours = |shelved: &Shelved| shelved.stream.as_ref().is_some_and(|stream| stream.lane == need.lane());
        let mut candidates = self.fitting(need).take(effort.reach());
        let (&key, _) = candidates.find(|(_, shelved)| shelved.is_finished() || is_ours(shelved))?;
        drop(candidates);
        self.idle.remove(&key);
        Some(whole(pool, key))
    }

    pub fn put(&mut self, block: &Block, stream: Option<&Arc<Stream>>, tick: Tick) {
        self.idle.insert((block.source, block.size, block.address), Shelved { tick, stream: stream.cloned() });
    }

    pub fn source_around(&self, address: Address) -> Option<Source> {
        let (&start, &(source, size)) = self.all.range(..=address).next_back()?;
        (address - start < source.addresses_of(size)).then_some(source)
    }
}

pub fn whole(pool: &'static Pool, (source, size, address): Key) -> Block {
    Block { pool, source, address, size, origin: Origin::Whole }
}
