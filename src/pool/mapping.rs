//! The driver's side of the pages backing: reserving, mapping, granting and unmapping.

use std::sync::atomic::Ordering::{AcqRel, Acquire};

use super::Pool;
use super::binding::{self, device_or_current};
use super::budget::Account;
use super::heap::{HeapId, Lifted};
use super::stitches::{Leftover, Page};
use crate::base::{Address, Bytes, Code, Device, Error, Kind, Result};
use crate::driver::{PAGE_GRAIN, PageHandle, driver};
use crate::ranges::Lane;
use crate::source::Source;

/// Its lock is held during every change to a pool's mappings.
#[derive(Default)]
pub struct Mapping {
    leftovers: Vec<Leftover>,
}

impl Mapping {
    /// What the driver will not take now is tried again next time.
    fn tidy(&mut self) {
        self.leftovers.retain(|leftover| {
            let tidied = driver().and_then(|driver| match *leftover {
                Leftover::Mapping(start, size) => driver.unmap(start, size),
                Leftover::Reservation(start, size) => driver.free_addresses(start, size),
                Leftover::Page(page) => driver.release_page(page),
            });
            tidied.is_err()
        });
    }
}

fn page_heaps() -> impl Iterator<Item = HeapId> {
    HeapId::all().filter(|heap| heap.source() == Source::Pages)
}

impl Pool {
    /// Whether kernels on `device` can use this pool's pages.
    pub(super) fn grants(&self, device: Device) -> bool {
        self.device == Some(device) || self.budget(Kind::Device).peers.load(Acquire) >> device.0 & 1 != 0
    }

    fn grant(&self, start: Address, size: Bytes) -> Result<()> {
        driver()?.grant(start, size, (0..u64::BITS as i32).map(Device).filter(|&device| self.grants(device)))
    }

    /// Adds a hole of at least `size` to a heap. Addresses cost nothing, so there is room to grow in place, unless the
    /// process is short of them.
    pub(super) fn reserve_addresses(&self, heap: HeapId, size: Bytes) -> Result<()> {
        let (driver, total) = (driver()?, self.budget(Kind::Device).total);
        let least = size.next_multiple_of(PAGE_GRAIN);
        let mut span = if heap.is_large() { 2 * total } else { total / 8 };
        let start = loop {
            span = (span / PAGE_GRAIN * PAGE_GRAIN).max(least);
            match driver.reserve_addresses(span) {
                Err(error) if error.is_out_of_memory() && span > least => span /= 4,
                start => break start?,
            }
        };
        let mut state = self.lock();
        let ranges = &mut state.heap(heap).ranges;
        let span = ranges.add_span(start, span, 0);
        ranges.put(span, Lane::HOLE, 0);
        Ok(())
    }

    /// Maps pages side by side, or else leaves none mapped.
    fn map(&self, mapping: &mut Mapping, start: Address, pages: &[Page]) -> Result<()> {
        let (driver, mut end, mut mapped) = (driver()?, start, Vec::new());
        let all_mapped = pages.iter().try_for_each(|page| {
            driver.map(end, page.size, page.handle)?;
            mapped.push(Leftover::Mapping(end, page.size));
            end += page.size;
            Ok(())
        });
        all_mapped.and_then(|()| self.grant(start, end - start)).inspect_err(|_| {
            mapping.leftovers.extend(mapped);
            mapping.tidy();
        })
    }

    /// Makes pages of these sizes and maps them from `start` on, or else leaves nothing behind.
    pub(super) fn map_new(&self, mapping: &mut Mapping, start: Address, sizes: &[Bytes]) -> Result<Vec<Page>> {
        let (driver, device) = (driver()?, self.device.expect("only a device's pool has pages"));
        mapping.tidy();
        let mut pages = Vec::<Page>::new();
        let made = sizes.iter().try_for_each(|&size| {
            let home = pages.last().map_or(start, |last| last.home + last.size);
            driver.create_page(device, size).map(|handle| pages.push(Page { home, size, handle }))
        });
        if let Err(error) = made.and_then(|()| self.map(mapping, start, &pages)) {
            mapping.leftovers.extend(pages.iter().map(|page| Leftover::Page(page.handle)));
            mapping.tidy();
            return Err(error);
        }
        Ok(pages)
    }

    /// Maps pages at a second, new address, and returns that reservation.
    pub(super) fn map_again(&self, mapping: &mut Mapping, pages: &[Page]) -> Result<(Address, Bytes)> {
        let size = pages.iter().map(|page| page.size).sum();
        let start = driver()?.reserve_addresses(size)?;
        self.map(mapping, start, pages).map(|()| (start, size)).inspect_err(|_| {
            mapping.leftovers.push(Leftover::Reservation(start, size));
            mapping.tidy();
        })
    }

    /// Unmaps the longest unused stitches, if there are too many and their work has finished.
    pub(super) fn unmap_surplus(&self, mapping: &mut Mapping) {
        let surplus = self.lock().stitches.surplus();
        if surplus.is_empty() || self.poll_fences() < self.fences.load(Acquire) {
            return;
        }
        for (tick, stream, start) in surplus {
            if stream.is_none_or(|stream| stream.poll() >= tick) {
                self.lock().stitches.evict(start, tick, &mut mapping.leftovers);
            }
        }
        mapping.tidy();
    }

    /// Gives back an idle page on which no work is pending. If it cannot be unmapped, it is restored.
    pub(super) fn release_page(
        &self,
        mapping: &mut Mapping,
        heap: HeapId,
        lifted: Lifted,
        page: PageHandle,
    ) -> Result<()> {
        let driver = driver()?;
        self.lock().stitches.let_go(lifted.start, &mut mapping.leftovers);
        mapping.tidy();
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
    pub(super) fn release_addresses(&self) {
        let mut mapping = self.mapping.lock();
        for heap in page_heaps() {
            let mut state = self.lock();
            let ranges = &mut state.heap(heap).ranges;
            for id in ranges.free_in(Lane::HOLE).filter(|&id| ranges.is_whole_span(id)).collect::<Vec<_>>() {
                mapping.leftovers.push(Leftover::Reservation(ranges[id].start, ranges[id].size));
                ranges.take_whole(id);
                ranges.remove_span(id);
            }
        }
        mapping.tidy();
    }

    /// Every mapping that stands now.
    fn mapped(&self) -> Vec<(Address, Bytes)> {
        let mut state = self.lock();
        let mut all: Vec<_> = state.stitches.0.iter().map(|stitch| (stitch.start, stitch.size())).collect();
        for heap in page_heaps() {
            all.extend(state.heap(heap).extents.iter().map(|(&start, extent)| (start, extent.size)));
        }
        all
    }
}

/// Lets kernels on `peer` use the pages of `device`, now and later. Segments follow `cudaDeviceEnablePeerAccess`.
pub fn enable_peer_access(device: Option<Device>, peer: Option<Device>) -> Result<()> {
    let (device, peer) = (device_or_current(device)?, device_or_current(peer)?);
    if device == peer {
        return Ok(());
    }
    if !driver()?.can_access_peer(peer, device)? {
        return Err(Error::new(Code::PEER_ACCESS_UNSUPPORTED, format!("{peer} cannot reach the memory of {device}")));
    }
    // Frees must wait for the peer's work, so its context has to be known.
    if !binding::bound_pools().any(|(pool, _)| pool.device == Some(peer)) {
        binding::with_context(Some(peer), |_| Ok(()))?;
    }
    let account = Account::Device(device);
    account.open()?.peers.fetch_or(1 << peer.0, AcqRel);
    for pool in account.pools() {
        // A fence does not hold back another device.
        if pool.has_open_fences() {
            pool.wait()?;
        }
        let _inside = pool.inside()?;
        let _mapping = pool.mapping.lock();
        pool.mapped().into_iter().try_for_each(|(start, size)| pool.grant(start, size))?;
    }
    Ok(())
}
