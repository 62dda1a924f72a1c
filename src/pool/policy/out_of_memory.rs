//! The message of a request that has failed for good.

use std::sync::atomic::Ordering::Relaxed;

use super::neighbours;
use crate::base::sync::AtomicBool;
use crate::base::{Code, Error, Kind, PerProcess, Size, warn};
use crate::driver::{OrCount, PAGE_GRAIN, driver};
use crate::observe::{Tag, labels};
use crate::pool::contexts::binding::inside;
use crate::pool::order::gate::is_watched;
use crate::pool::registry::accounts;
use crate::pool::registry::pool::Pool;
use crate::pool::store::budget::{Budget, Limit};

const HOLDERS_SHOWN: usize = 4;

pub fn explain(pool: &Pool, kind: Kind, size: Size, tag: &Tag, refusal: &Error) -> Error {
    let budget = pool.budget(kind);
    blame_limit(budget, size);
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
    if stats.unpooled_bytes > 0 {
        text += &format!(", not pooled {}", Size(stats.unpooled_bytes));
    }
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
    text.extend(device.filter(|_| refusal.is_drivers_shortage()).map(neighbours::describe));
    Error::new(Code::OUT_OF_MEMORY, text)
}

/// Under the preload, says once that a limit has refused a request. The program's own message will blame the hardware.
pub fn blame_limit(budget: &Budget, size: Size) {
    static IS_SAID: PerProcess<AtomicBool> = PerProcess::new();
    // A size that no card or host has is refused with or without a limit. The pool grows by whole grains.
    let is_to_blame = size <= budget.total && budget.room() < size.round_up(PAGE_GRAIN);
    if is_watched() && is_to_blame && !IS_SAID.get().swap(true, Relaxed) {
        let place = budget.account.device().map_or("the host".into(), |device| device.to_string());
        warn(format_args!(
            "CUDAPOOL_{} refused {size} on {place}: the limit is {}, and the process holds {}. The program is told \
             that memory has run out. Later refusals are not reported.",
            budget.account.option(Limit::Held).name,
            budget.most_held(),
            budget.held(),
        ));
    }
}
