//! Figures on request, and the summary at exit.

use super::binding::device_or_current;
use super::budget::{Account, budgets};
use super::trim::Place;
use super::{Pool, binding, registry, settings};
use crate::base::{Bytes, Device, Kind, Readable, Result, warn};
use crate::observe::{Label, Stats, Usage, labels};
use crate::options;
use crate::source::Source;

/// A device's own memory is its device memory and its arrays.
fn is_own(kind: Kind) -> bool {
    !kind.host_can_touch()
}

/// The figures of a device's own memory; `None` is the current device. It makes no context.
pub fn stats(device: Option<Device>) -> Result<Stats> {
    Ok(Account::Device(device_or_current(device)?).stats(is_own))
}

/// The figures of one kind. The device is ignored for the host's kinds.
pub fn kind_stats(kind: Kind, device: Option<Device>) -> Result<Stats> {
    Ok(settings::account(kind, device)?.stats(|other| other == kind))
}

/// Starts all peaks afresh from the current figures.
pub fn reset_peaks(place: Place) -> Result<()> {
    for account in place.accounts()? {
        account.open()?.reset_peak();
        for pool in account.pools() {
            let mut state = pool.lock();
            state.fold_all();
            Kind::ALL
                .into_iter()
                .filter(|&kind| account.covers(kind))
                .for_each(|kind| state.ledger(kind).reset_peaks());
        }
    }
    Ok(())
}

/// How much of a device's own memory a trim would give back. Gaps in partly live segments and pages do not count.
pub fn releasable(device: Option<Device>) -> Result<Bytes> {
    let idle = |pool: &'static Pool| {
        pool.inside()?;
        pool.drain_caches();
        pool.unpark();
        let (pages, others) = pool.lock().idle_bytes(|source: Source, _| is_own(source.kind()));
        Ok(pages + others)
    };
    Account::Device(device_or_current(device)?).pools().map(idle).sum()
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
    /// Used by the driver, other allocators and other processes.
    pub other_bytes: Bytes,
    /// What the driver has free.
    pub free_bytes: Bytes,
    pub(crate) top_scopes: Vec<(&'static Label, Usage)>,
}

impl Breakdown {
    /// Each top scope that holds memory on the device, largest first.
    pub fn scopes(&self) -> impl Iterator<Item = (&'static str, Usage)> {
        self.top_scopes.iter().map(|(label, usage)| (label.text, *usage))
    }
}

/// Where a device's memory is. Asking the driver what is free needs a context there.
pub fn breakdown(device: Option<Device>) -> Result<Breakdown> {
    let device = device_or_current(device)?;
    let free_bytes =
        binding::with_context(Some(device), |driver| driver.relax().and_then(|_relaxed| driver.free_memory()))?;
    let total_bytes = Account::Device(device).open()?.total;
    let idle = releasable(Some(device))?;
    let stats = stats(Some(device))?;
    let mut top_scopes = labels::scopes().holders(Some(device));
    top_scopes.retain(|(label, _)| label.parent.is_none());
    let cached_bytes = idle.min(stats.cached_bytes);
    Ok(Breakdown {
        total_bytes,
        active_bytes: stats.active_bytes,
        unscoped_bytes: stats.active_bytes.saturating_sub(top_scopes.iter().map(|(_, usage)| usage.bytes).sum()),
        cached_bytes,
        gap_bytes: stats.cached_bytes - cached_bytes,
        other_bytes: total_bytes.saturating_sub(free_bytes + stats.held_bytes),
        free_bytes,
        top_scopes,
    })
}

/// `STATS`: one line for each kind that was used.
pub(super) fn print_summary() {
    registry::start();
    for account in budgets().map(|budget| budget.account).filter(|_| options::STATS.is_on()) {
        for kind in Kind::ALL {
            let stats = account.stats(|other| other == kind);
            if stats.allocations + stats.failures == 0 {
                continue;
            }
            let place = account.device().map_or(String::new(), |device| format!(" on {device}"));
            let failures = if stats.failures > 0 { format!(", {} failed", stats.failures) } else { String::new() };
            warn(format_args!(
                "{} memory{place}: {} allocations, hit rate {:.1}%{failures}; {} driver allocations; peak active {}, peak held {}",
                kind.name(),
                stats.allocations,
                100.0 * stats.hits as f64 / stats.allocations.max(1) as f64,
                stats.driver_allocations,
                Readable(stats.peak_active_bytes),
                Readable(stats.peak_held_bytes),
            ));
        }
    }
}
