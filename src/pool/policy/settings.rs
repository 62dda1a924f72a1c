//! What follows from a change of an option or a limit.

use super::{spill, unpooled};
use crate::base::Result;
use crate::observe;
use crate::options::{self, Setting};
use crate::pool::registry::mode;
use crate::pool::store::budget::{Budget, Limit, budgets};

/// `enforce` is to make a budget's limits hold.
pub fn change_option(option: &'static Setting, value: &str, enforce: impl Fn(&Budget) -> Result<()>) -> Result<()> {
    option.set(value)?;
    if std::ptr::eq(option, &options::TRACE) {
        unpooled::log_live_after(|| {
            observe::trace::restart();
            Ok(())
        })?;
    }
    if std::ptr::eq(option, &options::SPILL) {
        budgets().try_for_each(spill::enforce_limit)?;
    }
    mode::note_settings_changed();
    let limits = budgets().flat_map(|budget| Limit::ALL.map(|limit| (budget, limit)));
    let changed = limits.filter(|(budget, limit)| std::ptr::eq(budget.account.option(*limit), option));
    changed
        .map(|(budget, limit)| change_limit(budget, limit, option.amount_of(budget.total.0), &enforce).map(drop))
        .fold(Ok(()), Result::and)
}

/// Returns the previous value.
pub fn change_limit(budget: &Budget, limit: Limit, value: u64, enforce: impl Fn(&Budget) -> Result<()>) -> Result<u64> {
    let previous = budget.set_limit(limit, value);
    mode::note_settings_changed();
    enforce(budget).map(|()| previous)
}
