//! How far the work in one pool's context has come, measured on the pool's clock, and the waits that find that out.

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use super::company::Company;
use super::context::Context;
use super::gate::{Calls, knows_of_captures, may_probe, unless_capturing};
use super::launches;
use crate::base::sync::AtomicU64;
use crate::base::{CachePadded, Result, SpinLock, rank};
use crate::driver::{Event, OrCount};
use crate::ranges::Tick;

/// An idle context's event is seen to finish well within this.
const IDLE_PROBE_PATIENCE: Duration = Duration::from_micros(100);

/// It mostly finishes within this.
const PROBE_PATIENCE: Duration = Duration::from_micros(10);

/// A pool's place in the registry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PoolId(pub u16);

/// A number of fences. A fence orders all later GPU work behind all earlier work, and lets the host run on.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub struct Fences(u64);

pub struct Progress {
    pub pool: PoolId,
    pub calls: CachePadded<Calls>,
    /// `None` for system memory, and from a context's end until the device's next one is seen.
    context: SpinLock<Option<Arc<Context>>, rank::Leaf>,
    clock: CachePadded<AtomicU64>,
    /// All work that was queued in the context before this tick has finished.
    finished: AtomicU64,
    /// While these two differ, clean memory is safe for the GPU to reuse, but not safe to unmap.
    fences: AtomicU64,
    fences_finished: AtomicU64,
    /// The threads whose frees could make fences.
    pub fencers: Company,
    /// So many of the process's announced launches came before work that has finished.
    launches_finished: AtomicU64,
    /// An event behind all the context's work, which `probe` has not yet seen to finish.
    probe: SpinLock<Option<Probe>, rank::Leaf>,
}

struct Probe(Queued, Event, Arc<Context>);

/// What had been queued when a wait began, which is what the wait's end proves finished.
struct Queued {
    tick: Tick,
    fences: Fences,
    launches: u64,
}

impl Progress {
    pub fn new(pool: PoolId) -> Self {
        let (calls, context, clock, finished, fences, fences_finished, launches_finished, probe) = Default::default();
        let fencers = Company::default();
        Self { pool, calls, context, clock, finished, fences, fences_finished, fencers, launches_finished, probe }
    }

    pub fn context(&self) -> Option<Arc<Context>> {
        self.context.lock().clone()
    }

    pub fn set_context(&self, context: Option<Arc<Context>>) {
        *self.context.lock() = context;
    }

    pub fn now(&self) -> Tick {
        Tick(self.clock.0.load(Acquire))
    }

    /// Only the pool's `State` calls this. Its lock makes an atomic addition needless.
    #[inline(always)]
    pub fn advance(&self) -> Tick {
        let tick = self.now().0 + 1;
        self.clock.0.store(tick, Release);
        Tick(tick)
    }

    pub fn finished(&self) -> Tick {
        Tick(self.finished.load(Acquire))
    }

    pub fn fences(&self) -> Fences {
        Fences(self.fences.load(Acquire))
    }

    pub fn fences_finished(&self) -> Fences {
        Fences(self.fences_finished.load(Acquire))
    }

    pub fn has_open_fences(&self) -> bool {
        self.fences_finished() < self.fences()
    }

    /// Whether a launch has been announced, in any context, since the last wait for this one began.
    pub fn may_have_launches(&self) -> bool {
        launches::count() != Some(self.launches_finished.load(Acquire))
    }

    fn queued(&self) -> Queued {
        Queued { tick: self.now(), fences: self.fences(), launches: launches::count().unwrap_or(0) }
    }

    fn note_finished(&self, Queued { tick, fences, launches }: Queued) {
        let marks = [&self.finished, &self.fences_finished, &self.launches_finished];
        for (finished, reached) in marks.into_iter().zip([tick.0, fences.0, launches]) {
            if finished.load(Relaxed) < reached {
                finished.fetch_max(reached, AcqRel);
            }
        }
    }

    /// Waits for the context without harming any capture. A dead context has no work left.
    pub fn wait(&self) -> Result<()> {
        let queued = self.queued();
        if let Some(context) = self.context()
            && let Some(_inside) = context.enter_relaxed()?
        {
            context.wait_by_freeing()?;
        }
        self.note_finished(queued);
        Ok(())
    }

    /// Waits as `cudaFree` would. `context` is the pool's. It, or one of its green contexts, must be current.
    pub fn wait_as_free(&self, context: &Context) -> Result<()> {
        let (queued, _entered) = (self.queued(), context.leave_green()?);
        unless_capturing(&self.calls.0, || context.driver.synchronize_context())
            .unwrap_or_else(|| context.wait_by_freeing())?;
        self.note_finished(queued);
        Ok(())
    }

    /// `None` if a fence could break a capture now. `context` is the pool's, and must be current.
    pub fn fence(&self, context: &Context) -> Option<Result<()>> {
        unless_capturing(&self.calls.0, || {
            let event = context.whole_event()?;
            context.driver.record_context(context.handle, event)?;
            self.fences.fetch_add(1, AcqRel);
            context.driver.context_wait(context.handle, event)
        })
    }

    /// Whether all work queued in the context has finished, found out without waiting for it. In doubt it says no.
    pub fn is_idle(&self) -> bool {
        let Some(context) = self.context() else { return true };
        let queued = self.queued();
        let is_idle = context.driver.has_context_events()
            && knows_of_captures()
            && is_seen_idle(&context, &self.calls.0).or_count() == Some(true);
        if is_idle {
            self.note_finished(queued);
        }
        is_idle
    }

    pub fn can_probe(&self) -> bool {
        may_probe() && self.context().is_some_and(|context| context.driver.has_context_events())
    }

    /// Finds out how far all the context's work has come, be it on streams that are dead or have recorded nothing. What is
    /// still running is seen by a later call. It does nothing unless the pool knows of all captures.
    pub fn probe(&self) {
        let Some(context) = self.context().filter(|it| it.driver.has_context_events() && may_probe()) else {
            return;
        };
        let Some(_inside) = context.enter_relaxed().or_count().flatten() else { return };
        let last = self.probe.lock().take().filter(|Probe(.., of)| Arc::ptr_eq(of, &context));
        let record = || {
            let (queued, event) = (self.queued(), context.event().or_count()?);
            let recorded = unless_capturing(&self.calls.0, || context.driver.record_context(context.handle, event));
            if recorded.and_then(OrCount::or_count).is_none() {
                context.return_event(event);
                return None;
            }
            Some(Probe(queued, event, context.clone()))
        };
        let running = last.and_then(|last| self.conclude(last, Duration::ZERO));
        let running = running.or_else(|| self.conclude(record()?, PROBE_PATIENCE));
        let displaced = std::mem::replace(&mut *self.probe.lock(), running);
        displaced.inspect(|Probe(_, event, context)| context.return_event(*event));
    }

    /// Gives the probe back if its work is still running.
    fn conclude(&self, probe: Probe, patience: Duration) -> Option<Probe> {
        if !finishes_within(&probe.2, probe.1, patience) {
            return Some(probe);
        }
        probe.2.return_event(probe.1);
        self.note_finished(probe.0);
        None
    }

    /// Asks the driver whether the open fences have finished, and returns `fences_finished`.
    pub fn poll_fences(&self) -> Fences {
        let fences = self.fences();
        let has_finished = |context: Arc<Context>| {
            let _inside = context.enter_relaxed().or_count()??;
            Some(context.driver.event_finished(context.whole_event().or_count()?))
        };
        if self.fences_finished() < fences && self.context().and_then(has_finished) == Some(true) {
            self.fences_finished.fetch_max(fences.0, AcqRel);
        }
        self.fences_finished()
    }
}

impl PartialEq for Progress {
    fn eq(&self, other: &Self) -> bool {
        self.pool == other.pool
    }
}

fn is_seen_idle(context: &Context, calls: &Calls) -> Result<bool> {
    let Some(_inside) = context.enter_relaxed()? else { return Ok(false) };
    let event = context.whole_event()?;
    let Some(()) = unless_capturing(calls, || context.driver.record_context(context.handle, event)).transpose()? else {
        return Ok(false);
    };
    Ok(finishes_within(context, event, IDLE_PROBE_PATIENCE))
}

fn finishes_within(context: &Context, event: Event, patience: Duration) -> bool {
    let start = Instant::now();
    while !context.driver.event_finished(event) {
        if start.elapsed() >= patience {
            return false;
        }
    }
    true
}
