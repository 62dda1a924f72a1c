//! Keeps the cache from standing in the way of memory that the program gets elsewhere, and says how much there is.

use crate::cuda::{Device, OUT_OF_MEMORY, SUCCESS, Status};
use crate::driver;
use crate::pool::{CURRENT_DEVICE, Pool, call_back};

/// Makes a driver call, and again as the caches give way if it ran out of memory.
#[inline]
pub fn retry(driver: impl Fn() -> Status) -> Status {
    retry_on(CURRENT_DEVICE, driver)
}

/// Likewise, for a call that names its device.
#[inline]
pub fn retry_on(device: Device, driver: impl Fn() -> Status) -> Status {
    let status = driver();
    if status == OUT_OF_MEMORY { make_room(device, &driver) } else { status }
}

/// This process's cache goes first, and then those of its neighbours.
#[cold]
fn make_room(device: Device, mut driver: &dyn Fn() -> Status) -> Status {
    let Some(pool) = Pool::get() else { return OUT_OF_MEMORY };
    // A release that fails part way may still have made room, so the call is worth repeating either way.
    (pool.clear)();
    match driver() {
        // SAFETY: the pool calls `call_back` only before it returns.
        OUT_OF_MEMORY => unsafe { (pool.hook_ask_neighbours)(device, call_back, (&raw mut driver).cast()) },
        status => status,
    }
}

/// `cuMemGetInfo`: memory that this pool or its neighbours would give back counts as free, and the card is no larger than its limit.
///
/// # Safety
/// `free` and `total` are the arguments that `driver` passes on.
pub unsafe fn memory_info(driver: impl Fn() -> Status, free: *mut usize, total: *mut usize) -> Status {
    // The pool is asked last: had another thread trimmed it after it answered, those bytes would count twice.
    let status = driver();
    let (SUCCESS, Some(pool)) = (status, Pool::get()) else { return status };
    // SAFETY: the driver has just written to each that is not null.
    let (given_free, given_total) = unsafe { (free.as_ref().copied(), total.as_ref().copied()) };
    let Some(mut total_bytes) = given_total.or_else(|| driver::total_memory(driver::current_device()?)) else {
        return status;
    };
    let mut free_bytes = given_free.unwrap_or(0);
    (pool.hook_memory_info)(&mut free_bytes, &mut total_bytes);
    for (out, bytes) in [(total, total_bytes), (free, free_bytes)] {
        // SAFETY: as above.
        if let Some(out) = unsafe { out.as_mut() } {
            *out = bytes;
        }
    }
    status
}

/// `cuDeviceTotalMem`, which is also where `cudaGetDeviceProperties` gets its figure.
///
/// # Safety
/// `total` is where `driver` puts the size.
pub unsafe fn total_memory(driver: impl Fn() -> Status, total: *mut usize, device: Device) -> Status {
    let status = driver();
    // SAFETY: passed on from the caller.
    if let (SUCCESS, Some(total), Some(pool)) = (status, unsafe { total.as_mut() }, Pool::get()) {
        (pool.hook_within_limit)(device, total);
    }
    status
}
