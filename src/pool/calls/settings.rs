//! Changes of options, limits, callbacks and scopes while the program runs.

use std::sync::Arc;

use super::helper;
use super::place::account;
use super::process::start;
use crate::base::{Device, Kind, Result};
use crate::observe::callbacks;
use crate::options;
use crate::pool::policy::settings::{change_limit, change_option};
use crate::pool::policy::shrink::enforce_limits;
use crate::pool::registry::{accounts, mode};
use crate::pool::store::budget::Limit;
use crate::pool::thread::local;

/// Sets an option, as its environment variable would. A lower limit takes effect at once. It never loads the driver.
pub fn set_option(name: &str, value: &str) -> Result<()> {
    start();
    let changed = change_option(options::find(name)?, value, enforce_limits);
    helper::thread::refresh();
    changed
}

/// A limit of the budget that `kind` counts against on `device`; `None` is the current one.
pub fn limit(kind: Kind, device: Option<Device>, limit: Limit) -> Result<u64> {
    Ok(accounts::open(account(kind, device)?)?.limit(limit))
}

/// Sets a limit, which takes effect at once, and returns the previous value. `u64::MAX` means none.
pub fn set_limit(kind: Kind, device: Option<Device>, limit: Limit, value: u64) -> Result<u64> {
    change_limit(accounts::open(account(kind, device)?)?, limit, value, enforce_limits)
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
