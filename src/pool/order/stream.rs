//! What is known of a stream's progress. Its handle may die at any time, so it is never stored for use, and an event can be
//! recorded only during a call that names the stream.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use super::context::Context;
use super::progress::Progress;
use crate::base::sync::{AtomicU32, AtomicU64, AtomicUsize, Mutex};
use crate::base::{Result, rank, rarely};
use crate::driver::{ContextId, Driver, Event, OrCount, StreamHandle};
use crate::ranges::{Lane, Tick};

/// For how many events a stream counts as wanted, after another has looked for finished memory in its lane.
const WANTED_EVENTS: u32 = 64;
/// From this many events on, a stream that nobody waits on records its newest again. Any other collects the finished ones,
/// and holds no more than `MOST_EVENTS`.
const FEW_EVENTS: usize = 8;
const MOST_EVENTS: usize = 64;

/// Names a stream for good, or all of a context's calls that have none.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct StreamKey {
    pub id: u64,
    pub named_by: NamedBy,
}

/// Whose id a key holds.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum NamedBy {
    Stream,
    /// The legacy stream cannot capture, so it is known by its context, for one driver query and not two.
    ContextForLegacy,
    ContextForUnordered,
}

impl StreamKey {
    pub fn unordered(context: ContextId) -> Self {
        Self { id: context.0, named_by: NamedBy::ContextForUnordered }
    }

    /// One word for a stream's key, and never 0.
    pub fn number(self) -> u64 {
        (self.id + 1) << 1 | u64::from(self.named_by == NamedBy::ContextForLegacy)
    }

    pub fn from_number(number: u64) -> Option<Self> {
        let named_by = if number & 1 == 0 { NamedBy::Stream } else { NamedBy::ContextForLegacy };
        Some(Self { id: (number >> 1).checked_sub(1)?, named_by })
    }

    /// `None` while the stream is capturing.
    #[inline(always)]
    pub fn of(driver: &Driver, handle: StreamHandle) -> Result<Option<Self>> {
        if !handle.is_legacy() && driver.is_capturing(handle)? {
            return Ok(None);
        }
        Self::of_running(driver, handle).map(Some)
    }

    /// The question would break a capture of the stream.
    #[inline(always)]
    pub fn of_running(driver: &Driver, handle: StreamHandle) -> Result<Self> {
        if handle.is_legacy() {
            rarely();
            return Ok(Self { id: driver.current_id()?.0, named_by: NamedBy::ContextForLegacy });
        }
        Ok(Self { id: driver.stream_id(handle)?.0, named_by: NamedBy::Stream })
    }
}

/// Whether an event stands behind the frees in question.
#[derive(Clone, Copy, PartialEq)]
pub enum Coverage {
    Covered,
    Uncovered,
}

/// In `Stream::eager`: the next call that names the stream should record an event.
pub const REQUESTED: u32 = 1 << 31;

pub struct Stream {
    pub key: StreamKey,
    pub lane: Lane,
    pub progress: &'static Progress,
    context: Arc<Context>,
    /// The handle that it last had. It is compared, and never given to the driver.
    last_handle: AtomicUsize,
    /// `REQUESTED`, and for how many more frees the stream is *young*. Many streams are destroyed early, and a dead one
    /// can record nothing, so a young one records each free. They share a word so that the tuned path tests both at once.
    eager: AtomicU32,
    /// Events left for which it counts as wanted.
    wanted: AtomicU32,

    /// Its events have shown that all it freed up to this tick has finished.
    done: AtomicU64,
    /// Events, oldest first, each with the tick up to which it covers frees.
    timeline: Mutex<Timeline, rank::Timeline>,
}

type Timeline = VecDeque<(Tick, Event)>;

impl Stream {
    pub fn new(key: StreamKey, lane: Lane, progress: &'static Progress, context: Arc<Context>, youth: u32) -> Self {
        let (eager, wanted, done) = (youth.into(), 0.into(), 0.into());
        Self {
            key,
            lane,
            progress,
            context,
            last_handle: usize::MAX.into(),
            eager,
            wanted,
            done,
            timeline: Mutex::default(),
        }
    }

    pub fn note_handle(&self, handle: StreamHandle) {
        self.last_handle.store(handle.raw().addr(), Relaxed);
    }

    pub fn has_had_handle(&self, handle: StreamHandle) -> bool {
        self.last_handle.load(Relaxed) == handle.raw().addr()
    }

    /// Whether its next free should be recorded, however small the block.
    #[inline(always)]
    pub fn is_eager(&self) -> bool {
        self.eager.load(Relaxed) != 0
    }

    pub fn is_young(&self) -> bool {
        self.eager.load(Relaxed) & !REQUESTED != 0
    }

    /// Whether another stream has lately wanted memory that this one freed.
    #[inline(always)]
    pub fn is_wanted(&self) -> bool {
        self.wanted.load(Relaxed) != 0
    }

    #[inline(always)]
    pub fn is_event_requested(&self) -> bool {
        self.eager.load(Relaxed) & REQUESTED != 0
    }

    /// Asks for one event, in the next call that names the stream.
    pub fn request_event(&self) {
        self.eager.fetch_or(REQUESTED, Relaxed);
    }

    pub fn mark_wanted(&self) {
        self.wanted.store(WANTED_EVENTS, Relaxed);
    }

    /// Counts a free against its youth, and says whether it was eager.
    pub fn count_free(&self) -> bool {
        let one_less = |left| (left & !REQUESTED != 0).then(|| left - 1);
        self.eager.fetch_update(Relaxed, Relaxed, one_less).unwrap_or_else(|left| left) != 0
    }

    /// All that it freed up to this tick is known to have finished.
    pub fn finished(&self) -> Tick {
        Tick(self.done.load(Acquire)).max(self.progress.finished())
    }

    /// Whether `handle` is still this stream, and can take an event.
    pub fn answers_to(&self, handle: StreamHandle) -> bool {
        let driver = self.context.driver;
        // The legacy stream fails the first question while a blocking stream captures, and must then be left alone.
        let is_usable = !handle.is_legacy() || driver.is_capturing(handle).is_ok();
        is_usable && StreamKey::of(driver, handle).or_count().flatten() == Some(self.key)
    }

    /// Covers all frees so far with an event. It must answer to `handle`. Only `Pool` calls this.
    ///
    /// A failure loses nothing. The frees stay pending until a later event or wait.
    pub fn record(&self, handle: StreamHandle) -> Coverage {
        let driver = self.context.driver;
        self.eager.fetch_and(!REQUESTED, Relaxed);
        let mut timeline = self.timeline.lock();
        let is_wanted = self.wanted.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok();
        if is_wanted && timeline.len() >= FEW_EVENTS {
            self.collect(&mut timeline);
        }
        let tick = self.progress.now();
        let newest =
            if timeline.len() >= if is_wanted { MOST_EVENTS } else { FEW_EVENTS } { timeline.pop_back() } else { None };
        let Some(event) = newest.map(|(_, event)| event).or_else(|| self.context.event().or_count()) else {
            return Coverage::Uncovered;
        };
        if driver.record_event(event, handle).or_count().is_none() {
            self.context.return_event(event);
            return Coverage::Uncovered;
        }
        timeline.push_back((tick, event));
        Coverage::Covered
    }

    /// Asks the driver how far the stream has come, and returns `finished`.
    pub fn poll(&self) -> Tick {
        if let Some(mut timeline) = self.timeline.try_lock().filter(|timeline| !timeline.is_empty()) {
            self.collect(&mut timeline);
        }
        self.finished()
    }

    fn collect(&self, timeline: &mut Timeline) {
        let Some(_inside) = self.context.enter_relaxed().or_count().flatten() else { return };
        let has_finished = |&(_, event): &(Tick, Event)| self.context.driver.event_finished(event);
        // Events finish in order, so a few queries find the last one that has.
        let finished = match timeline.back() {
            Some(newest) if has_finished(newest) => timeline.len(),
            _ => timeline.partition_point(has_finished),
        };
        for (tick, event) in timeline.drain(..finished) {
            self.done.fetch_max(tick.0, AcqRel);
            self.context.return_event(event);
        }
    }

    /// Orders `waiter` behind what this stream freed up to `tick`, if an event covers that.
    pub fn hold_back(&self, waiter: StreamHandle, tick: Tick) -> Result<Coverage> {
        let timeline = self.timeline.lock();
        match timeline.iter().find(|&&(covered, _)| covered >= tick) {
            Some(&(_, event)) if self.context.is_alive()? => {
                self.context.driver.stream_wait(waiter, event).map(|()| Coverage::Covered)
            }
            _ if self.finished() >= tick => Ok(Coverage::Covered),
            _ => Ok(Coverage::Uncovered),
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.timeline.get_mut().drain(..).for_each(|(_, event)| self.context.return_event(event));
    }
}
