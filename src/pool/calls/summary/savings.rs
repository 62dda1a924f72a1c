//! The driver's allocations and frees that the pool has spared the program, and what they would have cost.

use std::time::Duration;

use crate::driver::ONE_BYTE;
use crate::observe::Stats;
use crate::pool::registry::accounts;
use crate::pool::store::budget::{Account, Budget};

pub fn line(budget: &Budget) -> Option<String> {
    let place = match budget.account {
        Account::Device(device) => device.to_string(),
        Account::Pinned => "pinned memory".into(),
        Account::System => return None,
    };
    let stats = Some(accounts::stats(budget.account, |_| true)).filter(|stats| stats.allocations > 0)?;
    let calls = (stats.allocations + stats.frees).saturating_sub(stats.driver_allocations + stats.driver_frees);
    let Some(growth) = budget.growths.median().filter(|_| calls > 0) else {
        return Some(format!("{place}: no driver calls saved"));
    };
    let (least, most) = estimate(&stats, calls, growth, ONE_BYTE.median().unwrap_or_default());
    let time = if most > least * 2 { format!("{least:.1?} to {most:.1?}") } else { format!("about {least:.1?}") };
    Some(format!("{place}: {calls} driver calls saved, or {time}; the driver took {growth:.1?} for new memory"))
}

/// A large block costs the driver a growth, and its free about as much. Any other may too, or the driver may have room
/// for it at hand, and then it costs what one byte does.
fn estimate(stats: &Stats, calls: u64, growth: Duration, one_byte: Duration) -> (Duration, Duration) {
    let large_share = stats.large_allocations as f64 / stats.allocations as f64;
    let least = growth.mul_f64(large_share) + one_byte.min(growth).mul_f64((1.0 - large_share).max(0.0));
    (least.mul_f64(calls as f64), growth.mul_f64(calls as f64))
}

#[test]
fn only_large_blocks_are_sure_to_save_a_growth() {
    let micros = Duration::from_micros;
    let stats = Stats { allocations: 100, large_allocations: 25, ..Stats::default() };
    assert_eq!(estimate(&stats, 200, micros(40), micros(4)), (micros(50 * 40 + 150 * 4), micros(200 * 40)));
}
