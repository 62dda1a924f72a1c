//! Changes of options, limits and callbacks while the program runs.

use std::sync::Arc;

use super::binding::device_or_current;
use super::budget::{Account, Budget, Limit, budgets};
use super::{janitor, local, registry};
use crate::base::{Device, Kind, Result};
use crate::observe::{self, callbacks};
use crate::options;

/// Whether nothing is on that needs to see every call.
pub fn is_plain() -> bool {
    let has_limits = || budgets().any(|budget| budget.account.device().is_some() && budget.needs_watching());
    !(observe::is_watched()
        || options::EXCLUSIVE.is_on()
        || options::DEBUG.is_on()
        || options::DISABLE.is_on()
        || registry::is_exiting()
        || has_limits())
}

/// Sets an option, as its environment variable would. A lower limit takes effect at once. It never loads the driver.
pub fn set_option(name: &str, value: &str) -> Result<()> {
    registry::start();
    let option = options::find(name)?;
    option.set(value)?;
    if std::ptr::eq(option, &options::TRACE) {
        observe::trace::restart();
    }
    janitor::start();
    local::reconfigure();
    let limits = budgets().flat_map(|budget| Limit::ALL.map(|limit| (budget, limit)));
    let changed = limits.filter(|(budget, limit)| std::ptr::eq(budget.account.option(*limit), option));
    changed
        .map(|(budget, limit)| budget.change(limit, option.amount_of(budget.total)).map(drop))
        .fold(Ok(()), Result::and)
}

impl Budget {
    fn change(&self, limit: Limit, value: u64) -> Result<u64> {
        let previous = self.set_limit(limit, value);
        local::reconfigure();
        self.enforce().map(|()| previous)
    }
}

pub(super) fn account(kind: Kind, device: Option<Device>) -> Result<Account> {
    registry::start();
    Ok(Account::of(kind, (!kind.is_host()).then(|| device_or_current(device)).transpose()?))
}

/// A limit of the budget that `kind` counts against on `device`; `None` is the current one.
pub fn limit(kind: Kind, device: Option<Device>, limit: Limit) -> Result<u64> {
    Ok(account(kind, device)?.open()?.limit(limit))
}

/// Sets a limit, which takes effect at once, and returns the previous value. `u64::MAX` means none.
pub fn set_limit(kind: Kind, device: Option<Device>, limit: Limit, value: u64) -> Result<u64> {
    account(kind, device)?.open()?.change(limit, value)
}

/// Sets or clears what is called when nothing else can save a request.
pub fn set_out_of_memory_callback(callback: Option<Arc<callbacks::OutOfMemoryFn>>) {
    callbacks::OUT_OF_MEMORY.set(callback);
}

/// Sets or clears what is called for each allocation, free and failure.
pub fn set_event_callback(callback: Option<Arc<callbacks::EventFn>>) {
    callbacks::EVENT.set(callback);
    local::reconfigure();
}

/// Sets or clears what is called before an array is really destroyed.
pub fn set_array_callback(callback: Option<Arc<callbacks::ArrayFn>>) {
    callbacks::ARRAY.set(callback);
}
