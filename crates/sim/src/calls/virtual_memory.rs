//! Reserved addresses, and the chunks that are mapped into them.

use std::os::fd::IntoRawFd;
use std::sync::Arc;

use super::{Grant, Location};
use crate::driver::{Handle, Locked, lock, new_handle};
use crate::export::exports;
use crate::memory::{BLOCK, Chunk, FILE_DESCRIPTOR, Kind, Memory, Region};
use crate::order::Clock;
use crate::settings::{MAX_DEVICES, SETTINGS};
use crate::status::{Error, Out, Status, ensure, need, put, put_with, valid};

/// `CUmemAllocationProp`.
#[repr(C)]
struct Properties {
    kind: u32,
    handle_types: u32,
    location: Location,
    windows_metadata: usize,
    compression: u8,
    rdma: u8,
    usage_and_reserved: [u8; 6],
}

const PINNED: u32 = 1;
const FABRIC: u32 = 8;

fn lock_if_supported() -> Status<Locked> {
    ensure(SETTINGS.virtual_memory, Error::NOT_SUPPORTED).map(|()| lock())
}

/// `None` for the host's one NUMA node, which drivers know from 12.2 on.
fn device_of(properties: Option<&Properties>) -> Status<Option<usize>> {
    match need(properties.filter(|properties| properties.kind == PINNED))?.location {
        Location { kind: Location::HOST_NUMA, id } => valid(id == 0 && SETTINGS.version >= 12020).map(|()| None),
        location => location.device().map(Some),
    }
}

fn whole_blocks(size: u64) -> Status {
    valid(size > 0 && size.is_multiple_of(BLOCK))
}

fn add_chunk(memory: &mut Memory, chunk: Chunk) -> Handle {
    let handle = new_handle();
    memory.chunks.insert(handle, (Arc::new(chunk), 1));
    handle
}

fn chunk_of(memory: &Memory, handle: Handle) -> Status<Arc<Chunk>> {
    Ok(need(memory.chunks.get(&handle))?.0.clone())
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
        let Properties { handle_types, rdma, .. } = *need(properties)?;
        ensure(handle_types & FABRIC == 0, Error::NOT_PERMITTED)?;
        valid(handle_types <= FILE_DESCRIPTOR)?;
        ensure(rdma == 0 || SETTINGS.rdma, Error::INVALID_DEVICE)?;
        let chunk = || match device {
            Some(device) => Chunk::new(device, size, handle_types, rdma != 0),
            None => Chunk::on_host(size, handle_types),
        };
        put_with(out, || Ok(add_chunk(memory, chunk()?)))
    }

    #[export(10020)]
    fn cuMemGetAllocationPropertiesFromHandle(out: Out<Properties>, handle: Handle) -> Status {
        let chunk = chunk_of(&lock_if_supported()?.memory, handle)?;
        let location = Location {
            kind: if chunk.is_on_host { Location::HOST_NUMA } else { Location::DEVICE },
            id: chunk.device as i32,
        };
        let (handle_types, rdma) = (chunk.handle_types, chunk.rdma.into());
        let (windows_metadata, compression, usage_and_reserved) = Default::default();
        let kind = PINNED;
        put(out, Properties { kind, handle_types, location, windows_metadata, compression, rdma, usage_and_reserved })
    }

    #[export(10020)]
    fn cuMemExportToShareableHandle(out: Out<i32>, handle: Handle, handle_type: u32, flags: u64) -> Status {
        let driver = lock_if_supported()?;
        valid(handle_type == FILE_DESCRIPTOR && flags == 0)?;
        put_with(out, || Ok(chunk_of(&driver.memory, handle)?.export()?.into_raw_fd()))
    }

    #[export(10020)]
    fn cuMemImportFromShareableHandle(out: Out<Handle>, descriptor: usize, handle_type: u32) -> Status {
        let memory = &mut lock_if_supported()?.memory;
        valid(handle_type == FILE_DESCRIPTOR)?;
        put_with(out, || Ok(add_chunk(memory, Chunk::import(descriptor as i32)?)))
    }

    #[export(10020)]
    fn cuMemRelease(handle: Handle) -> Status {
        let chunks = &mut lock_if_supported()?.memory.chunks;
        let (_, references) = need(chunks.get_mut(&handle))?;
        *references -= 1;
        if *references == 0 {
            chunks.remove(&handle);
        }
        Ok(())
    }

    #[export(11000)]
    fn cuMemRetainAllocationHandle(out: Out<Handle>, address: u64) -> Status {
        let memory = &mut lock_if_supported()?.memory;
        let Kind::Mapped { handle, chunk, .. } = &need(memory.find(address))?.kind else {
            return Err(Error::INVALID_VALUE);
        };
        let (handle, chunk) = (*handle, chunk.clone());
        put(out, handle)?;
        memory.chunks.entry(handle).or_insert((chunk, 0)).1 += 1;
        Ok(())
    }

    #[export(10020)]
    fn cuMemMap(address: u64, size: u64, offset: u64, handle: Handle, flags: u64) -> Status {
        let memory = &mut lock_if_supported()?.memory;
        let (chunk, reservation) = (chunk_of(memory, handle)?, need(memory.reservation_around(address))?);
        valid(flags == 0 && address.is_multiple_of(BLOCK) && size <= reservation.end - address)?;
        ensure(offset == 0 && size == chunk.size, Error::NOT_SUPPORTED)?;
        valid(memory.overlapping(address..address + size).is_none())?;
        let (physical, device) = (chunk.physical.clone(), chunk.device);
        let kind = Kind::Mapped { handle, chunk, access: [0; MAX_DEVICES] };
        memory.insert(Region { physical, ..Region::new(address, size, device, kind) });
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
        // SAFETY: cuda.h asks for `count` of them.
        let grants = unsafe { Grant::read(grants, count) }?;
        for start in mappings(memory, address, size)? {
            if let Kind::Mapped { access, .. } = &mut need(memory.find_mut(start))?.kind {
                grants.iter().for_each(|(device, flags)| access[*device] = *flags);
            }
        }
        Ok(())
    }

    #[export(10020)]
    fn cuMemGetAccess(out: Out<u64>, location: Option<&Location>, address: u64) -> Status {
        let device = need(location)?.device()?;
        let flags = lock_if_supported()?.memory.find(address).map(|region| match region.kind {
            Kind::Mapped { access, .. } => access[device],
            _ => 0,
        });
        put(out, flags.unwrap_or(0).into()).and(need(flags).map(drop))
    }
);
