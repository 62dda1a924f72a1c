//! Keeps the cache from standing in the way of memory that the program gets elsewhere.

use crate::cuda::{OUT_OF_MEMORY, SUCCESS, Status};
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

/// `cuMemGetInfo`: memory that the pool would give back counts as free.
///
/// # Safety
/// `free` and `total` are the arguments that `driver` passes on.
pub unsafe fn memory_info(driver: impl Fn() -> Status, free: *mut usize, total: *mut usize) -> Status {
    // The pool is asked last: had another thread trimmed it after it answered, those bytes would count twice.
    let status = driver();
    let mut releasable = 0;
    if status == SUCCESS
        && !free.is_null()
        && let Some(pool) = Pool::get()
        && (pool.releasable)(CURRENT_DEVICE, &mut releasable) == SUCCESS
    {
        // SAFETY: the driver has just written to each that is not null.
        unsafe { *free = (*free + releasable).min(total.as_ref().copied().unwrap_or(usize::MAX)) };
    }
    status
}
