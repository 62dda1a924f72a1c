//! Statistics. A thread counts its tuned calls by itself, and merges them in before a figure is used.

use std::sync::atomic::Ordering::Relaxed;

use crate::base::sync::{AtomicI64, AtomicU64};
use crate::base::{Bytes, Size, rarely};

/// A pool's figures. Active is what callers hold; held is what the pool has from the driver; the rest is cached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Stats {
    pub active_bytes: Bytes,
    pub peak_active_bytes: Bytes,
    pub held_bytes: Bytes,
    pub peak_held_bytes: Bytes,
    pub cached_bytes: Bytes,
    pub peak_cached_bytes: Bytes,
    pub allocations: u64,
    pub frees: u64,
    /// Allocations served from memory that the pool already had.
    pub hits: u64,
    /// Allocations that needed the driver.
    pub misses: u64,
    pub failures: u64,
    pub driver_allocations: u64,
    pub driver_frees: u64,
    /// Idle pages that were stitched: mapped a second time, side by side, to make one block.
    pub page_moves: u64,
    /// The part of the cached bytes that is kept for graphs: their scratch, and freed blocks that they use.
    pub graph_bytes: Bytes,
    /// What the program has from the driver itself, as far as the preload has seen. No other figure includes it.
    pub unpooled_bytes: Bytes,
    pub peak_unpooled_bytes: Bytes,
    /// The bytes of live blocks that lie in host memory. Active and held bytes leave them out.
    pub spilled_bytes: Bytes,
    pub peak_spilled_bytes: Bytes,
    /// The host memory that is pinned for spilling, in use or kept for the next peak.
    pub host_page_bytes: Bytes,
    pub host_pages_made: u64,
    /// Those for which the driver would have had to map memory, whatever it had at hand.
    pub(crate) large_allocations: u64,
}

impl std::ops::Add for Stats {
    type Output = Stats;

    fn add(self, other: Stats) -> Stats {
        macro_rules! sum {
            ($($field:ident)*) => { Stats { $($field: self.$field + other.$field),* } };
        }
        sum!(active_bytes peak_active_bytes held_bytes peak_held_bytes cached_bytes peak_cached_bytes
            allocations frees hits misses failures driver_allocations driver_frees page_moves graph_bytes
            unpooled_bytes peak_unpooled_bytes spilled_bytes peak_spilled_bytes host_page_bytes host_pages_made
            large_allocations)
    }
}

/// What one thread has done on the tuned path of one pool. Only that thread counts here, so loads and stores suffice.
#[derive(Default)]
#[repr(align(128))]
pub struct ThreadCounters {
    allocations: AtomicU64,
    large_allocations: AtomicU64,
    frees: AtomicU64,
    /// Bytes allocated less bytes freed, and its extremes since the last merge.
    net: AtomicI64,
    high: AtomicI64,
    low: AtomicI64,
    /// How much of `net` the pool's counters have. It changes only under the pool's lock.
    merged: AtomicI64,
}

impl ThreadCounters {
    #[inline(always)]
    pub fn allocations(&self) -> u64 {
        self.allocations.load(Relaxed)
    }

    /// Allocations and frees.
    pub fn calls(&self) -> u64 {
        self.allocations() + self.frees.load(Relaxed)
    }

    #[inline(always)]
    pub fn note_large(&self) {
        self.large_allocations.store(self.large_allocations.load(Relaxed) + 1, Relaxed);
    }

    #[inline(always)]
    pub fn allocated(&self, size: Size) {
        let net = self.net.load(Relaxed) + size.0 as i64;
        self.allocations.store(self.allocations.load(Relaxed) + 1, Relaxed);
        self.net.store(net, Relaxed);
        if net > self.high.load(Relaxed) {
            rarely();
            self.high.store(net, Relaxed);
        }
    }

    #[inline(always)]
    pub fn freed(&self, size: Size) {
        let net = self.net.load(Relaxed) - size.0 as i64;
        self.frees.store(self.frees.load(Relaxed) + 1, Relaxed);
        self.net.store(net, Relaxed);
        if net < self.low.load(Relaxed) {
            rarely();
            self.low.store(net, Relaxed);
        }
    }
}

/// The figures of one kind in one pool.
#[derive(Clone, Default)]
pub struct Counters {
    /// Lags behind the threads' counters, so it can be below zero.
    active: i64,
    peak_active: i64,
    /// The peak that the slack is measured from. A trim resets it; a user's reset of the peaks does not.
    high_water: i64,
    /// The peaks since the slack last decayed, and since the helper thread last looked.
    recent_peaks: [i64; 2],
    peak_cached: i64,
    held: Size,
    peak_held: Size,
    allocations: u64,
    frees: u64,
    pub large_allocations: u64,
    pub misses: u64,
    pub failures: u64,
    driver_allocations: u64,
    driver_frees: u64,
    pub page_moves: u64,
}

impl Counters {
    /// The active bytes have been as much as `high` above, and `low` below, what they are here.
    #[inline(always)]
    fn note_peaks(&mut self, high: i64, low: i64) {
        self.peak_active = self.peak_active.max(self.active + high);
        self.high_water = self.high_water.max(self.active + high);
        self.recent_peaks = self.recent_peaks.map(|peak| peak.max(self.active + high));
        self.peak_cached = self.peak_cached.max(self.held.0 as i64 - self.active - low);
    }

    #[inline(always)]
    pub fn allocated(&mut self, size: Size) {
        self.allocations += 1;
        self.active += size.0 as i64;
        self.note_peaks(0, 0);
    }

    #[inline(always)]
    pub fn freed(&mut self, size: Size) {
        self.frees += 1;
        self.active -= size.0 as i64;
        self.note_peaks(0, 0);
    }

    /// So much of a live block has moved to the device.
    pub fn came_home(&mut self, size: Size) {
        self.active += size.0 as i64;
        self.note_peaks(0, 0);
    }

    /// Brings the bytes and their peaks up to date with a thread's. If that thread is counting, a peak may be missed.
    pub fn merge(&mut self, thread: &ThreadCounters) {
        let (net, merged) = (thread.net.load(Relaxed), thread.merged.load(Relaxed));
        self.note_peaks(thread.high.load(Relaxed) - merged, thread.low.load(Relaxed) - merged);
        self.active += net - merged;
        for figure in [&thread.high, &thread.low, &thread.merged] {
            figure.store(net, Relaxed);
        }
    }

    /// Adds in the thread's calls, and the bytes not yet merged. The thread's counters do not change.
    pub fn add_rest(&mut self, thread: &ThreadCounters) {
        self.active += thread.net.load(Relaxed) - thread.merged.load(Relaxed);
        self.allocations += thread.allocations.load(Relaxed);
        self.large_allocations += thread.large_allocations.load(Relaxed);
        self.frees += thread.frees.load(Relaxed);
    }

    /// Allocations and frees, the driver's too.
    pub fn calls(&self) -> u64 {
        self.allocations + self.frees + self.driver_allocations + self.driver_frees
    }

    pub fn active(&self) -> Size {
        Size(self.active.max(0) as Bytes)
    }

    pub fn held(&self) -> Size {
        self.held
    }

    pub fn grew(&mut self, size: Size, driver_allocations: u64) {
        self.held += size;
        self.peak_held = self.peak_held.max(self.held);
        self.driver_allocations += driver_allocations;
    }

    pub fn shrank(&mut self, size: Size, driver_frees: u64) {
        self.held -= size;
        self.driver_frees += driver_frees;
    }

    /// The peak of active bytes, were `size` more allocated now.
    pub fn high_water_with(&self, size: Size) -> Size {
        Size(self.high_water.max(self.active + size.0 as i64).max(0) as Bytes)
    }

    /// Halves the peak that the slack is measured from, if the active bytes have stayed below that since the last call.
    pub fn decay_high_water(&mut self) {
        if std::mem::replace(&mut self.recent_peaks[0], self.active) < self.high_water / 2 {
            self.high_water /= 2;
        }
    }

    /// The peak of active bytes since the last call.
    pub fn take_recent_peak(&mut self) -> Size {
        Size(std::mem::replace(&mut self.recent_peaks[1], self.active).max(0) as Bytes)
    }

    pub fn reset_high_water(&mut self) {
        self.high_water = self.active;
    }

    pub fn reset_peaks(&mut self) {
        (self.peak_active, self.peak_cached, self.peak_held) = (0, 0, self.held);
    }

    pub fn stats<'a>(&self, threads: impl Iterator<Item = &'a ThreadCounters> + Clone) -> Stats {
        let mut all = self.clone();
        threads.clone().for_each(|thread| all.add_rest(thread));
        all.note_peaks(0, 0);
        for thread in threads {
            let net = thread.net.load(Relaxed);
            all.note_peaks(thread.high.load(Relaxed) - net, thread.low.load(Relaxed) - net);
        }
        let within = |bytes: i64, most: Size| (bytes.max(0) as Bytes).min(most.0);
        let active_bytes = within(all.active, all.held);
        Stats {
            active_bytes,
            peak_active_bytes: within(all.peak_active, all.peak_held),
            held_bytes: all.held.0,
            peak_held_bytes: all.peak_held.0,
            cached_bytes: all.held.0 - active_bytes,
            peak_cached_bytes: within(all.peak_cached, all.peak_held),
            allocations: all.allocations,
            frees: all.frees,
            hits: all.allocations - all.misses,
            misses: all.misses,
            failures: all.failures,
            driver_allocations: all.driver_allocations,
            driver_frees: all.driver_frees,
            page_moves: all.page_moves,
            large_allocations: all.large_allocations,
            ..Stats::default()
        }
    }
}
