//! A *lull*: the program's queued work has finished, and no more can be launched. Only then may the helper make a call that
//! waits for the device. `order::launches` says why.

use std::time::{Duration, Instant};

use crate::base::{Kind, Result, sync};
use crate::driver::driver;
use crate::pool::contexts::binding::inside;
use crate::pool::order::gate::{between_announced_captures, is_watched, may_probe, unless_capturing};
use crate::pool::order::launches::{self, Held};
use crate::pool::registry::pool::Pool;
use crate::pool::registry::pools::pools;
use crate::pool::store::parking::Parking;

const LONGEST_NAP: Duration = Duration::from_millis(1);
/// Launches are held back for this long, plus twice what the queue has just taken to drain.
const SHORTEST_HOLD: Duration = Duration::from_millis(5);

/// `None` if a context that the `owners`' frees wait for is still busy at the deadline. The lull lasts as long as the result.
pub fn wait_for_lull(owners: &[&Pool], deadline: Instant) -> Result<Option<Held>> {
    let is_awaited = |other: &&Pool| owners.iter().any(|owner| may_wait_for(owner, other));
    let all_catch_up = |by| pools().filter(is_awaited).try_fold(true, |all, pool| Ok(all && catches_up(pool, by)?));
    loop {
        // Launches go on at first, so a kernel that never ends costs the program nothing.
        let start = Instant::now();
        if !all_catch_up(deadline)? {
            return Ok(None);
        }
        let (held, soon) = (Held::begin(), (Instant::now() + start.elapsed() * 2).min(deadline) + SHORTEST_HOLD);
        if comes_by(soon, || launches::count().is_some()) && all_catch_up(soon)? {
            return Ok(Some(held));
        }
        drop(held);
        if Instant::now() >= deadline {
            return Ok(None);
        }
        sync::sleep(SHORTEST_HOLD);
    }
}

/// Whether giving back the memory of `owner` may wait for the context of `other`.
fn may_wait_for(owner: &Pool, other: &Pool) -> bool {
    let is_within_reach = || {
        let (Some(_), Some(device)) = (owner.device, other.device) else { return false };
        // Unless it is watched, the pool does not hear of `cudaDeviceEnablePeerAccess`.
        !is_watched() || other.is_added() || owner.budget(Kind::Device).has_peer(device)
    };
    // An adopted block's deleter may wait for any context.
    let is_awaited = |parking: &Parking| {
        parking.awaited().contains(&other.progress) || parking.iter().any(|parked| !parked.block.is_cached())
    };
    owner.device == other.device || is_within_reach() || is_awaited(owner.lock().parking_mut())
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
    let Some((context, _inside)) = pool.context().zip(inside(pool)?) else { return is_deserted(pool) };
    if !context.driver.has_context_events() || !may_probe() {
        // The most that can be seen without breaking a capture.
        let is_idle = || !pool.progress.may_have_launches() && context.driver.is_default_stream_idle();
        return Ok(comes_by(deadline, || between_announced_captures(&pool.progress.calls.0, is_idle) == Some(true)));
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

/// For a pool with no context. Unless it is watched, the program may be at work in a new one that it has not heard of.
fn is_deserted(pool: &Pool) -> Result<bool> {
    pool.device.filter(|_| !is_watched()).map_or(Ok(true), |device| Ok(!driver()?.primary_is_active(device)?))
}
