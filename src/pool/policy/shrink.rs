//! Shrinks the cache: on request, and to keep within the limits.

use super::dispose::{collect, finish_pending};
use super::release::release;
use crate::base::{Result, Size};
use crate::driver::{OrCount, StreamHandle};
use crate::options::UNLIMITED;
use crate::pool::backing::mapping::Mapper;
use crate::pool::contexts::binding::inside;
use crate::pool::contexts::resolve::resolve;
use crate::pool::order::ticket::Order;
use crate::pool::registry::accounts::{self, pools_of};
use crate::pool::registry::mode;
use crate::pool::registry::pool::Pool;
use crate::pool::store::budget::{Account, Budget, Limit};
use crate::pool::store::quota::Quota;
use crate::pool::thread::cache::drain_caches;
use crate::pool::thread::local::lock_to_count;
use crate::source::Source;

pub fn release_everything(pool: &Pool) -> Result<()> {
    finish_pending(pool)?;
    release(pool, |_, _| true, Quota::ALL)?;
    Mapper::lock(pool).release_addresses();
    Ok(())
}

fn cached(account: Account) -> Size {
    Size(accounts::stats(account, |_| true).cached_bytes)
}

/// Releases memory for as long as `quota` asks for more: first what has finished, and then the rest.
fn shrink(account: Account, quota: impl Fn() -> Quota) -> Result<()> {
    for may_wait in [false, true] {
        for pool in pools_of(account).filter(|_| !quota().is_met()) {
            if may_wait {
                finish_pending(pool)?
            } else {
                collect(pool)
            }
            release(pool, |source: Source, _| account.covers(source.kind()), quota())?;
        }
    }
    Ok(())
}

/// Leaves at most `keep` cached, as far as live blocks allow.
pub fn trim(account: Account, keep: Size) -> Result<()> {
    shrink(account, || Quota::of(cached(account).saturating_sub(keep)))?;
    for pool in pools_of(account) {
        lock_to_count(pool).reset_slack(|kind| account.covers(kind));
        if account.device().is_some() {
            let _inside = inside(pool)?;
            Mapper::lock(pool).release_addresses();
            if pool.context().is_some_and(|context| context.set_lacks_addresses(false)) {
                mode::note_settings_changed();
            }
        }
    }
    Ok(())
}

/// Releases as much as the limit lacks for `size` more bytes, and says whether the budget holds less now.
pub fn release_for(budget: &Budget, size: Size) -> Result<bool> {
    let before = budget.held();
    pools_of(budget.account).for_each(drain_caches);
    shrink(budget.account, || Quota::of((budget.held() + size).saturating_sub(budget.most_held())))?;
    Ok(budget.held() < before)
}

/// Leaves at most `keep` in idle pages, as far as their work is seen to have finished.
pub fn trim_finished_pages(account: Account, keep: Size) -> Result<()> {
    let is_page = |source, _| source == Source::Pages;
    for pool in pools_of(account) {
        drain_caches(pool);
        // The program may have waited for frees that no event of the pool's covers.
        pool.progress.is_idle();
        collect(pool);
        let idle: Size = pools_of(account).map(|pool| pool.lock().releasable().idle_sizes(is_page).pages).sum();
        release(pool, is_page, Quota::of(idle.saturating_sub(keep)))?;
    }
    Ok(())
}

/// What must go for the limits to hold.
fn surplus(budget: &Budget) -> Quota {
    let (held, account, most_cached) = (budget.held(), budget.account, Size(budget.limit(Limit::Cached)));
    let cached = if held > most_cached { cached(account) } else { Size::ZERO };
    let idle_blocks =
        |pool: &Pool| pool.lock().releasable().idle_sizes(|source: Source, _| account.covers(source.kind())).count;
    let blocks = match budget.limit(Limit::CachedBlocks) {
        UNLIMITED => 0,
        most => pools_of(account).map(idle_blocks).sum::<u64>().saturating_sub(most),
    };
    Quota { blocks, ..Quota::of(held.saturating_sub(budget.most_held()).max(cached.saturating_sub(most_cached))) }
}

/// Makes the limits hold now, as far as live blocks allow.
pub fn enforce_limits(budget: &Budget) -> Result<()> {
    pools_of(budget.account).for_each(drain_caches);
    shrink(budget.account, || surplus(budget))
}

/// Keeps to the limits with what has finished. A free that has not waited does not start to now.
pub fn enforce_limits_after_free(budget: &Budget, has_waited: bool, stream: Option<StreamHandle>) {
    if !budget.must_check_frees() || surplus(budget).is_met() {
        return;
    }
    let order = stream.and_then(|handle| Some((resolve(handle).or_count()?, handle)));
    if let Some((((pool, _), Order::Running(stream)), handle)) = &order {
        pool.announce(stream, *handle);
    }
    let is_capturing = matches!(order, Some(((_, Order::Capturing(_)), _)));
    for pool in pools_of(budget.account) {
        let of_account = |source: Source, _| budget.account.covers(source.kind());
        let has_segments = pool.lock().releasable().idle_sizes(of_account).others > Size::ZERO;
        let may_free = has_waited || (has_segments && !is_capturing && pool.progress.is_idle());
        collect(pool);
        let chosen = |source, heap| of_account(source, heap) && (may_free || source == Source::Pages);
        // The free itself has succeeded; what the driver will not take back now is tried again after the next.
        release(pool, chosen, surplus(budget)).or_count();
    }
    if !budget.must_check_frees() {
        mode::note_settings_changed();
    }
}
