//! Mirrored buffers.

use std::ffi::{c_char, c_int, c_void};

use super::boundary::{self, Out, guard, input, optional_text};
use super::handles::Handles;
use super::types::*;
use crate::api::sides::{Access, Side, Sides};
use crate::base::{Address, Bytes, Kind, Result, invalid};
use crate::pool::Request;

/// The same bytes on the host and on a device, each side with a flag that says whether it is valid.
///
/// A copy runs in the order of the stream that the call names, and has finished when the call returns. A call that
/// reaches the device side with another stream than the last one first waits for the device. A handle that is not
/// live gives `POOL_ERROR_INVALID_VALUE`.
pub struct pool_mirror_t;

pub const POOL_SIDE_HOST: c_int = 0;
pub const POOL_SIDE_DEVICE: c_int = 1;

/// Access to a mirror's side: it is brought up to date first, with a copy only if it is stale.
pub const POOL_READ: u32 = 1;
/// Access to a mirror's side: the other side becomes stale. Without `POOL_READ`, the caller will write every byte.
pub const POOL_WRITE: u32 = 2;

/// Mirror flag: its own host side is system memory, not pinned.
pub const POOL_MIRROR_PAGEABLE: u32 = 1;

/// What to mirror. Start from `POOL_MIRROR_INIT`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct pool_mirror_desc_t {
    pub size: usize,
    /// The caller's array, which must outlive the mirror. With NULL the mirror has its own, filled with zeros.
    pub host: *mut c_void,
    /// NULL, or the name of its blocks.
    pub name: *const c_char,
    /// `POOL_CURRENT_DEVICE` is the device of the first stream that asks for the device side.
    pub device: c_int,
    /// `POOL_MIRROR_PAGEABLE`, or 0.
    pub flags: u32,
    /// Must be zero.
    pub reserved: [u64; 4],
}

/// A mirror's flags and counters.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct pool_mirror_state_t {
    pub size: usize,
    /// Transfers from the host side to the device side.
    pub to_device: u64,
    /// Transfers from the device side to the host side.
    pub to_host: u64,
    /// Transfers from another mirror's device side.
    pub device_to_device: u64,
    pub host_valid: c_int,
    pub device_valid: c_int,
    pub device_allocated: c_int,
    /// `POOL_CURRENT_DEVICE` until it is known.
    pub device: c_int,
    pub reserved: [u64; 6],
}

static MIRRORS: Handles<Sides> = Handles::new("mirror");

fn side(number: c_int) -> Result<Side> {
    let known = [Side::Host, Side::Device].into_iter().find(|&side| side as c_int == number);
    known.ok_or_else(|| invalid(format!("{number} is not a POOL_SIDE")))
}

/// # Safety
/// `desc` must be as the header says.
unsafe fn create(desc: *const pool_mirror_desc_t) -> Result<Sides> {
    // SAFETY: passed on from the caller.
    let desc = unsafe { input(desc, "desc")? };
    if desc.flags & !POOL_MIRROR_PAGEABLE != 0 || desc.reserved != [0; 4] {
        return Err(invalid("the mirror has unknown flags or reserved fields set: start from POOL_MIRROR_INIT"));
    }
    // SAFETY: passed on from the caller.
    let name = unsafe { optional_text(desc.name) };
    let kind = if desc.flags & POOL_MIRROR_PAGEABLE != 0 { Kind::System } else { Kind::Pinned };
    let device = boundary::device(desc.device);
    let request = Request { size: desc.size as Bytes, name: &name, kind, device, ..Request::default() };
    // SAFETY: the caller vouches for its array.
    if desc.host.is_null() { Sides::new(&request) } else { Ok(unsafe { Sides::over(desc.host as Address, &request) }) }
}

/// Makes a mirror whose host side is valid, and whose device side is allocated on first need. With no driver or no GPU,
/// the host side is system memory and works as usual, and asking for the device side is an error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_mirror_create(
    mirror: *mut *mut pool_mirror_t,
    desc: *const pool_mirror_desc_t,
) -> pool_status {
    // SAFETY: the header's rules.
    guard(|| unsafe { Out::new(mirror, "mirror")?.set_block(create(desc).map(|sides| MIRRORS.add(sides))) })
}

/// Frees both sides as `pool_free` does, and copies nothing back. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_mirror_destroy(mirror: *mut pool_mirror_t) -> pool_status {
    guard(|| MIRRORS.remove(mirror, |_| Ok(())))
}

/// Makes a `POOL_SIDE_*` ready for `POOL_READ`, `POOL_WRITE` or both, and valid. `ptr`, if not NULL, gets its address.
/// The device side is usable in the stream's order, and keeps its address until it is evicted.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_mirror_access(
    mirror: *mut pool_mirror_t,
    ptr: *mut *mut c_void,
    which: c_int,
    access: u32,
    stream: *mut CUstream_st,
) -> pool_status {
    let address = || {
        let access = match access {
            POOL_READ => Access::Read,
            POOL_WRITE => Access::Overwrite,
            both if both == POOL_READ | POOL_WRITE => Access::Modify,
            other => return Err(invalid(format!("an access is POOL_READ, POOL_WRITE or both, not {other}"))),
        };
        // SAFETY: the header's rules.
        MIRRORS.get(mirror)?.access(side(which)?, access, unsafe { boundary::stream(stream) })
    };
    // SAFETY: the header's rules.
    guard(|| if ptr.is_null() { address().map(drop) } else { unsafe { Out::new(ptr, "ptr")? }.set_block(address()) })
}

/// Marks a side as valid, with no copy and no change to the other side. A device side must have been allocated.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_mirror_validate(mirror: *mut pool_mirror_t, which: c_int) -> pool_status {
    guard(|| MIRRORS.get(mirror)?.set_valid(side(which)?, true))
}

/// Marks a side as stale. While both are, reading either is an error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_mirror_invalidate(mirror: *mut pool_mirror_t, which: c_int) -> pool_status {
    guard(|| MIRRORS.get(mirror)?.set_valid(side(which)?, false))
}

/// Frees the device side as `pool_free` does, after copying it to the host if it is the only valid one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_mirror_evict(mirror: *mut pool_mirror_t, stream: *mut CUstream_st) -> pool_status {
    // SAFETY: the header's rules.
    guard(|| MIRRORS.get(mirror)?.evict(unsafe { boundary::stream(stream) }))
}

/// Copies between mirrors of one size: device to device if that side of `from` is valid, and host to host otherwise.
/// The other side of `to` becomes stale.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_mirror_copy(
    to: *mut pool_mirror_t,
    from: *const pool_mirror_t,
    stream: *mut CUstream_st,
) -> pool_status {
    // SAFETY: the header's rules.
    guard(|| MIRRORS.get(to)?.copy_from(&*MIRRORS.get(from)?, unsafe { boundary::stream(stream) }))
}

/// Frees what `to` has, and gives it the sides, size, flags and counters of `from`, which is left with size 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_mirror_move(to: *mut pool_mirror_t, from: *mut pool_mirror_t) -> pool_status {
    guard(|| MIRRORS.get(from).and_then(|from| MIRRORS.get(to).map(|to| to.take_from(&from))))
}

/// Reads a mirror's flags and counters.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_mirror_state(mirror: *const pool_mirror_t, out: *mut pool_mirror_state_t) -> pool_status {
    guard(|| {
        // SAFETY: the header's rules.
        let (out, state) = (unsafe { Out::new(out, "out")? }, MIRRORS.get(mirror)?.state());
        out.set(pool_mirror_state_t {
            size: state.size as usize,
            to_device: state.to_device,
            to_host: state.to_host,
            device_to_device: state.device_to_device,
            host_valid: state.host_valid.into(),
            device_valid: state.device_valid.into(),
            device_allocated: state.device_allocated.into(),
            device: state.device.map_or(POOL_CURRENT_DEVICE, |device| device.0),
            reserved: Default::default(),
        });
        Ok(())
    })
}
