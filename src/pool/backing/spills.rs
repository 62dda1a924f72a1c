//! The driver's side of a spill: mapping its pages, exchanging host pages for the device's, and taking it apart.

use super::host_pages;
use super::mapping::Mapper;
use super::pages::LARGEST_PAGE;
use crate::base::{Addr, Code, Device, Error, Kind, Result, Size};
use crate::driver::{OrCount, PAGE_GRAIN, driver, insist};
use crate::pool::order::context::Context;
use crate::pool::order::gate::is_watched;
use crate::pool::registry::pool::Pool;
use crate::pool::store::budget::Charge;
use crate::pool::store::host_pages::HostPage;
use crate::pool::store::spills::Spill;
use crate::pool::store::stitches::{Leftover, Page};
use crate::pool::thread::local::lock_to_count;
use crate::source::Source;

/// Left free on the card: the driver needs page tables for the host pages, and room for the kernels that it loads.
const FOR_THE_DRIVER: Size = Size::mib(64);

/// How much the device could still give.
pub fn room_on_device(pool: &Pool) -> Result<Size> {
    let free = driver()?.free_memory()?.saturating_sub(FOR_THE_DRIVER);
    Ok(free.min(pool.budget(Kind::Device).room()).round_down(PAGE_GRAIN))
}

/// Device pages that are not mapped yet.
#[derive(Default)]
pub struct DevicePart(Vec<(Page, Charge)>);

impl DevicePart {
    /// Up to `size`: as much as the driver gives.
    pub fn make(pool: &Pool, size: Size) -> Self {
        let mut part = Self::default();
        while let lacking @ Size(1..) = size - part.size()
            && let Ok(page) = make_page(pool, Addr(0), lacking.min(LARGEST_PAGE))
        {
            part.0.push(page);
        }
        part
    }

    pub fn size(&self) -> Size {
        self.0.iter().map(|(page, _)| page.size).sum()
    }

    pub fn undo(self, mapper: &mut Mapper) {
        mapper.undo(self.0.iter().map(|(page, _)| Leftover::Page(page.handle)));
    }
}

fn make_page(pool: &Pool, home: Addr, size: Size) -> Result<(Page, Charge)> {
    let device = pool.device.expect("only a device's pool has pages");
    pool.budget(Kind::Device).spend(size, || Ok(Page { home, size, handle: driver()?.create_page(device, size)? }))
}

/// Maps the pages at new addresses, and cuts a block of `size` from their front. After a failure none is left.
pub fn build(
    mapper: &mut Mapper,
    (device_part, host_part): (DevicePart, Vec<HostPage>),
    source: Source,
    (size, is_shared): (Size, bool),
) -> Result<Addr> {
    let (pool, budget) = (mapper.pool, mapper.pool.budget(Kind::Device));
    let all = device_part.0.iter().map(|(page, _)| (page.handle, page.size));
    let all = all.chain(host_part.iter().map(|page| (page.handle, page.size)));
    let reserved = all.clone().map(|(_, size)| size).sum();
    let mapped = driver().and_then(|driver| driver.reserve_addresses(reserved)).and_then(|start| {
        let place =
            |end: &mut Addr, (handle, size)| Some(Page { home: std::mem::replace(end, *end + size), size, handle });
        let (pages, border) = (all.scan(start, place).collect(), start + device_part.size());
        let spill = Spill { start, size: reserved, source, pages, border, is_shared, is_exported: false };
        map(mapper, source, &spill.pages).inspect_err(|_| mapper.undo([Leftover::Reservation(start, reserved)]))?;
        Ok(spill)
    });
    match mapped {
        Ok(spill) => {
            let (start, mut state) = (spill.start, lock_to_count(pool));
            device_part.0.into_iter().for_each(|(_, charge)| state.hold(Kind::Device, charge, 1));
            state.spills_mut().add(spill, size);
            Ok(start)
        }
        Err(error) => {
            device_part.undo(mapper);
            budget.host_pages.put(host_part);
            // Nothing would give them back later, if this was the first spill.
            if !budget.host_pages.has_spilled() {
                host_pages::release_all(budget);
            }
            Err(error)
        }
    }
}

fn mappings(pages: &[Page]) -> impl Iterator<Item = Leftover> {
    pages.iter().map(|page| Leftover::Mapping(page.home, page.size))
}

/// Maps a run of pages of a spill for all who may use them, or else leaves none mapped.
fn map(mapper: &mut Mapper, source: Source, pages: &[Page]) -> Result<()> {
    let Some((first, last)) = pages.first().zip(pages.last()) else { return Ok(()) };
    let (pool, start, end) = (mapper.pool, first.home, last.home + last.size);
    mapper.map(start, pages)?;
    let grant =
        |peers: Vec<_>| if peers.is_empty() { Ok(()) } else { driver()?.grant(start, end - start, peers.into_iter()) };
    unannounced_peers(pool, source).and_then(grant).inspect_err(|_| mapper.undo(mappings(pages)))
}

/// Segments follow `cudaDeviceEnablePeerAccess`, of which only the preload tells the pool. So without it, what stands in
/// for a segment is open to every device that could be a peer.
fn unannounced_peers(pool: &Pool, source: Source) -> Result<Vec<Device>> {
    let Some(own) = pool.device.filter(|_| source == Source::Segments && !is_watched()) else { return Ok(Vec::new()) };
    let driver = driver()?;
    let others = (0..driver.device_count()?).map(Device).filter(|&other| other != own);
    others.filter_map(|other| driver.can_access_peer(other, own).map(|can| can.then_some(other)).transpose()).collect()
}

fn as_host_pages(pages: &[Page]) -> impl Iterator<Item = HostPage> {
    pages.iter().map(|page| HostPage { handle: page.handle, size: page.size })
}

/// Takes back a block on which no work is pending. With its spill's last, the host pages become idle.
pub fn put(pool: &Pool, address: Addr) {
    let _relaxed = driver().and_then(|driver| driver.relax()).or_count();
    let mut mapper = Mapper::lock(pool);
    let mut state = lock_to_count(pool);
    let Some(spill) = state.spills_mut().put(address) else { return };
    let _charge = state.let_go(Kind::Device, spill.border - spill.start, spill.device_pages().len() as u64);
    drop(state);
    mapper.undo(mappings(&spill.pages).chain([Leftover::Reservation(spill.start, spill.size)]));
    mapper.undo(spill.device_pages().iter().map(|page| Leftover::Page(page.handle)));
    host_pages::put(pool.budget(Kind::Device), as_host_pages(spill.host_pages()));
}

/// Moves the first host pages of a spill, at least one and otherwise up to `most` bytes, into one device page at the same
/// addresses. Returns the live blocks that are now wholly on the device. After a failure the spill is as it was.
///
/// No work may use the spill.
pub fn exchange(mapper: &mut Mapper, context: &Context, spill: &Spill, most: Size) -> Result<Vec<Addr>> {
    let (pool, all) = (mapper.pool, spill.host_pages());
    let old = &all[..all.partition_point(|page| page.home + page.size <= spill.border + most).max(1)];
    let (new, charge) = make_page(pool, spill.border, old.iter().map(|page| page.size).sum())?;
    let mut unmapped = 0;
    if let Err(error) = copy_into(mapper, context, new).and_then(|()| swap(mapper, spill, old, new, &mut unmapped)) {
        mapper.undo([Leftover::Page(new.handle)]);
        return restore(mapper, spill, &old[..unmapped]).and(Err(error));
    }
    host_pages::put(pool.budget(Kind::Device), as_host_pages(old));
    let mut state = lock_to_count(pool);
    state.hold(Kind::Device, charge, 1);
    Ok(state.move_border(spill.start, new))
}

/// Fills a page that is not mapped yet with what lies at its home now.
fn copy_into(mapper: &mut Mapper, context: &Context, page: Page) -> Result<()> {
    let (aside, reserved) = mapper.map_again(&[page])?;
    // SAFETY: both ranges are mapped until the copy has finished, and nobody else knows the page.
    let copied = context.run_now(|stream| unsafe { context.driver.copy(aside, page.home, page.size, stream) });
    if copied.is_err() {
        // The copy may have been queued all the same.
        insist(|| mapper.pool.progress.wait()).or_count();
    }
    mapper.undo([Leftover::Mapping(aside, page.size), Leftover::Reservation(aside, reserved)]);
    copied
}

/// It counts the old pages that it has unmapped.
fn swap(mapper: &mut Mapper, spill: &Spill, old: &[Page], new: Page, unmapped: &mut usize) -> Result<()> {
    old.iter().try_for_each(|page| driver()?.unmap(page.home, page.size).map(|()| *unmapped += 1))?;
    map(mapper, spill.source, &[new])
}

/// The program's data is in these pages, so it does not give up at once.
fn restore(mapper: &mut Mapper, spill: &Spill, pages: &[Page]) -> Result<()> {
    insist(|| map(mapper, spill.source, pages)).map_err(|cause| {
        Error::new(Code::UNKNOWN, format!("the spilled memory at {} can no longer be reached: {cause}", spill.border))
    })
}
