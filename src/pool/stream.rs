//! What is known of a stream's progress. Its handle is never stored: events are recorded only in calls that name it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use super::Pool;
use super::context::Context;
use crate::base::sync::{AtomicU64, Mutex};
use crate::base::{Result, rarely};
use crate::driver::{ContextId, Driver, Event, StreamHandle};
use crate::ranges::{Lane, Tick};

/// For how many frees a stream keeps recording after another wanted its memory.
const WANTED_FREES: u32 = 1024;
/// Finished events are collected from this many on, and no stream holds more than `MOST_EVENTS`.
const FEW_EVENTS: usize = 8;
const MOST_EVENTS: usize = 64;

/// Names a stream for good, or all of a context's calls that have none.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct StreamKey {
    pub id: u64,
    pub named_by: NamedBy,
}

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

    /// `None` while the stream is capturing.
    #[inline(always)]
    pub fn of(driver: &Driver, handle: StreamHandle) -> Result<Option<Self>> {
        if handle.is_legacy() {
            rarely();
            return Ok(Some(Self { id: driver.current_id()?.0, named_by: NamedBy::ContextForLegacy }));
        }
        if driver.is_capturing(handle)? {
            return Ok(None);
        }
        Ok(Some(Self { id: driver.stream_id(handle)?.0, named_by: NamedBy::Stream }))
    }
}

/// In `Stream::eager`: the next call that names the stream should record.
const REQUESTED: u32 = 1 << 31;

pub struct Stream {
    pub key: StreamKey,
    pub lane: Lane,
    pub pool: &'static Pool,
    context: Arc<Context>,
    /// `REQUESTED`, and the frees left in its youth. Many streams die young, and a dead stream can record nothing.
    eager: AtomicU32,
    /// Frees left to record because another stream wanted this one's memory.
    wanted: AtomicU32,

    /// Its events have shown that all it freed up to this tick has finished.
    done: AtomicU64,
    /// Events, oldest first, each with the tick up to which it covers frees.
    timeline: Mutex<VecDeque<(Tick, Event)>>,
}

impl Stream {
    pub fn new(key: StreamKey, lane: Lane, pool: &'static Pool, context: Arc<Context>, youth: u32) -> Self {
        let (eager, wanted, done) = (youth.into(), 0.into(), 0.into());
        Self { key, lane, pool, context, eager, wanted, done, timeline: Mutex::default() }
    }

    /// Whether its next free should be recorded, however small the block.
    #[inline(always)]
    pub fn is_eager(&self) -> bool {
        self.eager.load(Relaxed) != 0
    }

    pub fn is_young(&self) -> bool {
        self.eager.load(Relaxed) & !REQUESTED != 0
    }

    #[inline(always)]
    pub fn is_wanted(&self) -> bool {
        self.wanted.load(Relaxed) != 0
    }

    #[inline(always)]
    pub fn is_requested(&self) -> bool {
        self.eager.load(Relaxed) & REQUESTED != 0
    }

    /// Asks for one event, in the next call that names the stream.
    pub fn request(&self) {
        self.eager.fetch_or(REQUESTED, Relaxed);
    }

    pub fn want(&self) {
        if self.wanted.swap(WANTED_FREES, Relaxed) == 0 {
            self.request();
        }
    }

    /// Counts a free, and says whether it should be recorded.
    pub fn count_free(&self) -> bool {
        let count_down = |left: &AtomicU32| {
            left.fetch_update(Relaxed, Relaxed, |left| (left & !REQUESTED != 0).then(|| left - 1)).is_ok()
        };
        count_down(&self.eager) | count_down(&self.wanted) | self.is_requested()
    }

    /// All that it freed up to this tick is known to have finished.
    pub fn finished(&self) -> Tick {
        self.done.load(Acquire).max(self.pool.passed.load(Acquire))
    }

    /// Covers all frees so far with an event, and says whether it could: `handle` must still be this stream.
    ///
    /// A failure loses nothing. The frees stay pending until a later event or wait.
    pub fn record(&self, handle: StreamHandle) -> bool {
        let driver = self.context.driver;
        // The legacy stream fails the first question while a blocking stream captures, and must then be left alone.
        let is_usable = !handle.is_legacy() || driver.is_capturing(handle).is_ok();
        if !is_usable || StreamKey::of(driver, handle).ok().flatten() != Some(self.key) {
            return false;
        }
        self.eager.fetch_and(!REQUESTED, Relaxed);
        let mut timeline = self.timeline.lock();
        if timeline.len() >= FEW_EVENTS {
            self.collect(&mut timeline);
        }
        let tick = self.pool.now();
        let newest = if timeline.len() >= MOST_EVENTS { timeline.pop_back() } else { None };
        let Ok(event) = newest.map_or_else(|| self.context.event(), |(_, event)| Ok(event)) else { return false };
        let recorded = driver.record_event(event, handle).is_ok();
        if recorded {
            timeline.push_back((tick, event))
        } else {
            self.context.recycle(event)
        }
        recorded
    }

    /// Asks the driver how far the stream has come, and returns `finished`.
    pub fn poll(&self) -> Tick {
        if let Some(mut timeline) = self.timeline.try_lock().filter(|timeline| !timeline.is_empty()) {
            self.collect(&mut timeline);
        }
        self.finished()
    }

    fn collect(&self, timeline: &mut VecDeque<(Tick, Event)>) {
        let Ok(Some(_inside)) = self.context.enter_relaxed() else { return };
        let has_finished = |&(_, event): &(Tick, Event)| self.context.driver.event_finished(event);
        // Events finish in order, so a few queries find the last one that has.
        let finished = match timeline.back() {
            Some(newest) if has_finished(newest) => timeline.len(),
            _ => timeline.partition_point(has_finished),
        };
        for (tick, event) in timeline.drain(..finished) {
            self.done.fetch_max(tick, AcqRel);
            self.context.recycle(event);
        }
    }

    /// Orders `waiter` behind what this stream freed up to `tick`. It says `false` if no event covers that.
    pub fn hold_back(&self, waiter: StreamHandle, tick: Tick) -> Result<bool> {
        let timeline = self.timeline.lock();
        match timeline.iter().find(|&&(covered, _)| covered >= tick) {
            Some(&(_, event)) if self.context.is_alive()? => {
                self.context.driver.stream_wait(waiter, event).map(|()| true)
            }
            _ => Ok(self.finished() >= tick),
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.timeline.get_mut().drain(..).for_each(|(_, event)| self.context.recycle(event));
    }
}
