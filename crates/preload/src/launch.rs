//! Calls that queue work which may wait for a later call, as a kernel that spins on a flag does. The pool's helper thread
//! must know when none is under way.

use crate::cuda::Status;
use crate::pool::Pool;
use crate::pressure;

#[inline]
pub fn announce(driver: impl Fn() -> Status) -> Status {
    let Some(pool) = Pool::get() else { return driver() };
    (pool.hook_launch_begin)();
    let status = driver();
    (pool.hook_launch_end)();
    status
}

/// For those that may need memory too.
#[inline]
pub fn announce_and_retry(driver: impl Fn() -> Status) -> Status {
    pressure::retry(|| announce(&driver))
}
