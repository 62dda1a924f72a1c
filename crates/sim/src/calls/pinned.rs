//! Pinned and registered host memory.

use crate::context::Context;
use crate::driver::{lock, lock_for_free, lock_outside_capture};
use crate::export::exports;
use crate::memory::{Charge, DEVICE_ADDRESSES, HOST_PAGE, HostBytes, Kind, Physical, Region, round_up};
use crate::order::{Access, Clock};
use crate::status::{Error, Out, Status, need, put, put_with, valid};

const PORTABLE: u32 = 1;
const DEVICE_MAP: u32 = 2;
const ALLOCATION_FLAGS: u32 = 7;
const REGISTRATION_FLAGS: u32 = 15;

fn pinned_region(context: Context, start: u64, size: u64, kind: Kind) -> Status<Region> {
    let _charge = Some(Charge::pinned(round_up(size, HOST_PAGE)?)?);
    Ok(Region { _charge, ..Region::owned_by(context, start, size, kind) })
}

fn allocate(size: u64, flags: u32) -> Status<u64> {
    let (mut driver, context) = lock_outside_capture()?;
    valid(flags <= ALLOCATION_FLAGS)?;
    if size == 0 {
        return Ok(0);
    }
    driver.memory.allocate(pinned_region(context, 0, size, Kind::Pinned { flags })?)
}

/// Every context can reach pinned memory, but the free waits for the owner alone.
fn free(address: u64) -> Status {
    let mut driver = lock_for_free()?;
    if address == 0 {
        return Ok(());
    }
    let region = need(driver.memory.take(address, |region| matches!(region.kind, Kind::Pinned { .. })))?;
    region.owner.into_iter().for_each(|owner| driver.wait_for_context(owner));
    driver.check_idle(&region, "cuMemFreeHost", &Clock::default());
    driver.memory.release(region);
    Ok(())
}

/// # Safety
/// The bytes stay valid until they are unregistered.
unsafe fn register(address: u64, size: u64, flags: u32) -> Status {
    let (mut driver, context) = lock_outside_capture()?;
    valid(address != 0 && size > 0 && flags <= REGISTRATION_FLAGS && !DEVICE_ADDRESSES.contains(&address))?;
    match driver.memory.overlapping(address..need(address.checked_add(size))?).map(|region| &region.kind) {
        Some(Kind::Registered { .. }) => return Err(Error::HOST_MEMORY_ALREADY_REGISTERED),
        Some(_) => return Err(Error::INVALID_VALUE),
        None => valid(driver.memory.backings.around(address).is_none())?,
    }
    // SAFETY: the caller's promise; unregistering waits for the work that uses them.
    let physical = Physical::on_host(unsafe { HostBytes::borrow(address, size) });
    driver.memory.insert(Region { physical, ..pinned_region(context, address, size, Kind::Registered { flags })? });
    Ok(())
}

fn unregister(address: u64) -> Status {
    let mut driver = lock_for_free()?;
    driver.memory.find(address).ok_or(Error::HOST_MEMORY_NOT_REGISTERED)?;
    let region = need(driver.memory.take(address, |region| matches!(region.kind, Kind::Registered { .. })))?;
    driver.release_when_idle(region);
    Ok(())
}

/// With unified addresses, all of it is mapped for the device.
fn host_flags(address: u64) -> Status<u32> {
    let (context, memory) = (Context::current()?, &lock().memory);
    let region = need(memory.find(address))?;
    let flags = match region.kind {
        // A small allocation reports the portable bit that its backing was made with.
        Kind::Pinned { flags } => flags & !PORTABLE | need(memory.backings.around(address))?.first_flags & PORTABLE,
        Kind::Registered { flags } => flags,
        Kind::Managed { .. } => 0,
        // Odd for device memory, but it is the real driver's answer.
        Kind::Mapped { .. } if memory.reaches(context, region, Access::Read) => PORTABLE,
        _ => return Err(Error::INVALID_VALUE),
    };
    Ok(flags | DEVICE_MAP)
}

fn device_pointer(address: u64, flags: u32) -> Status<u64> {
    let (context, memory) = (Context::current()?, &lock().memory);
    let region = need(memory.find(address).filter(|_| flags == 0))?;
    if region.is_pinned() {
        return Ok(address);
    }
    // The real driver takes mapped memory too, and drops the offset.
    valid(region.is_mapped() && memory.reaches(context, region, Access::Read)).and(Ok(region.start))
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
        free(address)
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
        unregister(address)
    }

    #[export(2030)]
    fn cuMemHostGetFlags(out: Out<u32>, address: u64) -> Status {
        put(out, host_flags(address)?)
    }

    #[export(3020)]
    fn cuMemHostGetDevicePointer_v2(out: Out<u64>, address: u64, flags: u32) -> Status {
        let pointer = device_pointer(address, flags);
        put(out, pointer.unwrap_or(0))?;
        pointer.map(drop)
    }
);
