//! Gives idle memory back to the driver, least recently used first.

use std::sync::atomic::Ordering::Relaxed;

use super::heap::{Extent, HeapId, Lifted};
use super::shelf::{self, Key};
use super::state::State;
use super::{Pool, index};
use crate::base::{Bytes, Kind, MIB, Result};
use crate::observe::callbacks;
use crate::ranges::{Lane, NodeId, Tick};
use crate::source::Source;

/// Says which memory is meant, by its source and its heap. Blocks that are cached whole have no heap.
pub trait Choice: Fn(Source, Option<HeapId>) -> bool + Copy {}
impl<F: Fn(Source, Option<HeapId>) -> bool + Copy> Choice for F {}

/// How much to give back: until both figures are met.
#[derive(Clone, Copy)]
pub struct Quota {
    pub bytes: Bytes,
    pub blocks: u64,
    /// Memory freed after this tick stays.
    pub idle_since: Tick,
}

impl Quota {
    pub const ALL: Quota = Quota::bytes(Bytes::MAX);
    /// Less idle memory than this is not worth a look at the whole context.
    pub const WORTH_A_PROBE: Bytes = 16 * MIB;

    pub const fn bytes(bytes: Bytes) -> Self {
        Self { bytes, blocks: 0, idle_since: Tick::MAX }
    }

    pub fn is_met(&self) -> bool {
        self.bytes == 0 && self.blocks == 0
    }

    /// Counts an allocation towards the quota, unless that is met already.
    fn admit(&mut self, size: Bytes) -> bool {
        let is_wanted = !self.is_met();
        (self.bytes, self.blocks) = (self.bytes.saturating_sub(size), self.blocks.saturating_sub(1));
        is_wanted
    }
}

enum Candidate {
    Range(HeapId, NodeId),
    Whole(Key),
}

enum Doomed {
    Extent(HeapId, Lifted),
    Whole(Key, Tick),
}

impl State {
    /// The driver allocations in which nothing is live, pending work or not: their sources and sizes.
    pub fn idle_allocations(&self, chosen: impl Choice) -> impl Iterator<Item = (Source, Bytes)> {
        let heaps = HeapId::all()
            .zip(&self.heaps)
            .filter(move |(id, heap)| !heap.extents.is_empty() && chosen(id.source(), Some(*id)));
        let extents = heaps.flat_map(|(id, heap)| {
            let runs = heap.ranges.idle_runs();
            runs.flat_map(|(start, size)| heap.extents_within(start, size))
                .map(move |(_, extent)| (id.source(), extent.size))
        });
        extents.chain(self.shelf.idle.keys().filter(move |key| chosen(key.0, None)).map(|key| (key.0, key.1)))
    }

    /// The size of the idle pages, and of the other idle allocations.
    pub fn idle_bytes(&self, chosen: impl Choice) -> (Bytes, Bytes) {
        self.idle_allocations(chosen).fold((0, 0), |(pages, others), (source, size)| match source {
            Source::Pages => (pages + size, others),
            _ => (pages, others + size),
        })
    }

    /// Takes out finished allocations until the quota is met.
    fn doom(&mut self, chosen: impl Choice, mut quota: Quota) -> Vec<Doomed> {
        let mut candidates = Vec::new();
        for (id, heap) in HeapId::all().zip(&self.heaps).filter(|(id, _)| chosen(id.source(), Some(*id))) {
            candidates
                .extend(heap.idle_in(Lane::CLEAN).map(|node| (heap.ranges[node].tick, Candidate::Range(id, node))));
        }
        let shelved = self.shelf.idle.iter().filter(|(key, shelved)| chosen(key.0, None) && shelved.is_finished());
        candidates.extend(shelved.map(|(&key, shelved)| (shelved.tick, Candidate::Whole(key))));
        candidates.retain(|(tick, _)| *tick <= quota.idle_since);
        candidates.sort_by_key(|(tick, _)| *tick);
        let mut doomed = Vec::new();
        for (tick, candidate) in candidates {
            match candidate {
                _ if quota.is_met() => break,
                Candidate::Range(id, node) => {
                    doomed.extend(
                        self.heap(id)
                            .lift(node, |size| quota.admit(size))
                            .into_iter()
                            .map(|lifted| Doomed::Extent(id, lifted)),
                    );
                }
                Candidate::Whole(key) => {
                    quota.admit(key.1);
                    self.shelf.idle.remove(&key);
                    self.shelf.all.remove(&key.2);
                    doomed.push(Doomed::Whole(key, tick));
                }
            }
        }
        doomed
    }

    /// Starts the slack afresh for these kinds.
    pub fn forget_history(&mut self, kinds: impl Fn(Kind) -> bool) {
        for kind in Kind::ALL.into_iter().filter(|&kind| kinds(kind)) {
            self.ledger(kind).reset_high_water();
            self.allowances[kind as usize] = Default::default();
        }
        HeapId::all().filter(|id| kinds(id.source().kind())).for_each(|id| self.heap(id).reserved = false);
    }
}

impl Pool {
    /// Gives back finished, idle memory, and returns how much. Freeing anything but pages waits for the device.
    /// What the driver refuses to take stays cached, and the first such error is returned.
    pub(super) fn release(&'static self, chosen: impl Choice, quota: Quota) -> Result<Bytes> {
        let _inside = self.inside()?;
        let _transit = Kind::ALL
            .map(|kind| (self.device.is_some() != (kind == Kind::System)).then(|| self.budget(kind).transit()));
        self.poll_fences();
        let mut mapping = self.mapping.lock();

        let mut state = self.lock();
        // A fence holds back neither an unmapping nor an array's callback.
        let is_fenced = self.has_open_fences();
        let must_stay = |source| is_fenced && matches!(source, Source::Pages | Source::Array(_));
        let doomed = state.doom(|source, heap| chosen(source, heap) && !must_stay(source), quota);
        let returning = (!doomed.is_empty()).then(|| self.returns.begin());
        drop(state);

        let (mut results, mut others, mut arrays) = (Vec::new(), Vec::new(), Vec::new());
        for doomed in doomed {
            if let Doomed::Extent(_, lifted) = &doomed {
                index::vacate(lifted.start, lifted.extent.size);
            }
            match doomed {
                Doomed::Extent(heap, lifted @ Lifted { extent: Extent { size, page: Some(page) }, .. }) => {
                    results.push(self.release_page(&mut mapping, heap, lifted, page).map(|()| size));
                }
                array @ Doomed::Whole((Source::Array(_), ..), _) => arrays.push(array),
                other => others.push(other),
            }
        }
        drop(mapping);
        results.extend(others.into_iter().map(|doomed| self.free_doomed(doomed)));
        // Arrays go last, since their callback must run outside the return.
        let _returning = returning.filter(|_| callbacks::ARRAY.get().is_none());
        results.extend(arrays.into_iter().map(|doomed| self.free_doomed(doomed)));
        results.into_iter().sum()
    }

    /// For anything but a page.
    fn free_doomed(&'static self, doomed: Doomed) -> Result<Bytes> {
        let key = match doomed {
            Doomed::Extent(heap, lifted) => (heap.source(), lifted.extent.size, lifted.start),
            Doomed::Whole(key, _) => key,
        };
        let block = shelf::whole(self, key);
        let destroyed = block.destroy();
        let mut state = self.lock();
        match (doomed, &destroyed) {
            (Doomed::Extent(heap, lifted), Ok(())) => state.heap(heap).ranges.remove_span(lifted.node),
            (Doomed::Extent(heap, lifted), Err(_)) => state.heap(heap).restore(lifted),
            (Doomed::Whole(..), Ok(())) => {}
            (Doomed::Whole(_, tick), Err(_)) => {
                state.shelf.all.insert(block.address, (block.source, block.size));
                state.shelf.put(&block, None, tick);
            }
        }
        drop(state);
        destroyed.map(|()| {
            block.leave(1);
            block.size
        })
    }

    /// After a free, returns the segments that a growth past the slack could not.
    #[inline]
    pub(super) fn shed_if_overgrown(&'static self, has_waited: bool) {
        if has_waited && self.overgrown.load(Relaxed) && self.overgrown.swap(false, Relaxed) {
            self.settle_all();
            for kind in Kind::ALL {
                let excess = self.lock_to_count().excess(kind, 0);
                // The free itself has succeeded; what the driver will not take back now stays cached.
                if excess > 0
                    && let Ok(released) = self.release(|source: Source, _| source.kind() == kind, Quota::bytes(excess))
                {
                    self.lock().note_shuffle(kind, 0, released);
                }
            }
        }
    }
}
