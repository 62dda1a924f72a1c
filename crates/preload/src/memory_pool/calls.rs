//! The calls that make, change and ask about a memory pool. The driver goes first, so that it judges the arguments.

use std::ffi::c_int;

use super::by_driver;
use super::ledger::Terms;
use super::ledgers::{self, Mark};
use crate::cuda::{self, Device, MemoryPool, PoolProperties, Ptr, SUCCESS, Status};
use crate::pool::Pool;
use crate::{driver, pressure};

/// A default memory pool gets its ledger at its first allocation, with the settings that the driver has for it by then.
/// `None` for a memory pool of host or managed memory, or an imported one.
pub(super) fn ledger_of(handle: MemoryPool, device: Device) -> Option<Mark> {
    ledgers::find(handle).or_else(|| {
        let is_owner = |&owner: &Device| driver::default_memory_pool(owner) == Some(handle);
        let device = std::iter::once(device).chain(driver::devices()).find(is_owner)?;
        let ledger = ledgers::open(Terms { handle, device, is_plain: true, max_size: 0 })?;
        // SAFETY: a default memory pool is never destroyed.
        let threshold = || unsafe { driver::memory_pool_bytes(handle, cuda::RELEASE_THRESHOLD) }.unwrap_or(0);
        ledger.set_attribute(cuda::RELEASE_THRESHOLD, threshold);
        Some(ledger)
    })
}

/// The `CUmemAccess_flags` that a device has for the ledger's blocks.
pub fn access(ledger: Mark, device: Device) -> Option<c_int> {
    // SAFETY: the visit keeps the memory pool alive.
    ledger.visit(|handle| unsafe { driver::memory_pool_access(handle, device) }).flatten()
}

/// Opens the library's pages to each device that has access to the memory pool.
pub(super) fn admit_peers(ledger: Mark) -> Status {
    let Some(pool) = Pool::get().filter(|_| ledger.is_plain() && ledger.needs_peers()) else { return SUCCESS };
    let peers = driver::devices().filter(|&it| it != ledger.device() && access(ledger, it).is_some_and(|it| it != 0));
    let mut statuses = peers.map(|peer| (pool.enable_peer_access)(ledger.device(), peer));
    pool.explain("cudaMemPoolSetAccess", statuses.find(|&status| status != SUCCESS).unwrap_or(SUCCESS))
}

/// Makes the driver's call, and gives the memory pool's ledger to `follow` if that succeeded and there is one.
fn then(driver: impl Fn() -> Status, handle: MemoryPool, follow: impl FnOnce(Mark)) -> Status {
    let status = driver();
    ledgers::find(handle).filter(|_| status == SUCCESS).map(follow);
    status
}

/// # Safety
/// The arguments are those that `driver` passes on.
pub unsafe fn create(driver: impl Fn() -> Status, out: *mut MemoryPool, properties: *const PoolProperties) -> Status {
    let status = pressure::retry(driver);
    // SAFETY: the driver has just read the one and written the other.
    if let (SUCCESS, Some(&handle), Some(it)) = unsafe { (status, out.as_ref(), properties.as_ref()) }
        && (it.allocation_type, it.location.kind) == (cuda::PINNED_ALLOCATION, cuda::LOCATION_DEVICE)
    {
        // A later driver may give the reserved bytes a meaning.
        let is_plain = it.handle_types == 0 && it.usage == 0 && it.reserved == [0; _];
        ledgers::open(Terms { handle, device: it.location.id, is_plain, max_size: it.max_size });
    }
    status
}

/// Its live blocks stay valid, and keep the ledger.
pub fn destroy(driver: impl Fn() -> Status, handle: MemoryPool) -> Status {
    let Some(ledger) = ledgers::find(handle) else { return set_current(driver) };
    // The driver will refuse a default memory pool, and any in a forked child.
    if driver::default_memory_pool(ledger.device()).is_none_or(|default| default == handle) {
        return driver();
    }
    ledgers::unlist(ledger);
    let status = set_current(driver);
    if status == SUCCESS {
        ledger.note_destroyed();
        by_driver::recount(ledger);
    } else {
        ledgers::list(ledger);
    }
    status
}

/// For any call that may change a device's current memory pool.
pub fn set_current(driver: impl Fn() -> Status) -> Status {
    let status = driver();
    ledgers::forget_current();
    status
}

/// # Safety
/// The arguments are those that `driver` passes on.
pub unsafe fn attribute(driver: impl Fn() -> Status, handle: MemoryPool, which: c_int, out: Ptr) -> Status {
    // SAFETY: the driver has just written 64 bits there.
    let write = |bytes| unsafe { out.cast::<usize>().write_unaligned(bytes) };
    then(driver, handle, |ledger| _ = ledger.attribute(which).map(write))
}

/// # Safety
/// The arguments are those that `driver` passes on.
pub unsafe fn set_attribute(driver: impl Fn() -> Status, handle: MemoryPool, which: c_int, value: Ptr) -> Status {
    // SAFETY: the driver has just read 64 bits there.
    then(driver, handle, |ledger| ledger.set_attribute(which, || unsafe { value.cast::<usize>().read_unaligned() }))
}

pub fn set_access(driver: impl Fn() -> Status, handle: MemoryPool) -> Status {
    match (pressure::retry(driver), ledgers::find(handle)) {
        (SUCCESS, Some(ledger)) => admit_peers(ledger),
        (status, _) => status,
    }
}

/// A program trims to make room for others, so memory really goes back, but for what the device's memory pools still reserve.
pub fn trim(driver: impl Fn() -> Status, handle: MemoryPool, keep: usize) -> Status {
    then(driver, handle, |ledger| {
        ledger.trim_to(keep);
        by_driver::recount(ledger);
        let reserved = ledgers::all().filter(|it| it.device() == ledger.device()).map(|it| it.spare()).sum();
        if let Some(pool) = Pool::get().filter(|_| ledger.is_plain()) {
            pool.explain("cudaMemPoolTrimTo", (pool.hook_trim_pages)(ledger.device(), keep.max(reserved)));
        }
    })
}

/// This is when the driver gives back what is above a memory pool's release threshold. The library keeps its memory,
/// which is where the time is saved, so only the figures fall.
#[inline]
pub fn synchronize(driver: impl Fn() -> Status) -> Status {
    let status = driver();
    for ledger in ledgers::all().filter(|_| status == SUCCESS) {
        ledger.release_above_threshold();
        by_driver::recount(ledger);
    }
    status
}
