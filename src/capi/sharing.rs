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

/// Names a block for other processes. It works for any block of a segment, but not for pages.
/// A process that opens it can reach the whole segment.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_ipc_export(handle: *mut pool_ipc_handle_t, ptr: *const c_void) -> pool_status {
    guard(|| {
        // SAFETY: the header's rules.
        let out = unsafe { Out::new(handle, "handle")? };
        let Shared { handle, offset, size } = pool::ipc_export(ptr as Address)?;
        out.set(pool_ipc_handle_t { driver_handle: handle, offset, size, reserved: Default::default() });
        Ok(())
    })
}

/// Maps another process's block on the current device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_ipc_open(ptr: *mut *mut c_void, handle: *const pool_ipc_handle_t) -> pool_status {
    guard(|| {
        // SAFETY: the header's rules.
        let (out, handle) = unsafe { (Out::new(ptr, "ptr")?, input(handle, "handle")) };
        out.set_block(handle.and_then(|handle| {
            pool::ipc_open(&Shared { handle: handle.driver_handle, offset: handle.offset, size: handle.size })
        }))
    })
}

/// Undoes one `pool_ipc_open`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_ipc_close(ptr: *mut c_void) -> pool_status {
    guard(|| pool::ipc_close(ptr as Address))
}
