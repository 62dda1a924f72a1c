//! Advice on managed memory, and its attachment to a stream. Taking those back costs more than the driver's allocation, so the
//! pool does it only in a program that uses them.

use crate::cuda::Status;
use crate::pool::Pool;

pub fn advise(driver: impl Fn() -> Status) -> Status {
    Pool::get().inspect(|pool| (pool.hook_advise)());
    driver()
}
