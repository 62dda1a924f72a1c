//! Limits, and the bytes counted against them. All backings, kinds and contexts of a device share one budget.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use once_cell::sync::OnceCell;

use super::host_pages::HostPages;
use crate::base::sync::{AtomicU64, AtomicUsize};
use crate::base::{Code, Device, Error, Kind, MOST_DEVICES, PerProcess, Result, Size, host, invalid};
use crate::driver::Timings;
use crate::observe::UnpooledCounters;
use crate::options::{self, Setting, UNLIMITED};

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
pub enum Account {
    Device(Device),
    Pinned,
    System,
}

/// An array would be built on the stack, and is larger than some threads have.
struct Budgets(Box<[OnceCell<Budget>]>);
static BUDGETS: PerProcess<Budgets> = PerProcess::new();

impl Default for Budgets {
    fn default() -> Self {
        Self((0..MOST_DEVICES + 2).map(|_| OnceCell::new()).collect())
    }
}

pub fn budgets() -> impl Iterator<Item = &'static Budget> {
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

    pub fn covers(self, kind: Kind) -> bool {
        Account::of(kind, self.device().or(Some(Device(0)))) == self
    }

    fn place(self) -> &'static OnceCell<Budget> {
        &BUDGETS.get().0[match self {
            Account::Pinned => 0,
            Account::System => 1,
            Account::Device(device) => 2 + device.0 as usize,
        }]
    }

    /// Makes the budget if it is new. A device's is made before its first pool.
    pub fn open(self, size_of_device: impl FnOnce(Device) -> Result<Size>) -> Result<&'static Budget> {
        match self {
            Account::Device(device) if device.0 as usize >= MOST_DEVICES => {
                Err(Error::new(Code::NOT_SUPPORTED, format!("only the first {MOST_DEVICES} devices can be pooled")))
            }
            Account::Device(device) => self.place().get_or_try_init(|| Ok(Budget::new(self, size_of_device(device)?))),
            _ => Ok(self.budget()),
        }
    }

    pub fn opened(self) -> Option<&'static Budget> {
        self.place().get()
    }

    /// A device's must be open.
    pub fn budget(self) -> &'static Budget {
        self.place().get_or_init(|| Budget::new(self, host::memory()))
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
}

pub struct Budget {
    pub account: Account,
    /// The size of the device or of the host's memory.
    pub total: Size,
    pub unpooled: UnpooledCounters,
    pub host_pages: HostPages,
    pub growths: Timings,
    /// Room that is held for the preload, between two of its calls.
    reserved: AtomicU64,
    /// What the account's pools hold, what is `reserved`, and every [`Charge`] that exists.
    held: AtomicU64,
    peak: AtomicU64,
    limits: [AtomicU64; Limit::ALL.len()],
    /// A bit for each other device that may use this one's pages.
    peers: AtomicU64,
    /// Growths and releases under way. While there are any, a refusal may not be the last word.
    changes: AtomicUsize,
    /// Frees that are inside the driver, where they wait for the device for any length of time.
    driver_frees: AtomicUsize,
}

/// Bytes that count against a budget though no pool holds them: they are unpooled, or on their way in or out. Dropping
/// it takes them off the budget.
///
/// A pool's held bytes change only in `State::hold`, which takes one of these, and `State::let_go`, which gives one. So
/// a budget and its pools cannot disagree.
pub struct Charge {
    budget: &'static Budget,
    size: Size,
}

impl Charge {
    /// For `State::hold`: the bytes stay on the budget.
    pub(super) fn into_held(self) -> Size {
        self.leave_on_budget()
    }

    fn leave_on_budget(self) -> Size {
        std::mem::ManuallyDrop::new(self).size
    }

    /// For `State::let_go`: the bytes are on the budget already.
    pub(super) fn from_held(budget: &'static Budget, size: Size) -> Self {
        Self { budget, size }
    }

    /// For a charge that crosses the C interface as a number: the bytes stay on the budget.
    pub fn into_reservation(self) -> Size {
        self.budget.reserved.fetch_add(self.size.0, AcqRel);
        self.leave_on_budget()
    }

    pub fn from_reservation(budget: &'static Budget, size: Size) -> Result<Self> {
        let taken = budget.reserved.fetch_update(AcqRel, Acquire, |reserved| reserved.checked_sub(size.0));
        taken.map(|_| Self { budget, size }).map_err(|_| invalid(format!("{size} was not reserved")))
    }

    pub fn size(&self) -> Size {
        self.size
    }

    /// Takes over another's bytes, if they are of the same budget. Otherwise they leave theirs.
    pub fn absorb(&mut self, other: Charge) {
        if std::ptr::eq(self.budget, other.budget) {
            self.size += other.leave_on_budget();
        }
    }

    /// The memory exists now, and takes `size`, whatever the limit.
    pub fn settle_at(&mut self, size: Size) {
        let change = size.0.wrapping_sub(std::mem::replace(&mut self.size, size).0);
        self.budget.peak.fetch_max(self.budget.held.fetch_add(change, AcqRel).wrapping_add(change), Relaxed);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.budget.held.fetch_sub(self.size.0, AcqRel);
    }
}

/// Counts something as under way while it lives.
pub struct UnderWay(&'static AtomicUsize);

impl UnderWay {
    fn begin(count: &'static AtomicUsize) -> Self {
        count.fetch_add(1, AcqRel);
        Self(count)
    }
}

impl Drop for UnderWay {
    fn drop(&mut self) {
        self.0.fetch_sub(1, AcqRel);
    }
}

impl Budget {
    fn new(account: Account, total: Size) -> Self {
        let limits = Limit::ALL.map(|limit| account.option(limit).amount_of(total.0).into());
        let (unpooled, growths, reserved, held, peak, peers, changes, driver_frees) = Default::default();
        let host_pages = HostPages::default();
        Self {
            account,
            total,
            unpooled,
            host_pages,
            growths,
            reserved,
            held,
            peak,
            limits,
            peers,
            changes,
            driver_frees,
        }
    }

    /// In bytes or in blocks.
    pub fn limit(&self, limit: Limit) -> u64 {
        self.limits[limit as usize].load(Relaxed)
    }

    /// Returns the previous value.
    pub fn set_limit(&self, limit: Limit, value: u64) -> u64 {
        self.limits[limit as usize].swap(value, Relaxed)
    }

    pub fn most_held(&self) -> Size {
        Size(self.limit(Limit::Held))
    }

    /// The size of the device or the host, or the limit if that is less.
    pub fn capacity(&self) -> Size {
        self.total.min(self.most_held())
    }

    /// All that counts against the limit.
    pub fn held(&self) -> Size {
        Size(self.held.load(Relaxed))
    }

    /// The part of that which the pools hold.
    pub fn pooled(&self) -> Size {
        self.held().saturating_sub(self.unpooled.all.now() + Size(self.reserved.load(Relaxed)))
    }

    pub fn peak(&self) -> Size {
        Size(self.peak.load(Relaxed))
    }

    pub fn reset_peak(&self) {
        self.peak.store(self.held().0, Relaxed);
        self.unpooled.reset_peaks();
        self.host_pages.reset_peak();
    }

    /// How much more the limit allows.
    pub fn room(&self) -> Size {
        self.most_held().saturating_sub(self.held())
    }

    /// Whether a free could have to give memory back.
    pub fn must_check_frees(&self) -> bool {
        self.limit(Limit::Cached) != UNLIMITED
            || self.limit(Limit::CachedBlocks) != UNLIMITED
            || self.held() > self.most_held()
    }

    /// Counts `size` against the limit, and if that allows it, runs `grow`.
    pub fn spend<T>(&'static self, size: Size, grow: impl FnOnce() -> Result<T>) -> Result<(T, Charge)> {
        let _growing = self.begin_change();
        let (charge, held) = self.admit(size)?;
        let grown = self.growths.time(grow)?;
        self.peak.fetch_max(held.0, Relaxed);
        Ok((grown, charge))
    }

    /// Counts `size` against the limit, if that allows it. The peak rises only when the charge is settled.
    pub fn reserve(&'static self, size: Size) -> Result<Charge> {
        self.admit(size).map(|(charge, _)| charge)
    }

    /// Also returns what is held with it.
    fn admit(&'static self, size: Size) -> Result<(Charge, Size)> {
        let limit = self.most_held();
        let within = |held: u64| held.checked_add(size.0).filter(|&sum| sum <= limit.0);
        let before = self.held.fetch_update(AcqRel, Acquire, within).map_err(|_| {
            let name = self.account.option(Limit::Held).name;
            Error::new(Code::OUT_OF_MEMORY, format!("it would pass the limit of {limit} (CUDAPOOL_{name})"))
        })?;
        Ok((Charge { budget: self, size }, Size(before) + size))
    }

    /// Counts memory that exists already, whatever the limit.
    pub fn charge(&'static self, size: Size) -> Charge {
        self.peak.fetch_max(self.held.fetch_add(size.0, AcqRel) + size.0, Relaxed);
        Charge { budget: self, size }
    }

    pub fn begin_change(&'static self) -> UnderWay {
        UnderWay::begin(&self.changes)
    }

    pub fn is_changing(&self) -> bool {
        self.changes.load(Acquire) != 0
    }

    pub fn begin_driver_free(&'static self) -> UnderWay {
        UnderWay::begin(&self.driver_frees)
    }

    pub fn is_driver_freeing(&self) -> bool {
        self.driver_frees.load(Acquire) != 0
    }

    pub fn add_peer(&self, peer: Device) {
        self.peers.fetch_or(1 << peer.0, AcqRel);
    }

    pub fn remove_peer(&self, peer: Device) {
        self.peers.fetch_and(!(1 << peer.0), AcqRel);
    }

    pub fn has_peer(&self, peer: Device) -> bool {
        self.peers.load(Acquire) >> peer.0 & 1 != 0
    }

    /// The devices whose kernels may use this one's pages, itself among them.
    pub fn users(&self) -> impl Iterator<Item = Device> + use<> {
        let users = self.peers.load(Acquire) | self.account.device().map_or(0, |own| 1 << own.0);
        (0..MOST_DEVICES as i32).filter(move |number| users >> number & 1 != 0).map(Device)
    }
}
