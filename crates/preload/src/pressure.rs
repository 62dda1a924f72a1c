//! Keeps the cache from standing in the way of memory that the program gets elsewhere, and says how much there is.

use crate::cuda::{Device, OUT_OF_MEMORY, SUCCESS, Status};
use crate::driver;
use crate::pool::{CURRENT_DEVICE, Pool};

/// Makes a driver call, and once more with the cache released if it ran out of memory.
#[inline]
pub fn retry(driver: impl Fn() -> Status) -> Status {
    let status = driver();
    if status == OUT_OF_MEMORY && release_cache() { driver() } else { status }
}

/// A release that fails part way may still have made room, so the call is worth repeating either way.
#[cold]
fn release_cache() -> bool {
    Pool::get().map(|pool| (pool.clear)()).is_some()
}

/// `cuMemGetInfo`: memory that the pool would give back counts as free, and the card is no larger than its limit.
///
/// # Safety
/// `free` and `total` are the arguments that `driver` passes on.
pub unsafe fn memory_info(driver: impl Fn() -> Status, free: *mut usize, total: *mut usize) -> Status {
    // The pool is asked last: had another thread trimmed it after it answered, those bytes would count twice.
    let status = driver();
    let (SUCCESS, Some(pool)) = (status, Pool::get()) else { return status };
    // SAFETY: the driver has just written to each that is not null.
    let (mut free_bytes, given_total) = unsafe { (free.as_ref().copied(), total.as_ref().copied()) };
    let Some(mut total_bytes) = given_total.or_else(|| driver::total_memory(driver::current_device()?)) else {
        return status;
    };
    if let Some(free_bytes) = &mut free_bytes {
        let mut releasable = 0;
        (pool.releasable)(CURRENT_DEVICE, &mut releasable);
        *free_bytes = (*free_bytes + releasable).min(total_bytes);
    }
    (pool.hook_within_limit)(CURRENT_DEVICE, &mut total_bytes, free_bytes.as_mut());
    for (out, bytes) in [(total, given_total.and(Some(total_bytes))), (free, free_bytes)] {
        // SAFETY: as above. Each has a value only if it is not null.
        bytes.inspect(|&bytes| unsafe { *out = bytes });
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
        (pool.hook_within_limit)(device, total, None);
    }
    status
}
