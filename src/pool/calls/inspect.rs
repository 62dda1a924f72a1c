//! Figures on request.

use super::contexts::with_context;
use super::place::{self, Place};
use super::process::start;
use crate::base::{Addr, Address, Bytes, Device, Kind, Result, Size};
use crate::observe::{LastingText, Stats, Usage, labels};
use crate::pool::contexts::binding::{device_or_current, inside};
use crate::pool::live::find::{self, BlockInfo};
use crate::pool::order::gate::is_watched;
use crate::pool::policy::dispose::unpark;
use crate::pool::policy::unpooled;
use crate::pool::registry::accounts::{self, pools_of};
use crate::pool::registry::mode;
use crate::pool::registry::pool::Pool;
use crate::pool::store::budget::Account;
use crate::pool::store::recall::Activity;
use crate::pool::thread::cache::drain_caches;
use crate::source::Source;

/// The live block around `address`.
pub fn query(address: Address) -> Result<BlockInfo> {
    start();
    find::live_block(Addr(address))
}

/// The kind of the pool's memory at `address`, live or not. It never loads the driver.
pub fn kind_of(address: Address) -> Option<Kind> {
    find::kind_at(Addr(address))
}

/// The state of the whole pool as JSON. Each context's part is copied in one moment. It makes no driver call.
pub fn snapshot() -> Result<String> {
    start();
    Ok(super::snapshot::of_everything())
}

/// A device's own memory is its device memory and its arrays.
pub(super) fn is_own(kind: Kind) -> bool {
    !kind.host_can_touch()
}

fn fresh_stats(account: Account, kinds: impl Fn(Kind) -> bool) -> Stats {
    account.opened().inspect(|budget| _ = unpooled::recount(budget, false));
    accounts::stats(account, kinds)
}

/// The figures of a device's own memory; `None` is the current device. It makes no context.
pub fn stats(device: Option<Device>) -> Result<Stats> {
    Ok(fresh_stats(place::account(Kind::Device, device)?, is_own))
}

/// The figures of one kind. The device is ignored for the host's kinds.
pub fn kind_stats(kind: Kind, device: Option<Device>) -> Result<Stats> {
    Ok(fresh_stats(place::account(kind, device)?, |other| other == kind))
}

/// Starts all peaks afresh from the current figures.
pub fn reset_peaks(place: Place) -> Result<()> {
    for account in place.accounts()? {
        accounts::open(account)?.reset_peak();
        for pool in pools_of(account) {
            let mut state = pool.lock();
            state.counts_mut().merge_threads();
            Kind::ALL
                .into_iter()
                .filter(|&kind| account.covers(kind))
                .for_each(|kind| state.counters(kind).reset_peaks());
        }
    }
    Ok(())
}

/// How much of a device's own memory a trim would give back. Gaps in partly live segments and pages do not count.
pub fn releasable(device: Option<Device>) -> Result<Bytes> {
    releasable_of(place::account(Kind::Device, device)?, is_own)
}

pub(super) fn releasable_of(account: Account, kinds: impl Fn(Kind) -> bool) -> Result<Bytes> {
    let idle = |pool: &Pool| {
        // Unless it is watched, this is how the pool finds out about a reset.
        if !is_watched() {
            inside(pool)?;
        }
        Ok(idle_size(pool, &kinds).0)
    };
    pools_of(account).map(idle).sum()
}

#[inline(always)]
fn idle_size(pool: &Pool, kinds: &impl Fn(Kind) -> bool) -> Size {
    let mut state = pool.lock();
    // Parked and lent blocks come back with no call.
    let may_recall = !state.parking_mut().has_queued() && !mode::has_exported();
    let activity = state.activity(kinds);
    let recalled = state.recall_mut().get(activity).filter(|_| may_recall);
    drop(state);
    recalled.unwrap_or_else(|| count_idle(pool, kinds, activity))
}

/// `before` is from before the drain, which could miss what happens meanwhile.
#[inline(never)]
fn count_idle(pool: &Pool, kinds: &impl Fn(Kind) -> bool, before: Activity) -> Size {
    drain_caches(pool);
    unpark(pool);
    let mut state = pool.lock();
    let idle = state.releasable().idle_sizes(|source: Source, _| kinds(source.kind()));
    state.recall_mut().note(before, idle.pages + idle.others);
    idle.pages + idle.others
}

/// What the live blocks of this name add up to.
pub fn name_usage(name: &str) -> Usage {
    labels::names().find(name).map(|label| label.usage(None)).unwrap_or_default()
}

/// What the live blocks of this scope, and of the scopes inside it, add up to.
pub fn scope_usage(path: &str) -> Usage {
    labels::scopes().find(path).map(|label| label.usage(None)).unwrap_or_default()
}

/// Where a device's memory is. Active, cached, gap, other and free bytes add up to the total.
#[non_exhaustive]
pub struct Breakdown {
    /// The size of the device.
    pub total_bytes: Bytes,
    /// Held by callers: the top scopes and the unscoped bytes together.
    pub active_bytes: Bytes,
    /// Active outside any scope, and what rounding adds to the blocks inside one.
    pub unscoped_bytes: Bytes,
    /// Idle, and a trim would give it back.
    pub cached_bytes: Bytes,
    /// Idle, but in a partly live segment or page, or kept for a graph.
    pub gap_bytes: Bytes,
    /// The part of the gap bytes that is kept for graphs.
    pub graph_bytes: Bytes,
    /// Used by the driver, other allocators and other processes.
    pub other_bytes: Bytes,
    /// The part of the other bytes that is this process's unpooled memory.
    pub unpooled_bytes: Bytes,
    /// What the driver has free.
    pub free_bytes: Bytes,
    pub(crate) top_scopes: Vec<(&'static LastingText, Usage)>,
}

impl Breakdown {
    /// Each top scope that holds memory on the device, largest first.
    pub fn scopes(&self) -> impl Iterator<Item = (&'static str, Usage)> {
        self.top_scopes.iter().map(|(label, usage)| (label.text(), *usage))
    }
}

/// Where a device's memory is. Asking the driver what is free needs a context there.
pub fn breakdown(device: Option<Device>) -> Result<Breakdown> {
    start();
    let device = device_or_current(device)?;
    let free_bytes = with_context(Some(device), |driver| driver.relax().and_then(|_relaxed| driver.free_memory()))?.0;
    let total_bytes = accounts::open(Account::Device(device))?.total.0;
    let idle = releasable(Some(device))?;
    let stats = stats(Some(device))?;
    let top_scopes = labels::scopes().holders(Some(device)).into_iter().filter(|(label, _)| label.parent.is_none());
    let top_scopes: Vec<_> = top_scopes.map(|(label, usage)| (LastingText::of(&label), usage)).collect();
    let cached_bytes = idle.min(stats.cached_bytes);
    let other_bytes = total_bytes.saturating_sub(free_bytes + stats.held_bytes);
    Ok(Breakdown {
        total_bytes,
        active_bytes: stats.active_bytes,
        unscoped_bytes: stats.active_bytes.saturating_sub(top_scopes.iter().map(|(_, usage)| usage.bytes).sum()),
        cached_bytes,
        gap_bytes: stats.cached_bytes - cached_bytes,
        graph_bytes: stats.graph_bytes.min(stats.cached_bytes - cached_bytes),
        other_bytes,
        unpooled_bytes: stats.unpooled_bytes.min(other_bytes),
        free_bytes,
        top_scopes,
    })
}
