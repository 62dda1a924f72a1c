//! The pages backing: physical pages mapped into reserved addresses, and moved there when they lie idle elsewhere.

use std::sync::atomic::Ordering::{AcqRel, Acquire};

use super::Pool;
use super::binding::{self, device_or_current};
use super::block::{Block, Need};
use super::budget::Account;
use super::grow::Fit;
use super::heap::{Extent, HeapId, Lifted};
use super::park::Ticket;
use super::placement::{Demand, Plan};
use crate::base::{Address, Bytes, Code, Device, Error, Kind, Result, warn};
use crate::driver::{Driver, PAGE_GRAIN, PageHandle, driver};
use crate::ranges::{Effort, Lane, NodeId};
use crate::source::Source;

/// An old address of a moved page. It stays mapped until the work that uses it has finished.
struct Stale {
    heap: HeapId,
    node: NodeId,
    start: Address,
    size: Bytes,
    tickets: Vec<Ticket>,
}

/// Its lock is held during every change to a pool's mappings.
#[derive(Default)]
pub struct Mapping {
    stale: Vec<Stale>,
}

impl Mapping {
    pub fn has_stale(&self) -> bool {
        !self.stale.is_empty()
    }

    /// An address that cannot be unmapped now is tried again later.
    pub(super) fn unmap_finished(&mut self, pool: &Pool) {
        self.stale.retain(|stale| {
            let is_gone = stale.tickets.iter().all(Ticket::is_done)
                && driver().and_then(|driver| driver.unmap(stale.start, stale.size)).is_ok();
            if is_gone {
                pool.lock().heap(stale.heap).ranges.put(stale.node, Lane::HOLE, 0);
            }
            !is_gone
        });
    }
}

fn page_heaps() -> impl Iterator<Item = HeapId> {
    HeapId::all().filter(|heap| heap.source() == Source::Pages)
}

impl Pool {
    fn own_device(&self) -> Device {
        self.device.expect("only a device's pool has pages")
    }

    /// Whether kernels on `device` can use this pool's pages.
    pub(super) fn grants(&self, device: Device) -> bool {
        self.device == Some(device) || self.budget(Kind::Device).peers.load(Acquire) >> device.0 & 1 != 0
    }

    fn grant(&self, driver: &Driver, start: Address, size: Bytes) -> Result<()> {
        driver.grant(start, size, (0..u64::BITS as i32).map(Device).filter(|&device| self.grants(device)))
    }

    pub(super) fn grow_pages(&'static self, need: &Need, heap: HeapId, fit: Fit) -> Result<(Block, bool)> {
        let (driver, budget) = (driver()?, self.budget(Kind::Device));
        let mut mapping = self.mapping.lock();
        mapping.unmap_finished(self);
        let stale_size: Bytes = mapping.stale.iter().map(|stale| stale.size).sum();
        let plan = loop {
            let mut state = self.lock_to_count();
            // Another thread may have grown the heap meanwhile.
            if let Some(block) = state.take(self, need, Effort::Careful) {
                return Ok((block, false));
            }
            let held = state.ledger(Kind::Device).held;
            let allowed = state.allowed(Kind::Device, need.size).saturating_sub(held).min(budget.room());
            let spare = if fit == Fit::Roomy { allowed } else { 0 };
            // The bound on old addresses keeps a GPU that never catches up from using up the address space.
            let may_move = fit == Fit::Tight || stale_size <= 4 * held;
            match (Demand { size: need.size, lane: need.lane(), held, spare, may_move }).plan(state.heap(heap)) {
                Some(plan) => break plan,
                None => drop(state),
            }
            self.reserve_addresses(driver, heap, need.size, budget.total)?;
        };

        let fresh_size = plan.fresh.iter().sum();
        let pages = match budget.spend(fresh_size, || self.map(driver, &plan)) {
            Ok(pages) => pages,
            Err(error) => {
                plan.undo(self.lock().heap(heap));
                return Err(error);
            }
        };
        let fences = self.has_open_fences().then(|| Ticket::Fences(self, self.fences.load(Acquire)));
        mapping.stale.extend(plan.moved.iter().map(|page| {
            let pending = need
                .stream
                .filter(|_| page.lane != Lane::CLEAN)
                .map(|(stream, _)| Ticket::Stream(stream.clone(), page.tick));
            let tickets = pending.into_iter().chain(fences.clone()).collect();
            Stale { heap, node: page.node, start: page.start, size: page.extent.size, tickets }
        }));

        let mut state = self.lock_to_count();
        state.ledger(Kind::Device).grew(fresh_size, plan.fresh.len() as u64);
        state.ledger(Kind::Device).page_moves += plan.moved.len() as u64;
        if !plan.moved.is_empty() {
            state.note_shuffle(Kind::Device, need.size, plan.size - fresh_size);
        }
        state.heap(heap).extents.extend(pages);
        let node = plan.finish(state.heap(heap), need.size);
        Ok((state.block(self, heap, node), true))
    }

    /// Addresses cost nothing, so there is room to grow in place, unless the process is short of them.
    fn reserve_addresses(&self, driver: &Driver, heap: HeapId, size: Bytes, total: Bytes) -> Result<()> {
        let ample = if heap == heap.large() { 2 * total } else { total / 8 };
        let mut span = ample.max(size).next_multiple_of(PAGE_GRAIN);
        let start = loop {
            match driver.reserve_addresses(span) {
                Err(error) if error.is_out_of_memory() && span / 4 >= size => {
                    span = (span / 4).next_multiple_of(PAGE_GRAIN).min(span - PAGE_GRAIN)
                }
                start => break start?,
            }
            if span < size {
                return Err(Error::new(Code::OUT_OF_MEMORY, "no device addresses are left"));
            }
        };
        let mut state = self.lock();
        let ranges = &mut state.heap(heap).ranges;
        let span = ranges.add_span(start, span, 0);
        ranges.put(span, Lane::HOLE, 0);
        Ok(())
    }

    /// Makes and maps a plan's pages, or else leaves nothing behind.
    fn map(&self, driver: &Driver, plan: &Plan) -> Result<Vec<(Address, Extent)>> {
        let (mut made, mut mapped) = (Vec::<PageHandle>::new(), Vec::<(Address, Extent)>::new());
        let mut attempt = || {
            for &size in &plan.fresh {
                made.push(driver.create_page(self.own_device(), size)?);
            }
            let moved = plan.moved.iter().filter_map(|page| Some((page.extent.page?, page.extent.size)));
            let mut start = plan.start;
            for (page, size) in moved.chain(made.iter().copied().zip(plan.fresh.iter().copied())) {
                driver.map(start, size, page)?;
                mapped.push((start, Extent { size, page: Some(page) }));
                start += size;
            }
            self.grant(driver, plan.start, plan.size)
        };
        let Err(error) = attempt() else { return Ok(mapped) };
        let unmapped = mapped.iter().map(|(start, extent)| driver.unmap(*start, extent.size));
        unmapped.chain(made.iter().map(|&page| driver.release_page(page))).filter_map(Result::err).for_each(warn);
        Err(error)
    }

    /// Gives back an idle page on which no work is pending. On failure it is restored. The mapping lock must be held.
    pub(super) fn release_page(&self, heap: HeapId, lifted: Lifted, page: PageHandle) -> Result<()> {
        let driver = driver()?;
        driver.unmap(lifted.start, lifted.extent.size).inspect_err(|_| self.lock().heap(heap).restore(lifted))?;
        let mut state = self.lock_to_count();
        state.heap(heap).ranges.put(lifted.node, Lane::HOLE, 0);
        state.ledger(Kind::Device).shrank(lifted.extent.size, 1);
        drop(state);
        // With its address gone the page cannot be restored, so a failure gets a second try.
        let released = driver.release_page(page).or_else(|_| driver.release_page(page));
        self.budget(Kind::Device).give_back(lifted.extent.size);
        released
    }

    /// Gives back reservations in which nothing is mapped.
    pub(super) fn release_addresses(&self) -> Result<()> {
        let mut mapping = self.mapping.lock();
        mapping.unmap_finished(self);
        for heap in page_heaps() {
            loop {
                let mut state = self.lock();
                let ranges = &mut state.heap(heap).ranges;
                let Some(id) = ranges.free_in(Lane::HOLE).find(|&id| ranges.is_whole_span(id)) else { break };
                let span = ranges[id];
                drop(state);
                driver()?.free_addresses(span.start, span.size)?;
                let mut state = self.lock();
                let ranges = &mut state.heap(heap).ranges;
                ranges.take_whole(id);
                ranges.remove_span(id);
            }
        }
        Ok(())
    }
}

/// Lets kernels on `peer` use the pages of `device`, now and later. Segments follow `cudaDeviceEnablePeerAccess`.
pub fn enable_peer_access(device: Option<Device>, peer: Option<Device>) -> Result<()> {
    let (device, peer, driver) = (device_or_current(device)?, device_or_current(peer)?, driver()?);
    if device == peer {
        return Ok(());
    }
    let bit = 1u64.checked_shl(peer.0 as u32);
    let Some(bit) = bit.filter(|_| driver.can_access_peer(peer, device).unwrap_or(false)) else {
        return Err(Error::new(Code::PEER_ACCESS_UNSUPPORTED, format!("{peer} cannot reach the memory of {device}")));
    };
    // Frees must wait for the peer's work, so its context has to be known.
    if !binding::bound_pools().any(|(pool, _)| pool.device == Some(peer)) {
        binding::with_context(Some(peer), |_| Ok(()))?;
    }
    let account = Account::Device(device);
    account.open()?.peers.fetch_or(bit, AcqRel);
    for pool in account.pools() {
        // A fence does not hold back another device.
        if pool.has_open_fences() {
            pool.wait()?;
        }
        let _inside = pool.inside()?;
        let _mapping = pool.mapping.lock();
        let pages: Vec<_> = page_heaps().flat_map(|heap| pool.lock().heap(heap).extents.clone()).collect();
        pages.into_iter().try_for_each(|(start, extent)| pool.grant(driver, start, extent.size))?;
    }
    Ok(())
}
