//! A *lull*: the program's queued work has finished, and no more can be launched. Only then may the helper make a call that
//! waits for the device. `order::launches` says why.

use std::time::{Duration, Instant};

use crate::base::{Result, sync};
use crate::pool::contexts::binding::inside;
use crate::pool::order::gate::{may_probe, unless_capturing};
use crate::pool::order::launches::Held;
use crate::pool::registry::pool::Pool;

const LONGEST_NAP: Duration = Duration::from_millis(1);
/// Launches are held back for this long, plus twice what the queue has just taken to drain.
const SHORTEST_HOLD: Duration = Duration::from_millis(5);

/// `None` if the pools' contexts are still busy at the deadline. The lull lasts as long as the result.
pub fn wait_for_lull(pools: &[&Pool], deadline: Instant) -> Result<Option<Held>> {
    let all_catch_up = |by| pools.iter().try_fold(true, |all, pool| Ok(all && catches_up(pool, by)?));
    loop {
        // Launches go on at first, so a kernel that never ends costs the program nothing.
        let start = Instant::now();
        if !all_catch_up(deadline)? {
            return Ok(None);
        }
        let (held, soon) = (Held::begin(), Instant::now() + start.elapsed() * 2 + SHORTEST_HOLD);
        if comes_by(soon, || held.is_complete()) && all_catch_up(soon)? {
            return Ok(Some(held));
        }
        drop(held);
        if Instant::now() >= deadline {
            return Ok(None);
        }
        sync::sleep(SHORTEST_HOLD);
    }
}

fn comes_by(deadline: Instant, mut has_come: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !has_come() {
        if Instant::now() >= deadline {
            return false;
        }
        sync::sleep(start.elapsed().min(LONGEST_NAP));
    }
    true
}

/// Whether all that is queued in the pool's context finishes by the deadline.
fn catches_up(pool: &Pool, deadline: Instant) -> Result<bool> {
    let Some((context, _inside)) = pool.context().zip(inside(pool)?) else { return Ok(true) };
    if !context.driver.has_context_events() || !may_probe() {
        // The most that can be seen without breaking a capture.
        return Ok(comes_by(deadline, || context.driver.is_default_stream_idle()));
    }
    let (event, mut recorded) = (context.event()?, None);
    let record = || {
        recorded = unless_capturing(&pool.progress.calls.0, || context.driver.record_context(context.handle, event));
        recorded.is_some()
    };
    let has_caught_up = comes_by(deadline, record)
        && matches!(recorded, Some(Ok(())))
        && comes_by(deadline, || context.driver.event_finished(event));
    context.return_event(event);
    recorded.transpose().map(|_| has_caught_up)
}
