//! All memory of one context, or all system memory.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::leftovers::Leftovers;
use super::returns::Returns;
use crate::base::lone::Section;
use crate::base::sync::{AtomicBool, Mutex};
use crate::base::{CachePadded, Device, Kind, Result, SpinGuard, SpinLock, fork_count, rank};
use crate::driver::{Capture, StreamHandle};
use crate::pool::order::context::Context;
use crate::pool::order::graph::Graph;
use crate::pool::order::progress::{PoolId, Progress};
use crate::pool::order::stream::{Coverage, Stream, StreamKey};
use crate::pool::store::budget::{Account, Budget};
use crate::pool::store::heap::HeapId;
use crate::pool::store::state::State;

pub type StateGuard<'a> = SpinGuard<'a, State, rank::State>;

/// A pool outlives its context, and serves the device's next one.
pub struct Pool {
    pub id: PoolId,
    /// `None` for the pool of system memory.
    pub device: Option<Device>,
    pub progress: &'static Progress,
    /// Held during every change to the pool's mappings.
    pub mapping: Mutex<Leftovers, rank::Mapping>,
    pub returns: Returns,
    state: CachePadded<SpinLock<State, rank::State>>,
    /// It grew past its slack at a time when giving back segments would have waited for the device.
    is_overgrown: AtomicBool,
    /// The program has said that its context uses other contexts' memory.
    is_added: AtomicBool,
    forks: u32,
}

impl Pool {
    pub fn new(id: PoolId, device: Option<Device>) -> Self {
        let progress = &*Box::leak(Box::new(Progress::new(id)));
        let state = CachePadded(SpinLock::new(State::new(progress, device)));
        let (mapping, returns, is_overgrown, is_added) = Default::default();
        Self { id, device, progress, mapping, returns, state, is_overgrown, is_added, forks: fork_count() }
    }

    #[inline(always)]
    #[cfg_attr(debug_assertions, track_caller)]
    pub fn lock(&self) -> StateGuard<'_> {
        self.state.0.lock()
    }

    /// # Safety
    /// This thread must not lock the pool again while it has the guard.
    #[inline(always)]
    pub unsafe fn lock_in<'a, const LONE: bool>(&'a self, section: &'a Section<LONE>) -> StateGuard<'a> {
        // SAFETY: passed on from the caller.
        unsafe { self.state.0.lock_in(section) }
    }

    pub fn context(&self) -> Option<Arc<Context>> {
        self.progress.context()
    }

    /// Whether it came from the parent of this forked process, whose threads may have held its locks.
    pub fn is_inherited(&self) -> bool {
        self.forks != fork_count()
    }

    pub fn account(&self, kind: Kind) -> Account {
        Account::of(kind, self.device)
    }

    pub fn budget(&self, kind: Kind) -> &'static Budget {
        self.account(kind).budget()
    }

    pub fn is_added(&self) -> bool {
        self.is_added.load(Relaxed)
    }

    pub fn set_added(&self, is_added: bool) {
        self.is_added.store(is_added, Relaxed);
    }

    pub fn mark_overgrown(&self) {
        self.is_overgrown.store(true, Relaxed);
    }

    /// Whether it was marked as overgrown. Only one caller is told so.
    #[inline]
    pub fn take_overgrown_mark(&self) -> bool {
        self.is_overgrown.load(Relaxed) && self.is_overgrown.swap(false, Relaxed)
    }

    /// The stream of this key, which is given a lane if it is new.
    pub fn stream(&self, key: StreamKey, context: &Arc<Context>) -> Arc<Stream> {
        if self.lock().lanes_mut().is_pruning_due() {
            self.settle_all();
            self.lock().prune_streams();
        }
        self.lock().lanes_mut().stream(key, self.progress, context)
    }

    /// The graph that a capture is building.
    pub fn graph(&self, capture: Capture) -> Result<Graph> {
        if let Some(graph) = self.lock().parking().graph(capture.id) {
            return Ok(graph);
        }
        Graph::watch(capture).inspect(|graph| self.lock().parking_mut().add_graph(graph.clone()))
    }

    /// Records an event behind all that a stream has freed, so that others can see when that has finished.
    pub fn announce(&self, stream: &Stream, handle: StreamHandle) -> Coverage {
        if stream.answers_to(handle) { self.announce_in(self.lock(), stream, handle) } else { Coverage::Uncovered }
    }

    /// Likewise for a caller that has the lock, and has seen that the stream answers to `handle`.
    pub fn announce_in(&self, mut state: StateGuard<'_>, stream: &Stream, handle: StreamHandle) -> Coverage {
        state.cover(stream);
        drop(state);
        let coverage = stream.record(handle);
        if coverage == Coverage::Uncovered {
            self.lock().uncover(stream);
        }
        coverage
    }

    /// Makes clean what these streams have finished with, in the heaps that `heaps` accepts.
    pub fn settle(&self, streams: &[Arc<Stream>], heaps: impl Fn(HeapId) -> bool) {
        for stream in streams {
            let finished = stream.poll();
            let mut state = self.lock();
            for heap in HeapId::all().filter(|&heap| heaps(heap)) {
                state.heap_mut(heap).ranges.settle(stream.lane, finished);
            }
        }
    }

    pub fn settle_all(&self) {
        let streams = self.lock().pending_streams(|_| true);
        self.settle(&streams, |_| true);
    }

    /// Whether a wait would make more memory available.
    pub fn has_pending(&self) -> bool {
        let mut state = self.lock();
        !state.pending_streams(|_| true).is_empty()
            || state.whole_blocks().idle().any(|(_, freed)| !freed.is_finished())
            || self.progress.has_open_fences()
            || !state.parking_mut().awaited().is_empty()
    }
}

impl PartialEq for Pool {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}
