//! Checks a pool's bookkeeping against itself: the held bytes add up, and each range is in exactly one state.
//! docs/architecture.md lists the states.

use std::collections::{BTreeMap, HashSet};

use crate::base::{Addr, Kind, Size, lone, rank};
use crate::pool::live::details;
use crate::pool::order::ticket::Ticket;
use crate::pool::registry::accounts;
use crate::pool::registry::pool::Pool;
use crate::pool::registry::pools::pools;
use crate::pool::store::block::{Block, Origin};
use crate::pool::store::budget::budgets;
use crate::pool::store::heap::HeapId;
use crate::pool::store::index::{self, Home};
use crate::pool::store::parking::Parked;
use crate::pool::store::state::State;
use crate::pool::thread::cache::caches_of;
use crate::ranges::Lane;
use crate::source::Source;

/// Whether other calls may be in flight. A call has blocks in its hands that are in no list, so then it can only be
/// checked that no block is in two states, and that no more is listed than held.
#[derive(Clone, Copy, PartialEq)]
pub enum Moment {
    Quiet,
    Busy,
}

/// It costs time in proportion to the number of blocks, so only calls that do so anyway make it: trims and snapshots.
pub fn check_in_debug_builds() {
    if cfg!(debug_assertions) {
        check(|| if lone::is_this_thread() && !rank::is_in_callback() { Moment::Quiet } else { Moment::Busy });
    }
}

/// Panics at the first thing that is wrong. A second thread may come at any time, so `moment` is asked after each reading.
pub fn check(moment: impl Fn() -> Moment) {
    pools().for_each(|pool| check_pool(pool, &moment));
    for budget in budgets() {
        let (counted, held) = (budget.pooled().0, accounts::stats(budget.account, |_| true).held_bytes);
        assert!(counted == held || moment() == Moment::Busy, "a budget and its pools disagree: {counted} and {held}");
    }
}

/// The blocks that have been cut from a pool's memory, by their start, each with the state in which it was found.
struct Census(BTreeMap<Addr, (Size, Option<&'static str>)>);

impl Census {
    fn of(pool: &Pool, state: &State) -> Self {
        let mut census = Self(BTreeMap::new());
        let stitches = state.stitches().iter().filter_map(|stitch| Some((stitch.start, stitch.live_ranges()?)));
        let mut stitched = HashSet::new();
        for (start, nodes) in stitches {
            let ranges = nodes.iter().map(|&node| &state.heaps()[HeapId::LARGE_PAGES].ranges[node]);
            ranges.clone().for_each(|range| assert!(stitched.insert(range.start), "{range:?} is in two stitches"));
            census.add(start, ranges.map(|range| range.size).sum());
        }
        for (id, heap) in state.heaps().iter() {
            heap.check();
            assert!(!heap.ranges.has_any(Lane::SCRATCH), "scratch was left in a lane of its heap");
            // A taken range with no extent is being mapped or released.
            let blocks = heap.ranges.taken().filter(|range| heap.extent_around(range.start).is_some());
            for range in blocks.filter(|range| !stitched.remove(&range.start)) {
                census.add(range.start, range.size);
                if index::find(range.start).is_some_and(|it| it.entry.is_plain_in(Home::new(pool.id, id))) {
                    census.find(range.start, "live and plain");
                }
            }
        }
        assert!(stitched.is_empty(), "a live stitch stands for ranges that are not taken");
        for (whole, freed) in state.whole_blocks().all() {
            census.add(whole.address, whole.size);
            freed.inspect(|_| census.find(whole.address, "cached whole"));
        }
        state.spills().check();
        state.spills().blocks().for_each(|(start, size)| census.add(start, size));
        census
    }

    fn add(&mut self, start: Addr, size: Size) {
        assert!(self.0.insert(start, (size, None)).is_none(), "two blocks start at {start}");
    }

    fn find(&mut self, start: Addr, state: &'static str) {
        let (_, found) = self.0.get_mut(&start).unwrap_or_else(|| panic!("{start} is {state}, but is no block"));
        if let Some(other) = found.replace(state) {
            panic!("the block at {start} is both {other} and {state}");
        }
    }
}

fn check_pool(pool: &Pool, moment: impl Fn() -> Moment) {
    let in_caches: Vec<_> = caches_of(pool).iter().flat_map(|cache| cache.addresses()).collect();
    let table = details::lock();
    let mut state = pool.lock();
    HeapId::all().for_each(|heap| state.heap_mut(heap).check_idle());

    let mut census = Census::of(pool, &state);
    let moment = moment();
    // A cache is locked apart from the state, so what it held a moment ago says nothing while others run.
    in_caches.into_iter().filter(|_| moment == Moment::Quiet).for_each(|start| census.find(start, "in a thread cache"));
    let live = table.values().map(|it| (&it.block, "live with details")).filter(|(block, _)| block.pool == pool.id);
    let parked = state.parking().iter().map(|parked| (&parked.block, "parked"));
    let lent = state.loans().blocks().map(|block| (block, "lent"));
    let leaked = state.leaked().iter().map(|block| (block, "leaked"));
    state.arenas().check(state.heaps());
    let scratch: Vec<_> = state.arenas().pieces().map(|(_, piece)| state.block_of(piece)).collect();
    let mut uncached: Vec<&Block> = Vec::new();
    for (block, name) in
        live.chain(parked).chain(lent).chain(leaked).chain(scratch.iter().map(|block| (block, "scratch")))
    {
        match block.origin {
            Origin::Direct | Origin::Adopted(_) => uncached.push(block),
            _ => {
                census.find(block.address, name);
                assert_eq!(census.0[&block.address].0, block.size, "the size of the block at {}", block.address);
            }
        }
    }

    for kind in Kind::ALL {
        let is_behind_graph = |it: &&Parked| matches!(it.tickets.first(), Some(Ticket::Graph(_)));
        let kept = state.parking().iter().filter(is_behind_graph).map(|it| &it.block).chain(&scratch);
        let kept: Size = kept.filter(|block| block.kind() == kind).map(|block| block.size).sum();
        assert_eq!(kept, state.graph_size(kind), "what graphs keep is miscounted");
        let heaps = state.heaps().chosen(|source: Source, _| source.kind() == kind);
        let extents = heaps.flat_map(|(_, heap)| heap.extents.values()).map(|extent| extent.size);
        let wholes = state.whole_blocks().all().filter(|(it, _)| it.source.kind() == kind).map(|(it, _)| it.size);
        let uncached = uncached.iter().filter(|block| block.kind() == kind).map(|block| block.size);
        let spills = state.spills().iter().filter(|_| kind == Kind::Device).map(|spill| spill.border - spill.start);
        let (listed, held) = (extents.chain(wholes).chain(uncached).chain(spills).sum::<Size>(), state.held(kind));
        let adds_up = if moment == Moment::Quiet { listed == held } else { listed <= held };
        assert!(adds_up, "{} bytes of {} memory are listed, and {} held", listed.0, kind.name(), held.0);
    }
    if let Some((start, _)) = census.0.iter().find(|(_, (_, found))| moment == Moment::Quiet && found.is_none()) {
        panic!("the block at {start} is in no state");
    }
}
