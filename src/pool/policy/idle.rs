//! `IDLE`: releases memory that has lain unused. The helper thread does this, since an idle program makes no call.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::give_way::{release_idle, release_pages};
use super::idleness::{Idleness, LONGEST, Lately, Look, USUAL, WHEN_CROWDED};
use super::spill;
use crate::base::{Kind, Result, Size};
use crate::driver::{OrCount, driver};
use crate::options::IDLE;
use crate::pool::contexts::binding::inside;
use crate::pool::order::progress::PoolId;
use crate::pool::registry::cards::is_control_on;
use crate::pool::registry::pool::Pool;
use crate::pool::registry::pools::pools;
use crate::pool::store::budget::budgets;
use crate::pool::store::quota::Quota;
use crate::ranges::Tick;

/// A card is crowded when less than this share of it is free.
const CROWDED: f64 = 0.1;
/// How long it waits for a lull.
const FOR_KERNELS: Duration = Duration::from_millis(250);
/// Host pages are slow to make, and no neighbour on the card needs them.
const FOR_HOST_PAGES: Duration = Duration::from_secs(120);
const LOOKS_PER_WAIT: u32 = 20;
const SHORTEST_INTERVAL: Duration = Duration::from_millis(20);

/// The wait that the user has set, if any.
fn chosen_wait() -> Option<Duration> {
    (!IDLE.is_auto() && IDLE.is_on()).then(|| Duration::from_secs_f64(IDLE.number()))
}

fn is_on() -> bool {
    if IDLE.is_auto() { is_control_on() } else { IDLE.is_on() }
}

/// Host pages are pinned, so by default they go back in any process.
pub fn is_wanted() -> bool {
    is_on() || (IDLE.is_auto() && spill::has_begun())
}

#[derive(Default)]
struct Watched {
    idleness: Idleness,
    /// Gaps never go back, so a pool that has some is due for good.
    last_try: Option<Instant>,
}

pub struct IdleWatch {
    pools: HashMap<PoolId, Watched>,
    last_look: Instant,
}

impl IdleWatch {
    pub fn new() -> Self {
        Self { pools: HashMap::new(), last_look: Instant::now() }
    }

    /// When `look` should be called next; `None` for never.
    pub fn next_look(&self) -> Option<Instant> {
        let interval = (chosen_wait().unwrap_or(USUAL) / LOOKS_PER_WAIT).max(SHORTEST_INTERVAL);
        is_wanted().then(|| self.last_look + interval)
    }

    /// It calls the driver only for a pool that has memory to spare.
    pub fn look(&mut self) {
        self.last_look = Instant::now();
        for budget in budgets().filter(|budget| budget.host_pages.has_spilled()) {
            spill::release_idle(budget, chosen_wait().unwrap_or(FOR_HOST_PAGES)).or_count();
        }
        for pool in pools().filter(|_| is_on()) {
            // A failure leaves the memory cached, for the next try.
            self.pools.entry(pool.id).or_default().look(pool, self.last_look).or_count();
        }
    }
}

impl Watched {
    fn look(&mut self, pool: &Pool, at: Instant) -> Result<()> {
        let chosen = chosen_wait();
        let mut state = pool.lock();
        // By default only what neighbours can use goes back, and not what the program has reserved.
        let is_reserved = Kind::ALL.map(|kind| state.is_reserved(kind));
        let kinds = |kind: Kind| chosen.is_some() || !(kind.is_host() || is_reserved[kind as usize]);
        let peak = state.take_recent_peak();
        let stats = Kind::ALL.into_iter().filter(|&kind| kinds(kind)).map(|kind| state.stats(kind));
        let stats = stats.reduce(|sum, stats| sum + stats).unwrap_or_default();
        drop(state);
        let (calls, held) = (stats.allocations + stats.frees, Size(stats.held_bytes));
        self.idleness.add(Look { at, tick: pool.progress.now(), calls, held, peak }, chosen.unwrap_or(LONGEST));
        if stats.cached_bytes == 0 || self.last_try.is_some_and(|last| at - last < chosen.unwrap_or(USUAL) / 5) {
            return Ok(());
        }

        let excess = |lately: &Lately| pool.lock().excess_at(lately.peak);
        let is_due = |lately: &Lately| chosen.is_some() || lately.is_unused || excess(lately) > Size::ZERO;
        let due = |wait| self.idleness.over(wait).filter(is_due).map(|lately| (wait, lately));
        let found = match due(chosen.unwrap_or(self.idleness.at_least(USUAL))) {
            None if chosen.is_none() => match due(self.idleness.at_least(WHEN_CROWDED)) {
                Some(_) if !is_crowded(pool)? => None,
                sooner => sooner,
            },
            found => found,
        };
        let Some((wait, lately)) = found else { return Ok(()) };
        self.last_try = Some(at);
        let since = if lately.is_unused { Tick::END } else { lately.since };
        let mut released = release_idle(pool, kinds, since, Instant::now() + FOR_KERNELS)?;
        // Pages merge into ranges that keep the latest tick, so a little use hides the age of all the rest.
        released += release_pages(pool, kinds, Quota::of(excess(&lately)))?;
        self.idleness.note_release(released, wait);
        Ok(())
    }
}

fn is_crowded(pool: &Pool) -> Result<bool> {
    let Some(_inside) = inside(pool)? else { return Ok(false) };
    Ok(driver()?.free_memory()? < pool.budget(Kind::Device).total.times(CROWDED))
}
