//! Exports to other processes.

use crate::cuda::{Ptr, SUCCESS, Status};
use crate::pool::{Kind, Pool};

/// `cuIpcGetMemHandle`. For a block inside a segment the driver would succeed, with a handle that opens to the
/// segment's first block, so the pool has to agree first.
pub fn export(driver: impl Fn() -> Status, ptr: Ptr) -> Status {
    let verdict = match Pool::get() {
        Some(pool) if (pool.kind_of)(ptr) == Kind::DEVICE => pool.explain("cudaIpcGetMemHandle", (pool.ipc_check)(ptr)),
        _ => SUCCESS,
    };
    if verdict == SUCCESS { driver() } else { verdict }
}
