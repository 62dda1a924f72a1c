//! Giving memory back on request.

use super::check::check_in_debug_builds;
use super::place::Place;
use super::process::start;
use crate::base::{Bytes, Result, Size};
use crate::pool::policy::{shrink, spill};
use crate::pool::store::budget::{Account, budgets};

/// Gives memory back until at most `keep` bytes are cached, as far as live blocks allow. It may wait for the device.
pub fn trim(place: Place, keep: Bytes) -> Result<()> {
    let accounts = place.accounts()?;
    check_in_debug_builds();
    accounts.into_iter().try_for_each(|account| trim_account(account, Size(keep)))
}

/// Gives back all cached memory, of every kind and device.
pub fn clear() -> Result<()> {
    start();
    check_in_debug_builds();
    budgets().map(|budget| trim_account(budget.account, Size::ZERO)).fold(Ok(()), Result::and)
}

/// Idle host pages are a cache apart, of which as much may stay.
fn trim_account(account: Account, keep: Size) -> Result<()> {
    shrink::trim(account, keep)?;
    account.opened().map_or(Ok(()), |budget| spill::trim(budget, keep))
}
