//! Each device's default memory pool, which says only who may reach its stream-ordered allocations.

use super::{Grant, Location};
use crate::context::{device, slot_index};
use crate::driver::lock;
use crate::export::exports;
use crate::settings::MAX_DEVICES;
use crate::status::{Error, Out, Status, ensure, need, put};

const READ_WRITE: u32 = 3;

/// Only the addresses matter: they are the handles.
static POOLS: [u64; MAX_DEVICES] = [0; MAX_DEVICES];

pub fn default_pool(device: usize) -> usize {
    std::ptr::from_ref(&POOLS[device]).addr()
}

fn device_of(pool: usize) -> Status<usize> {
    need(slot_index(&POOLS, pool))
}

exports!(
    #[export(11020)]
    fn cuDeviceGetDefaultMemPool(out: Out<usize>, number: i32) -> Status {
        put(out, default_pool(device(number)?))
    }

    #[export(11020)]
    fn cuDeviceGetMemPool(out: Out<usize>, number: i32) -> Status {
        put(out, default_pool(device(number)?))
    }

    #[export(11020)]
    fn cuMemPoolSetAccess(pool: usize, grants: *const Grant, count: usize) -> Status {
        // SAFETY: cuda.h asks for `count` of them.
        let (owner, grants) = (device_of(pool)?, unsafe { Grant::read(grants, count) }?);
        ensure(grants.iter().all(|(device, flags)| *device != owner || *flags == READ_WRITE), Error::INVALID_DEVICE)?;
        let access = &mut lock().memory.pool_access[owner];
        grants.into_iter().for_each(|(device, flags)| access[device] = flags);
        Ok(())
    }

    #[export(11020)]
    fn cuMemPoolGetAccess(out: Out<u32>, pool: usize, location: Option<&Location>) -> Status {
        let (owner, device) = (device_of(pool)?, need(location)?.device()?);
        put(out, if device == owner { READ_WRITE } else { lock().memory.pool_access[owner][device] })
    }
);
