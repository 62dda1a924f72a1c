//! Changes of options, limits, callbacks and scopes while the program runs.

use std::sync::Arc;

use super::place::account;
use super::process::start;
use crate::base::{Device, Kind, Result};
use crate::observe::{self, callbacks};
use crate::options;
use crate::pool::policy::shrink::enforce_limits;
use crate::pool::policy::{janitor, unpooled};
use crate::pool::registry::{accounts, mode};
use crate::pool::store::budget::{Budget, Limit, budgets};
use crate::pool::thread::local;

/// Sets an option, as its environment variable would. A lower limit takes effect at once. It never loads the driver.
pub fn set_option(name: &str, value: &str) -> Result<()> {
    start();
    let option = options::find(name)?;
    option.set(value)?;
    if std::ptr::eq(option, &options::TRACE) {
        observe::trace::restart();
        unpooled::log_live();
    }
    janitor::start();
    mode::note_settings_changed();
    let limits = budgets().flat_map(|budget| Limit::ALL.map(|limit| (budget, limit)));
    let changed = limits.filter(|(budget, limit)| std::ptr::eq(budget.account.option(*limit), option));
    changed
        .map(|(budget, limit)| change_limit(budget, limit, option.amount_of(budget.total.0)).map(drop))
        .fold(Ok(()), Result::and)
}

/// Returns the previous value.
fn change_limit(budget: &Budget, limit: Limit, value: u64) -> Result<u64> {
    let previous = budget.set_limit(limit, value);
    mode::note_settings_changed();
    enforce_limits(budget).map(|()| previous)
}

/// A limit of the budget that `kind` counts against on `device`; `None` is the current one.
pub fn limit(kind: Kind, device: Option<Device>, limit: Limit) -> Result<u64> {
    Ok(accounts::open(account(kind, device)?)?.limit(limit))
}

/// Sets a limit, which takes effect at once, and returns the previous value. `u64::MAX` means none.
pub fn set_limit(kind: Kind, device: Option<Device>, limit: Limit, value: u64) -> Result<u64> {
    change_limit(accounts::open(account(kind, device)?)?, limit, value)
}

/// Sets or clears what is called when nothing else can save a request.
pub fn set_out_of_memory_callback(callback: Option<Arc<callbacks::OutOfMemoryFn>>) {
    callbacks::OUT_OF_MEMORY.set(callback);
}

/// Sets or clears what is called for each allocation, free and failure.
pub fn set_event_callback(callback: Option<Arc<callbacks::EventFn>>) {
    callbacks::EVENT.set(callback);
    mode::note_settings_changed();
}

/// Sets or clears what is called before an array is really destroyed.
pub fn set_array_callback(callback: Option<Arc<callbacks::ArrayFn>>) {
    callbacks::ARRAY.set(callback);
}

/// Opens a scope on this thread, inside the one that is open.
pub fn push_scope(name: &str) -> Result<()> {
    start();
    local::push_scope(name)
}
