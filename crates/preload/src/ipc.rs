//! Sharing with other processes. The driver knows only segments, so the pool makes, opens and closes the handles.

use std::ffi::c_uint;

use crate::cuda::{INVALID_CONTEXT, INVALID_VALUE, IPC_LAZY_PEER_ACCESS, IpcHandle, Ptr, SUCCESS, Status};
use crate::driver;
use crate::pool::{Kind, Pointee, Pool};

/// The pool, if there is a context. The runtime depends on the driver's error for a missing one.
fn pool() -> Option<&'static Pool> {
    driver::current_context_id().ok().and_then(|_| Pool::get())
}

/// The same, unless the driver's own answers about `ptr` are right.
fn owner(ptr: Ptr) -> Option<&'static Pool> {
    pool().filter(|pool| pool.describe(ptr).what != Pointee::FOREIGN)
}

/// A mistake that the driver would refuse in the same way needs no words.
fn explain(pool: &Pool, call: &str, status: Status) -> Status {
    if matches!(status, INVALID_VALUE | INVALID_CONTEXT) { status } else { pool.explain(call, status) }
}

/// `cuIpcGetMemHandle`.
///
/// # Safety
/// `handle` is null or has room for one.
pub unsafe fn export(driver: impl Fn() -> Status, handle: Ptr, ptr: Ptr) -> Status {
    match owner(ptr).filter(|pool| (pool.kind_of)(ptr) == Kind::DEVICE) {
        // The driver has no such handle for a block of a memory pool.
        Some(pool) if pool.describe(ptr).ledger().is_some() => INVALID_VALUE,
        // SAFETY: the caller's promise.
        Some(pool) => explain(pool, "cudaIpcGetMemHandle", unsafe { (pool.ipc_get_mem_handle)(handle, ptr) }),
        None => driver(),
    }
}

/// `cuIpcOpenMemHandle`. The driver's own handles go through the pool too, since they may share a segment with ours.
pub fn open(driver: impl Fn() -> Status, out: Option<&mut Ptr>, mut handle: IpcHandle, flags: c_uint) -> Status {
    let (Some(out), Some(pool), true) = (out, pool(), flags & IPC_LAZY_PEER_ACCESS != 0) else { return driver() };
    let mut block = std::ptr::null_mut();
    // SAFETY: the handle outlives the call.
    let status = unsafe { (pool.ipc_open_mem_handle)(&mut block, (&raw mut handle).cast()) };
    if status == SUCCESS {
        *out = block;
    }
    explain(pool, "cudaIpcOpenMemHandle", status)
}

/// `cuIpcCloseMemHandle`. A segment that the pool has opened never reaches the driver, which would close all its blocks.
///
/// # Safety
/// The program must be done with the block.
pub unsafe fn close(driver: impl Fn() -> Status, ptr: Ptr) -> Status {
    match owner(ptr) {
        // SAFETY: the caller's promise.
        Some(pool) => unsafe { (pool.ipc_close)(ptr) },
        None => driver(),
    }
}
