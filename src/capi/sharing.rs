//! References, adopting, detaching and IPC.

use std::ffi::c_void;

use super::boundary::{self, Out, UserData, guard, input};
use super::memory::pool_free;
use super::types::*;
use crate::base::{Address, Bytes};
use crate::pool::{self, Deleter, Shared};

/// Adds a reference to a block. Each free, stream-ordered or not, drops one, and the last one frees the block.
#[unsafe(no_mangle)]
pub extern "C" fn pool_retain(ptr: *mut c_void) -> pool_status {
    guard(|| if ptr.is_null() { Ok(()) } else { pool::retain(ptr as Address) })
}

/// `pool_free`, under the name that pairs with `pool_retain`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_release(ptr: *mut c_void) -> pool_status {
    // SAFETY: the header's rules.
    unsafe { pool_free(ptr) }
}

/// Makes memory from elsewhere a block of the pool. It is counted but never cached: once its last free is finished,
/// `deleter` is called. With NULL, the driver's free for that kind is used, or `free` for system memory.
/// That can happen inside a later allocation or stream-ordered free, and the driver's free waits for the device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_adopt(
    ptr: *mut c_void,
    size: usize,
    kind: pool_kind,
    deleter: pool_deleter,
    user: *mut c_void,
) -> pool_status {
    let user = UserData(user);
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let deleter =
            deleter.map(|deleter| Box::new(move |address: Address| deleter(address as _, user.get())) as Deleter);
        pool::adopt(ptr as Address, size as Bytes, boundary::kind(kind)?, deleter)
    })
}

/// Takes a block out of the pool: the caller now frees it with the driver. Exclusive, managed and adopted blocks and
/// arrays can leave; others give `POOL_ERROR_NOT_SUPPORTED`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_detach(ptr: *mut c_void) -> pool_status {
    guard(|| pool::detach(ptr as Address))
}

/// Succeeds if `cudaIpcGetMemHandle(ptr)` would open to the right bytes, and otherwise says why not.
#[unsafe(no_mangle)]
pub extern "C" fn pool_ipc_check(ptr: *const c_void) -> pool_status {
    guard(|| pool::ipc_check(ptr as Address))
}

/// Names a block for other processes. It works for any device block. A process that opens it can reach the whole
/// segment or pages around it. If it is freed while it is open there, it is not used again until that process closes it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_ipc_export(handle: *mut pool_ipc_handle_t, ptr: *const c_void) -> pool_status {
    guard(|| {
        // SAFETY: the header's rules.
        let out = unsafe { Out::new(handle, "handle")? };
        let Shared { handle, offset, size, name: [a, b, c] } = pool::ipc_export(ptr as Address)?;
        out.set(pool_ipc_handle_t { driver_handle: handle, offset, size, reserved: [a, b, c, 0, 0, 0] });
        Ok(())
    })
}

/// Maps another process's block on the current device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_ipc_open(ptr: *mut *mut c_void, handle: *const pool_ipc_handle_t) -> pool_status {
    guard(|| {
        // SAFETY: the header's rules.
        let (out, handle) = unsafe { (Out::new(ptr, "ptr")?, input(handle, "handle")) };
        out.set_block(handle.and_then(|&pool_ipc_handle_t { driver_handle, offset, size, reserved: [a, b, c, ..] }| {
            pool::ipc_open(&Shared { handle: driver_handle, offset, size, name: [a, b, c] })
        }))
    })
}

/// `cudaIpcGetMemHandle` for any device block, as the preload answers it: `handle` is a `cudaIpcMemHandle_t`, and stands
/// for the block's start. The driver can open it only if the block starts its segment, and otherwise gives error 1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_ipc_get_mem_handle(handle: *mut c_void, ptr: *const c_void) -> pool_status {
    guard(|| {
        // SAFETY: the header's rules.
        let out = unsafe { Out::new(handle.cast(), "handle")? };
        pool::ipc_get_handle(ptr as Address).map(|handle| out.set(handle))
    })
}

/// `cudaIpcOpenMemHandle` for a handle from `pool_ipc_get_mem_handle`, or from the driver.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_ipc_open_mem_handle(ptr: *mut *mut c_void, handle: *const c_void) -> pool_status {
    guard(|| {
        // SAFETY: the header's rules.
        let (out, handle) = unsafe { (Out::new(ptr, "ptr")?, input(handle.cast(), "handle")) };
        out.set_block(handle.and_then(|&handle| pool::ipc_open_handle(handle)))
    })
}

/// Undoes one `pool_ipc_open` or `pool_ipc_open_mem_handle`, after waiting for the context that opened it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_ipc_close(ptr: *mut c_void) -> pool_status {
    guard(|| pool::ipc_close(ptr as Address))
}
