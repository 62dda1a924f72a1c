//! For the preload: device memory that the program gets from the driver itself. It is counted, and `LIMIT` bounds it.

use std::ffi::c_int;

use super::boundary::{self, Out, guard};
use super::types::*;
use crate::base::{Result, invalid};
use crate::observe::Unpooled;
use crate::pool;

/// Unpooled memory: from the program's own `cuMemCreate`.
pub const POOL_UNPOOLED_MAPPING: c_int = 0;
/// Unpooled memory: an array of a shape that the pool does not serve.
pub const POOL_UNPOOLED_ARRAY: c_int = 1;
/// Unpooled memory: what a memory pool of the driver's has reserved.
pub const POOL_UNPOOLED_DRIVER_POOL: c_int = 2;
/// Unpooled memory: what the driver has reserved for the memory nodes of graphs.
pub const POOL_UNPOOLED_GRAPHS: c_int = 3;

/// Counts afresh what the driver's pools on `device` hold. If `is_pressed`, it trims them first.
pub type pool_recount_callback = Option<unsafe extern "C" fn(device: c_int, is_pressed: c_int)>;

fn unpooled(what: c_int) -> Result<Unpooled> {
    let known = Unpooled::ALL.into_iter().find(|&known| known as c_int == what);
    known.ok_or_else(|| invalid(format!("{what} is not a POOL_UNPOOLED_* value")))
}

/// Holds room under a device's limit for `size` bytes that the driver is about to be asked for. The cache gives way
/// first, which may wait for the device. Pass `reserved` on to `pool_hook_count`, whatever the driver says.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_hook_reserve(
    what: c_int,
    device: c_int,
    size: usize,
    reserved: *mut usize,
) -> pool_status {
    guard(|| {
        // SAFETY: the header's rules.
        let out = unsafe { Out::new(reserved, "reserved")? };
        pool::reserve_unpooled(unpooled(what)?, boundary::device(device), size as u64).map(|it| out.set(it as usize))
    })
}

/// Says that the unpooled memory which `what` and `id` name now takes `size` bytes, whatever the limit; 0 ends it.
/// The room that was `reserved` for it is given up.
#[unsafe(no_mangle)]
pub extern "C" fn pool_hook_count(what: c_int, id: u64, device: c_int, size: usize, reserved: usize) -> pool_status {
    guard(|| pool::count_unpooled(unpooled(what)?, id, boundary::device(device), size as u64, reserved as u64))
}

/// Sets, once, what is called before unpooled memory is reported and before a limit refuses a request.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_hook_recount_with(recount: pool_recount_callback) -> pool_status {
    guard(|| {
        let recount = recount.ok_or_else(|| invalid("recount is NULL"))?;
        // SAFETY: the header's rules.
        pool::recount_unpooled_with(Box::new(move |device, is_pressed| unsafe {
            recount(device.0, is_pressed.into())
        }));
        Ok(())
    })
}

/// Lowers the driver's size of a device to its limit.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_hook_within_limit(device: c_int, total_bytes: *mut usize) -> pool_status {
    guard(|| {
        // SAFETY: the header's rules.
        let total = unsafe { total_bytes.as_mut() }.ok_or_else(|| invalid("total_bytes is NULL"))?;
        *total = (*total).min(pool::limit_of_device(boundary::device(device), *total as u64)? as usize);
        Ok(())
    })
}
