//! Giving memory back on the helper thread. Pages whose work has finished can go at any time, and the rest in a lull.

use std::time::Instant;

use super::dispose::{collect, finish_pending};
use super::lull::wait_for_lull;
use super::release::release;
use super::shrink::{enforce_limits, trim};
use crate::base::{Kind, Result, Size};
use crate::pool::registry::accounts::{self, pools_of};
use crate::pool::registry::pool::Pool;
use crate::pool::store::budget::{Account, Budget};
use crate::pool::store::quota::Quota;
use crate::ranges::Tick;
use crate::source::Source;

/// Says which kinds of memory are meant.
pub trait Kinds: Fn(Kind) -> bool + Copy {}
impl<F: Fn(Kind) -> bool + Copy> Kinds for F {}

pub fn release_pages(pool: &Pool, kinds: impl Kinds, quota: Quota) -> Result<Size> {
    pool.progress.probe();
    collect(pool);
    release(pool, |source: Source, _| source == Source::Pages && kinds(source.kind()), quota)
}

/// Whether a wait for the device would let more go back.
fn is_worth_a_lull(pool: &Pool, kinds: impl Kinds) -> bool {
    let mut state = pool.lock();
    state.releasable().idle_sizes(|source: Source, _| kinds(source.kind())).count > 0
        || state.parking_mut().has_queued()
}

/// Releases what was freed before `since`, which is `Tick::END` for a pool that is not in use.
pub fn release_idle(pool: &Pool, kinds: impl Kinds, since: Tick, deadline: Instant) -> Result<Size> {
    let quota = Quota { idle_since: since, ..Quota::ALL };
    let pages = release_pages(pool, kinds, quota)?;
    let is_worth_it = match since {
        Tick::END => is_worth_a_lull(pool, kinds),
        _ => pool
            .lock()
            .releasable()
            .has_idle_since(|source: Source, _| source != Source::Pages && kinds(source.kind()), since),
    };
    let Some(_lull) = is_worth_it.then(|| wait_for_lull(&[pool], deadline)).transpose()?.flatten() else {
        return Ok(pages);
    };
    finish_pending(pool)?;
    Ok(pages + release(pool, |source: Source, _| kinds(source.kind()), quota)?)
}

/// How much of an account's memory could go back, leaving aside the thread caches. It calls no driver.
pub fn spare(account: Account, kinds: impl Kinds) -> Size {
    let idle = pools_of(account).map(|pool| {
        let mut state = pool.lock();
        state.end_graphs();
        state.releasable().idle_sizes(|source: Source, _| account.covers(source.kind()) && kinds(source.kind()))
    });
    idle.map(|idle| idle.pages + idle.others).sum()
}

/// Gives back an account's whole cache, or only its pages if no lull comes by the deadline. Returns how much.
pub fn give_way(account: Account, deadline: Instant) -> Result<Size> {
    let held = || Size(accounts::stats(account, |_| true).held_bytes);
    let (before, pools, kinds) = (held(), Vec::from_iter(pools_of(account)), |kind| account.covers(kind));
    pools.iter().try_for_each(|pool| release_pages(pool, kinds, Quota::ALL).map(drop))?;
    if pools.iter().any(|pool| is_worth_a_lull(pool, kinds))
        && let Some(_lull) = wait_for_lull(&pools, deadline)?
    {
        trim(account, Size::ZERO)?;
    }
    Ok(before.saturating_sub(held()))
}

/// If no lull comes by the deadline, it is left to the program's own frees.
pub fn enforce_limits_in_a_lull(budget: &Budget, deadline: Instant) -> Result<()> {
    if !budget.must_check_frees() {
        return Ok(());
    }
    let lull = wait_for_lull(&Vec::from_iter(pools_of(budget.account)), deadline)?;
    lull.map_or(Ok(()), |_lull| enforce_limits(budget))
}
