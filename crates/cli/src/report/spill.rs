//! The bytes of a device's blocks that lie in host memory, and whose they are.

use std::collections::HashMap;

use super::holders::largest;
use super::tally::Usage;

const MAX_LABELS: usize = 4096;
const OVERFLOW: &str = "(too many labels)";

#[derive(Default)]
pub struct Level {
    now: Usage,
    /// At its first moment of most bytes.
    pub most: Usage,
}

impl Level {
    fn add(&mut self, bytes: u64) {
        self.now += Usage { bytes, blocks: 1 };
        if self.now.bytes > self.most.bytes {
            self.most = self.now;
        }
    }

    fn remove(&mut self, bytes: u64) {
        self.now = Usage { bytes: self.now.bytes - bytes, blocks: self.now.blocks - 1 };
    }
}

#[derive(Default)]
pub struct Levels {
    ids: HashMap<String, usize>,
    levels: Vec<Level>,
}

impl Levels {
    fn add(&mut self, label: &str, bytes: u64) -> usize {
        let label = if self.ids.len() < MAX_LABELS || self.ids.contains_key(label) { label } else { OVERFLOW };
        let id = *self.ids.entry(label.into()).or_insert(self.levels.len());
        self.levels.resize_with(self.ids.len(), Level::default);
        self.levels[id].add(bytes);
        id
    }

    /// By the most that each had spilled at once.
    pub fn largest(&self, count: usize) -> Vec<(&str, Usage)> {
        let labelled = self.ids.iter().filter(|(label, _)| !label.is_empty());
        largest(labelled.map(|(label, &id)| (&**label, self.levels[id].most)), count)
    }
}

#[derive(Default)]
pub struct Spill {
    /// By pointer: the bytes, and the ids of the name and the call site.
    blocks: HashMap<u64, (u64, usize, usize)>,
    pub total: Level,
    pub names: Levels,
    pub sites: Levels,
}

impl Spill {
    pub fn begin(&mut self, pointer: u64, bytes: u64, name: &str, site: &str) {
        self.total.add(bytes);
        self.blocks.insert(pointer, (bytes, self.names.add(name, bytes), self.sites.add(site, bytes)));
    }

    /// The block was freed or has come home. It need not have spilled.
    pub fn end(&mut self, pointer: u64) {
        if !self.blocks.is_empty()
            && let Some((bytes, name, site)) = self.blocks.remove(&pointer)
        {
            for level in [&mut self.total, &mut self.names.levels[name], &mut self.sites.levels[site]] {
                level.remove(bytes);
            }
        }
    }
}
