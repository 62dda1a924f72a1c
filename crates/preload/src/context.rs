//! Tells the pool of contexts that come and go, and of which can reach each other's memory.

use std::ptr::null_mut;

use crate::cuda::{Ptr, SUCCESS, Status};
use crate::pool::Pool;
use crate::{capture, driver, pressure};

/// A context that never allocates can still use pinned and managed blocks, so their frees must wait for it.
///
/// # Safety
/// `out` is where `driver` puts the context.
pub unsafe fn create(driver: impl Fn() -> Status, out: *mut Ptr) -> Status {
    let status = pressure::retry(driver);
    if status == SUCCESS
        && !out.is_null()
        && let Some(pool) = Pool::get()
    {
        // SAFETY: the driver has just put a live context there.
        pool.explain("tracking a new context", unsafe { (pool.context_add)(*out) });
    }
    status
}

/// Any call that may destroy a context, and its memory with it. One that fails may have got that far.
/// `destroys` is the handle that does not outlive it.
pub fn end(driver: impl Fn() -> Status, destroys: Option<Ptr>) -> Status {
    let status = driver();
    capture::forget_dead(destroys.filter(|_| status == SUCCESS));
    if let Some(pool) = Pool::get() {
        // The check fails only where the driver has shut down, and then no memory is left to forget.
        (pool.context_check)();
    }
    status
}

/// `cuCtxEnablePeerAccess`: the current context may now reach the memory of `owner`.
///
/// # Safety
/// `owner` is the argument that `driver` passes on.
pub unsafe fn enable_peer_access(driver: impl Fn() -> Status, owner: Ptr) -> Status {
    let status = pressure::retry(driver);
    let (SUCCESS, Some(pool)) = (status, Pool::get()) else { return status };
    for context in [owner, null_mut()] {
        // SAFETY: the driver has just accepted `owner`, and null stands for the current context.
        pool.explain("tracking a peer's context", unsafe { (pool.context_add)(context) });
    }
    // SAFETY: as above.
    match (unsafe { driver::device_of(owner) }, driver::current_device()) {
        (Some(owning), Some(accessing)) if owning != accessing => {
            pool.explain("cudaDeviceEnablePeerAccess", (pool.enable_peer_access)(owning, accessing))
        }
        _ => SUCCESS,
    }
}
