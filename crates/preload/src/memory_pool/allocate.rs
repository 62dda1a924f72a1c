//! `cuMemAllocAsync` and `cuMemAllocFromPoolAsync`.

use std::cell::Cell;
use std::ptr::null_mut;

use super::ledgers::{self, Mark};
use super::{by_driver, calls};
use crate::cuda::{Device, MemoryPool, NOT_PERMITTED, OUT_OF_MEMORY, Ptr, SUCCESS, Status, Stream};
use crate::pool::Pool;
use crate::{capture, driver, pressure, witness};

thread_local! {
    /// The device of the stream that this thread last allocated on. The library checks the guess at no cost.
    static LAST_DEVICE: Cell<Device> = const { Cell::new(0) };
}

/// # Safety
/// The arguments are those that `driver` passes on.
#[inline]
pub unsafe fn from_current(driver: impl Fn() -> Status, out: *mut Ptr, size: usize, stream: Stream) -> Status {
    // SAFETY: passed on from the caller.
    unsafe {
        quickly(ledgers::known_current(LAST_DEVICE.get()), out, size, stream)
            .unwrap_or_else(|| carefully(driver, out, size, None, stream))
    }
}

/// # Safety
/// As for `from_current`.
#[inline]
pub unsafe fn from(
    driver: impl Fn() -> Status,
    out: *mut Ptr,
    size: usize,
    handle: MemoryPool,
    stream: Stream,
) -> Status {
    // SAFETY: passed on from the caller.
    unsafe {
        quickly(ledgers::find(handle), out, size, stream)
            .unwrap_or_else(|| carefully(driver, out, size, Some(handle), stream))
    }
}

/// The library has a block at hand only for a thread that it has served before, and so never for a host function.
#[inline(always)]
unsafe fn quickly(ledger: Option<Mark>, out: *mut Ptr, size: usize, stream: Stream) -> Option<Status> {
    let ledger = ledger.filter(|ledger| ledger.is_simple() && !capture::is_any_open())?;
    // SAFETY: the caller vouches for both.
    let (out, pool) = (unsafe { out.as_mut() }?, Pool::get()?);
    // SAFETY: the caller vouches for the stream, and no capture is open.
    let block = unsafe { (pool.hook_try_malloc_marked)(size, stream, ledger.device(), ledger.number()) };
    (!block.is_null()).then(|| {
        ledger.add(size);
        *out = block;
        SUCCESS
    })
}

/// The ledger and the stream's device, unless the driver would refuse the call or give it to a graph.
unsafe fn place(handle: Option<MemoryPool>, stream: Stream) -> Option<(Mark, Device)> {
    if driver::current_context_id() == Err(NOT_PERMITTED) {
        return None;
    }
    // SAFETY: passed on from the caller.
    let device = unsafe { driver::device_of_running(stream) }?;
    if capture::is_any_open() && driver::permission() != SUCCESS {
        return None;
    }
    LAST_DEVICE.set(device);
    let ledger = match handle {
        Some(handle) => calls::ledger_of(handle, device),
        None => ledgers::current(device, || calls::ledger_of(driver::current_memory_pool(device)?, device)),
    };
    Some((ledger?, device))
}

#[inline(never)]
unsafe fn carefully(
    driver: impl Fn() -> Status,
    out: *mut Ptr,
    size: usize,
    handle: Option<MemoryPool>,
    stream: Stream,
) -> Status {
    let is_a_request = !out.is_null() && (1..isize::MAX as usize / 2).contains(&size);
    // SAFETY: passed on from the caller.
    let placed = Pool::get().filter(|_| is_a_request).and_then(|pool| Some((pool, unsafe { place(handle, stream) }?)));
    let Some((pool, (ledger, device))) = placed else { return pressure::retry(driver) };
    // SAFETY: passed on from the caller, and `out` is not null.
    unsafe {
        let is_ours = ledger.is_plain() && ledger.device() == device;
        let served = is_ours.then(|| by_library(pool, ledger, &mut *out, size, stream)).flatten();
        served.unwrap_or_else(|| by_driver::allocate(driver, ledger, out, size, stream))
    }
}

/// `None` if it is left to the driver.
unsafe fn by_library(pool: &Pool, ledger: Mark, out: &mut Ptr, size: usize, stream: Stream) -> Option<Status> {
    *out = null_mut();
    // Only a maximum size needs the block counted beforehand, which other threads would see in the figures.
    let is_counted = ledger.has_max_size();
    if is_counted && !ledger.admit(size) {
        return Some(OUT_OF_MEMORY);
    }
    witness::saw_allocation();
    // SAFETY: passed on from the caller.
    let status = unsafe { (pool.hook_malloc_marked)(out, size, stream, ledger.number()) };
    if !out.is_null() && !ledger.has_served() && !begin_serving(ledger) {
        // SAFETY: as above, and the program has not got the block.
        unsafe { (pool.free_async)(std::mem::replace(out, null_mut()), stream) };
    }
    if out.is_null() {
        if is_counted {
            ledger.remove(size);
        }
        return Some(status).filter(|&status| status != SUCCESS);
    }
    if is_counted {
        ledger.confirm()
    } else {
        ledger.add(size)
    }
    Some(SUCCESS)
}

/// If the memory pool's peers cannot be given the library's pages, the driver serves it from now on.
#[cold]
fn begin_serving(ledger: Mark) -> bool {
    ledger.note_needs_peers();
    if calls::admit_peers(ledger) == SUCCESS {
        ledger.note_served()
    } else {
        ledger.leave_to_driver()
    }
    ledger.is_plain()
}
