//! Getting host pages from the driver, and giving them back.

use std::time::Instant;

use crate::base::{Code, Device, Error, Result, Size, host, warn};
use crate::driver::{OrCount, PAGE_GRAIN, PageHandle, driver};
use crate::options::{self, SPILL};
use crate::pool::store::budget::{Budget, budgets};
use crate::pool::store::host_pages::HostPage;

/// The smallest pages suit any later peak, but each takes driver calls to make and to map. So after each so many pages, new
/// ones are up to four times as large.
const PAGES_PER_SIZE: u64 = 4096;
/// The same peak never finds the device laid out quite the same. So a growth makes this share more, for the next one.
const MADE_PER_SPARE: u64 = 32;

pub fn limit() -> Size {
    Size(SPILL.amount_of(0))
}

fn page_size(budget: &Budget) -> Size {
    PAGE_GRAIN * 4u64.pow((budget.host_pages.count() / PAGES_PER_SIZE).min(4) as u32)
}

pub fn past_limit() -> Error {
    Error::new(Code::OUT_OF_MEMORY, format!("it would pass the limit of {} (CUDAPOOL_SPILL)", limit()))
}

/// Pages that together hold at least `size`: idle ones first. After a failure no more is pinned than before.
pub fn obtain(budget: &Budget, size: Size) -> Result<Vec<HostPage>> {
    let mut pages = budget.host_pages.take(size);
    let taken = pages.iter().map(|page| page.size).sum();
    let lacking = size.saturating_sub(taken);
    let Err(error) = make(budget, lacking, &mut pages) else {
        let mut spare = Vec::new();
        // They are a convenience, and the request stands without them.
        make(budget, (lacking / MADE_PER_SPARE).round_down(PAGE_GRAIN), &mut spare).unwrap_or_default();
        budget.host_pages.put(spare);
        return Ok(pages);
    };
    budget.host_pages.put(pages);
    release(budget, taken, Instant::now());
    if error.code() == Code::NOT_SUPPORTED && budget.host_pages.note_unsupported() {
        warn("CUDAPOOL_SPILL has no effect: this driver or device has no host pages, which take CUDA 12.2 or later");
    }
    Err(error)
}

fn make(budget: &Budget, mut lacking: Size, pages: &mut Vec<HostPage>) -> Result<()> {
    /// Other processes may be pinning too, so the host is asked again after this much.
    const BETWEEN_LOOKS: Size = Size::mib(256);
    let (stock, device) = (&budget.host_pages, budget.account.device().expect("only a device spills"));
    let mut unchecked = BETWEEN_LOOKS;
    while lacking > Size::ZERO {
        if unchecked >= BETWEEN_LOOKS {
            check_host(lacking)?;
            unchecked = Size::ZERO;
        }
        let size = page_size(budget).min(lacking);
        if !stock.admit(size, limit()) {
            return Err(past_limit());
        }
        let handle = create(device, size).inspect_err(|_| stock.let_go(size))?;
        stock.note_made();
        pages.push(HostPage { handle, size });
        (lacking, unchecked) = (lacking - size, unchecked + size);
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
    driver.create_host_page(nearest, size).or_else(|mut refusal| {
        for node in host::nodes().into_iter().filter(|&node| node != nearest) {
            match driver.create_host_page(node, size) {
                Err(error) if error.is_out_of_memory() => refusal = error,
                Err(_) => {}
                page => return page,
            }
        }
        Err(refusal)
    })
}

pub fn release_all(budget: &Budget) {
    release(budget, Size::ZERO, Instant::now());
}

/// Makes pages idle. They go back at once if `SPILL` has been lowered meanwhile.
pub fn put(budget: &Budget, pages: impl IntoIterator<Item = HostPage>) {
    budget.host_pages.put(pages);
    release(budget, budget.host_pages.room(limit()), Instant::now());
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
