//! A timeline and the keys that it follows, and the ways in which the two give up detail to stay small.

use super::breakdown::parent;
use super::call_sites::Rule;
use super::keys::{FOLDED, Facet, Key, KeyId, Keys};
use super::tally::Usage;
use super::timeline::{Change, Timeline};

/// A key is busy if it falls in more than one of so many steps. A leak never falls, so it is never folded as busy.
const BUSY_PERIOD: usize = 16;
/// To fold fewer busy keys would gain too little.
const FEWEST_BUSY: usize = 16;

#[derive(Default)]
pub struct Track {
    pub keys: Keys,
    pub timeline: Timeline,
}

impl Track {
    pub fn find(&mut self, facet: Facet, text: &str) -> Option<KeyId> {
        (!text.is_empty()).then(|| self.keys.find(facet, text))
    }

    pub fn add(&mut self, key: KeyId, size: u64) {
        self.keys.add(key, Usage { bytes: size, blocks: 1 });
        self.timeline.change(Change { key, blocks: 1, bytes: size as i64 });
    }

    pub fn remove(&mut self, key: KeyId, size: u64) {
        self.keys.remove(key, size);
        self.timeline.change(Change { key, blocks: -1, bytes: (size as i64).wrapping_neg() });
    }

    /// Comes down to about this weight of keys. A small scope becomes its outermost one, and a stack its call site.
    /// It returns each old key's new id.
    pub fn fold_small(&mut self, weight: usize, rule: &Rule) -> Vec<KeyId> {
        self.fold(|keys, _, key| {
            (keys.weight >= weight * 3 / 4).then(|| {
                let coarser = match key.facet {
                    Facet::Scope => key.text.split('/').next().filter(|top| !top.is_empty()).map(str::to_owned),
                    Facet::Stack => Some(rule.site(&key.text)),
                    _ => None,
                };
                coarser
                    .filter(|text| keys.weight < weight || keys.has(key.facet, text))
                    .unwrap_or_else(|| FOLDED.into())
            })
        })
    }

    /// Folds the smaller half of the busy keys, a scope into its parent. `None` if there are too few.
    pub fn fold_busy(&mut self) -> Option<Vec<KeyId>> {
        let all = &self.keys.all;
        let mut falls = vec![0; all.len()];
        for change in self.timeline.steps().flat_map(|(_, changes)| changes).filter(|change| change.bytes < 0) {
            falls[change.key as usize] += 1;
        }
        let is_busy = |&id: &usize| falls[id] * BUSY_PERIOD > self.timeline.settled_steps();
        let can_fold = |&id: &usize| all[id].facet != Facet::Size && *all[id].text != *FOLDED;
        let mut busy: Vec<_> = (0..all.len()).filter(is_busy).filter(can_fold).collect();
        if busy.len() < FEWEST_BUSY {
            return None;
        }
        busy.sort_by_key(|&id| all[id].most_bytes);
        busy.truncate(busy.len() / 2);
        busy.sort_unstable();
        let new_ids = self.fold(|_, id, key| {
            let coarser = parent(&key.text).filter(|_| key.facet == Facet::Scope).unwrap_or(FOLDED);
            busy.binary_search(&id).is_ok().then(|| coarser.into())
        });
        self.timeline.thin_all();
        Some(new_ids)
    }

    fn fold(&mut self, folded: impl Fn(&Keys, usize, &Key) -> Option<String>) -> Vec<KeyId> {
        let new_ids = self.keys.fold(folded);
        self.timeline.keys_mut().for_each(|key| *key = new_ids[*key as usize]);
        new_ids
    }
}
