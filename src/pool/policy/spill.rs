//! `SPILL`: the last step of running out. The request gets what the device still has, and host pages for the rest.

use std::time::{Duration, Instant};

use super::dispose::{finish_pending, unpark};
use super::{neighbours, shrink, spilled_scratch};
use crate::base::{ALIGNMENT, Error, Kind, Result, Size, warn};
use crate::driver::{PAGE_GRAIN, StreamHandle, driver};
use crate::observe::Tag;
use crate::options::{DISABLE, SPILL};
use crate::pool::backing::host_pages;
use crate::pool::backing::mapping::Mapper;
use crate::pool::backing::spills::{self, DevicePart};
use crate::pool::contexts::binding::inside;
use crate::pool::order::graph::Graph;
use crate::pool::registry::accounts::pools_of;
use crate::pool::registry::pool::Pool;
use crate::pool::store::block::{Block, Need, Obtained, Origin};
use crate::pool::store::budget::{Budget, budgets};
use crate::ranges::Alignment;

/// Blocks up to this size share pages.
const LARGEST_SHARED: Size = Size::mib(1);

pub fn may_serve(pool: &Pool, need: &Need) -> bool {
    SPILL.is_on()
        && !DISABLE.is_on()
        && need.kind() == Kind::Device
        && !pool.budget(Kind::Device).host_pages.is_unsupported()
}

/// Whether any device has spilled, and so may have host pages to give back.
pub fn has_begun() -> bool {
    budgets().any(|budget| budget.host_pages.has_spilled())
}

/// `capture` is the graph that the request's stream is capturing, with that stream.
pub fn obtain(pool: &Pool, need: &Need, capture: Option<(&Graph, StreamHandle)>) -> Result<Obtained> {
    let reused = capture.map(|(graph, handle)| spilled_scratch::take(pool, need, graph, handle)).transpose()?;
    if let Some(block) = reused.flatten() {
        return Ok(Obtained::miss(block));
    }
    let budget = pool.budget(Kind::Device);
    if need.size > budget.capacity() + host_pages::limit() {
        return Err(host_pages::past_limit());
    }
    // What could never fit was refused at once, with no cache given back for it.
    if need.size > budget.capacity() {
        shrink::trim(budget.account, Size::ZERO)?;
        let free = inside(pool).and_then(|_inside| driver()?.free_memory())?;
        pool.device.filter(|_| free < budget.room()).into_iter().for_each(neighbours::ask_all);
    }
    let _inside = inside(pool)?;
    let obtained = place(pool, need);
    if !obtained.as_ref().is_err_and(Error::is_out_of_memory) || !has_begun() {
        return obtained;
    }
    // Freed blocks keep their host pages until their work has finished, and other devices keep theirs for a while.
    pools_of(budget.account).try_for_each(finish_pending)?;
    budgets().filter(|other| other.account != budget.account).for_each(host_pages::release_all);
    place(pool, need)
}

fn place(pool: &Pool, need: &Need) -> Result<Obtained> {
    let (budget, size) = (pool.budget(Kind::Device), need.size.round_up(ALIGNMENT));
    let block = |address| Block { pool: pool.id, source: need.source, address, size, origin: Origin::Spilled };
    let is_shared = size <= LARGEST_SHARED && need.alignment == Alignment::Any && !need.whole;
    let mut mapper = Mapper::lock(pool);
    if let Some(address) = is_shared.then(|| pool.lock().spills_mut().take(need.source, size)).flatten() {
        return Ok(Obtained::miss(block(address)));
    }
    let pages = size.round_up(PAGE_GRAIN);
    let on_device = pages.min(spills::room_on_device(pool)?);
    if pages - on_device > budget.host_pages.room(host_pages::limit()) {
        return Err(host_pages::past_limit());
    }
    let device_part = DevicePart::make(pool, on_device);
    match host_pages::obtain(budget, pages - device_part.size()) {
        Ok(host_part) => spills::build(&mut mapper, (device_part, host_part), need.source, (size, is_shared)),
        Err(error) => {
            device_part.undo(&mut mapper);
            Err(error)
        }
    }
    .map(|address| Obtained::miss(block(address)))
}

/// Says that spilling has started, if this request is the device's first.
pub fn announce(budget: &Budget, size: Size, tag: &Tag, refusal: &Error) -> bool {
    let Some(device) = budget.account.device().filter(|_| budget.host_pages.note_spill()) else { return false };
    warn(format_args!(
        "{device} is full: asked for {size}{tag}, but {refusal}. New blocks spill to host memory, up to {} \
         (CUDAPOOL_SPILL), until it has room again. Kernels use them far more slowly. Later spills are not reported.",
        host_pages::limit(),
    ));
    true
}

/// Gives back idle host pages until at most `keep` bytes of them are left.
pub fn trim(budget: &Budget, keep: Size) -> Result<()> {
    pools_of(budget.account).filter(|pool| has_freed_blocks(pool)).try_for_each(finish_pending)?;
    release(budget, keep, Instant::now())
}

fn has_freed_blocks(pool: &Pool) -> bool {
    pool.lock().spills().has_freed_blocks()
}

/// For after `SPILL` has been lowered.
pub fn enforce_limit(budget: &Budget) -> Result<()> {
    trim(budget, budget.host_pages.room(host_pages::limit()))
}

/// Gives back the host pages that have been idle for `wait`.
pub fn release_idle(budget: &Budget, wait: Duration) -> Result<()> {
    for pool in pools_of(budget.account).filter(|pool| has_freed_blocks(pool)) {
        pool.progress.probe();
        unpark(pool);
    }
    Instant::now().checked_sub(wait).map_or(Ok(()), |since| release(budget, Size::ZERO, since))
}

fn release(budget: &Budget, keep: Size, since: Instant) -> Result<()> {
    if budget.host_pages.held() > Size::ZERO {
        let _relaxed = driver()?.relax()?;
        host_pages::release(budget, keep, since);
    }
    Ok(())
}
