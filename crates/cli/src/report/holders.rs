//! Live memory by who asked for it, in bounded space however many labels a trace has.

use std::collections::HashMap;
use std::rc::Rc;

use serde::Serialize;

use super::growth::SiteId;
use super::keys::KeyId;
use super::tally::{Epoch, Tally, Usage};
use crate::trace::Row;

const MAX_NAME_BYTES: usize = 256;
const MAX_STACK_BYTES: usize = 8192;
/// What a holder costs beside its text, roughly.
const OVERHEAD_BYTES: usize = 256;

#[derive(Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
pub struct Label {
    pub scope: String,
    pub name: String,
    pub stack: String,
    /// Tells apart the blocks that have nothing else to go by.
    pub size_class: Option<u8>,
    #[serde(skip)]
    pub is_unpooled: bool,
}

impl Label {
    pub fn read(&mut self, row: &Row) {
        clip(&mut self.scope, &row.scope(), MAX_NAME_BYTES);
        clip(&mut self.name, &row.name(), MAX_NAME_BYTES);
        clip(&mut self.stack, &row.stack(), MAX_STACK_BYTES);
        self.is_unpooled = row.is_unpooled();
        self.size_class = (self.cost() == OVERHEAD_BYTES).then(|| size_class(row.size));
    }

    fn cost(&self) -> usize {
        OVERHEAD_BYTES + self.scope.len() + self.name.len() + self.stack.len()
    }
}

/// Class `n` holds the sizes above 2^(n-1), up to 2^n.
pub fn size_class(size: u64) -> u8 {
    (u64::BITS - size.saturating_sub(1).leading_zeros()) as u8
}

/// As in "2 KiB to 4 KiB".
pub fn size_range(class: u8) -> String {
    let power = |bits: u8| {
        format!("{} {}", 1 << (bits % 10), ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][usize::from(bits / 10)])
    };
    class.checked_sub(1).map_or("up to 1 B".into(), |below| format!("{} to {}", power(below), power(class)))
}

pub fn clip(out: &mut String, text: &str, limit: usize) {
    out.clear();
    let end = (0..=limit.min(text.len())).rfind(|&end| text.is_char_boundary(end)).unwrap_or(0);
    out.push_str(&text[..end]);
    if end < text.len() {
        out.push('…');
    }
}

#[derive(Clone, Copy)]
pub struct HolderId(u32);

/// Takes the blocks whose labels found no room.
const OVERFLOW: HolderId = HolderId(0);

/// Where a label's blocks are counted besides, so that its texts are looked up once.
#[derive(Clone, Copy, Default)]
pub struct Links {
    /// Its scope, name and call site.
    pub keys: [Option<KeyId>; 3],
    pub stack: Option<KeyId>,
    pub site: SiteId,
}

pub struct Holder {
    pub label: Rc<Label>,
    pub tally: Tally,
    /// `None` until its first block.
    pub links: Option<Links>,
}

impl Holder {
    fn new(label: Rc<Label>) -> Self {
        Self { label, tally: Tally::default(), links: None }
    }
}

pub struct Holders {
    ids: HashMap<Rc<Label>, HolderId>,
    slots: Vec<Holder>,
    vacant: Vec<HolderId>,
    new_labels_since_sweep: usize,
    pub overflowed: bool,
}

impl Default for Holders {
    fn default() -> Self {
        let text = || "(too many labels)".to_owned();
        let overflow = Label { scope: text(), name: text(), stack: text(), ..Label::default() };
        let slots = vec![Holder::new(Rc::new(overflow))];
        Self { ids: HashMap::new(), slots, vacant: Vec::new(), new_labels_since_sweep: 0, overflowed: false }
    }
}

impl Holders {
    /// `room` is the number of bytes that labels may still take, shared by all budgets.
    pub fn find(&mut self, label: &Label, now: Epoch, room: &mut usize) -> HolderId {
        self.ids.get(label).copied().unwrap_or_else(|| self.admit(label, now, room))
    }

    pub fn get(&mut self, id: HolderId) -> &mut Holder {
        &mut self.slots[id.0 as usize]
    }

    pub fn live(&self) -> impl Iterator<Item = (&Label, Usage)> {
        self.slots.iter().map(|it| (&*it.label, it.tally.live)).filter(|(_, usage)| usage.blocks > 0)
    }

    pub fn at_peak(&self, now: Epoch) -> impl Iterator<Item = (&Label, Usage)> {
        self.slots.iter().map(move |it| (&*it.label, it.tally.at_peak(now))).filter(|(_, usage)| usage.blocks > 0)
    }

    pub fn links_mut(&mut self) -> impl Iterator<Item = &mut Links> {
        self.slots.iter_mut().filter_map(|holder| holder.links.as_mut())
    }

    fn admit(&mut self, label: &Label, now: Epoch, room: &mut usize) -> HolderId {
        // Sweeps are spaced out in proportion to their cost, which keeps the whole run linear.
        self.new_labels_since_sweep += 1;
        if self.new_labels_since_sweep > 1024.max(self.ids.capacity() / 4) {
            self.sweep(now, room);
        }
        let Some(left) = room.checked_sub(label.cost()) else {
            self.overflowed = true;
            return OVERFLOW;
        };
        *room = left;
        let label = Rc::new(label.clone());
        let id = self.vacant.pop().unwrap_or_else(|| {
            self.slots.push(Holder::new(label.clone()));
            HolderId(self.slots.len() as u32 - 1)
        });
        *self.get(id) = Holder::new(label.clone());
        self.ids.insert(label, id);
        id
    }

    /// Forgets the labels that hold nothing now and held nothing at the peak.
    fn sweep(&mut self, now: Epoch, room: &mut usize) {
        self.new_labels_since_sweep = 0;
        self.ids.retain(|label, id| {
            let tally = self.slots[id.0 as usize].tally;
            let matters = tally.live.blocks > 0 || tally.at_peak(now).blocks > 0;
            if !matters {
                *room += label.cost();
                self.slots[id.0 as usize] = Holder::new(self.slots[0].label.clone());
                self.vacant.push(*id);
            }
            matters
        });
    }
}

/// The `count` entries with the most bytes, largest first.
pub fn largest<K: Ord>(entries: impl IntoIterator<Item = (K, Usage)>, count: usize) -> Vec<(K, Usage)> {
    let order = |a: &(K, Usage), b: &(K, Usage)| b.1.bytes.cmp(&a.1.bytes).then_with(|| a.0.cmp(&b.0));
    let mut entries: Vec<_> = entries.into_iter().collect();
    if count < entries.len() {
        entries.select_nth_unstable_by(count, order);
        entries.truncate(count);
    }
    entries.sort_by(order);
    entries
}
