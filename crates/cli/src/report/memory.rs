//! The story of one budget.

use std::collections::BTreeMap;

use super::breakdown::Breakdown;
use super::call_sites::Rule;
use super::growth::{Growth, Moment};
use super::holders::{HolderId, Holders, Label, Links, size_class, size_range};
use super::keys::{Facet, KeyId, Keys};
use super::spill::Spill;
use super::tally::{Epoch, Tally, Usage};
use super::timeline::{Change, Sample, Timeline};

pub struct Failure {
    pub line: u64,
    pub size: u64,
    pub label: Label,
    pub reason: String,
    pub state: Sample,
    pub holders: Breakdown,
}

#[derive(Default)]
pub struct SizeClass {
    pub allocations: u64,
    pub tally: Tally,
}

#[derive(Default)]
pub struct Memory {
    pub total: Tally,
    pub epoch: Epoch,
    pub peak: Sample,
    pub peak_held: Option<u64>,
    held: Option<u64>,
    pub sizes: BTreeMap<u8, SizeClass>,
    pub holders: Holders,
    pub keys: Keys,
    pub timeline: Timeline,
    pub growth: Growth,
    pub spill: Spill,
    pub failure_count: u64,
    pub failures: Vec<Failure>,
}

impl Memory {
    pub fn add(&mut self, id: HolderId, size: u64, now: Moment, rule: &Rule) {
        let (holder, class) = (self.holders.get(id), size_class(size));
        let links = *holder.links.get_or_insert_with(|| {
            let keys = self.keys.of(&holder.label, rule);
            // Without a stack, growth is known by the name, or else by the scope.
            let title = keys.iter().rev().flatten().next().map(|&key| self.keys.all[key as usize].title().to_owned());
            let by_size = || format!("blocks of {}", size_range(class));
            Links { keys, site: self.growth.site(title.unwrap_or_else(by_size), by_size) }
        });
        for tally in [&mut holder.tally, &mut self.total, &mut self.sizes.entry(class).or_default().tally] {
            tally.add(size, self.epoch);
        }
        self.growth.allocate(links.site, size, now);
        for key in all_keys(links, class) {
            self.keys.add(key, Usage { bytes: size, blocks: 1 });
            self.timeline.change(Change { key, blocks: 1, bytes: size as i64 });
        }
    }

    pub fn remove(&mut self, id: HolderId, size: u64) {
        let (holder, class) = (self.holders.get(id), size_class(size));
        let links = holder.links.unwrap_or_default();
        for tally in [&mut holder.tally, &mut self.total, &mut self.sizes.entry(class).or_default().tally] {
            tally.remove(size, self.epoch);
        }
        self.growth.free(links.site, size);
        for key in all_keys(links, class) {
            self.keys.remove(key, size);
            self.timeline.change(Change { key, blocks: -1, bytes: (size as i64).wrapping_neg() });
        }
    }

    /// Ends a row.
    pub fn sample(&mut self, now: Moment, held: Option<u64>, is_pinned: bool) -> Sample {
        self.held = held.or(self.held);
        self.peak_held = self.peak_held.max(self.held);
        let sample = Sample { event: now.event, time: now.time, live: self.total.live.bytes, held: self.held };
        if sample.live > self.peak.live {
            self.peak = sample;
            self.epoch.0 += 1;
        }
        self.timeline.push(sample, is_pinned);
        sample
    }

    pub fn fold_keys(&mut self, weight: usize) {
        let new_ids = self.keys.fold(weight);
        self.holders.keys_mut().chain(self.timeline.keys_mut()).for_each(|key| *key = new_ids[*key as usize]);
    }

    pub fn live_now(&self, rows: usize) -> Breakdown {
        Breakdown::of(self.total.live, self.keys.all.iter().map(|key| (key.facet, key.title(), key.live)), rows)
    }

    /// From whole labels, which are never folded.
    pub fn live_at_peak(&self, rule: &Rule, rows: usize) -> Breakdown {
        let holders: Vec<_> =
            self.holders.at_peak(self.epoch).map(|(it, usage)| (it, rule.site(&it.stack), usage)).collect();
        let labels = holders.iter().flat_map(|(label, site, usage)| {
            [(Facet::Scope, &*label.scope, *usage), (Facet::Name, &label.name, *usage), (Facet::Stack, site, *usage)]
        });
        let sizes = self
            .sizes
            .iter()
            .map(|(&class, it)| (Facet::Size, self.keys.all[usize::from(class)].title(), it.tally.at_peak(self.epoch)));
        Breakdown::of(self.total.at_peak(self.epoch), labels.chain(sizes), rows)
    }
}

fn all_keys(links: Links, size_class: u8) -> impl Iterator<Item = KeyId> {
    links.keys.into_iter().flatten().chain([size_class.into()])
}
