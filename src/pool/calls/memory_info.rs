//! For the preload: what `cuMemGetInfo` should say. Programs poll it, so it asks the driver as little as it can.

use once_cell::race::OnceBool;

use super::inspect::{is_own, releasable_of};
use super::process::start;
use crate::base::{Bytes, Device, Result, Size};
use crate::driver::driver;
use crate::options::UNLIMITED;
use crate::pool::policy::{neighbours, unpooled};
use crate::pool::store::budget::{Account, Limit};

#[derive(Clone, Copy)]
pub struct MemoryInfo {
    pub free: Bytes,
    pub total: Bytes,
}

/// Corrects the driver's figures for the current device. What this pool or its neighbours would give back counts as free,
/// and the card is no larger than its limit.
pub fn memory_info(of_driver: MemoryInfo) -> Result<MemoryInfo> {
    start();
    let device = current_device()?;
    let account = Account::Device(device);
    let limit = limit_of(account, of_driver.total);
    let spare = releasable_of(account, is_own)?.saturating_add(neighbours::spare(device, Size(of_driver.free)).0);
    let room = if limit == UNLIMITED { UNLIMITED } else { limit.saturating_sub(in_use(account)?) };
    let total = of_driver.total.min(limit);
    Ok(MemoryInfo { free: of_driver.free.saturating_add(spare).min(room).min(total), total })
}

/// A process's devices are fixed once CUDA has started, and with only one there is nothing to ask.
fn current_device() -> Result<Device> {
    static IS_ONLY_ONE: OnceBool = OnceBool::new();
    let is_only_one = IS_ONLY_ONE.get_or_try_init(|| driver()?.device_count().map(|count| count == 1))?;
    if is_only_one { Ok(Device(0)) } else { driver()?.current_device() }
}

/// The limit of a device of `total` bytes. It does not open the budget, since CUDA's runtime asks about every device.
pub(super) fn limit_of(account: Account, total: Bytes) -> Bytes {
    account.opened().map_or_else(|| account.option(Limit::Held).amount_of(total), |budget| budget.most_held().0)
}

/// What counts against a device's limit, and would not give way.
fn in_use(account: Account) -> Result<Bytes> {
    let Some(budget) = account.opened() else { return Ok(0) };
    unpooled::recount(budget, false);
    let idle = releasable_of(account, |kind| account.covers(kind))?;
    Ok(budget.held().0.saturating_sub(idle))
}
