//! Getting host pages from the driver, and giving them back.

use std::time::Instant;

use crate::base::{Code, Device, Error, Result, Size, host};
use crate::driver::{OrCount, PAGE_GRAIN, PageHandle, driver};
use crate::options::{self, SPILL};
use crate::pool::store::budget::{Budget, budgets};
use crate::pool::store::host_pages::HostPage;

/// Pages are of one size, so that any peak can use those of the last. Each is a mapping of the host's too, and Linux
/// allows a process 65,530 of those.
const MOST_PAGES: u64 = 16384;

pub fn limit() -> Size {
    Size(SPILL.amount_of(0))
}

pub fn page_size() -> Size {
    (limit() / MOST_PAGES).round_up(PAGE_GRAIN).max(PAGE_GRAIN)
}

pub fn past_limit() -> Error {
    Error::new(Code::OUT_OF_MEMORY, format!("it would pass the limit of {} (CUDAPOOL_SPILL)", limit()))
}

/// Pages that together hold at least `size`: idle ones first. After a failure, all that were got are idle.
pub fn obtain(budget: &Budget, size: Size) -> Result<Vec<HostPage>> {
    let mut pages = budget.host_pages.take(size);
    let lacking = size.saturating_sub(pages.iter().map(|page| page.size).sum());
    make(budget, lacking, &mut pages).inspect_err(|_| budget.host_pages.put(pages.drain(..)))?;
    Ok(pages)
}

fn make(budget: &Budget, size: Size, pages: &mut Vec<HostPage>) -> Result<()> {
    /// Other processes may be pinning too, so the host is asked again after this much.
    const BETWEEN_LOOKS: Size = Size::mib(256);
    let (stock, page_size) = (&budget.host_pages, page_size());
    let device = budget.account.device().expect("only a device spills");
    let (mut lacking, mut unchecked) = (size.round_up(page_size), BETWEEN_LOOKS);
    while lacking > Size::ZERO {
        if unchecked >= BETWEEN_LOOKS {
            check_host(lacking)?;
            unchecked = Size::ZERO;
        }
        if !stock.admit(page_size, limit()) {
            return Err(past_limit());
        }
        let handle = create(device, page_size).inspect_err(|_| stock.let_go(page_size))?;
        stock.note_made();
        pages.push(HostPage { handle, size: page_size });
        (lacking, unchecked) = (lacking - page_size, unchecked + page_size);
    }
    Ok(())
}

/// The driver would go on pinning until the kernel kills a process.
fn check_host(size: Size) -> Result<()> {
    let room = options::room_on_host(budgets().map(|budget| budget.host_pages.held()).sum());
    let refusal = || Error::new(Code::OUT_OF_MEMORY, format!("the host can spare only {room} more"));
    (size <= room).then_some(()).ok_or_else(refusal)
}

/// On the nearest node that gives one. That may be full, or closed to this process.
fn create(device: Device, size: Size) -> Result<PageHandle> {
    let driver = driver()?;
    let nearest = driver.nearest_node(device)?;
    driver.create_host_page(nearest, size).or_else(|refusal| {
        let others = host::nodes().into_iter().filter(|&node| node != nearest);
        others.filter_map(|node| driver.create_host_page(node, size).ok()).next().ok_or(refusal)
    })
}

/// Gives back the pages that have been idle since `since`, as long as more than `keep` is idle. It waits for nothing.
pub fn release(budget: &Budget, keep: Size, since: Instant) {
    for page in budget.host_pages.take_surplus(keep, since) {
        match driver().and_then(|driver| driver.destroy_page(page.handle)).or_count() {
            Some(()) => budget.host_pages.let_go(page.size),
            None => budget.host_pages.put([page]),
        }
    }
}
