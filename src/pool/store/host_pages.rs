//! The host pages of one device: how many it has, and those that wait for the next peak.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use crate::base::sync::AtomicBool;
use crate::base::{Size, SpinLock, rank};
use crate::driver::PageHandle;
use crate::observe::Stats;

#[derive(Clone, Copy)]
pub struct HostPage {
    pub handle: PageHandle,
    pub size: Size,
}

#[derive(Default)]
struct Stock {
    /// Each with the time since which it has been idle, oldest first.
    idle: Vec<(HostPage, Instant)>,
    idle_size: Size,
    /// Idle, mapped, or being made.
    held: Size,
    count: u64,
    made: u64,
    /// The bytes of live blocks that lie in host pages.
    spilled: Size,
    peak_spilled: Size,
}

#[derive(Default)]
pub struct HostPages {
    stock: SpinLock<Stock, rank::Leaf>,
    has_spilled: AtomicBool,
    is_unsupported: AtomicBool,
}

impl HostPages {
    pub fn held(&self) -> Size {
        self.stock.lock().held
    }

    pub fn count(&self) -> u64 {
        self.stock.lock().count
    }

    /// How much can be had without passing `limit`, in idle pages and new ones.
    pub fn room(&self, limit: Size) -> Size {
        let stock = self.stock.lock();
        limit.saturating_sub(stock.held - stock.idle_size)
    }

    /// Idle pages that together hold `size`, or all if they do not. The newest go first, so that a surplus grows old.
    pub fn take(&self, mut size: Size) -> Vec<HostPage> {
        let (Stock { idle, idle_size, .. }, mut pages) = (&mut *self.stock.lock(), Vec::new());
        let mut at = idle.len();
        while size > Size::ZERO && at > 0 {
            at -= 1;
            if idle[at].0.size <= size {
                size -= idle[at].0.size;
                pages.push(idle.remove(at).0);
            }
        }
        // Each page that is left holds the rest by itself.
        let smallest = (size > Size::ZERO).then(|| (0..idle.len()).min_by_key(|&at| idle[at].0.size)).flatten();
        pages.extend(smallest.map(|at| idle.remove(at).0));
        *idle_size -= pages.iter().map(|page| page.size).sum();
        pages
    }

    pub fn put(&self, pages: impl IntoIterator<Item = HostPage>) {
        let (stock, now) = (&mut *self.stock.lock(), Instant::now());
        for page in pages {
            stock.idle_size += page.size;
            stock.idle.push((page, now));
        }
    }

    /// Takes out the pages that have been idle since `since`, as long as more than `keep` is idle. They are still held.
    pub fn take_surplus(&self, keep: Size, since: Instant) -> Vec<HostPage> {
        let Stock { idle, idle_size, .. } = &mut *self.stock.lock();
        let is_surplus = |(page, at): &&(HostPage, Instant)| {
            (*at <= since && *idle_size > keep).then(|| *idle_size -= page.size).is_some()
        };
        let count = idle.iter().take_while(is_surplus).count();
        idle.drain(..count).map(|(page, _)| page).collect()
    }

    /// Counts a page that is about to be made, unless that would pass `limit`.
    pub fn admit(&self, size: Size, limit: Size) -> bool {
        let mut stock = self.stock.lock();
        (stock.held + size <= limit).then(|| (stock.held, stock.count) = (stock.held + size, stock.count + 1)).is_some()
    }

    pub fn note_made(&self) {
        self.stock.lock().made += 1;
    }

    /// For a page that has gone back, or could not be made.
    pub fn let_go(&self, size: Size) {
        let stock = &mut *self.stock.lock();
        (stock.held, stock.count) = (stock.held - size, stock.count - 1);
    }

    pub fn add_spilled(&self, size: Size) {
        let stock = &mut *self.stock.lock();
        stock.spilled += size;
        stock.peak_spilled = stock.peak_spilled.max(stock.spilled);
    }

    pub fn remove_spilled(&self, size: Size) {
        self.stock.lock().spilled -= size;
    }

    pub fn reset_peak(&self) {
        let stock = &mut *self.stock.lock();
        stock.peak_spilled = stock.spilled;
    }

    pub fn add_to(&self, stats: &mut Stats) {
        let stock = self.stock.lock();
        (stats.spilled_bytes, stats.peak_spilled_bytes) = (stock.spilled.0, stock.peak_spilled.0);
        (stats.host_page_bytes, stats.host_pages_made) = (stock.held.0, stock.made);
    }

    /// Whether this is the device's first spill.
    pub fn note_spill(&self) -> bool {
        !self.has_spilled.swap(true, Relaxed)
    }

    pub fn has_spilled(&self) -> bool {
        self.has_spilled.load(Relaxed)
    }

    /// Whether that is news. It is not believed once a page has been made.
    pub fn note_unsupported(&self) -> bool {
        self.stock.lock().made == 0 && !self.is_unsupported.swap(true, Relaxed)
    }

    pub fn is_unsupported(&self) -> bool {
        self.is_unsupported.load(Relaxed)
    }
}
