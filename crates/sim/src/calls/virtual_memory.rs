//! Reserved addresses, and the chunks that are mapped into them.

use std::sync::Arc;

use super::Location;
use crate::context::device;
use crate::driver::{Handle, Locked, lock, new_handle};
use crate::export::exports;
use crate::memory::{BLOCK, Charge, Chunk, Kind, Memory, Region};
use crate::order::Clock;
use crate::settings::{MAX_DEVICES, SETTINGS};
use crate::status::{Error, Out, Status, ensure, need, put, put_with, valid};

/// The start of `CUmemAllocationProp`.
#[repr(C)]
struct Properties {
    kind: u32,
    handle_types: u32,
    location: Location,
}

/// `CUmemAccessDesc`.
#[repr(C)]
struct Grant {
    location: Location,
    flags: u32,
}

fn lock_if_supported() -> Status<Locked> {
    ensure(SETTINGS.virtual_memory, Error::NOT_SUPPORTED).map(|()| lock())
}

fn device_at(location: Location) -> Status<usize> {
    valid(location.kind == Location::DEVICE).and(device(location.id))
}

fn device_of(properties: Option<&Properties>) -> Status<usize> {
    const PINNED: u32 = 1;
    device_at(need(properties.filter(|properties| properties.kind == PINNED))?.location)
}

fn whole_blocks(size: u64) -> Status {
    valid(size > 0 && size.is_multiple_of(BLOCK))
}

/// The starts of the mappings that exactly cover a range.
fn mappings(memory: &Memory, address: u64, size: u64) -> Status<Vec<u64>> {
    whole_blocks(size)?;
    let (mut at, end) = (address, need(address.checked_add(size))?);
    let mut starts = Vec::new();
    while at < end {
        starts.push(at);
        at = need(memory.regions.get(&at).filter(|region| region.is_mapped()))?.end();
    }
    valid(at == end).and(Ok(starts))
}

exports!(
    #[export(10020)]
    fn cuMemGetAllocationGranularity(out: Out<u64>, properties: Option<&Properties>, option: u32) -> Status {
        ensure(SETTINGS.virtual_memory, Error::NOT_SUPPORTED)?;
        device_of(properties)?;
        valid(option <= 1)?;
        put(out, BLOCK)
    }

    #[export(10020)]
    fn cuMemAddressReserve(out: Out<u64>, size: u64, alignment: u64, hint: u64, flags: u64) -> Status {
        let memory = &mut lock_if_supported()?.memory;
        whole_blocks(size)?;
        valid(flags == 0 && hint.is_multiple_of(BLOCK) && (alignment == 0 || alignment.is_power_of_two()))?;
        let alignment = alignment.max(BLOCK);
        put_with(out, || {
            let hinted = hint.is_multiple_of(alignment).then(|| memory.addresses.take_at(hint, size)).flatten();
            let start = hinted.or_else(|| memory.addresses.take(size, alignment)).ok_or(Error::OUT_OF_MEMORY)?;
            memory.reservations.insert(start, size);
            Ok(start)
        })
    }

    #[export(10020)]
    fn cuMemAddressFree(address: u64, size: u64) -> Status {
        let memory = &mut lock_if_supported()?.memory;
        valid(
            memory.reservations.get(&address) == Some(&size) && memory.overlapping(address..address + size).is_none(),
        )?;
        memory.reservations.remove(&address);
        memory.addresses.give(address..address + size);
        Ok(())
    }

    #[export(10020)]
    fn cuMemCreate(out: Out<Handle>, size: u64, properties: Option<&Properties>, flags: u64) -> Status {
        let memory = &mut lock_if_supported()?.memory;
        let device = device_of(properties)?;
        whole_blocks(size).and(valid(flags == 0))?;
        put_with(out, || {
            let (handle, charge) = (new_handle(), Arc::new(Charge::on_device(device, size)?));
            memory.chunks.insert(handle, Chunk { size, device, physical: Arc::default(), charge, references: 1 });
            Ok(handle)
        })
    }

    #[export(10020)]
    fn cuMemRelease(handle: Handle) -> Status {
        let chunks = &mut lock_if_supported()?.memory.chunks;
        let chunk = need(chunks.get_mut(&handle))?;
        chunk.references -= 1;
        if chunk.references == 0 {
            chunks.remove(&handle);
        }
        Ok(())
    }

    #[export(11000)]
    fn cuMemRetainAllocationHandle(out: Out<Handle>, address: u64) -> Status {
        let memory = &mut lock_if_supported()?.memory;
        let region = need(memory.find(address))?;
        let Kind::Mapped { handle, .. } = region.kind else { return Err(Error::INVALID_VALUE) };
        let (physical, charge) = (region.physical.clone(), need(region.charge.clone())?);
        let released = Chunk { size: region.size, device: region.device, physical, charge, references: 0 };
        put(out, handle)?;
        memory.chunks.entry(handle).or_insert(released).references += 1;
        Ok(())
    }

    #[export(10020)]
    fn cuMemMap(address: u64, size: u64, offset: u64, handle: Handle, flags: u64) -> Status {
        let memory = &mut lock_if_supported()?.memory;
        let (chunk, reservation) = (need(memory.chunks.get(&handle))?, need(memory.reservation_around(address))?);
        valid(flags == 0 && address.is_multiple_of(BLOCK) && size <= reservation.end - address)?;
        ensure(offset == 0 && size == chunk.size, Error::NOT_SUPPORTED)?;
        valid(memory.overlapping(address..address + size).is_none())?;
        let region = Region::new(address, size, chunk.device, Kind::Mapped { handle, access: [0; MAX_DEVICES] });
        memory.insert(Region { physical: chunk.physical.clone(), charge: Some(chunk.charge.clone()), ..region });
        Ok(())
    }

    #[export(10020)]
    fn cuMemUnmap(address: u64, size: u64) -> Status {
        let mut driver = lock_if_supported()?;
        for start in mappings(&driver.memory, address, size)? {
            let region = need(driver.memory.regions.remove(&start))?;
            driver.check_idle(&region, "cuMemUnmap", &Clock::default());
        }
        Ok(())
    }

    #[export(10020)]
    fn cuMemSetAccess(address: u64, size: u64, grants: *const Grant, count: usize) -> Status {
        let memory = &mut lock_if_supported()?.memory;
        valid(!grants.is_null() && count > 0)?;
        // SAFETY: cuda.h asks for `count` of them.
        let grants = unsafe { std::slice::from_raw_parts(grants, count) };
        let checked = |grant: &Grant| valid(matches!(grant.flags, 0 | 1 | 3)).and(device_at(grant.location));
        let devices = grants.iter().map(checked).collect::<Status<Vec<_>>>()?;
        for start in mappings(memory, address, size)? {
            if let Kind::Mapped { access, .. } = &mut need(memory.find_mut(start))?.kind {
                devices.iter().zip(grants).for_each(|(device, grant)| access[*device] = grant.flags);
            }
        }
        Ok(())
    }

    #[export(10020)]
    fn cuMemGetAccess(out: Out<u64>, location: Option<&Location>, address: u64) -> Status {
        let device = device_at(*need(location)?)?;
        match need(lock_if_supported()?.memory.find(address))?.kind {
            Kind::Mapped { access, .. } => put(out, access[device].into()),
            _ => Err(Error::INVALID_VALUE),
        }
    }
);
