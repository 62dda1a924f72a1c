//! Finds memory for a need, cheapest first: what its stream freed, what has finished, and then growth.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Pool;
use super::block::{Block, Need};
use super::budget::Limit;
use super::grow::Fit;
use super::heap::HeapId;
use super::release::Quota;
use super::stream::Stream;
use crate::base::{Code, Error, Kind, MAX_SIZE, Result};
use crate::ranges::Effort;
use crate::source::Source;

impl Pool {
    /// A block, and whether the driver was needed for it. It waits for the GPU only if growth is refused.
    pub(super) fn obtain(&'static self, need: &Need) -> Result<(Block, bool)> {
        if let Some(block) = self.take(need, Effort::Quick) {
            return Ok((block, false));
        }
        let budget = self.budget(need.kind());
        let most = if need.kind() == Kind::Device { budget.total } else { MAX_SIZE };
        if need.size > most.min(budget.limit(Limit::Held)) {
            let bound = if need.size > most { "the memory that exists" } else { "the limit" };
            return Err(Error::new(Code::OUT_OF_MEMORY, format!("the request alone is more than {bound}")));
        }
        let _inside = self.inside()?;
        let has_lenders = self.gather(need);
        let obtained = match self.take(need, Effort::Careful).or_else(|| self.make_room(need)) {
            Some(block) => (block, false),
            None => match self.grow(need, Fit::Roomy) {
                Err(refusal) if refusal.is_out_of_memory() => self.rescue(need, refusal)?,
                grown => grown?,
            },
        };
        if let Some((stream, handle)) = need.stream {
            if let Some(heap) = need.heap().filter(|_| !has_lenders && !stream.is_wanted()) {
                // A stream with a heap to itself packs it best with all idle memory in one lane.
                let mut state = self.lock();
                if !state.heap(heap).reserved {
                    state.heap(heap).ranges.absorb_clean(stream.lane);
                }
            }
            // Next to a driver call an event costs nothing, and it lets others have what this stream has so far.
            if obtained.1 {
                stream.record(handle);
            }
        }
        Ok(obtained)
    }

    pub(super) fn take(&'static self, need: &Need, effort: Effort) -> Option<Block> {
        self.lock().take(self, need, effort)
    }

    /// The other streams that have freed memory which could serve `need`.
    pub(super) fn lenders(&self, need: &Need) -> Vec<Arc<Stream>> {
        let state = self.lock();
        let mut streams = match need.heap() {
            Some(own) => state.pending_streams(|heap| heap == own),
            None => state.shelf.fitting(need).filter_map(|(_, shelved)| shelved.stream.clone()).collect(),
        };
        drop(state);
        streams.retain(|stream| stream.lane != need.lane());
        streams.sort_by_key(|stream| stream.lane.0);
        streams.dedup_by_key(|stream| stream.lane);
        streams
    }

    /// Collects what others have finished with, and asks them to keep recording. It says whether there were any.
    pub(super) fn gather(&self, need: &Need) -> bool {
        self.unpark();
        let lenders = self.lenders(need);
        lenders.iter().for_each(|stream| stream.want());
        self.settle(&lenders, |heap| Some(heap) == need.heap());
        !lenders.is_empty()
    }

    /// Before the pool grows past its allowance, gives back idle memory that `need` cannot use, without waiting.
    /// Finding the context idle may turn up a block after all.
    fn make_room(&'static self, need: &Need) -> Option<Block> {
        let kind = need.kind();
        let excess = self.lock_to_count().excess_to_shed(need);
        // Idle pages of the need's own heap are cheaper to stitch than to make again.
        let is_other = |source: Source, heap: Option<HeapId>| {
            source.kind() == kind && (source != Source::Pages || heap != need.heap())
        };
        if excess < Quota::WORTH_A_PROBE {
            return None;
        }
        let (idle_pages, idle_segments) = self.lock().idle_bytes(is_other);
        // A probe could break a capture that nobody announced, so it must be worth it.
        let is_worth_probing = idle_segments >= Quota::WORTH_A_PROBE;
        let is_idle = is_worth_probing && !need.capturing && self.is_idle();
        if is_worth_probing && !is_idle {
            self.overgrown.store(true, Relaxed);
        }
        if is_idle || idle_pages >= Quota::WORTH_A_PROBE {
            self.settle_all();
            if let Some(block) = self.take(need, Effort::Careful) {
                return Some(block);
            }
            let chosen = |source, heap| is_other(source, heap) && (is_idle || source == Source::Pages);
            // The slack is soft: memory that the driver will not take back now simply stays cached.
            let released = self.release(chosen, Quota::bytes(excess)).unwrap_or(0);
            self.lock().note_shuffle(kind, need.size, released);
        }
        None
    }
}
