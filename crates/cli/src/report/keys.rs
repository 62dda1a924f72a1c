//! The scopes, names, stacks and sizes that the timeline follows, each by itself. Past a bound, the smallest are folded
//! into coarser ones.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::rc::Rc;

use serde::Serialize;

use super::call_sites::Rule;
use super::holders::{Label, size_range};
use super::tally::Usage;

const SIZE_CLASSES: u8 = 65;
const FOLDED: &str = "(smaller holders)";
/// So much text weighs as much as one more key.
const TEXT_PER_KEY: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Facet {
    Scope,
    Name,
    Stack,
    Size,
}

/// An index into the keys. A size class is its own.
pub type KeyId = u32;

pub struct Key {
    pub facet: Facet,
    pub text: Rc<str>,
    /// Of a stack.
    pub site: String,
    pub live: Usage,
    pub most_bytes: u64,
}

impl Key {
    /// What it is ranked as.
    pub fn title(&self) -> &str {
        if self.facet == Facet::Stack { &self.site } else { &self.text }
    }

    /// What still says most about it, of the things that many keys share.
    fn coarser(&self) -> Option<String> {
        match self.facet {
            Facet::Scope => self.text.split_once('/').map(|(top, _)| format!("{top}/{FOLDED}")),
            Facet::Stack => Some(self.site.clone()),
            Facet::Name | Facet::Size => None,
        }
    }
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
        (0..SIZE_CLASSES).for_each(|class| _ = keys.find(Facet::Size, &size_range(class), String::new));
        Self { weight: 0, ..keys }
    }
}

impl Keys {
    pub fn of(&mut self, label: &Label, rule: &Rule) -> [Option<KeyId>; 3] {
        [(Facet::Scope, &label.scope), (Facet::Name, &label.name), (Facet::Stack, &label.stack)].map(|(facet, text)| {
            let site = || if facet == Facet::Stack { rule.site(text) } else { String::new() };
            (!text.is_empty()).then(|| self.find(facet, text, site))
        })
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

    /// Comes down to about this weight. It returns each old key's new id.
    pub fn fold(&mut self, weight: usize) -> Vec<KeyId> {
        let mut old: Vec<_> = std::mem::take(self).all.into_iter().enumerate().collect();
        old.sort_by_key(|(_, key)| Reverse(key.most_bytes));
        let mut new_ids = vec![0; old.len()];
        for (old_id, key) in old {
            let id = if key.facet == Facet::Size || self.weight < weight * 3 / 4 {
                self.find(key.facet, &key.text, || key.site.clone())
            } else {
                let has_room =
                    |text: &String| self.weight < weight || self.ids.contains_key(&(key.facet, (**text).into()));
                let text = key.coarser().filter(has_room).unwrap_or_else(|| FOLDED.into());
                self.find(key.facet, &text, || text.clone())
            };
            self.add(id, key.live);
            let most_bytes = &mut self.all[id as usize].most_bytes;
            *most_bytes = key.most_bytes.max(*most_bytes);
            new_ids[old_id] = id;
        }
        new_ids
    }

    fn find(&mut self, facet: Facet, text: &str, site: impl FnOnce() -> String) -> KeyId {
        *self.ids.entry((facet, text.into())).or_insert_with_key(|(_, text)| {
            self.weight += 1 + text.len() / TEXT_PER_KEY;
            self.all.push(Key { facet, text: text.clone(), site: site(), live: Usage::default(), most_bytes: 0 });
            self.all.len() as KeyId - 1
        })
    }
}
