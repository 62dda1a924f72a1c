//! Memory pools of device memory.

use std::ffi::c_void;

use super::{Grant, Location};
use crate::context::device;
use crate::driver::{Handle, Locked, lock};
use crate::export::exports;
use crate::memory::{FILE_DESCRIPTOR, Pool};
use crate::status::{Error, Out, Status, ensure, need, put, put_with, valid};

const READ_WRITE: u32 = 3;
const PINNED: u32 = 1;

/// `CUmemPool_attribute`. The first three are `int`s, and the others have 64 bits.
const FIRST_REUSE: u32 = 1;
const LAST_REUSE: u32 = 3;
const RELEASE_THRESHOLD: u32 = 4;
const RESERVED: u32 = 5;
const RESERVED_HIGH: u32 = 6;
const USED: u32 = 7;
const USED_HIGH: u32 = 8;

/// The start of `CUmemPoolProps`.
#[repr(C)]
struct Properties {
    allocation_type: u32,
    handle_types: u32,
    location: Location,
    security: usize,
    max_size: u64,
}

/// Locks for a call that a capture in progress may forbid, but that needs no context.
fn lock_for_pool() -> Status<Locked> {
    let mut driver = lock();
    driver.captures.check_unsafe_call()?;
    Ok(driver)
}

fn create(properties: &Properties) -> Status<Handle> {
    valid(properties.allocation_type == PINNED && properties.security == 0)?;
    ensure(properties.location.kind <= Location::DEVICE, Error::NOT_SUPPORTED)?;
    valid(properties.handle_types & !FILE_DESCRIPTOR == 0)?;
    let mut pool = Pool::on(properties.location.device()?);
    (pool.handle_types, pool.max_size) = (properties.handle_types, properties.max_size);
    Ok(lock_for_pool()?.memory.pools.add(pool))
}

/// # Safety
/// `out` has room for the attribute.
unsafe fn get_attribute(pool: &Pool, which: u32, out: *mut c_void) -> Status {
    let value = match which {
        FIRST_REUSE..=LAST_REUSE => (!pool.forbids_reuse[(which - FIRST_REUSE) as usize]).into(),
        RELEASE_THRESHOLD => pool.release_threshold,
        RESERVED => pool.reserved(),
        RESERVED_HIGH => pool.reserved_high,
        USED => pool.used,
        USED_HIGH => pool.used_high,
        _ => return Err(Error::INVALID_VALUE),
    };
    // SAFETY: the caller's promise.
    unsafe { out.cast::<u8>().copy_from(value.to_le_bytes().as_ptr(), if which <= LAST_REUSE { 4 } else { 8 }) };
    Ok(())
}

/// # Safety
/// `value` points at the attribute's type.
unsafe fn set_attribute(pool: &mut Pool, which: u32, value: *const c_void) -> Status {
    // SAFETY: the caller's promise, and each arm reads the width that its attribute has.
    let (flag, bytes) = unsafe { (|| value.cast::<i32>().read_unaligned(), || value.cast::<u64>().read_unaligned()) };
    match which {
        FIRST_REUSE..=LAST_REUSE => pool.forbids_reuse[(which - FIRST_REUSE) as usize] = flag() == 0,
        RELEASE_THRESHOLD => pool.release_threshold = bytes(),
        RESERVED_HIGH if bytes() == 0 => pool.reserved_high = pool.reserved(),
        USED_HIGH if bytes() == 0 => pool.used_high = pool.used,
        _ => return Err(Error::INVALID_VALUE),
    }
    Ok(())
}

exports!(
    #[export(11020)]
    fn cuMemPoolCreate(out: Out<Handle>, properties: Option<&Properties>) -> Status {
        put_with(out, || create(need(properties)?))
    }

    #[export(11020)]
    fn cuMemPoolDestroy(pool: Handle) -> Status {
        lock().memory.pools.destroy(pool)
    }

    #[export(11020)]
    fn cuDeviceGetDefaultMemPool(out: Out<Handle>, number: i32) -> Status {
        put(out, lock().memory.pools.default_of(device(number)?))
    }

    #[export(11020)]
    fn cuDeviceGetMemPool(out: Out<Handle>, number: i32) -> Status {
        put(out, lock().memory.pools.current_of(device(number)?))
    }

    #[export(11020)]
    fn cuDeviceSetMemPool(number: i32, pool: Handle) -> Status {
        let (device, pools) = (device(number)?, &mut lock().memory.pools);
        valid(pools.get(pool)?.device == device)?;
        pools.chosen[device] = Some(pool);
        Ok(())
    }

    #[export(11020)]
    fn cuMemPoolGetAttribute(pool: Handle, which: u32, out: *mut c_void) -> Status {
        valid(!out.is_null())?;
        // SAFETY: cuda.h asks for room for the attribute.
        unsafe { get_attribute(lock_for_pool()?.memory.pools.get(pool)?, which, out) }
    }

    #[export(11020)]
    fn cuMemPoolSetAttribute(pool: Handle, which: u32, value: *const c_void) -> Status {
        valid(!value.is_null())?;
        // SAFETY: cuda.h asks for a value of the attribute's type.
        unsafe { set_attribute(lock_for_pool()?.memory.pools.get(pool)?, which, value) }
    }

    #[export(11020)]
    fn cuMemPoolTrimTo(pool: Handle, keep: u64) -> Status {
        lock_for_pool()?.memory.pools.get(pool).map(|pool| pool.trim_to(keep))
    }

    #[export(11020)]
    fn cuMemPoolSetAccess(pool: Handle, grants: *const Grant, count: usize) -> Status {
        let mut driver = lock();
        // SAFETY: cuda.h asks for `count` of them.
        let (pool, grants) = (driver.memory.pools.get(pool)?, unsafe { Grant::read(grants, count) }?);
        let keeps_owner = |&(device, flags): &(usize, u32)| device != pool.device || flags == READ_WRITE;
        ensure(grants.iter().all(keeps_owner), Error::INVALID_DEVICE)?;
        grants.into_iter().for_each(|(device, flags)| pool.access[device] = flags);
        Ok(())
    }

    #[export(11020)]
    fn cuMemPoolGetAccess(out: Out<u32>, pool: Handle, location: Option<&Location>) -> Status {
        let mut driver = lock();
        let (pool, device) = (driver.memory.pools.get(pool)?, need(location)?.device()?);
        put(out, if device == pool.device { READ_WRITE } else { pool.access[device] })
    }
);
