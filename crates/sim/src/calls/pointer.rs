//! What lies at an address.

use std::ffi::c_void;

use crate::context::Context;
use crate::driver::lock;
use crate::export::exports;
use crate::memory::{Kind, Memory, Region};
use crate::order::Access;
use crate::status::{Error, Out, Status, need, put_optional, valid};

/// `CUpointer_attribute`.
const CONTEXT: u32 = 1;
const MEMORY_TYPE: u32 = 2;
const DEVICE_POINTER: u32 = 3;
const HOST_POINTER: u32 = 4;
const SYNC_MEMOPS: u32 = 6;
const BUFFER_ID: u32 = 7;
const IS_MANAGED: u32 = 8;
const DEVICE_ORDINAL: u32 = 9;
const IS_LEGACY_IPC_CAPABLE: u32 = 10;
const RANGE_START: u32 = 11;
const RANGE_SIZE: u32 = 12;
const MAPPED: u32 = 13;
const ACCESS_FLAGS: u32 = 16;
const MAPPING_SIZE: u32 = 18;
const MAPPING_START: u32 = 19;

const INVALID_DEVICE_ORDINAL: i32 = -2;

/// How many bytes the answer takes.
fn width(which: u32) -> Status<usize> {
    match which {
        MEMORY_TYPE | SYNC_MEMOPS | IS_MANAGED | DEVICE_ORDINAL | IS_LEGACY_IPC_CAPABLE | MAPPED | ACCESS_FLAGS => {
            Ok(4)
        }
        CONTEXT | DEVICE_POINTER | HOST_POINTER | BUFFER_ID | RANGE_START | RANGE_SIZE | MAPPING_SIZE
        | MAPPING_START => Ok(8),
        _ => Err(Error::INVALID_VALUE),
    }
}

fn attribute(memory: &Memory, which: u32, address: u64) -> Status<u64> {
    let region = need(memory.find(address))?;
    let range = || memory.reservation_around(address).unwrap_or(region.start..region.end());
    let reaches = |access| Context::current().map(|context| memory.reaches(context, region, access));
    Ok(match which {
        CONTEXT => region.owner.map_or(0, Context::handle) as u64,
        MEMORY_TYPE if region.is_pinned() => 1,
        MEMORY_TYPE => 2,
        DEVICE_POINTER => valid(reaches(Access::Read)?).and(Ok(address))?,
        HOST_POINTER => valid(region.is_on_host()).and(Ok(address))?,
        SYNC_MEMOPS => 0,
        BUFFER_ID => region.id,
        IS_MANAGED => region.is_managed().into(),
        DEVICE_ORDINAL => region.device as u64,
        IS_LEGACY_IPC_CAPABLE => matches!(region.kind, Kind::Device { .. }).into(),
        RANGE_START => range().start,
        RANGE_SIZE => range().end - range().start,
        MAPPED => 1,
        ACCESS_FLAGS => u64::from(reaches(Access::Read)?) | u64::from(reaches(Access::Write)?) << 1,
        MAPPING_SIZE => region.size,
        MAPPING_START => region.start,
        _ => return Err(Error::INVALID_VALUE),
    })
}

/// # Safety
/// `out` is NULL or has room for this attribute.
unsafe fn put_attribute(out: *mut c_void, which: u32, value: u64) -> Status {
    valid(!out.is_null())?;
    // SAFETY: the caller's promise.
    unsafe {
        match width(which)? {
            4 => out.cast::<u32>().write_unaligned(value as u32),
            _ => out.cast::<u64>().write_unaligned(value),
        }
    }
    Ok(())
}

exports!(
    #[export(4000)]
    fn cuPointerGetAttribute(out: *mut c_void, which: u32, address: u64) -> Status {
        let value = attribute(&lock().memory, which, address)?;
        // SAFETY: cuda.h asks for room for the attribute.
        unsafe { put_attribute(out, which, value) }
    }

    #[export(7000)]
    fn cuPointerGetAttributes(count: u32, which: *const u32, outs: *const *mut c_void, address: u64) -> Status {
        valid(!which.is_null() && !outs.is_null())?;
        let driver = lock();
        (0..count as usize).try_for_each(|index| {
            // SAFETY: cuda.h asks for `count` attributes, and for as many places with room for them.
            unsafe {
                let (which, out) = (*which.add(index), *outs.add(index));
                let unknown = if which == DEVICE_ORDINAL { INVALID_DEVICE_ORDINAL as u64 } else { 0 };
                put_attribute(out, which, attribute(&driver.memory, which, address).unwrap_or(unknown))
            }
        })
    }

    #[export(3020)]
    fn cuMemGetAddressRange_v2(start_out: Out<u64>, size_out: Out<u64>, address: u64) -> Status {
        Context::current()?;
        let Region { start, size, .. } = *lock().memory.find(address).ok_or(Error::NOT_FOUND)?;
        put_optional(start_out, start);
        put_optional(size_out, size);
        Ok(())
    }
);
