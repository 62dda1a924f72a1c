//! The driver's side of the pages backing: reserving, mapping, granting and unmapping.

use crate::base::sync::MutexGuard;
use crate::base::{Addr, Kind, Result, Size, rank};
use crate::driver::{OrCount, PAGE_GRAIN, PageHandle, driver};
use crate::pool::registry::leftovers::Leftovers;
use crate::pool::registry::mode;
use crate::pool::registry::pool::Pool;
use crate::pool::store::heap::{HeapId, Lifted};
use crate::pool::store::stitches::{Leftover, Page};
use crate::pool::thread::local::lock_to_count;
use crate::ranges::{Lane, Tick};
use crate::source::Source;

/// The right to change a pool's mappings, which one thread has at a time.
pub struct Mapper<'a> {
    pub pool: &'a Pool,
    leftovers: MutexGuard<'a, Leftovers, rank::Mapping>,
}

fn page_heaps() -> impl Iterator<Item = HeapId> {
    HeapId::all().filter(|heap| heap.source() == Source::Pages)
}

impl<'a> Mapper<'a> {
    pub fn lock(pool: &'a Pool) -> Self {
        Self { pool, leftovers: pool.mapping.lock() }
    }

    pub(super) fn undo(&mut self, leftovers: impl IntoIterator<Item = Leftover>) {
        self.leftovers.0.extend(leftovers);
        self.leftovers.tidy();
    }

    fn grant(&self, start: Addr, size: Size) -> Result<()> {
        driver()?.grant(start, size, self.pool.budget(Kind::Device).users())
    }

    /// Opens every mapping that stands now to all devices that may use the pool's pages.
    pub fn grant_all(&self) -> Result<()> {
        let state = self.pool.lock();
        let stitches = state.stitches().iter().map(|stitch| (stitch.start, stitch.size()));
        let pages =
            page_heaps().flat_map(|heap| state.heaps()[heap].extents.iter()).map(|(&start, page)| (start, page.size));
        let spills = state.spills().iter().map(|spill| (spill.start, spill.size));
        let mapped: Vec<_> = stitches.chain(spills).chain(pages).collect();
        drop(state);
        mapped.into_iter().try_for_each(|(start, size)| self.grant(start, size))
    }

    /// Segments serve from now on, until a trim.
    fn note_lack_of_addresses(&self) {
        self.pool.context().inspect(|context| _ = context.set_lacks_addresses(true));
        mode::note_settings_changed();
    }

    /// Adds a hole of at least `size` to a heap. Addresses cost nothing, so there is room to grow in place, unless the
    /// process is short of them.
    pub fn reserve_addresses(&self, heap: HeapId, size: Size, smallest_block: Size) -> Result<()> {
        let (driver, total) = (driver()?, self.pool.budget(Kind::Device).total);
        let least = size.round_up(PAGE_GRAIN);
        let mut span = if heap.is_large() { total * 2 } else { total / 8 };
        let start = loop {
            span = span.round_down(PAGE_GRAIN).max(least);
            match driver.reserve_addresses(span) {
                Err(error) if error.is_out_of_memory() && span > least => span = span / 4,
                start => break start.inspect_err(|_| self.note_lack_of_addresses())?,
            }
        };
        let mut state = self.pool.lock();
        state.heap_mut(heap).has_guarded_spans |= smallest_block != Size::ZERO;
        let ranges = &mut state.heap_mut(heap).ranges;
        let span = ranges.add_span(start, span, smallest_block);
        ranges.put(span, Lane::HOLE, Tick::START);
        Ok(())
    }

    /// Maps pages side by side, or else leaves none mapped.
    pub(super) fn map(&mut self, start: Addr, pages: &[Page]) -> Result<()> {
        let (driver, mut end, mut mapped) = (driver()?, start, Vec::new());
        let all_mapped = pages.iter().try_for_each(|page| {
            driver.map(end, page.size, page.handle)?;
            mapped.push(Leftover::Mapping(end, page.size));
            end = end + page.size;
            Ok(())
        });
        all_mapped.and_then(|()| self.grant(start, end - start)).inspect_err(|_| self.undo(mapped))
    }

    /// Makes pages of these sizes and maps them from `start` on, or else leaves nothing behind.
    pub fn map_new(&mut self, start: Addr, sizes: &[Size]) -> Result<Vec<Page>> {
        let (driver, device) = (driver()?, self.pool.device.expect("only a device's pool has pages"));
        self.leftovers.tidy();
        // Filling the card page by page is a slow way to a refusal, and starves other processes meanwhile.
        let total = sizes.iter().copied().sum();
        if total >= Size::gib(1) && driver.free_memory().is_ok_and(|free| free < total) {
            self.undo([Leftover::Page(driver.create_page(device, total)?)]);
        }
        let mut pages = Vec::<Page>::new();
        let made = sizes.iter().try_for_each(|&size| {
            let home = pages.last().map_or(start, |last| last.home + last.size);
            driver.create_page(device, size).map(|handle| pages.push(Page { home, size, handle }))
        });
        let mapped = made.and_then(|()| self.map(start, &pages));
        mapped.inspect_err(|_| self.undo(pages.iter().map(|page| Leftover::Page(page.handle))))?;
        Ok(pages)
    }

    /// Maps pages at a second, new address, and returns that reservation. It has room for as many again, if there are addresses.
    pub fn map_again(&mut self, pages: &[Page]) -> Result<(Addr, Size)> {
        let (driver, least) = (driver()?, pages.iter().map(|page| page.size).sum::<Size>());
        let reserve = |size| driver.reserve_addresses(size).map(|start| (start, size));
        let (start, size) = reserve(least * 2)
            .or_else(|error| if error.is_out_of_memory() { reserve(least) } else { Err(error) })
            .inspect_err(|_| self.note_lack_of_addresses())?;
        self.map(start, pages).map(|()| (start, size)).inspect_err(|_| self.undo([Leftover::Reservation(start, size)]))
    }

    /// Unmaps the longest unused stitches, if there are too many and their work has finished.
    pub fn unmap_surplus(&mut self) {
        let (surplus, progress) = (self.pool.lock().stitches().surplus(), self.pool.progress);
        if surplus.is_empty() || progress.poll_fences() < progress.fences() {
            return;
        }
        for (tick, stream, start) in surplus {
            if stream.is_none_or(|stream| stream.poll() >= tick) {
                self.pool.lock().stitches_mut().evict(start, tick, &mut self.leftovers.0);
            }
        }
        self.leftovers.tidy();
    }

    /// Gives back an idle page on which no work is pending. If it cannot be unmapped, it is cached again.
    pub fn release_page(&mut self, heap: HeapId, lifted: Lifted, page: PageHandle) -> Result<()> {
        let (driver, pool) = (driver()?, self.pool);
        pool.lock().stitches_mut().cut_short(lifted.start, &mut self.leftovers.0);
        self.leftovers.tidy();
        driver.unmap(lifted.start, lifted.extent.size).inspect_err(|_| pool.lock().heap_mut(heap).restore(lifted))?;
        let mut state = lock_to_count(pool);
        state.heap_mut(heap).ranges.put(lifted.node, Lane::HOLE, Tick::START);
        let _charge = state.let_go(Kind::Device, lifted.extent.size, 1);
        drop(state);
        // With its address gone the page cannot be cached again, so it is tried until the driver takes it.
        if driver.destroy_page(page).or_count().is_none() {
            self.undo([Leftover::Page(page)]);
        }
        Ok(())
    }

    /// Gives back the reservations in which nothing is mapped.
    pub fn release_addresses(&mut self) {
        for heap in page_heaps() {
            let mut state = self.pool.lock();
            let ranges = &mut state.heap_mut(heap).ranges;
            for id in ranges.free_in(Lane::HOLE).filter(|&id| ranges.is_whole_span(id)).collect::<Vec<_>>() {
                self.leftovers.0.push(Leftover::Reservation(ranges[id].start, ranges[id].size));
                ranges.take_whole(id);
                ranges.remove_span(id);
            }
            let has_guarded = ranges.all().any(|id| ranges[id].least != Size::ZERO);
            state.heap_mut(heap).has_guarded_spans = has_guarded;
        }
        self.leftovers.tidy();
    }
}
