//! The figures that `cudapool top` shows, as JSON. They cost the same however many blocks there are.

use once_cell::race::OnceBox;

use crate::base::{Device, Size};
use crate::driver::{OrCount, driver};
use crate::observe::json::{Json, object};
use crate::observe::labels;
use crate::pool::contexts::binding::inside;
use crate::pool::policy::unpooled;
use crate::pool::registry::accounts::{self, pools_of};
use crate::pool::registry::cards;
use crate::pool::store::budget::{Account, Budget, budgets};

const SCOPES_SHOWN: usize = 8;

/// The process's name when it was first asked for.
pub fn program() -> &'static str {
    static NAME: OnceBox<String> = OnceBox::new();
    NAME.get_or_init(|| Box::new(std::fs::read_to_string("/proc/self/comm").unwrap_or_default().trim_end().into()))
}

pub fn reading() -> Json {
    let arguments = std::fs::read("/proc/self/cmdline").unwrap_or_default();
    let command = String::from_utf8_lossy(&arguments).trim_end_matches('\0').replace('\0', " ");
    object! {
        "program": program(),
        "command": Json::Text(command),
        "budgets": Json::list(budgets().filter_map(describe_budget)),
    }
}

/// `None` if it has never been used.
fn describe_budget(budget: &Budget) -> Option<Json> {
    let (account, device) = (budget.account, budget.account.device());
    unpooled::recount(budget, false);
    let stats = accounts::stats(account, |_| true);
    if pools_of(account).next().is_none() || (device.is_none() && stats.allocations + stats.failures == 0) {
        return None;
    }
    let scopes = device.map(|device| labels::scopes().holders(Some(device))).unwrap_or_default();
    let scopes = scopes.iter().take(SCOPES_SHOWN);
    Some(object! {
        "budget": match account {
            Account::Device(_) => "device",
            Account::Pinned => "pinned",
            Account::System => "system",
        },
        "device": device.map(|device| device.0 as u64),
        "card": device.and_then(|device| describe_card(device, budget.total)),
        "active_bytes": stats.active_bytes,
        "cached_bytes": stats.cached_bytes,
        "unpooled_bytes": stats.unpooled_bytes,
        "spilled_bytes": stats.spilled_bytes,
        "peak_spilled_bytes": stats.peak_spilled_bytes,
        "limit_bytes": Some(budget.most_held()).filter(|&limit| limit != Size::MAX),
        "allocations": stats.allocations,
        "hits": stats.hits,
        "failures": stats.failures,
        "scopes": Json::list(scopes.map(|(label, usage)| object! { "label": &*label.text, "bytes": usage.bytes })),
    })
}

fn describe_card(device: Device, total: Size) -> Option<Json> {
    let driver = driver().or_count()?;
    let inside = pools_of(Account::Device(device)).find_map(|pool| inside(pool).or_count()?);
    Some(object! {
        "uuid": cards::uuid(device).or_count()?,
        "name": Json::Text(driver.device_name(device).or_count()?),
        "total_bytes": total,
        "free_bytes": inside.and_then(|_inside| driver.free_memory().or_count()),
    })
}
