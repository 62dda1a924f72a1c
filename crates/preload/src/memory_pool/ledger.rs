//! What is known of one memory pool, and the figures that the driver would give for it.

use std::ffi::c_int;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicUsize};

use crate::cuda::{self, Device, MemoryPool};
use crate::turn::Turns;

/// The driver reserves memory for a memory pool in pieces of this size.
const PIECE: usize = 32 << 20;

pub fn in_pieces(bytes: usize) -> usize {
    bytes.checked_next_multiple_of(PIECE).unwrap_or(usize::MAX)
}

/// What a memory pool is made with.
#[derive(Clone, Copy)]
pub struct Terms {
    pub handle: MemoryPool,
    pub device: Device,
    /// Its blocks are ordinary device memory that cannot be exported, so the library may serve them.
    pub is_plain: bool,
    /// 0 for none.
    pub max_size: usize,
}

/// It is never freed, and serves another memory pool once its own is destroyed and has no block left.
#[repr(C, align(128))]
pub struct Ledger {
    /// The sizes of the live blocks as requested, whoever served them.
    used: AtomicUsize,
    used_high: AtomicUsize,
    /// It rises with `used`, and falls only when the driver's would. No memory stands behind it.
    reserved: AtomicUsize,
    device: AtomicI32,
    /// The library has served a block, so the driver's own figures are incomplete.
    has_served: AtomicBool,
    /// The library has served a block, or is about to. Until then, no peer needs its pages.
    needs_peers: AtomicBool,
    is_plain: AtomicBool,
    max_size: AtomicUsize,
    reserved_high: AtomicUsize,
    release_threshold: AtomicUsize,
    handle: AtomicUsize,
    /// What the driver really holds for it, as last counted against the limit.
    pub held_by_driver: AtomicUsize,
    /// A turn lasts from the driver's allocation until its growth is counted, so that no other thread counts that too.
    pub counting: Turns,
    /// Its memory pool has not been destroyed.
    is_taken: AtomicBool,
    /// Nor is it being destroyed.
    is_open: AtomicBool,
    /// The threads in [`Self::visit`].
    visitors: AtomicU32,
}

impl Ledger {
    pub const fn unused() -> Self {
        // SAFETY: it consists of atomics, for which zeros are valid.
        unsafe { std::mem::zeroed() }
    }

    pub fn is_vacant(&self) -> bool {
        self.is_destroyed() && self.used.load(SeqCst) == 0 && self.held_by_driver.load(SeqCst) == 0
    }

    pub fn is_destroyed(&self) -> bool {
        !self.is_taken.load(SeqCst)
    }

    pub fn note_destroyed(&self) {
        self.is_taken.store(false, SeqCst);
    }

    pub fn start(&self, terms: Terms) {
        for figure in [&self.used_high, &self.reserved, &self.reserved_high, &self.release_threshold] {
            figure.store(0, Relaxed);
        }
        self.handle.store(terms.handle.0, Relaxed);
        self.device.store(terms.device, Relaxed);
        self.is_plain.store(terms.is_plain, Relaxed);
        self.max_size.store(in_pieces(terms.max_size), Relaxed);
        self.has_served.store(false, Relaxed);
        self.needs_peers.store(false, Relaxed);
        self.is_taken.store(true, SeqCst);
    }

    /// Once it is closed, no visit is under way, and the driver may destroy the memory pool.
    pub fn set_open(&self, is_open: bool) {
        self.is_open.store(is_open, SeqCst);
        while !is_open && self.visitors.load(SeqCst) != 0 {
            std::thread::yield_now();
        }
    }

    /// Uses the handle in a call that was not given it. `None` if the memory pool is destroyed.
    pub fn visit<T>(&self, work: impl FnOnce(MemoryPool) -> T) -> Option<T> {
        self.visitors.fetch_add(1, SeqCst);
        let result = self.is_open.load(SeqCst).then(|| work(self.handle()));
        self.visitors.fetch_sub(1, SeqCst);
        result
    }

    pub fn handle(&self) -> MemoryPool {
        MemoryPool(self.handle.load(Relaxed))
    }

    #[inline]
    pub fn device(&self) -> Device {
        self.device.load(Relaxed)
    }

    #[inline]
    pub fn is_plain(&self) -> bool {
        self.is_plain.load(Relaxed)
    }

    pub fn leave_to_driver(&self) {
        self.is_plain.store(false, Relaxed);
    }

    /// Comes before the peers are looked up, so that either this thread or one that adds a peer admits it.
    pub fn note_needs_peers(&self) {
        self.needs_peers.store(true, SeqCst);
    }

    pub fn needs_peers(&self) -> bool {
        self.needs_peers.load(SeqCst)
    }

    pub fn has_served(&self) -> bool {
        self.has_served.load(SeqCst)
    }

    pub fn note_served(&self) {
        self.has_served.store(true, SeqCst);
    }

    /// Whether a block needs only [`Self::add`].
    #[inline]
    pub fn is_simple(&self) -> bool {
        self.has_served.load(Relaxed) && self.is_plain() && self.max_size.load(Relaxed) == 0
    }

    #[inline]
    pub fn add(&self, size: usize) {
        self.raise_to(self.used.fetch_add(size, Relaxed) + size);
    }

    /// Counts a block before it exists, unless that would pass the maximum size. [`Self::confirm`] or
    /// [`Self::remove`] follows.
    pub fn admit(&self, size: usize) -> bool {
        let most = Some(self.max_size.load(Relaxed)).filter(|&most| most != 0).unwrap_or(isize::MAX as usize);
        self.used.fetch_update(Relaxed, Relaxed, |used| used.checked_add(size).filter(|&sum| sum <= most)).is_ok()
    }

    pub fn has_max_size(&self) -> bool {
        self.max_size.load(Relaxed) != 0
    }

    #[inline]
    pub fn remove(&self, size: usize) {
        self.used.fetch_sub(size, Relaxed);
    }

    #[inline]
    fn raise_to(&self, used: usize) {
        if used > self.used_high.load(Relaxed) {
            self.used_high.fetch_max(used, Relaxed);
        }
        if used > self.reserved.load(Relaxed) {
            self.reserved.fetch_max(in_pieces(used), Relaxed);
            self.reserved_high.fetch_max(in_pieces(used), Relaxed);
        }
    }

    pub fn confirm(&self) {
        self.raise_to(self.used());
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    fn reserved(&self) -> usize {
        // Another thread may have lowered it while this one added a block.
        self.reserved.load(Relaxed).max(in_pieces(self.used()))
    }

    /// Reserved, and not used.
    pub fn spare(&self) -> usize {
        if self.is_open.load(Relaxed) { self.reserved().saturating_sub(self.used()) } else { 0 }
    }

    pub fn trim_to(&self, keep: usize) {
        let least = in_pieces(self.used().max(keep));
        if self.reserved.load(Relaxed) > least {
            self.reserved.fetch_min(least, Relaxed);
        }
    }

    /// A trim keeps at least what it is told to, and this at most.
    pub fn release_above_threshold(&self) {
        self.trim_to(self.release_threshold.load(Relaxed) / PIECE * PIECE);
    }

    /// `None` where the driver's own answer is right.
    pub fn attribute(&self, which: c_int) -> Option<usize> {
        match which {
            _ if !self.has_served.load(Relaxed) => None,
            cuda::USED => Some(self.used()),
            cuda::USED_HIGH => Some(self.used_high.load(Relaxed)),
            cuda::RESERVED => Some(self.reserved()),
            cuda::RESERVED_HIGH => Some(self.reserved_high.load(Relaxed)),
            _ => None,
        }
    }

    /// For a change that the driver has accepted. `value` is read only for an attribute that counts bytes.
    pub fn set_attribute(&self, which: c_int, value: impl FnOnce() -> usize) {
        match which {
            cuda::RELEASE_THRESHOLD => self.release_threshold.store(value(), Relaxed),
            cuda::USED_HIGH => self.used_high.store(self.used(), Relaxed),
            cuda::RESERVED_HIGH => self.reserved_high.store(self.reserved(), Relaxed),
            _ => {}
        }
    }
}
