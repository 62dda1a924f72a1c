//! The labels that a timeline follows, each kind by itself. Keys can be folded into coarser ones, which keeps the sums.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::rc::Rc;

use serde::Serialize;

use super::holders::size_range;
use super::tally::Usage;

const SIZE_CLASSES: u8 = 65;
pub const FOLDED: &str = "(smaller holders)";
/// So much text weighs as much as one more key.
const TEXT_PER_KEY: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Facet {
    Scope,
    Name,
    Site,
    Size,
    Stack,
}

/// An index into the keys. A size class is its own.
pub type KeyId = u32;

pub struct Key {
    pub facet: Facet,
    pub text: Rc<str>,
    pub live: Usage,
    pub most_bytes: u64,
}

pub struct Keys {
    pub all: Vec<Key>,
    ids: HashMap<(Facet, Rc<str>), KeyId>,
    /// The number of keys but for the sizes, with long ones counted several times.
    pub weight: usize,
}

impl Default for Keys {
    fn default() -> Self {
        let mut keys = Self { all: Vec::new(), ids: HashMap::new(), weight: 0 };
        (0..SIZE_CLASSES).for_each(|class| _ = keys.find(Facet::Size, &size_range(class)));
        Self { weight: 0, ..keys }
    }
}

impl Keys {
    pub fn find(&mut self, facet: Facet, text: &str) -> KeyId {
        *self.ids.entry((facet, text.into())).or_insert_with_key(|(_, text)| {
            self.weight += 1 + text.len() / TEXT_PER_KEY;
            self.all.push(Key { facet, text: text.clone(), live: Usage::default(), most_bytes: 0 });
            self.all.len() as KeyId - 1
        })
    }

    pub fn has(&self, facet: Facet, text: &str) -> bool {
        self.ids.contains_key(&(facet, text.into()))
    }

    pub fn add(&mut self, id: KeyId, usage: Usage) {
        let key = &mut self.all[id as usize];
        key.live += usage;
        key.most_bytes = key.most_bytes.max(key.live.bytes);
    }

    pub fn remove(&mut self, id: KeyId, size: u64) {
        let live = &mut self.all[id as usize].live;
        *live = Usage { bytes: live.bytes - size, blocks: live.blocks - 1 };
    }

    /// Makes the keys anew, largest first. `folded` sees those so far, an old id and its key, and gives the text to
    /// fold it into, if any. This returns each old key's new id.
    pub fn fold(&mut self, folded: impl Fn(&Self, usize, &Key) -> Option<String>) -> Vec<KeyId> {
        let mut old: Vec<_> = std::mem::take(self).all.into_iter().enumerate().collect();
        old.sort_by_key(|(_, key)| Reverse(key.most_bytes));
        let mut new_ids = vec![0; old.len()];
        for (old_id, key) in old {
            let text = (key.facet != Facet::Size).then(|| folded(self, old_id, &key)).flatten();
            let id = self.find(key.facet, text.as_deref().unwrap_or(&key.text));
            self.add(id, key.live);
            let most_bytes = &mut self.all[id as usize].most_bytes;
            *most_bytes = key.most_bytes.max(*most_bytes);
            new_ids[old_id] = id;
        }
        new_ids
    }
}
