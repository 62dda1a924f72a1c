//! Limits, and the bytes counted against them. All backings, kinds and contexts of a device share one budget.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use once_cell::sync::OnceCell;

use super::Pool;
use super::registry::pools;
use crate::base::{Bytes, Code, Device, Error, Kind, PerProcess, Readable, Result};
use crate::driver::driver;
use crate::observe::Stats;
use crate::options::{self, Setting, UNLIMITED};
use crate::source::host_memory;

const MOST_DEVICES: usize = u64::BITS as usize;

/// What a limit bounds. The numbers are those of the C interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Limit {
    /// Bytes held from the driver. A request that would pass it fails.
    Held = 0,
    /// Bytes held but not active.
    Cached = 1,
    /// Idle driver allocations.
    CachedBlocks = 2,
}

impl Limit {
    pub(crate) const ALL: [Limit; 3] = [Limit::Held, Limit::Cached, Limit::CachedBlocks];
}

/// Whose budget a block counts against.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Account {
    Device(Device),
    Pinned,
    System,
}

struct Budgets([OnceCell<Budget>; MOST_DEVICES + 2]);
static BUDGETS: PerProcess<Budgets> = PerProcess::new();

impl Default for Budgets {
    fn default() -> Self {
        Self(std::array::from_fn(|_| OnceCell::new()))
    }
}

pub(super) fn budgets() -> impl Iterator<Item = &'static Budget> {
    BUDGETS.get().0.iter().filter_map(OnceCell::get)
}

impl Account {
    pub fn of(kind: Kind, device: Option<Device>) -> Self {
        match (kind, device) {
            (Kind::Pinned | Kind::WriteCombined, _) => Account::Pinned,
            (Kind::System, _) | (_, None) => Account::System,
            (_, Some(device)) => Account::Device(device),
        }
    }

    pub fn device(self) -> Option<Device> {
        if let Account::Device(device) = self { Some(device) } else { None }
    }

    fn place(self) -> &'static OnceCell<Budget> {
        &BUDGETS.get().0[match self {
            Account::Pinned => 0,
            Account::System => 1,
            Account::Device(device) => 2 + device.0 as usize,
        }]
    }

    /// Makes the budget if it is new. A device's is made before its first pool.
    pub fn open(self) -> Result<&'static Budget> {
        match self {
            Account::Device(device) if device.0 as usize >= MOST_DEVICES => {
                Err(Error::new(Code::NOT_SUPPORTED, format!("only the first {MOST_DEVICES} devices can be pooled")))
            }
            Account::Device(device) => {
                self.place().get_or_try_init(|| Ok(Budget::new(self, driver()?.total_memory(device)?)))
            }
            _ => Ok(self.budget()),
        }
    }

    pub fn budget(self) -> &'static Budget {
        self.place().get_or_init(|| Budget::new(self, host_memory()))
    }

    pub fn option(self, limit: Limit) -> &'static Setting {
        match (self, limit) {
            (_, Limit::CachedBlocks) => &options::CACHE_BLOCKS,
            (Account::Device(_), Limit::Held) => &options::LIMIT,
            (Account::Device(_), Limit::Cached) => &options::CACHE_LIMIT,
            (Account::Pinned, Limit::Held) => &options::PINNED_LIMIT,
            (Account::Pinned, Limit::Cached) => &options::PINNED_CACHE_LIMIT,
            (Account::System, Limit::Held) => &options::SYSTEM_LIMIT,
            (Account::System, Limit::Cached) => &options::SYSTEM_CACHE_LIMIT,
        }
    }

    /// The pools that can hold memory of this account.
    pub fn pools(self) -> impl Iterator<Item = &'static Pool> {
        pools().filter(move |pool| match self {
            Account::Device(device) => pool.device == Some(device),
            Account::Pinned => pool.device.is_some(),
            Account::System => pool.device.is_none(),
        })
    }

    pub fn covers(self, kind: Kind) -> bool {
        Account::of(kind, self.device().or(Some(Device(0)))) == self
    }

    /// The figures of those of its kinds that `kinds` accepts, added up.
    pub fn stats(self, kinds: impl Fn(Kind) -> bool) -> Stats {
        let mut sum = Stats::default();
        for pool in self.pools() {
            let state = pool.lock();
            sum = Kind::ALL
                .into_iter()
                .filter(|&kind| self.covers(kind) && kinds(kind))
                .fold(sum, |sum, kind| sum + state.stats(kind));
        }
        // The parts may have peaked at different times.
        let most = self.place().get().map_or(0, |budget| budget.peak.load(Relaxed)).max(sum.held_bytes);
        for peak in [&mut sum.peak_held_bytes, &mut sum.peak_active_bytes, &mut sum.peak_cached_bytes] {
            *peak = most.min(*peak);
        }
        sum
    }
}

pub(super) struct Budget {
    pub account: Account,
    /// The size of the device or of the host's memory.
    pub total: Bytes,
    /// Includes what is about to be allocated, and what is being freed.
    held: AtomicU64,
    peak: AtomicU64,
    limits: [AtomicU64; 3],
    /// A bit for each other device that may use this one's pages.
    pub peers: AtomicU64,
    /// Growths and releases under way. While there are any, a refusal may not be the last word.
    in_transit: AtomicUsize,
    /// Frees that are inside the driver, where they wait for the device for any length of time.
    returning: AtomicUsize,
}

/// Counts something as under way.
pub(super) struct Transit(&'static AtomicUsize);

impl Transit {
    fn begin(count: &'static AtomicUsize) -> Self {
        count.fetch_add(1, AcqRel);
        Self(count)
    }
}

impl Drop for Transit {
    fn drop(&mut self) {
        self.0.fetch_sub(1, AcqRel);
    }
}

impl Budget {
    fn new(account: Account, total: Bytes) -> Self {
        let limits = Limit::ALL.map(|limit| account.option(limit).amount_of(total).into());
        let (held, peak, peers, in_transit, returning) = Default::default();
        Self { account, total, held, peak, limits, peers, in_transit, returning }
    }

    pub fn limit(&self, limit: Limit) -> u64 {
        self.limits[limit as usize].load(Relaxed)
    }

    pub fn set_limit(&self, limit: Limit, value: u64) -> u64 {
        self.limits[limit as usize].swap(value, Relaxed)
    }

    pub fn held(&self) -> Bytes {
        self.held.load(Relaxed)
    }

    /// How much more the limit allows.
    pub fn room(&self) -> Bytes {
        self.limit(Limit::Held).saturating_sub(self.held())
    }

    /// Whether a free could have to give memory back.
    pub fn needs_watching(&self) -> bool {
        self.limit(Limit::Cached) != UNLIMITED
            || self.limit(Limit::CachedBlocks) != UNLIMITED
            || self.held() > self.limit(Limit::Held)
    }

    /// Counts `size` against the limit, and then runs `grow`; if that fails, takes it back.
    pub fn spend<T>(&'static self, size: Bytes, grow: impl FnOnce() -> Result<T>) -> Result<T> {
        let _transit = self.transit();
        let limit = self.limit(Limit::Held);
        let within = |held: Bytes| (size == 0 || held + size <= limit).then_some(held + size);
        let before = self.held.fetch_update(AcqRel, Acquire, within).map_err(|_| {
            let name = self.account.option(Limit::Held).name;
            Error::new(Code::OUT_OF_MEMORY, format!("it would pass the limit of {} (CUDAPOOL_{name})", Readable(limit)))
        })?;
        let grown = grow().inspect_err(|_| self.give_back(size))?;
        self.peak.fetch_max(before + size, Relaxed);
        Ok(grown)
    }

    /// Counts memory that exists already, whatever the limit.
    pub fn charge(&self, size: Bytes) {
        self.peak.fetch_max(self.held.fetch_add(size, AcqRel) + size, Relaxed);
    }

    pub fn give_back(&self, size: Bytes) {
        self.held.fetch_sub(size, AcqRel);
    }

    pub fn transit(&'static self) -> Transit {
        Transit::begin(&self.in_transit)
    }

    pub fn returning(&'static self) -> Transit {
        Transit::begin(&self.returning)
    }

    pub fn is_returning(&self) -> bool {
        self.returning.load(Acquire) != 0
    }

    pub fn is_changing(&self) -> bool {
        self.in_transit.load(Acquire) != 0
    }

    pub fn reset_peak(&self) {
        self.peak.store(self.held(), Relaxed);
    }
}
