//! The table of names, or that of scopes, and when it forgets a label.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use once_cell::race::OnceRef;

use super::lasting::LastingText;
use super::usage::{Change, Usage, Usages};
use crate::base::sync::RwLock;
use crate::base::{Device, Result, Size, SpinLock, invalid, rank};

/// The longest name, and the longest path of nested scopes, in bytes.
const LONGEST: usize = 1024;
/// A label that holds nothing keeps its peak until this many others have been made.
const REMEMBERED: u64 = 1 << 16;
/// Labels looked at for each one that is made. More than two, since a scope may have to wait for one inside it.
const LOOKS: usize = 4;

pub struct Label {
    pub text: Arc<str>,
    /// The enclosing scope.
    pub parent: Option<Arc<Label>>,
    labels: &'static Labels,
    pub(super) lasting: OnceRef<'static, LastingText>,
    figures: SpinLock<Figures, rank::Leaf>,
}

#[derive(Default)]
struct Figures {
    usages: Usages,
    /// Whether it is in `Table::listed`.
    is_listed: bool,
    /// `Labels::made` when it was made, or last counted a block.
    used_at: u64,
}

impl Label {
    /// Counts a block here and in each enclosing scope. `device` is given for a device's own memory.
    pub fn count(&self, device: Option<Device>, size: Size, change: Change) {
        for label in std::iter::successors(Some(self), |label| label.parent.as_deref()) {
            let mut figures = label.figures.lock();
            if !figures.is_listed {
                drop(figures);
                let mut table = label.labels.table.write();
                table.listed.insert(label.text.clone());
                figures = label.figures.lock();
                figures.is_listed = true;
            }
            figures.usages.change(device, size, change);
            figures.used_at = label.labels.made.load(Relaxed);
        }
    }

    /// Of one device's own memory, or with `None` of all kinds everywhere.
    pub fn usage(&self, device: Option<Device>) -> Usage {
        self.figures.lock().usages.on(device)
    }
}

#[derive(Default)]
struct Table {
    all: HashMap<Arc<str>, Arc<Label>>,
    /// Those that hold memory, and those that have held some since the last call of `holders`.
    listed: HashSet<Arc<str>>,
    /// Every label, in the order in which they are looked at to be forgotten.
    queue: VecDeque<Weak<Label>>,
}

impl Table {
    /// Forgets the next label in the queue, and the scopes around it, if unused since `stale_before`.
    fn look_at_next(&mut self, stale_before: u64) {
        let Some(mut label) = self.queue.pop_front().and_then(|weak| weak.upgrade()) else { return };
        // One reference is the table's and one is `label`. With no third, only the table could give out another.
        let is_stale =
            |label: &Arc<Label>| Arc::strong_count(label) == 2 && label.figures.lock().used_at < stale_before;
        if !is_stale(&label) {
            return self.queue.push_back(Arc::downgrade(&label));
        }
        while is_stale(&label) {
            self.all.remove(&label.text);
            self.listed.remove(&label.text);
            let Some(parent) = label.parent.clone() else { break };
            label = parent;
        }
    }
}

#[derive(Default)]
pub struct Labels {
    table: RwLock<Table, rank::Labels>,
    /// How many labels it has made. It is the clock by which they grow stale.
    made: AtomicU64,
}

impl Labels {
    pub fn find(&self, text: &str) -> Option<Arc<Label>> {
        self.table.read().all.get(text).cloned()
    }

    /// The labels that hold memory, largest first. See `Label::usage` for `device`.
    pub fn holders(&self, device: Option<Device>) -> Vec<(Arc<Label>, Usage)> {
        let mut holders = Vec::new();
        let mut table = self.table.write();
        let Table { all, listed, .. } = &mut *table;
        listed.retain(|text| {
            let label = &all[text];
            let mut figures = label.figures.lock();
            let usage = figures.usages.on(device);
            holders.extend((usage.blocks > 0).then(|| (label.clone(), usage)));
            figures.is_listed = figures.usages.on(None).blocks > 0;
            figures.is_listed
        });
        // Going through a set takes as long as it has room.
        listed.shrink_to(2 * listed.len());
        drop(table);
        holders.sort_by(|a, b| b.1.bytes.cmp(&a.1.bytes).then_with(|| a.0.text.cmp(&b.0.text)));
        holders
    }

    pub(super) fn intern(&'static self, text: &str, parent: Option<Arc<Label>>) -> Result<Arc<Label>> {
        if text.len() > LONGEST {
            return Err(invalid(format!("a name or scope path has at most {LONGEST} bytes, not {}", text.len())));
        }
        if let Some(label) = self.find(text) {
            return Ok(label);
        }
        if text.contains('\0') {
            return Err(invalid("a name cannot hold a NUL byte"));
        }
        let mut table = self.table.write();
        if let Some(label) = table.all.get(text) {
            return Ok(label.clone());
        }
        let used_at = self.made.fetch_add(1, Relaxed);
        for _ in 0..LOOKS {
            if table.queue.len() as u64 > REMEMBERED {
                table.look_at_next(used_at.saturating_sub(REMEMBERED));
            }
        }
        let figures = SpinLock::new(Figures { used_at, ..Figures::default() });
        let label = Arc::new(Label { text: text.into(), parent, labels: self, lasting: OnceRef::new(), figures });
        table.all.insert(label.text.clone(), label.clone());
        table.queue.push_back(Arc::downgrade(&label));
        Ok(label)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_that_hold_nothing_cost_a_bounded_amount() {
        let labels: &Labels = Box::leak(Box::default());
        let root = labels.intern("root", None).unwrap();
        root.count(None, Size(1), Change::Add);
        let mut most = 0;
        for request in 0..2 * REMEMBERED {
            let nest = |outer: Arc<Label>, _| labels.intern(&format!("{}/{request}", outer.text), Some(outer)).unwrap();
            let inner = (0..6).fold(root.clone(), nest);
            inner.count(None, Size(8), Change::Add);
            inner.count(None, Size(8), Change::Remove);
            most = most.max(labels.table.read().queue.len() as u64);
        }
        assert!(most <= 2 * REMEMBERED, "{most} labels at once");
        assert_eq!(labels.holders(None).len(), 1);
        let table = labels.table.read();
        assert!(table.listed.capacity() < 8 && table.all.len() <= table.queue.len());
    }
}
