//! Memory for a capture: its arena's scratch first, and then as little more as will do, since a graph keeps what it takes.

use std::sync::Arc;

use super::dispose::{dispose, finish_pending};
use super::lenders;
use super::obtain::obtain;
use super::release::release;
use crate::base::{Kind, Result, Size};
use crate::driver::{OrCount, PAGE_GRAIN, StreamHandle};
use crate::pool::backing::grow::grow;
use crate::pool::backing::mapping::Mapper;
use crate::pool::backing::pages;
use crate::pool::contexts::binding::inside;
use crate::pool::order::graph::Graph;
use crate::pool::order::scratch::{Branch, Mark};
use crate::pool::registry::pool::Pool;
use crate::pool::store::arenas::{ArenaId, Site};
use crate::pool::store::block::{Block, Need, Obtained};
use crate::pool::store::heap::HeapId;
use crate::pool::store::joining::{self, Step};
use crate::pool::store::quota::Quota;
use crate::pool::store::slack::Fit;
use crate::pool::store::spare::Piece;
use crate::pool::store::stitches::{Page, Stitch, Use};
use crate::ranges::{Effort, Lane, NodeId};
use crate::source::Source;

/// How much an arena takes at a time for small blocks, once they share its large ranges.
const CHUNK: Size = Size::mib(2);
/// Scratch is cut up again and again, and only whole pages can be stitched, so its pages stay small.
const PAGES_PER_REQUEST: u64 = 32;
/// A segment that replaces scratch which was too small is at most this many times the request.
const MOST_HEADROOM: u64 = 8;

/// The arena that serves this need of a capture. `None` for memory that the graph's order alone cannot protect.
pub fn arena_for(pool: &Pool, need: &Need, graph: &Graph) -> Option<ArenaId> {
    let may_be_scratch = !need.watched && !need.kind().host_can_touch();
    may_be_scratch.then(|| {
        let mut state = pool.lock();
        let (arenas, heaps, _) = state.parts();
        arenas.current(heaps, graph.capture)
    })
}

/// One call on a capturing stream.
pub struct Scratch<'a> {
    pool: &'a Pool,
    graph: &'a Graph,
    handle: StreamHandle,
    site: Site,
}

impl<'a> Scratch<'a> {
    pub fn new(pool: &'a Pool, arena: ArenaId, graph: &'a Graph, handle: StreamHandle) -> Self {
        Self { pool, graph, handle, site: Site { arena, capture: graph.capture, branch: Some(Branch::of(handle)) } }
    }

    /// Frees a block that this capture allocated, and that only this stream has used since.
    pub fn free(&self, block: &Block) {
        let pieces = self.pool.lock().pieces_for(block, Some(self.graph));
        self.keep_behind_mark(&pieces);
    }

    /// Frees a block that other branches may still use. Only the arena's later captures can have it.
    pub fn set_aside(&self, block: &Block) {
        let pieces = self.pool.lock().pieces_for(block, Some(self.graph));
        self.keep_aside(&pieces);
    }

    fn keep_aside(&self, pieces: &[Piece]) {
        self.pool.lock().keep_scratch(Site { branch: None, ..self.site }, pieces);
    }

    /// Gives the branch pieces on which all work comes before what the stream captures next.
    fn keep_behind_mark(&self, pieces: &[Piece]) {
        loop {
            let known = self.pool.lock().usable(self.site).and_then(|usable| usable.mark.clone());
            let mark = match known {
                Some(mark) => mark.advance(self.handle).or_count().map(|()| mark),
                None => self.pool.context().and_then(|it| Mark::new(it, self.handle).or_count()).map(Arc::new),
            };
            let Some(mark) = mark else { return self.keep_aside(pieces) };
            // Another thread may have given the branch a mark meanwhile, which must then be advanced too.
            let mut state = self.pool.lock();
            if state.usable(self.site).is_none_or(|it| Arc::ptr_eq(it.mark.get_or_insert(mark.clone()), &mark)) {
                return state.keep_scratch(self.site, pieces);
            }
        }
    }

    /// A branch waits for another only if the request would otherwise fail.
    pub fn obtain(&self, need: &Need) -> Result<Obtained> {
        if let Some(block) = self.take(need)? {
            return Ok(Obtained::hit(block));
        }
        let budget = self.pool.budget(need.kind());
        if need.size > budget.total.min(budget.most_held()) {
            return obtain(self.pool, need);
        }
        match self.obtain_more(need) {
            Err(refusal) if refusal.is_out_of_memory() && self.borrow_from_siblings()? => {
                self.take(need)?.map_or_else(|| self.obtain_more(need), |block| Ok(Obtained::hit(block)))
            }
            obtained => obtained,
        }
    }

    fn obtain_more(&self, need: &Need) -> Result<Obtained> {
        match need.heap() {
            None => obtain(self.pool, need),
            Some(heap) if heap.is_large() => self.obtain_large(need, heap),
            Some(_) => self.obtain_small(need),
        }
    }

    fn take(&self, need: &Need) -> Result<Option<Block>> {
        let mut state = self.pool.lock();
        let Some((piece, mark)) = state.usable(self.site).and_then(|mut it| it.take(need)) else { return Ok(None) };
        let block = state.block_of(piece);
        drop(state);
        self.behind(mark, block).map(Some)
    }

    /// Orders the stream behind the last user of some scratch.
    fn behind(&self, mark: Option<Arc<Mark>>, block: Block) -> Result<Block> {
        mark.map_or(Ok(()), |mark| mark.hold_back(self.handle)).inspect_err(|_| self.set_aside(&block))?;
        Ok(block)
    }

    fn obtain_small(&self, need: &Need) -> Result<Obtained> {
        let is_apart = self.pool.lock().usable(self.site).is_none_or(|usable| usable.keeps_small_apart());
        let chunk = (!is_apart).then(|| obtain(self.pool, &Need { size: CHUNK, ..*need }));
        if let Some(chunk) = chunk.filter(|chunk| !chunk.as_ref().is_err_and(|error| error.is_out_of_memory())) {
            let Obtained { block, is_miss } = chunk?;
            let mut state = self.pool.lock();
            let pieces = state.pieces_for(&block, None);
            state.keep_scratch(self.site, &pieces);
            drop(state);
            if let Some(block) = self.take(need)? {
                return Ok(Obtained { block, is_miss });
            }
        }
        let obtained = obtain(self.pool, need)?;
        self.pool.lock().usable(self.site).into_iter().for_each(|usable| *usable.small_size += need.size);
        Ok(obtained)
    }

    fn obtain_large(&self, need: &Need, heap: HeapId) -> Result<Obtained> {
        let _inside = inside(self.pool)?;
        lenders::gather(self.pool, need);
        let mut enlarged = self.enlarge(need, heap);
        if enlarged.as_ref().is_err_and(|error| error.is_out_of_memory()) {
            // What the scratch lacks may fit where the whole request would not.
            finish_pending(self.pool)?;
            release(self.pool, |source: Source, _| self.pool.account(Kind::Device).covers(source.kind()), Quota::ALL)?;
            enlarged = self.enlarge(need, heap);
        }
        match enlarged {
            Ok(Enlarged::Block(obtained)) => Ok(obtained),
            Ok(Enlarged::Outgrown(idle)) if need.source == Source::Segments => self.replace_segments(need, idle),
            Err(error) if !error.is_out_of_memory() => Err(error),
            _ => obtain(self.pool, need),
        }
    }

    /// Makes a block of scratch that is too small by itself, and of what can be added to that.
    fn enlarge(&self, need: &Need, heap: HeapId) -> Result<Enlarged> {
        let (mut mapper, mut is_miss) = (Mapper::lock(self.pool), false);
        loop {
            let mut state = self.pool.lock();
            let (arenas, heaps, stitches) = state.parts();
            let Some(mut usable) = arenas.usable(heaps, self.site) else { return Ok(Enlarged::Outgrown(Size::ZERO)) };
            let (step, mark) = (joining::next_step(&mut usable, stitches, heap, need.size), usable.mark.clone());
            drop(state);
            let block = match step {
                Step::Take(node) => self.pool.lock().block(heap, node),
                Step::Restitch(start) => Block::stitched(self.pool.id, start, need.size),
                Step::Stitch(pages, nodes) => {
                    is_miss = true;
                    self.stitch(&mut mapper, need.size, pages, nodes)?
                }
                Step::Extend(site) => {
                    let page_size = (need.size / PAGES_PER_REQUEST).round_down(PAGE_GRAIN).max(PAGE_GRAIN);
                    pages::extend(&mut mapper, heap, site, page_size.min(pages::LARGEST_PAGE), Lane::CLEAN)?;
                    is_miss = true;
                    continue;
                }
                Step::Grow(idle) => return Ok(Enlarged::Outgrown(idle)),
            };
            return self.behind(mark, block).map(|block| Enlarged::Block(Obtained { block, is_miss }));
        }
    }

    fn stitch(&self, mapper: &mut Mapper, size: Size, pages: Vec<Page>, nodes: Vec<NodeId>) -> Result<Block> {
        mapper.unmap_surplus();
        let mapped = mapper.map_again(&pages);
        let mut state = self.pool.lock();
        let (start, reserved) = mapped.inspect_err(|_| {
            let pieces: Vec<_> = nodes.iter().map(|&node| Piece::Range(HeapId::LARGE_PAGES, node)).collect();
            state.keep_scratch(self.site, &pieces);
        })?;
        state.counters(Kind::Device).page_moves += pages.len() as u64;
        state.stitches_mut().add(Stitch { start, reserved, pages, state: Use::Live(nodes), graphs: Vec::new() });
        Ok(Block::stitched(self.pool.id, start, size))
    }

    /// Segments cannot be joined, so a new one is made as large as the `idle` scratch that was of no use. Sizes that keep
    /// rising then cost a few times the last, and not their sum. What the block leaves of it stays clean.
    fn replace_segments(&self, need: &Need, idle: Size) -> Result<Obtained> {
        let roomy = Need { size: idle.min(need.size * MOST_HEADROOM), ..*need };
        if roomy.size <= need.size {
            return obtain(self.pool, need);
        }
        if let Some(block) = self.pool.lock().take(need, Effort::Careful) {
            return Ok(Obtained::hit(block));
        }
        match grow(self.pool, &roomy, Fit::Roomy) {
            Ok(Obtained { block, .. }) => dispose(block, None),
            Err(refusal) if refusal.is_out_of_memory() => return obtain(self.pool, need),
            Err(error) => return Err(error),
        }
        obtain(self.pool, need).map(|obtained| Obtained::miss(obtained.block))
    }

    /// Orders the branch behind the others that have freed memory, and takes that over. It says whether there was any.
    fn borrow_from_siblings(&self) -> Result<bool> {
        let mut state = self.pool.lock();
        let (arenas, heaps, _) = state.parts();
        let (pieces, marks): (Vec<_>, Vec<_>) = arenas.take_from_siblings(heaps, self.site).into_iter().unzip();
        drop(state);
        let pieces = pieces.concat();
        marks
            .iter()
            .flatten()
            .try_for_each(|it| it.hold_back(self.handle))
            .inspect_err(|_| self.keep_aside(&pieces))?;
        if !pieces.is_empty() {
            self.keep_behind_mark(&pieces);
        }
        Ok(!pieces.is_empty())
    }
}

enum Enlarged {
    Block(Obtained),
    /// This much scratch is idle, and of no use.
    Outgrown(Size),
}
