//! What a pool keeps under its lock.

use std::sync::Arc;

use super::arenas::{Arenas, Site, Usable};
use super::block::{Block, Need, Origin};
use super::budget::{Account, Budget, Charge};
use super::counts::Counts;
use super::extents::Extent;
use super::heap::{Heap, HeapId, Lifted};
use super::heaps::Heaps;
use super::host_pages::HostPages;
use super::lanes::Lanes;
use super::loans::Loans;
use super::parking::{Parked, Parking};
use super::recall::{Activity, Recall};
use super::releasable::{Releasable, Victim};
use super::slack::{self, Decay, Ghost, Slack};
use super::spare::Piece;
use super::spills::Spills;
use super::stitches::{Page, Stitches};
use super::tally::Tally;
use super::trend::Trend;
use super::whole_blocks::{Freed, Whole, WholeBlocks};
use crate::base::{Addr, Device, Kind, Size};
use crate::driver::PageHandle;
use crate::observe::{Counters, Stats};
use crate::pool::order::graph::Graph;
use crate::pool::order::progress::Progress;
use crate::pool::order::stream::Stream;
use crate::pool::order::ticket::Ticket;
use crate::ranges::{Effort, Lane, Merging, NodeId, Tick};
use crate::source::Source;

pub struct State {
    progress: &'static Progress,
    device: Option<Device>,
    heaps: Heaps,
    stitches: Stitches,
    whole_blocks: WholeBlocks,
    spills: Spills,
    lanes: Lanes,
    parking: Parking,
    loans: Loans,
    arenas: Arenas,
    /// The most that graphs have kept, as seen at the end of each.
    graph_peaks: Tally,
    /// Blocks that were freed once CUDA may have been torn down. They are never used again, and no deleter is run.
    leaked: Vec<Block>,
    counts: Counts,
    slacks: [Slack; Kind::ALL.len()],
    /// Of the requests for device memory.
    trend: Trend,
    recall: Recall,
}

/// The parts, for changes that concern only one.
impl State {
    pub fn new(progress: &'static Progress, device: Option<Device>) -> Self {
        let (heaps, stitches, whole_blocks, lanes, parking, loans, leaked, counts, slacks) = Default::default();
        let (arenas, graph_peaks, spills, trend, recall) = Default::default();
        Self {
            progress,
            device,
            arenas,
            graph_peaks,
            heaps,
            stitches,
            whole_blocks,
            spills,
            lanes,
            parking,
            loans,
            leaked,
            counts,
            slacks,
            trend,
            recall,
        }
    }

    pub fn heaps(&self) -> &Heaps {
        &self.heaps
    }

    #[inline(always)]
    pub fn heap_mut(&mut self, heap: HeapId) -> &mut Heap {
        &mut self.heaps[heap]
    }

    pub fn stitches(&self) -> &Stitches {
        &self.stitches
    }

    pub fn stitches_mut(&mut self) -> &mut Stitches {
        &mut self.stitches
    }

    pub fn whole_blocks(&self) -> &WholeBlocks {
        &self.whole_blocks
    }

    pub fn whole_blocks_mut(&mut self) -> &mut WholeBlocks {
        &mut self.whole_blocks
    }

    pub fn spills(&self) -> &Spills {
        &self.spills
    }

    pub fn spills_mut(&mut self) -> &mut Spills {
        &mut self.spills
    }

    pub fn lanes_mut(&mut self) -> &mut Lanes {
        &mut self.lanes
    }

    pub fn parking(&self) -> &Parking {
        &self.parking
    }

    /// Brought up to date with the graphs that are gone.
    pub fn parking_mut(&mut self) -> &mut Parking {
        self.end_graphs();
        &mut self.parking
    }

    pub fn loans(&self) -> &Loans {
        &self.loans
    }

    pub fn loans_mut(&mut self) -> &mut Loans {
        &mut self.loans
    }

    pub fn releasable(&mut self) -> Releasable<'_> {
        let Self { progress, heaps, whole_blocks, loans, .. } = self;
        Releasable { progress, heaps, whole_blocks, loans }
    }

    pub fn recall_mut(&mut self) -> &mut Recall {
        &mut self.recall
    }

    pub fn leaked(&self) -> &[Block] {
        &self.leaked
    }

    pub fn leak(&mut self, block: Block) {
        self.leaked.push(block);
    }

    #[inline(always)]
    pub fn counts_mut(&mut self) -> &mut Counts {
        &mut self.counts
    }

    #[inline(always)]
    pub fn counters(&mut self, kind: Kind) -> &mut Counters {
        &mut self.counts[kind]
    }

    /// Advances the pool's clock.
    #[inline(always)]
    pub fn tick(&mut self) -> Tick {
        self.progress.advance()
    }
}

/// Counting, and the slack.
impl State {
    pub fn held(&self, kind: Kind) -> Size {
        self.counts[kind].held()
    }

    /// The pool now has these bytes. With `let_go`, this is the only change to what it holds.
    pub fn hold(&mut self, kind: Kind, charge: Charge, driver_allocations: u64) {
        self.counters(kind).grew(charge.into_held(), driver_allocations);
        self.bound_uncovered();
    }

    /// The pool no longer has these bytes. They leave the budget when the charge is dropped.
    pub fn let_go(&mut self, kind: Kind, size: Size, driver_frees: u64) -> Charge {
        self.counters(kind).shrank(size, driver_frees);
        self.bound_uncovered();
        Charge::from_held(self.budget(kind), size)
    }

    fn budget(&self, kind: Kind) -> &'static Budget {
        Account::of(kind, self.device).budget()
    }

    /// Returns how much of the block lies in host pages, which counts as spilled and not as active.
    pub fn count_allocated(&mut self, block: &Block) -> Size {
        let spilled = self.set_live(block, true, HostPages::add_spilled);
        self.counters(block.kind()).allocated(block.size - spilled);
        spilled
    }

    pub fn count_freed(&mut self, block: &Block) {
        let spilled = self.set_live(block, false, HostPages::remove_spilled);
        self.counters(block.kind()).freed(block.size - spilled);
    }

    fn set_live(&mut self, block: &Block, is_live: bool, count: fn(&HostPages, Size)) -> Size {
        if !block.is_spilled() {
            return Size::ZERO;
        }
        let spilled = self.spills.on_host(block.address);
        self.spills.set_live(block.address, is_live);
        count(&self.budget(Kind::Device).host_pages, spilled);
        spilled
    }

    /// `Spills::move_border`. It returns the live blocks that are now wholly on the device.
    pub fn move_border(&mut self, start: Addr, page: Page) -> Vec<Addr> {
        let gains = self.spills.move_border(start, page);
        let moved = gains.iter().map(|&(_, size)| size).sum();
        self.counters(Kind::Device).came_home(moved);
        self.budget(Kind::Device).host_pages.remove_spilled(moved);
        let is_home = |&(at, gain): &(Addr, Size)| gain > Size::ZERO && self.spills.on_host(at) == Size::ZERO;
        gains.into_iter().filter(is_home).map(|(at, _)| at).collect()
    }

    fn bound_uncovered(&mut self) {
        let (held, is_shared) = (self.held(Kind::Device), self.lanes.are_several_busy());
        for (id, heap) in self.heaps.on_device() {
            heap.ranges.set_most_uncovered(slack::most_uncovered(heap.extents.size(), id.is_large(), held, is_shared));
        }
    }

    pub fn stats(&self, kind: Kind) -> Stats {
        Stats { graph_bytes: self.graph_size(kind).0, ..self.counts.stats(kind) }
    }

    #[inline(always)]
    pub fn activity(&self, kinds: impl Fn(Kind) -> bool) -> Activity {
        let nothing = Activity { kinds: 0, tick: self.progress.now(), calls: 0, held: Size::ZERO };
        Kind::ALL.into_iter().filter(|&kind| kinds(kind)).fold(nothing, |sum, kind| Activity {
            kinds: sum.kinds | 1 << kind as u32,
            calls: sum.calls + self.counts.calls(kind),
            held: sum.held + self.held(kind),
            ..sum
        })
    }

    /// How much of `kind` the slack allows to be held, once `size` more is active. What graphs keep is not slack.
    pub fn allowed(&self, kind: Kind, size: Size) -> Size {
        self.allowed_at(kind, self.counts[kind].high_water_with(size))
    }

    fn allowed_at(&self, kind: Kind, peak: Size) -> Size {
        let has_guarded_pages = self.heaps[HeapId::LARGE_PAGES].has_guarded_spans;
        self.slacks[kind as usize].allowed(kind, peak, has_guarded_pages) + self.graph_size(kind)
    }

    /// By how much growing by `size` would pass the slack.
    pub fn excess(&self, kind: Kind, size: Size) -> Size {
        (self.held(kind) + size).saturating_sub(self.allowed(kind, size))
    }

    /// Notes that the slack has moved idle pages: into a stitch, or back to the driver for another heap's sake.
    pub fn note_moved_pages(&mut self, size: Size) {
        self.slacks[Kind::Device as usize].note_moved_pages(self.counts[Kind::Device].high_water_with(size), size);
    }

    /// Notes that the slack sends a victim back to the driver.
    pub fn note_release(&mut self, victim: &Victim) {
        let ghost = match *victim {
            Victim::Extent(_, Lifted { extent: Extent { page: Some(_), size, .. }, .. }) => {
                return self.note_moved_pages(size);
            }
            Victim::Extent(heap, Lifted { least, extent, .. }) => {
                Ghost { source: heap.source(), least, size: extent.size }
            }
            Victim::Whole(whole, _) => Ghost { source: whole.source, least: whole.least_served(), size: whole.size },
        };
        self.slacks[ghost.source.kind() as usize].note_release(ghost);
    }

    /// Notes that nothing cached can serve `need`.
    pub fn note_growth(&mut self, need: &Need) {
        let (slack, counters) = (&mut self.slacks[need.kind() as usize], &mut self.counts[need.kind()]);
        if slack.note_growth(counters.high_water_with(need.size), need) == Decay::Due {
            counters.decay_high_water();
        }
        if need.kind() == Kind::Device {
            self.trend.note_growth(need.size, counters.active());
        }
    }

    /// Whether the next request that makes device memory grow is likely to be a little larger than the last.
    pub fn expects_larger(&self) -> bool {
        self.trend.expects_larger()
    }

    /// The peak of active device memory since the last call.
    pub fn take_recent_peak(&mut self) -> Size {
        self.counts.merge_threads();
        self.counters(Kind::Device).take_recent_peak()
    }

    /// How much device memory is held beyond what the slack allows for that peak.
    pub fn excess_at(&self, peak: Size) -> Size {
        self.held(Kind::Device).saturating_sub(self.allowed_at(Kind::Device, peak))
    }

    pub fn is_reserved(&self, kind: Kind) -> bool {
        self.slacks[kind as usize].reserved > Size::ZERO
    }

    /// Keeps all that is held now, and lets blocks of any size use the memory of `block`.
    pub fn reserve(&mut self, block: &Block) {
        self.slacks[block.kind() as usize].reserved = self.held(block.kind());
        if let Origin::Heap(heap, node) = block.origin {
            self.heaps[heap].is_reserved = true;
            self.heaps[heap].ranges.admit_any_size(node);
        }
    }

    /// Starts the slack afresh for these kinds.
    pub fn reset_slack(&mut self, kinds: impl Fn(Kind) -> bool) {
        for kind in Kind::ALL.into_iter().filter(|&kind| kinds(kind)) {
            self.counters(kind).reset_high_water();
            self.slacks[kind as usize] = Slack::default();
        }
        if kinds(Kind::Device) {
            self.trend = Trend::default();
        }
        HeapId::all().filter(|id| kinds(id.source().kind())).for_each(|id| self.heaps[id].is_reserved = false);
    }
}

/// Blocks into and out of the cache.
impl State {
    /// The block that a taken range is.
    pub fn block(&self, heap: HeapId, node: NodeId) -> Block {
        let (pool, range) = (self.progress.pool, &self.heaps[heap].ranges[node]);
        Block { pool, source: heap.source(), address: range.start, size: range.size, origin: Origin::Heap(heap, node) }
    }

    /// A cached block that can be used at once.
    pub fn take(&mut self, need: &Need, effort: Effort) -> Option<Block> {
        let pool = self.progress.pool;
        let Some(own) = need.heap() else {
            return self.whole_blocks.take(need, effort).map(|whole| whole.block(pool));
        };
        if let Some((heap, node)) = self.heaps.take(own, need, effort) {
            return Some(self.block(heap, node));
        }
        if own != HeapId::LARGE_PAGES || effort == Effort::Quick {
            return None;
        }
        let address = self.stitches.take(&mut self.heaps[own], need.lane(), need.size)?;
        Some(Block { pool, source: need.source, address, size: need.size, origin: Origin::Stitched })
    }

    /// Caches a block behind the work that `stream` has queued; with no stream, for anyone.
    pub fn put(&mut self, block: &Block, stream: Option<&Arc<Stream>>) {
        let tick = self.tick();
        match block.origin {
            Origin::Heap(heap, node) => self.heaps[heap].put(node, stream.map(Arc::as_ref), tick),
            Origin::Stitched => {
                for node in self.stitches.dissolve(block.address, stream, tick) {
                    self.heaps[HeapId::LARGE_PAGES].put(node, stream.map(Arc::as_ref), tick);
                }
            }
            Origin::Whole => self.whole_blocks.put(Whole::of(block), Freed { tick, stream: stream.cloned() }),
            Origin::Direct | Origin::Spilled | Origin::Adopted(_) => unreachable!("such a block is never cached"),
        }
    }

    /// Forgets the parked and leaked blocks that a reset has taken, and returns them.
    pub fn remove_lost(&mut self) -> Vec<Block> {
        self.arenas.remove_lost(&mut self.heaps);
        let mut lost = self.parking.remove_if(|block| !block.survives_reset());
        lost.extend(self.leaked.extract_if(.., |block| !block.survives_reset()));
        self.loans.remove_lost(&mut lost);
        lost
    }

    /// The source of a stitch, a spill or a whole allocation around `address`, live or not.
    pub fn source_off_heap(&self, address: Addr) -> Option<Source> {
        let is_mapped = self.stitches.covers(address) || self.spills.around(address).is_some();
        is_mapped.then_some(Source::Pages).or_else(|| self.whole_blocks.source_around(address))
    }

    /// The pages of the live block at `start`, in order, and where the first is mapped.
    pub fn pages_under(&self, start: Addr, size: Size) -> Option<(Addr, Vec<(PageHandle, Size)>)> {
        let stitch = self.stitches.iter().find(|stitch| stitch.start == start).map(|it| (it.start, &it.pages));
        let listed = stitch.or_else(|| self.spills.around(start).map(|it| (it.start, &it.pages)));
        let heap = self.heaps.around(start).map(|id| &self.heaps[id]);
        let base = listed.map(|(base, _)| base).or_else(|| Some(heap?.extent_around(start)?.0))?;
        let (mut pages, mut end) = (Vec::new(), base);
        while end < start + size {
            let page = match listed {
                Some((_, listed)) => listed.get(pages.len()).map(|page| (page.handle, page.size))?,
                None => heap?.extents.get(&end).and_then(|extent| Some((extent.page?, extent.size)))?,
            };
            pages.push(page);
            end = end + page.1;
        }
        Some((base, pages))
    }

    /// The streams that have memory pending in some heap that `heaps` accepts.
    pub fn pending_streams(&self, heaps: impl Fn(HeapId) -> bool) -> Vec<Arc<Stream>> {
        let heaps: Vec<_> = self.heaps.iter().filter(|&(id, _)| heaps(id)).map(|(_, heap)| heap).collect();
        let has_pending = |stream: &&Arc<Stream>| heaps.iter().any(|heap| heap.ranges.has_any(stream.lane));
        self.lanes.streams().filter(has_pending).cloned().collect()
    }

    /// The next few streams but for `own` that have memory pending in `heap`. See `Lanes::next_in_turn`.
    pub fn next_lenders(&mut self, heap: HeapId, own: Lane, most: usize, lanes_left: &mut usize) -> Vec<Arc<Stream>> {
        self.lanes.next_in_turn(most, lanes_left, |lane| lane != own && self.heaps[heap].ranges.has_any(lane))
    }

    /// Whether a stream has more uncovered bytes than its share in some heap.
    pub fn needs_cover(&mut self, lane: Lane) -> bool {
        self.heaps.on_device().any(|(_, heap)| heap.ranges.needs_cover(lane))
    }

    /// Notes that an event is about to be recorded on a stream.
    pub fn cover(&mut self, stream: &Stream) {
        if self.lanes.note_event(stream.lane) {
            self.bound_uncovered();
        }
        let (now, merging) =
            (self.progress.now(), if stream.is_wanted() { Merging::UncoveredOnly } else { Merging::Always });
        self.heaps.on_device().for_each(|(_, heap)| heap.ranges.cover(stream.lane, now, merging));
    }

    pub fn uncover(&mut self, stream: &Stream) {
        self.heaps.on_device().for_each(|(_, heap)| heap.ranges.uncover(stream.lane));
    }

    pub fn prune_streams(&mut self) {
        self.lanes.prune(|lane| self.heaps.iter().any(|(_, heap)| heap.ranges.has_any(lane)));
    }
}

/// What graphs keep.
impl State {
    pub fn arenas(&self) -> &Arenas {
        &self.arenas
    }

    /// The arenas, and what their memory lies in.
    pub fn parts(&mut self) -> (&mut Arenas, &mut Heaps, &mut Stitches) {
        (&mut self.arenas, &mut self.heaps, &mut self.stitches)
    }

    pub fn usable(&mut self, site: Site) -> Option<Usable<'_>> {
        self.arenas.usable(&mut self.heaps, site)
    }

    /// Scratch, and the blocks that are parked behind a graph.
    pub fn graph_size(&self, kind: Kind) -> Size {
        self.arenas.size(kind) + self.parking.behind_graphs(kind)
    }

    pub fn graph_peak(&self, kind: Kind) -> Size {
        self.graph_peaks.of(kind).max(self.graph_size(kind))
    }

    pub fn block_of(&self, piece: Piece) -> Block {
        match piece {
            Piece::Range(heap, node) => self.block(heap, node),
            Piece::Whole(whole) => whole.block(self.progress.pool),
        }
    }

    /// Ends a block, and gives the memory behind it. Its addresses stay valid for `graph`.
    pub fn pieces_for(&mut self, block: &Block, graph: Option<&Graph>) -> Vec<Piece> {
        match block.origin {
            Origin::Heap(heap, node) => vec![Piece::Range(heap, node)],
            Origin::Stitched => {
                graph.inspect(|graph| self.stitches.keep_for(block.address, graph));
                let nodes = self.stitches.dissolve(block.address, None, self.progress.advance());
                nodes.into_iter().map(|node| Piece::Range(HeapId::LARGE_PAGES, node)).collect()
            }
            Origin::Whole => vec![Piece::Whole(Whole::of(block))],
            Origin::Direct | Origin::Spilled | Origin::Adopted(_) => unreachable!("such a block is never scratch"),
        }
    }

    /// Gives pieces to a site; to anyone, if all graphs of its arena are gone.
    pub fn keep_scratch(&mut self, site: Site, pieces: &[Piece]) {
        match self.usable(site) {
            Some(mut usable) => pieces.iter().for_each(|&piece| usable.own.add(&mut usable.ground, piece)),
            None => pieces.iter().for_each(|&piece| self.put(&self.block_of(piece), None)),
        }
    }

    /// Takes a block whose tickets are done back into its arena, or else gives it to the caller.
    pub fn return_to_arena(&mut self, Parked { block, arena, .. }: Parked) -> Option<Block> {
        let Some(arena) = arena.filter(|&arena| self.arenas.has(arena)) else { return Some(block) };
        if self.loans.expects(block.address) {
            // An importer may still use it, so it is no scratch. It leaves the arena once the present graphs are gone.
            let graphs = self.arenas.captures_in(arena).filter_map(|capture| self.parking.graph(capture));
            let tickets = graphs.map(Ticket::Graph).collect();
            self.parking.add(Parked { block, tickets, arena: None });
            return None;
        }
        for piece in self.pieces_for(&block, None) {
            self.arenas.add_common(&mut self.heaps, arena, piece);
        }
        None
    }

    /// Lets go of what was kept for graphs that are gone.
    pub fn end_graphs(&mut self) {
        while let Some(capture) = self.parking.next_gone() {
            for kind in Kind::ALL {
                self.graph_peaks.add(kind, self.graph_size(kind).saturating_sub(self.graph_peaks.of(kind)));
            }
            self.parking.end_graph(capture);
            for piece in self.arenas.end_graph(&mut self.heaps, capture) {
                self.put(&self.block_of(piece), None);
            }
        }
    }
}
