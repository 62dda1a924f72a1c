//! From an account to the pools that count against it.

use super::pool::Pool;
use super::pools::{pool_by_id, pools};
use crate::base::{Device, Kind, Result};
use crate::driver::driver;
use crate::observe::Stats;
use crate::pool::store::block::Block;
use crate::pool::store::budget::{Account, Budget};

/// Makes the account's budget if it is new.
pub fn open(account: Account) -> Result<&'static Budget> {
    account.open(|device| driver()?.total_memory(device))
}

/// The pools that can hold memory of this account.
pub fn pools_of(account: Account) -> impl Iterator<Item = &'static Pool> {
    pools().filter(move |pool| match account {
        Account::Device(device) => pool.device == Some(device),
        Account::Pinned => pool.device.is_some(),
        Account::System => pool.device.is_none(),
    })
}

/// `None` for the host's kinds.
pub fn device_of(block: &Block) -> Option<Device> {
    pool_by_id(block.pool).account(block.kind()).device()
}

/// The figures of those of the account's kinds that `kinds` accepts, added up.
pub fn stats(account: Account, kinds: impl Fn(Kind) -> bool) -> Stats {
    let mut sum = Stats::default();
    for pool in pools_of(account) {
        let mut state = pool.lock();
        state.end_graphs();
        let chosen = Kind::ALL.into_iter().filter(|&kind| account.covers(kind) && kinds(kind));
        sum = chosen.fold(sum, |sum, kind| sum + state.stats(kind));
    }
    if let Some((now, peak)) = account.opened().map(|budget| budget.unpooled.sum(&kinds)) {
        (sum.unpooled_bytes, sum.peak_unpooled_bytes) = (now.0, peak.0);
    }
    account.opened().filter(|_| kinds(Kind::Device)).inspect(|budget| budget.host_pages.add_to(&mut sum));
    // The parts may have peaked at different times, so their sum can pass the budget's own peak.
    let most = account.opened().map_or(0, |budget| budget.peak().0).max(sum.held_bytes);
    for peak in [&mut sum.peak_held_bytes, &mut sum.peak_active_bytes, &mut sum.peak_cached_bytes] {
        *peak = most.min(*peak);
    }
    sum
}
