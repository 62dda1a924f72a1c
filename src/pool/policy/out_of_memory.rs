//! The message of a request that has failed for good.

use crate::base::{Code, Error, Kind, Size};
use crate::driver::{OrCount, driver};
use crate::observe::{Tag, labels};
use crate::pool::contexts::binding::inside;
use crate::pool::registry::accounts;
use crate::pool::registry::pool::Pool;

const HOLDERS_SHOWN: usize = 4;

pub fn explain(pool: &Pool, kind: Kind, size: Size, tag: &Tag, refusal: &Error) -> Error {
    let budget = pool.budget(kind);
    let (stats, device) = (accounts::stats(budget.account, |_| true), budget.account.device());
    let place = device.map_or("the host".into(), |device| device.to_string());
    let (active, cached) = (Size(stats.active_bytes), Size(stats.cached_bytes));
    let largest = pool.lock().heaps().largest_idle_run(kind);
    let limit = if budget.most_held() == Size::MAX { "none".into() } else { budget.most_held().to_string() };
    let kept = Size(stats.graph_bytes);
    let graphs = if kept > Size::ZERO { format!(" (graphs keep {kept} of it)") } else { String::new() };
    let mut text = format!(
        "out of memory on {place}: asked for {size} of {} memory{tag}, but {refusal}. Active {active}, cached \
         {cached}{graphs}, largest free range {largest}, limit {limit}",
        kind.name(),
    );
    if let Some(free) = device.and_then(|_| inside(pool).and_then(|_inside| driver()?.free_memory()).or_count()) {
        text += &format!(", driver has {free} free");
    }
    for (what, all) in [("scopes", labels::scopes()), ("names", labels::names())] {
        let holders = all.holders(device.filter(|_| !kind.host_can_touch()));
        let shown = holders.iter().take(HOLDERS_SHOWN);
        let largest: Vec<_> = shown.map(|(label, usage)| format!("{:?} {}", label.text, Size(usage.bytes))).collect();
        if !largest.is_empty() {
            text += &format!(". Largest {what}: {}", largest.join(", "));
        }
    }
    Error::new(Code::OUT_OF_MEMORY, text)
}
