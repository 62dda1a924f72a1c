//! `STATS`: what the pool did for the program, in a few lines at its end.

mod advice;
pub mod draft;
mod savings;

pub use advice::read_environment;

use crate::base::{Kind, Readable, Size, warn};
use crate::driver::dropped_errors;
use crate::observe::Unpooled;
use crate::options;
use crate::pool::order::gate::is_watched;
use crate::pool::registry::accounts;
use crate::pool::store::budget::{Budget, budgets};

pub fn print() {
    if options::STATS.is_on() {
        draft::withdraw();
        lines().into_iter().for_each(warn);
    }
}

/// Keeps the draft up to date, if one is wanted.
pub fn revise_draft() {
    draft::revise(lines);
}

/// It makes no driver call.
fn lines() -> Vec<String> {
    let mut lines = Vec::new();
    for budget in budgets() {
        lines.extend(Kind::ALL.into_iter().filter_map(|kind| of_kind(budget, kind)));
        lines.extend(of_device(budget));
        lines.extend(of_spilling(budget));
        lines.extend(savings::line(budget));
    }
    lines.extend(advice::lines());
    let dropped = dropped_errors();
    let count = dropped.count;
    lines
        .extend(dropped.last.map(|last| format!("driver errors that no call could return: {count}. The last: {last}")));
    lines
}

fn of_kind(budget: &Budget, kind: Kind) -> Option<String> {
    let account = budget.account;
    let stats = Some(accounts::stats(account, |other| other == kind)).filter(|it| it.allocations + it.failures > 0)?;
    let place = account.device().map_or(String::new(), |device| format!(" on {device}"));
    let failures = if stats.failures > 0 { format!(", {} failed", stats.failures) } else { String::new() };
    let kept = accounts::pools_of(account).map(|pool| pool.lock().graph_peak(kind).0).sum();
    let graphs = if kept > 0 { format!(", graphs kept up to {}", Readable(kept)) } else { String::new() };
    Some(format!(
        "{} memory{place}: {} allocations, hit rate {:.1}%{failures}; {} driver allocations; peak active {}, peak held {}{graphs}",
        kind.name(),
        stats.allocations,
        100.0 * stats.hits as f64 / stats.allocations.max(1) as f64,
        stats.driver_allocations,
        Readable(stats.peak_active_bytes),
        Readable(stats.peak_held_bytes),
    ))
}

/// Pooled beside unpooled memory. Only the preload sees both.
fn of_device(budget: &Budget) -> Option<String> {
    let device = budget.account.device().filter(|_| is_watched() && budget.peak() > Size::ZERO)?;
    let pooled = Size(accounts::stats(budget.account, |_| true).peak_held_bytes);
    let part = |what: Unpooled| {
        let words = ["own mappings", "other arrays", "the driver's pools", "memory nodes of graphs"][what as usize];
        Some(budget.unpooled.of(what).peak()).filter(|&peak| peak > Size::ZERO).map(|peak| format!("{words} {peak}"))
    };
    let parts = Unpooled::ALL.into_iter().filter_map(part).collect::<Vec<_>>().join(", ");
    let parts = if parts.is_empty() { parts } else { format!(" ({parts})") };
    let limit = budget.most_held();
    let limit = if limit == Size::MAX { String::new() } else { format!(", limit {limit}") };
    let (all, unpooled) = (budget.peak(), budget.unpooled.all.peak());
    Some(format!("{device}: peak {all} in all{limit}; pooled {pooled}, not pooled {unpooled}{parts}"))
}

fn of_spilling(budget: &Budget) -> Option<String> {
    let device = budget.account.device().filter(|_| budget.host_pages.has_spilled())?;
    let stats = accounts::stats(budget.account, |_| true);
    let (peak, now) = (Readable(stats.peak_spilled_bytes), Readable(stats.spilled_bytes));
    Some(format!(
        "{device}: spilled up to {peak} to host memory, and {now} at the end; {} host pages made",
        stats.host_pages_made
    ))
}
