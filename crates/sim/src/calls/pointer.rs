//! What lies at an address.

use std::ffi::c_void;
use std::ops::Range;

use crate::context::Context;
use crate::driver::lock;
use crate::export::exports;
use crate::memory::{HOST_PAGE, Kind, Memory, Region};
use crate::order::Access;
use crate::settings::SETTINGS;
use crate::status::{Error, Out, Status, ensure, need, put_optional, valid};

/// `CUpointer_attribute`.
const CONTEXT: u32 = 1;
const MEMORY_TYPE: u32 = 2;
const DEVICE_POINTER: u32 = 3;
const HOST_POINTER: u32 = 4;
const P2P_TOKENS: u32 = 5;
const SYNC_MEMOPS: u32 = 6;
const BUFFER_ID: u32 = 7;
const IS_MANAGED: u32 = 8;
const DEVICE_ORDINAL: u32 = 9;
const IS_LEGACY_IPC_CAPABLE: u32 = 10;
const RANGE_START: u32 = 11;
const RANGE_SIZE: u32 = 12;
const MAPPED: u32 = 13;
const ALLOWED_HANDLE_TYPES: u32 = 14;
const IS_RDMA_CAPABLE: u32 = 15;
const ACCESS_FLAGS: u32 = 16;
const MEMORY_POOL: u32 = 17;
const MAPPING_SIZE: u32 = 18;
const MAPPING_START: u32 = 19;
const BLOCK_ID: u32 = 20;
const IS_DECOMPRESS_CAPABLE: u32 = 21;

const INVALID_DEVICE_ORDINAL: i32 = -2;
const READ_WRITE: u32 = 3;

/// How many bytes the answer takes.
fn width(which: u32) -> Status<usize> {
    match which {
        MEMORY_TYPE | SYNC_MEMOPS | IS_MANAGED | DEVICE_ORDINAL | IS_LEGACY_IPC_CAPABLE | MAPPED => Ok(4),
        IS_RDMA_CAPABLE | ACCESS_FLAGS | IS_DECOMPRESS_CAPABLE => Ok(4),
        P2P_TOKENS => Ok(12),
        CONTEXT..=BLOCK_ID => Ok(8),
        _ => Err(Error::INVALID_VALUE),
    }
}

/// The id and addresses of the physical memory that a region lies in.
fn mapping(memory: &Memory, region: &Region) -> (u64, Range<u64>) {
    match (&region.kind, memory.backings.around(region.start)) {
        (Kind::Mapped { chunk, .. }, _) => (chunk.id, region.start..region.end()),
        (_, Some(backing)) => (backing.id, backing.range.clone()),
        (_, None) => (region.id, region.start - region.start % HOST_PAGE..region.end().next_multiple_of(HOST_PAGE)),
    }
}

/// Whether a mapping or an import has no address in this context. Other memory has one everywhere.
fn is_hidden(memory: &Memory, context: Context, region: &Region) -> bool {
    matches!(region.kind, Kind::Mapped { .. } | Kind::Imported { .. }) && !memory.reaches(context, region, Access::Read)
}

fn access_flags(memory: &Memory, region: &Region) -> u32 {
    match (&region.kind, Context::current()) {
        (Kind::Mapped { access, .. }, context) => context.map_or(0, |context| access[context.device]),
        (_, Ok(context)) if context.device != region.device && !memory.reaches(context, region, Access::Read) => 0,
        _ => READ_WRITE,
    }
}

fn attribute(memory: &Memory, region: &Region, which: u32, address: u64) -> Status<u64> {
    let range = memory.reservation_around(address).unwrap_or(region.start..region.end());
    let (block_id, mapping) = mapping(memory, region);
    let is_plain = matches!(region.kind, Kind::Device);
    let chunk = if let Kind::Mapped { chunk, .. } = &region.kind { Some(chunk) } else { None };
    Ok(match which {
        CONTEXT => region.owner.map_or(0, Context::handle) as u64,
        MEMORY_TYPE if region.is_pinned() || region.is_host_page() => 1,
        MEMORY_TYPE => 2,
        DEVICE_POINTER => {
            let context = Context::current().map_err(|_| Error::INVALID_CONTEXT)?;
            valid(!is_hidden(memory, context, region) && access_flags(memory, region) != 0)?;
            address
        }
        HOST_POINTER => valid(region.is_on_host()).and(Ok(address))?,
        P2P_TOKENS => valid(!region.is_pinned()).and(Ok(0))?,
        SYNC_MEMOPS => region.sync_memops.into(),
        BUFFER_ID => region.id,
        IS_MANAGED => region.is_managed().into(),
        DEVICE_ORDINAL => region.device as u64,
        IS_LEGACY_IPC_CAPABLE | IS_DECOMPRESS_CAPABLE => is_plain.into(),
        RANGE_START => range.start,
        RANGE_SIZE => range.end - range.start,
        MAPPED => 1,
        ALLOWED_HANDLE_TYPES => match region.pool() {
            Some(pool) => memory.pools.of_allocation(pool).handle_types.into(),
            None => chunk.map_or(0, |chunk| chunk.handle_types).into(),
        },
        IS_RDMA_CAPABLE => chunk.map_or(is_plain && SETTINGS.rdma, |chunk| chunk.rdma).into(),
        ACCESS_FLAGS => access_flags(memory, region).into(),
        MEMORY_POOL => region.pool().unwrap_or(0),
        MAPPING_SIZE => mapping.end - mapping.start,
        MAPPING_START => mapping.start,
        BLOCK_ID => block_id,
        _ => return Err(Error::INVALID_VALUE),
    })
}

/// What `cuPointerGetAttributes` says of an address that is not the driver's. `None` leaves the answer unwritten.
fn attribute_of_unknown(memory: &Memory, which: u32, address: u64) -> Option<u64> {
    match which {
        HOST_POINTER => Some(address),
        DEVICE_ORDINAL => Some(INVALID_DEVICE_ORDINAL as u64),
        RANGE_START => memory.reservation_around(address).map(|range| range.start),
        RANGE_SIZE => memory.reservation_around(address).map(|range| range.end - range.start),
        _ => Some(0),
    }
}

/// # Safety
/// `out` is NULL or has room for this attribute.
unsafe fn put_attribute(out: *mut c_void, which: u32, value: Option<u64>) -> Status {
    let width = width(which)?;
    valid(!out.is_null())?;
    if let Some(value) = value {
        // SAFETY: the caller's promise.
        unsafe { out.cast::<u8>().copy_from(u128::from(value).to_le_bytes().as_ptr(), width) };
    }
    Ok(())
}

fn range_around(address: u64) -> Status<(u64, u64)> {
    let (context, memory) = (Context::current()?, &lock().memory);
    let region = memory.find(address).filter(|region| !is_hidden(memory, context, region));
    region.map(|region| (region.start, region.size)).ok_or(Error::NOT_FOUND)
}

exports!(
    #[export(4000)]
    fn cuPointerGetAttribute(out: *mut c_void, which: u32, address: u64) -> Status {
        let memory = &mut lock().memory;
        let value = attribute(memory, need(memory.find(address))?, which, address);
        // SAFETY: cuda.h asks for room for the attribute.
        unsafe { put_attribute(out, which, Some(value.unwrap_or(0))) }?;
        value?;
        if which == P2P_TOKENS {
            need(memory.find_mut(address))?.sync_memops = true;
        }
        Ok(())
    }

    #[export(7000)]
    fn cuPointerGetAttributes(count: u32, which: *const u32, outs: *const *mut c_void, address: u64) -> Status {
        valid(count > 0 && !which.is_null() && !outs.is_null())?;
        let memory = &lock().memory;
        (0..count as usize).try_for_each(|index| {
            // SAFETY: cuda.h asks for `count` attributes, and for as many places.
            let (which, out) = unsafe { (*which.add(index), *outs.add(index)) };
            valid(which != P2P_TOKENS)?;
            let value = match memory.find(address) {
                Some(region) => Some(attribute(memory, region, which, address).unwrap_or(0)),
                None => attribute_of_unknown(memory, which, address),
            };
            // SAFETY: cuda.h asks for room for each attribute.
            unsafe { put_attribute(out, which, value) }
        })
    }

    #[export(6000)]
    fn cuPointerSetAttribute(value: Option<&u32>, which: u32, address: u64) -> Status {
        let (value, mut driver) = (*need(value)?, lock());
        driver.captures.check_unsafe_call()?;
        let region = need(driver.memory.find_mut(address))?;
        ensure(!region.is_mapped(), Error::NOT_SUPPORTED)?;
        valid(which == SYNC_MEMOPS)?;
        region.sync_memops = value != 0;
        Ok(())
    }

    #[export(3020)]
    fn cuMemGetAddressRange_v2(start_out: Out<u64>, size_out: Out<u64>, address: u64) -> Status {
        let range = range_around(address);
        let (start, size) = range.unwrap_or_default();
        put_optional(start_out, start);
        put_optional(size_out, size);
        range.map(drop)
    }
);
