//! Driver allocations in which nothing is live: how much they hold, and which go back to the driver first.

use super::block::Origin;
use super::heap::{Heap, HeapId, Lifted};
use super::heaps::Heaps;
use super::loans::Loans;
use super::quota::{Choice, Quota};
use super::whole_blocks::{Freed, Whole, WholeBlocks};
use crate::base::Size;
use crate::pool::order::progress::Progress;
use crate::ranges::{Lane, NodeId, Tick};
use crate::source::Source;

/// An idle driver allocation that has been taken out of the cache, to be given back.
pub enum Victim {
    Extent(HeapId, Lifted),
    Whole(Whole, Tick),
}

/// The parts of a pool's state that may hold such allocations.
pub struct Releasable<'a> {
    pub(super) progress: &'a Progress,
    pub(super) heaps: &'a mut Heaps,
    pub(super) whole_blocks: &'a mut WholeBlocks,
    pub(super) loans: &'a mut Loans,
}

impl Releasable<'_> {
    /// Whether or not work is pending there.
    pub fn idle_sizes(&mut self, chosen: impl Choice) -> IdleSizes {
        let mut idle = IdleSizes::default();
        let mut add = |source, size, count| {
            *(if source == Source::Pages { &mut idle.pages } else { &mut idle.others }) += size;
            idle.count += count;
        };
        for (id, heap) in self.heaps.chosen_mut(chosen) {
            let extents = heap.idle();
            add(id.source(), extents.size(), extents.count());
        }
        let wholes = self.whole_blocks.idle_totals().filter(|&(source, ..)| chosen(source, None));
        wholes.for_each(|(source, size, count)| add(source, size, count));
        let spent = self.loans.spent(self.heaps).filter(|(block, _)| chosen(block.source, block.heap()));
        spent.for_each(|(block, size)| add(block.source, size, 1));
        idle
    }

    /// Whether any has been idle since that tick.
    pub fn has_idle_since(&mut self, chosen: impl Choice, tick: Tick) -> bool {
        let has_range = |heap: &mut Heap| heap.idle().ranges().into_iter().any(|node| heap.ranges[node].tick <= tick);
        self.heaps.chosen_mut(chosen).any(|(_, heap)| has_range(heap))
            || self.whole_blocks.idle().any(|(whole, freed)| chosen(whole.source, None) && freed.tick <= tick)
    }

    /// Takes out those whose work has finished, least recently used first, until the quota is met.
    pub fn pick_victims(&mut self, chosen: impl Choice, mut quota: Quota) -> Vec<Victim> {
        enum Candidate {
            Range(HeapId, NodeId),
            Whole(Whole),
        }
        let mut victims = self.pick_spent(chosen, &mut quota);
        if quota.is_met() {
            return victims;
        }
        let spares = quota.spares;
        let ranges = self.heaps.chosen_mut(chosen).flat_map(|(id, heap)| {
            let idle = heap.idle().ranges().into_iter().map(move |node| (node, heap.ranges[node]));
            let is_spared = move |least| spares.is_some_and(|(heap, size)| heap == id && least <= size);
            let clean = idle.filter(move |(_, range)| range.lane == Lane::CLEAN && !is_spared(range.least));
            clean.map(move |(node, range)| (range.tick, Candidate::Range(id, node)))
        });
        let has_wholes = self.whole_blocks.idle_totals().any(|(source, _, count)| count > 0 && chosen(source, None));
        let wholes = has_wholes.then(|| self.whole_blocks.idle()).into_iter().flatten();
        let wholes = wholes.filter(|(whole, freed)| chosen(whole.source, None) && freed.is_finished());
        let wholes = wholes.map(|(whole, freed)| (freed.tick, Candidate::Whole(whole)));
        let mut candidates: Vec<_> = ranges.chain(wholes).filter(|(tick, _)| *tick <= quota.idle_since).collect();
        candidates.sort_by_key(|(tick, _)| *tick);

        for (tick, candidate) in candidates {
            match candidate {
                _ if quota.is_met() => break,
                Candidate::Range(id, node) => {
                    let is_wanted = |size| (!quota.is_met()).then(|| quota.count(size)).is_some();
                    victims.extend(self.heaps[id].lift(node, is_wanted).into_iter().map(|it| Victim::Extent(id, it)));
                }
                Candidate::Whole(whole) => {
                    quota.count(whole.size);
                    self.whole_blocks.remove(whole.address);
                    victims.push(Victim::Whole(whole, tick));
                }
            }
        }
        victims
    }

    /// The allocations of spent loans can serve no request, so they go whatever the quota.
    fn pick_spent(&mut self, chosen: impl Choice, quota: &mut Quota) -> Vec<Victim> {
        let mut victims = Vec::new();
        for block in self.loans.take_spent(self.heaps, |block| chosen(block.source, block.heap())) {
            let tick = self.progress.advance();
            if let Origin::Heap(id, node) = block.origin {
                let heap = &mut self.heaps[id];
                let segment = heap.ranges.put(node, Lane::CLEAN, tick);
                for lifted in heap.lift(segment, |_| true) {
                    quota.count(lifted.extent.size);
                    victims.push(Victim::Extent(id, lifted));
                }
            } else {
                quota.count(block.size);
                self.whole_blocks.remove(block.address);
                victims.push(Victim::Whole(Whole::of(&block), tick));
            }
        }
        victims
    }

    /// Caches again a victim that the driver would not take.
    pub fn restore(&mut self, victim: Victim) {
        // Nothing else would tell `Recall`.
        self.progress.advance();
        match victim {
            Victim::Extent(heap, lifted) => self.heaps[heap].restore(lifted),
            Victim::Whole(whole, tick) => {
                self.whole_blocks.add(whole);
                self.whole_blocks.put(whole, Freed { tick, stream: None });
            }
        }
    }
}

/// Pages stand apart because giving them back never waits for the device.
#[derive(Clone, Copy, Default)]
pub struct IdleSizes {
    pub pages: Size,
    pub others: Size,
    /// Of both together.
    pub count: u64,
}
