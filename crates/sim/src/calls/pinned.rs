//! Pinned and registered host memory.

use std::sync::Arc;

use crate::context::Context;
use crate::driver::{lock, lock_outside_capture};
use crate::export::exports;
use crate::memory::{BLOCK, Charge, DEVICE_ADDRESSES, HOST_PAGE, HostBytes, Kind, Memory, Physical, Region, round_up};
use crate::status::{Error, Out, Status, need, put, put_with, valid};

const PORTABLE: u32 = 1;
const DEVICE_MAP: u32 = 2;
const WRITE_COMBINED: u32 = 4;
const ALLOCATION_FLAGS: u32 = 7;
const REGISTRATION_FLAGS: u32 = 15;

fn pinned_region(context: Context, bytes: HostBytes, size: u64, kind: Kind) -> Status<Region> {
    let (start, charge) = (bytes.address(), Some(Arc::new(Charge::pinned(round_up(size, HOST_PAGE)?)?)));
    Ok(Region { physical: Physical::on_host(bytes), charge, ..Region::owned_by(context, start, size, kind) })
}

/// Small allocations that are cached alike share a block, and report the portable bit that it was made with.
fn flags_in_shared_block(memory: &Memory, context: Context, size: u64, flags: u32) -> u32 {
    let mut small = memory.regions.values().filter(|region| region.size < BLOCK && region.owner == Some(context));
    let neighbour = |region: &Region| match region.kind {
        Kind::Pinned { flags: theirs } if (theirs ^ flags) & WRITE_COMBINED == 0 => Some(theirs),
        _ => None,
    };
    let shared = if size < BLOCK { small.find_map(neighbour) } else { None };
    shared.map_or(flags, |theirs| flags & !PORTABLE | theirs & PORTABLE)
}

fn allocate(size: u64, flags: u32) -> Status<u64> {
    let (mut driver, context) = lock_outside_capture()?;
    valid(flags <= ALLOCATION_FLAGS)?;
    if size == 0 {
        return Ok(0);
    }
    let flags = flags_in_shared_block(&driver.memory, context, size, flags);
    Ok(driver.memory.insert(pinned_region(context, HostBytes::map(size, None)?, size, Kind::Pinned { flags })?))
}

/// # Safety
/// The bytes stay valid until they are unregistered.
unsafe fn register(address: u64, size: u64, flags: u32) -> Status {
    let (mut driver, context) = lock_outside_capture()?;
    valid(address != 0 && size > 0 && flags <= REGISTRATION_FLAGS && !DEVICE_ADDRESSES.contains(&address))?;
    match driver.memory.overlapping(address..need(address.checked_add(size))?).map(|region| &region.kind) {
        Some(Kind::Registered { .. }) => return Err(Error::HOST_MEMORY_ALREADY_REGISTERED),
        Some(_) => return Err(Error::INVALID_VALUE),
        None => {}
    }
    // SAFETY: the caller's promise; unregistering waits for the work that uses them.
    let bytes = unsafe { HostBytes::borrow(address, size) };
    driver.memory.insert(pinned_region(context, bytes, size, Kind::Registered { flags })?);
    Ok(())
}

/// Every context can reach pinned memory, so giving it up waits for them all.
fn release(address: u64, wanted: fn(&Region) -> bool, otherwise: Error) -> Status {
    let (mut driver, _) = lock_outside_capture()?;
    let region = driver.memory.take(address, wanted).ok_or(otherwise)?;
    let clock = driver.timelines.all_work();
    driver.wait(&clock);
    driver.memory.release(region);
    Ok(())
}

exports!(
    #[export(2020)]
    fn cuMemHostAlloc(out: Out<u64>, size: u64, flags: u32) -> Status {
        put_with(out, || allocate(size, flags))
    }

    #[export(3020)]
    fn cuMemAllocHost_v2(out: Out<u64>, size: u64) -> Status {
        put_with(out, || allocate(size, 0))
    }

    #[export(2000)]
    fn cuMemFreeHost(address: u64) -> Status {
        if address == 0 {
            return Ok(());
        }
        release(address, |region| matches!(region.kind, Kind::Pinned { .. }), Error::INVALID_VALUE)
    }

    #[export(4000)]
    fn cuMemHostRegister(address: u64, size: u64, flags: u32) -> Status {
        // SAFETY: cuda.h asks for memory that stays valid while it is registered.
        unsafe { register(address, size, flags) }
    }

    #[export(6050)]
    fn cuMemHostRegister_v2(address: u64, size: u64, flags: u32) -> Status {
        // SAFETY: cuda.h asks for memory that stays valid while it is registered.
        unsafe { register(address, size, flags) }
    }

    #[export(4000)]
    fn cuMemHostUnregister(address: u64) -> Status {
        release(address, |region| matches!(region.kind, Kind::Registered { .. }), Error::HOST_MEMORY_NOT_REGISTERED)
    }

    #[export(2030)]
    fn cuMemHostGetFlags(out: Out<u32>, address: u64) -> Status {
        match need(lock().memory.find(address))?.kind {
            // With unified addresses, all pinned memory is mapped.
            Kind::Pinned { flags } | Kind::Registered { flags } => put(out, flags | DEVICE_MAP),
            _ => Err(Error::INVALID_VALUE),
        }
    }

    #[export(3020)]
    fn cuMemHostGetDevicePointer_v2(out: Out<u64>, address: u64, flags: u32) -> Status {
        Context::current()?;
        valid(flags == 0 && lock().memory.find(address).is_some_and(Region::is_pinned))?;
        put(out, address)
    }
);
