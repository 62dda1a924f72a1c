//! What happens when the driver or a limit refuses growth. An allocation may then wait for the GPU.

use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use super::Pool;
use super::block::{Block, Need};
use super::budget::Limit;
use super::grow::Fit;
use super::heap::HeapId;
use super::release::Quota;
use super::shelf;
use super::stream::Stream;
use crate::base::{Bytes, Code, Error, Kind, Readable, Result};
use crate::driver::{PAGE_GRAIN, driver};
use crate::observe::{Tag, labels};
use crate::options::UNLIMITED;
use crate::ranges::{Effort, Tick};
use crate::source::Source;

/// Other threads can take what a round has freed, or be freeing more. Past this many rounds they have won.
const ROUNDS: u32 = 16;
const PAUSE: Duration = Duration::from_micros(50);

impl Pool {
    pub(super) fn rescue(&'static self, need: &Need, mut refusal: Error) -> Result<(Block, bool)> {
        let budget = self.budget(need.kind());
        let account = budget.account;
        let of_account = |source: Source, _| account.covers(source.kind());
        macro_rules! try_again {
            () => {
                if let Some(block) = self.take(need, Effort::Careful) {
                    return Ok((block, false));
                }
                match self.grow(need, Fit::Tight) {
                    Err(error) if error.is_out_of_memory() => refusal = error,
                    grown => return grown,
                }
            };
        }
        let mut round = 0;
        while round < ROUNDS {
            account.pools().for_each(Pool::drain_caches);
            self.gather(need);
            let other_pages =
                |source, heap| source == Source::Pages && heap != need.heap() && account.covers(Kind::Device);
            self.release(other_pages, Quota::bytes(need.size))?;
            try_again!();
            if let Some(block) = self.take_behind_wait(need)? {
                return Ok((block, false));
            }

            account.pools().try_for_each(Pool::finish_pending)?;
            let returns: u64 = account.pools().map(|pool| pool.returns.wait()).sum();
            let frees = account.stats(|_| true).frees;
            let mut released = 0;
            for quota in [Quota::bytes(0), Quota::bytes(need.size + PAGE_GRAIN), Quota::ALL] {
                released += account.pools().map(|pool| pool.release(of_account, quota)).sum::<Result<Bytes>>()?;
                try_again!();
            }
            if let Some(block) = self.take(need, Effort::Exhaustive) {
                return Ok((block, false));
            }
            let is_settled = released == 0 && !budget.is_changing() && account.stats(|_| true).frees == frees;
            let all_returned = account.pools().map(|pool| pool.returns.begun()).sum::<u64>() == returns;
            if is_settled && all_returned && !account.pools().any(Pool::has_pending) {
                break;
            }
            // Memory that another thread is giving back will come, however long the driver takes.
            if budget.is_returning() {
                std::thread::sleep(PAUSE * ROUNDS);
            } else {
                std::thread::sleep(PAUSE * round);
                round += 1;
            }
        }
        Err(refusal)
    }

    /// The oldest block that fits and is pending on another stream, with the need's stream ordered behind that work.
    fn take_behind_wait(&'static self, need: &Need) -> Result<Option<Block>> {
        let Some((_, handle)) = need.stream else { return Ok(None) };
        let mut offers: Vec<_> = self
            .lenders(need)
            .into_iter()
            .filter_map(|lender| Some((self.offer(need, &lender, false)?.0, lender)))
            .collect();
        offers.sort_by_key(|(tick, _)| *tick);
        for (_, lender) in offers {
            let Some((tick, Some(block))) = self.offer(need, &lender, true) else { continue };
            match lender.hold_back(handle, tick) {
                Ok(true) => return Ok(Some(block)),
                ordered => {
                    block.dispose(Some(&lender));
                    ordered?;
                }
            }
        }
        Ok(None)
    }

    /// When `lender` freed a block that fits, and the block itself if it is to be taken.
    fn offer(&'static self, need: &Need, lender: &Arc<Stream>, take: bool) -> Option<(Tick, Option<Block>)> {
        let mut state = self.lock();
        let Some(heap) = need.heap() else {
            let is_lenders = |stream: &Arc<Stream>| Arc::ptr_eq(stream, lender);
            let offers =
                state.shelf.fitting(need).filter(|(_, shelved)| shelved.stream.as_ref().is_some_and(is_lenders));
            let (tick, key) = offers.map(|(&key, shelved)| (shelved.tick, key)).min()?;
            return Some((tick, take.then(|| state.shelf.idle.remove(&key)).map(|_| shelf::whole(self, key))));
        };
        let ranges = &mut state.heap(heap).ranges;
        ranges.fuse(lender.lane, Effort::Careful);
        let fitting =
            ranges.free_in(lender.lane).filter(|&id| (ranges[id].least..=ranges[id].size).contains(&need.size));
        let id = fitting.min_by_key(|&id| ranges[id].tick)?;
        let tick = ranges[id].tick;
        let node = take.then(|| ranges.take_front(id, need.size));
        Some((tick, node.map(|node| state.block(self, heap, node))))
    }

    fn largest_free_range(&self, kind: Kind) -> Bytes {
        let state = self.lock();
        let heaps = HeapId::all().zip(&state.heaps).filter(|(id, _)| id.source().kind() == kind);
        heaps.flat_map(|(_, heap)| heap.ranges.idle_runs()).map(|(_, size)| size).max().unwrap_or(0)
    }
}

/// The message of a request that has failed for good.
pub fn explain(pool: &'static Pool, kind: Kind, size: Bytes, tag: Tag, refusal: &Error) -> Error {
    let budget = pool.budget(kind);
    let (stats, device) = (budget.account.stats(|_| true), budget.account.device());
    let place = device.map_or("the host".into(), |device| device.to_string());
    let mut text = format!(
        "out of memory on {place}: asked for {} of {} memory{tag}, but {refusal}. Active {}, cached {}, largest free range {}, limit ",
        Readable(size),
        kind.name(),
        Readable(stats.active_bytes),
        Readable(stats.cached_bytes),
        Readable(pool.largest_free_range(kind)),
    );
    let _ = match budget.limit(Limit::Held) {
        UNLIMITED => write!(text, "none"),
        limit => write!(text, "{}", Readable(limit)),
    };
    if let Some(Ok(free)) = device.map(|_| pool.inside().and_then(|_inside| driver()?.free_memory())) {
        let _ = write!(text, ", driver has {} free", Readable(free));
    }
    for (what, all) in [("scopes", labels::scopes()), ("names", labels::names())] {
        let holders = all.holders(device.filter(|_| !kind.host_can_touch()));
        let largest: Vec<_> = holders
            .iter()
            .take(4)
            .map(|(label, usage)| format!("{:?} {}", label.text, Readable(usage.bytes)))
            .collect();
        if !largest.is_empty() {
            let _ = write!(text, ". Largest {what}: {}", largest.join(", "));
        }
    }
    Error::new(Code::OUT_OF_MEMORY, text)
}
