//! What happens when the driver or a limit refuses growth. An allocation may then wait for the GPU.

use std::time::Duration;

use super::dispose::finish_pending;
use super::release::release;
use super::{lenders, loans};
use crate::base::{Error, Kind, Result, Size, sync};
use crate::driver::PAGE_GRAIN;
use crate::pool::backing::grow::grow;
use crate::pool::backing::host_pages;
use crate::pool::registry::accounts::{self, pools_of};
use crate::pool::registry::pool::Pool;
use crate::pool::store::block::{Need, Obtained};
use crate::pool::store::budget::budgets;
use crate::pool::store::quota::Quota;
use crate::pool::store::slack::Fit;
use crate::pool::thread::cache::drain_caches;
use crate::ranges::Effort;
use crate::source::Source;

/// Other threads may take what a round has released, or be freeing more. After this many rounds the request fails anyway.
const ROUNDS: u32 = 16;
const PAUSE: Duration = Duration::from_micros(50);

/// Each round goes from the cheapest remedy to the dearest, and tries the request again after each.
pub fn rescue(pool: &Pool, need: &Need, mut refusal: Error) -> Result<Obtained> {
    let budget = pool.budget(need.kind());
    let account = budget.account;
    let of_account = |source: Source, _| account.covers(source.kind());
    let other_pages = |source, heap| source == Source::Pages && heap != need.heap() && account.covers(Kind::Device);
    let frees = || accounts::stats(account, |_| true).frees;
    if need.kind().is_host() && budget.room() >= need.size {
        budgets().for_each(host_pages::release_all);
    }
    let mut round = 0;
    while round < ROUNDS {
        pools_of(account).for_each(drain_caches);
        lenders::gather(pool, need);
        release(pool, other_pages, Quota::of(need.size))?;
        if let Some(obtained) = try_again(pool, need, &mut refusal)? {
            return Ok(obtained);
        }
        if let Some(block) = lenders::borrow(pool, need)? {
            return Ok(Obtained::hit(block));
        }

        pools_of(account).try_for_each(finish_pending)?;
        let returns_before: u64 = pools_of(account).map(|pool| pool.returns.wait()).sum();
        let frees_before = frees();
        let mut released = Size::ZERO;
        for quota in [Quota::of(Size::ZERO), Quota::of(need.size + PAGE_GRAIN), Quota::ALL] {
            released += pools_of(account).map(|pool| release(pool, of_account, quota)).sum::<Result<Size>>()?;
            if let Some(obtained) = try_again(pool, need, &mut refusal)? {
                return Ok(obtained);
            }
        }
        loans::call_in(pool);
        if let Some(block) = pool.lock().take(need, Effort::Exhaustive) {
            return Ok(Obtained::hit(block));
        }
        let has_anything_changed = released > Size::ZERO
            || budget.is_changing()
            || frees() != frees_before
            || pools_of(account).map(|pool| pool.returns.begun()).sum::<u64>() != returns_before;
        if !has_anything_changed && !pools_of(account).any(Pool::has_pending) {
            break;
        }
        // Memory that another thread is giving back will come, however long the driver takes, so that is no round.
        if budget.is_driver_freeing() {
            sync::sleep(PAUSE * ROUNDS);
        } else {
            sync::sleep(PAUSE * round);
            round += 1;
        }
    }
    Err(refusal)
}

/// `None` if it is refused again, and `refusal` is then the new reason.
fn try_again(pool: &Pool, need: &Need, refusal: &mut Error) -> Result<Option<Obtained>> {
    if let Some(block) = pool.lock().take(need, Effort::Careful) {
        return Ok(Some(Obtained::hit(block)));
    }
    match grow(pool, need, Fit::Tight) {
        Err(error) if error.is_out_of_memory() => {
            *refusal = error;
            Ok(None)
        }
        grown => grown.map(Some),
    }
}
