//! The ways to order reuse behind all of a context's work, and keeping them from breaking graph captures.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use super::Pool;
use super::binding::{bound_pools, is_alone};
use super::context::Context;
use crate::base::{Address, Code, Kind, PerProcess, Result, invalid, warn};
use crate::options::{self, FreeMode};
use crate::source::Source;

/// An idle context's event is seen to finish well within this.
const IDLE_PROBE_PATIENCE: Duration = Duration::from_micros(100);

/// Synchronising a context or recording its event breaks every capture in it, so neither overlaps a known one.
#[derive(Default)]
struct Gate {
    captures: AtomicUsize,
    passing: AtomicUsize,
    /// A capture that nobody announced has been broken.
    closed: AtomicBool,
}

static GATE: PerProcess<Gate> = PerProcess::new();
/// Another process may use device memory of this one, out of any fence's reach.
pub static HAS_EXPORTED: AtomicBool = AtomicBool::new(false);

/// Says that a graph capture is about to begin. It returns once no wait that would break it is in flight.
pub fn capture_begin() {
    let gate = GATE.get();
    gate.captures.fetch_add(1, SeqCst);
    while gate.passing.load(SeqCst) != 0 {
        std::thread::sleep(Duration::from_micros(20));
    }
}

/// Says that a capture announced by [`capture_begin`] is over.
pub fn capture_end() -> Result<()> {
    let ended = GATE.get().captures.fetch_update(SeqCst, SeqCst, |captures| captures.checked_sub(1));
    ended.map(drop).map_err(|_| invalid("no capture was announced"))
}

/// Runs a call that would break a capture, unless there may be one. `None` means that it must be done another way.
fn unless_capturing(call: impl FnOnce() -> Result<()>) -> Option<Result<()>> {
    let gate = GATE.get();
    if options::free_mode() == FreeMode::Driver || gate.closed.load(Relaxed) {
        return None;
    }
    gate.passing.fetch_add(1, SeqCst);
    let result = (gate.captures.load(SeqCst) == 0).then(call);
    gate.passing.fetch_sub(1, SeqCst);
    match result {
        Some(Err(error)) if error.code() == Code::CAPTURE_UNSUPPORTED => {
            if !gate.closed.swap(true, Relaxed) {
                warn(
                    "a graph capture was lost, because the pool waited for the device without knowing of it. From now \
                     on it waits in a slower way that spares captures. To lose none, set CUDAPOOL_FREE=driver, or call \
                     pool_capture_begin and pool_capture_end around each capture.",
                );
            }
            None
        }
        result => result,
    }
}

impl Pool {
    /// Runs a wait for all of the context's work, and notes what that proves.
    fn passing(&self, wait: impl FnOnce() -> Result<bool>) -> Result<bool> {
        let (tick, fences) = (self.now(), self.fences.load(Acquire));
        let finished = wait()?;
        for (passed, reached) in [(&self.passed, tick), (&self.fences_passed, fences)] {
            if finished && passed.load(Relaxed) < reached {
                passed.fetch_max(reached, AcqRel);
            }
        }
        Ok(finished)
    }

    /// Waits for the pool's context without harming any capture. A dead context has no work left.
    pub(super) fn wait(&self) -> Result<()> {
        let waited = self.passing(|| {
            let Some(context) = self.context() else { return Ok(true) };
            context.enter_relaxed()?.map_or(Ok(()), |_inside| context.wait_by_freeing()).map(|()| true)
        });
        waited.map(drop)
    }

    /// Waits as `cudaFree` would. The context must be current.
    fn wait_as_free(&self, context: &Context) -> Result<bool> {
        self.passing(|| {
            unless_capturing(|| context.driver.synchronize_context())
                .unwrap_or_else(|| context.wait_by_freeing())
                .map(|()| true)
        })
    }

    /// Makes a block of this pool safe to reuse, by the `FREE` mode. `context` is the pool's, and must be current.
    /// It says `true` if the host has waited.
    pub(super) fn wait_to_free(&self, context: &Context, source: Source, address: Address) -> Result<bool> {
        let is_shared = !is_alone() && self.wait_for_others(source, address)?;
        let may_fence = options::free_mode() == FreeMode::Fence
            && !source.kind().host_can_touch()
            && !is_shared
            && !super::debug::was_on()
            && !HAS_EXPORTED.load(Relaxed)
            && context.driver.has_context_events();
        let fence = || {
            let event = context.whole_event()?;
            context.driver.record_context(context.handle, event)?;
            self.fences.fetch_add(1, AcqRel);
            context.driver.context_wait(context.handle, event)
        };
        match may_fence.then(|| unless_capturing(fence)).flatten() {
            Some(fenced) => fenced.map(|()| false),
            None => self.wait_as_free(context),
        }
    }

    /// Waits for every other known context that can reach a block, and says whether there was one.
    pub(super) fn wait_for_others(&self, source: Source, address: Address) -> Result<bool> {
        let mut is_shared = false;
        for (other, context) in bound_pools().filter(|(other, _)| *other != self) {
            let Some(_entered) = context.enter()? else { continue };
            let reaches = match source.kind() {
                Kind::Device if source == Source::Pages => other.device.is_some_and(|device| self.grants(device)),
                Kind::Device => context.driver.can_reach(address)?,
                Kind::Array => false,
                _ => true,
            };
            is_shared |= reaches && other.wait_as_free(&context)?;
        }
        Ok(is_shared)
    }

    /// Whether all work queued in the context has finished, found out without waiting for it. In doubt it says no.
    pub(super) fn is_idle(&self) -> bool {
        let Some(context) = self.context() else { return true };
        let probe = || {
            let Some(_inside) = context.enter_relaxed()? else { return Ok(false) };
            let event = context.whole_event()?;
            let Some(()) = unless_capturing(|| context.driver.record_context(context.handle, event)).transpose()?
            else {
                return Ok(false);
            };
            let start = Instant::now();
            while !context.driver.event_finished(event) {
                if start.elapsed() > IDLE_PROBE_PATIENCE {
                    return Ok(false);
                }
            }
            Ok(true)
        };
        context.driver.has_context_events() && self.passing(probe).unwrap_or(false)
    }

    /// How many fences are known to have finished, after asking the driver.
    pub(super) fn poll_fences(&self) -> u64 {
        let fences = self.fences.load(Acquire);
        let has_finished = |context: &Context| -> Result<bool> {
            Ok(context
                .enter_relaxed()?
                .is_some_and(|_inside| context.whole_event().is_ok_and(|event| context.driver.event_finished(event))))
        };
        if self.fences_passed.load(Acquire) < fences
            && self.context().is_some_and(|context| has_finished(&context).unwrap_or(false))
        {
            self.fences_passed.fetch_max(fences, AcqRel);
        }
        self.fences_passed.load(Acquire)
    }

    pub(super) fn has_open_fences(&self) -> bool {
        self.fences_passed.load(Acquire) < self.fences.load(Acquire)
    }
}
