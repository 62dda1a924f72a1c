//! For the preload: device memory that the pool does not serve, and how large a device looks under its limit.

use super::memory_info::limit_of;
use super::place::account;
use crate::base::{Bytes, Device, Kind, Result, Size, invalid};
use crate::observe::Unpooled;
use crate::options::UNLIMITED;
use crate::pool::policy::unpooled;
use crate::pool::registry::accounts;
use crate::pool::store::budget::{Budget, Charge, Limit, budgets};

fn budget(device: Option<Device>) -> Result<&'static Budget> {
    // With no driver call nothing can fail between a reservation and its end, which would lose that room for good.
    let known = budgets().find(|budget| device.is_some() && budget.account.device() == device);
    known.map_or_else(|| accounts::open(account(Kind::Device, device)?), Ok)
}

/// Holds room for `size` more bytes under the limit, and returns how much it holds: nothing if there is no limit.
pub fn reserve_unpooled(what: Unpooled, device: Option<Device>, size: Bytes) -> Result<Bytes> {
    let budget = budget(device)?;
    match budget.limit(Limit::Held) {
        UNLIMITED => Ok(0),
        _ => Ok(unpooled::reserve(budget, what, Size(size))?.into_reservation().0),
    }
}

/// What `id` names now takes `size` bytes, and 0 ends it. It gives up `reserved`, from [`reserve_unpooled`].
pub fn count_unpooled(what: Unpooled, id: u64, device: Option<Device>, size: Bytes, reserved: Bytes) -> Result<()> {
    if size == 0 {
        unpooled::forget(what, id);
    }
    if size == 0 && reserved == 0 {
        return Ok(());
    }
    let budget = budget(device)?;
    let reserved = Charge::from_reservation(budget, Size(reserved))?;
    match Size(size) {
        Size::ZERO => Ok(()),
        size if size.is_possible() => unpooled::count(budget, what, id, size, reserved),
        size => Err(invalid(format!("no {} takes {size}", what.name()))),
    }
}

/// The limit of a device of `total` bytes.
pub fn limit_of_device(device: Option<Device>, total: Bytes) -> Result<Bytes> {
    Ok(limit_of(account(Kind::Device, device)?, total))
}
