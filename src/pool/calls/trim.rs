//! Giving memory back on request.

use super::check::check_in_debug_builds;
use super::place::Place;
use super::process::start;
use crate::base::{Bytes, Result, Size};
use crate::pool::policy::shrink;
use crate::pool::store::budget::budgets;

/// Gives memory back until at most `keep` bytes are cached, as far as live blocks allow. It may wait for the device.
pub fn trim(place: Place, keep: Bytes) -> Result<()> {
    let accounts = place.accounts()?;
    check_in_debug_builds();
    accounts.into_iter().try_for_each(|account| shrink::trim(account, Size(keep)))
}

/// Gives back all cached memory, of every kind and device.
pub fn clear() -> Result<()> {
    start();
    check_in_debug_builds();
    budgets().map(|budget| shrink::trim(budget.account, Size::ZERO)).fold(Ok(()), Result::and)
}
