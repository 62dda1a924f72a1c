//! The story of one budget.

use std::collections::BTreeMap;

use super::breakdown::Breakdown;
use super::call_sites::Rule;
use super::growth::{Growth, Moment};
use super::holders::{HolderId, Holders, Label, Links, size_class, size_range};
use super::keys::{Facet, KeyId};
use super::spill::Spill;
use super::tally::{Epoch, Tally};
use super::timeline::Sample;
use super::track::Track;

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
    /// By scope, name, call site and size.
    pub levels: Track,
    /// By whole stacks, of which so many change at once that fewer moments can be kept.
    pub stacks: Track,
    pub growth: Growth,
    pub spill: Spill,
    pub failure_count: u64,
    pub failures: Vec<Failure>,
}

impl Memory {
    pub fn add(&mut self, id: HolderId, size: u64, now: Moment, rule: &Rule) {
        let (holder, class) = (self.holders.get(id), size_class(size));
        let links = *holder.links.get_or_insert_with(|| {
            let (Label { scope, name, stack, .. }, site) = (&*holder.label, &rule.site(&holder.label.stack));
            let texts = [(Facet::Scope, scope), (Facet::Name, name), (Facet::Site, site)];
            // Without a stack, growth is known by the name, or else by the scope.
            let title = [site, name, scope].into_iter().find(|text| !text.is_empty()).cloned();
            let by_size = || format!("blocks of {}", size_range(class));
            Links {
                keys: texts.map(|(facet, text)| self.levels.find(facet, text)),
                stack: self.stacks.find(Facet::Stack, stack),
                site: self.growth.site(title.unwrap_or_else(by_size), by_size),
            }
        });
        for tally in [&mut holder.tally, &mut self.total, &mut self.sizes.entry(class).or_default().tally] {
            tally.add(size, self.epoch);
        }
        self.growth.allocate(links.site, size, now);
        all_keys(links, class).for_each(|key| self.levels.add(key, size));
        links.stack.inspect(|&key| self.stacks.add(key, size));
    }

    pub fn remove(&mut self, id: HolderId, size: u64) {
        let (holder, class) = (self.holders.get(id), size_class(size));
        let links = holder.links.unwrap_or_default();
        for tally in [&mut holder.tally, &mut self.total, &mut self.sizes.entry(class).or_default().tally] {
            tally.remove(size, self.epoch);
        }
        self.growth.free(links.site, size);
        all_keys(links, class).for_each(|key| self.levels.remove(key, size));
        links.stack.inspect(|&key| self.stacks.remove(key, size));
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
        self.levels.timeline.push(sample, is_pinned);
        if self.stacks.keys.weight > 0 {
            self.stacks.timeline.push(sample, is_pinned);
        }
        sample
    }

    /// A track whose keys weigh more than `most` comes down to half of that.
    pub fn bound_keys(&mut self, most: usize, rule: &Rule) {
        if self.levels.keys.weight > most {
            let new_ids = self.levels.fold_small(most / 2, rule);
            self.relink(&new_ids, |links| &mut links.keys);
        }
        if self.stacks.keys.weight > most {
            let new_ids = self.stacks.fold_small(most / 2, rule);
            self.relink(&new_ids, |links| std::slice::from_mut(&mut links.stack));
        }
    }

    /// With fewer steps than `enough_steps`, the picture would suffer more than the rankings, so holders give way.
    pub fn shrink_levels(&mut self, enough_steps: usize) {
        match (self.levels.timeline.settled_steps() < enough_steps).then(|| self.levels.fold_busy()).flatten() {
            Some(new_ids) => self.relink(&new_ids, |links| &mut links.keys),
            None => self.levels.timeline.halve(),
        }
    }

    fn relink(&mut self, new_ids: &[KeyId], keys: fn(&mut Links) -> &mut [Option<KeyId>]) {
        self.holders.links_mut().flat_map(keys).flatten().for_each(|key| *key = new_ids[*key as usize]);
    }

    pub fn live_now(&self, rows: usize) -> Breakdown {
        Breakdown::of(self.total.live, self.levels.keys.all.iter().map(|key| (key.facet, &*key.text, key.live)), rows)
    }

    /// From whole labels, which are never folded.
    pub fn live_at_peak(&self, rule: &Rule, rows: usize) -> Breakdown {
        let holders: Vec<_> =
            self.holders.at_peak(self.epoch).map(|(it, usage)| (it, rule.site(&it.stack), usage)).collect();
        let labels = holders.iter().flat_map(|(label, site, usage)| {
            [(Facet::Scope, &*label.scope, *usage), (Facet::Name, &label.name, *usage), (Facet::Site, site, *usage)]
        });
        let sizes = self.sizes.iter().map(|(&class, it)| {
            (Facet::Size, &*self.levels.keys.all[usize::from(class)].text, it.tally.at_peak(self.epoch))
        });
        Breakdown::of(self.total.at_peak(self.epoch), labels.chain(sizes), rows)
    }
}

fn all_keys(links: Links, size_class: u8) -> impl Iterator<Item = KeyId> {
    links.keys.into_iter().flatten().chain([size_class.into()])
}
