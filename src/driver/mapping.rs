//! Virtual memory: pages that are made apart from their addresses. None of these calls waits for the GPU.

use std::ffi::{c_int, c_uint};

use cudarc::driver::sys;

use super::{Driver, call, fetch};
use crate::base::{Addr, Device, Result, Size};

/// Pages are multiples of this. A device that needs a coarser grain is served by segments.
pub const PAGE_GRAIN: Size = Size::mib(2);

/// Physical memory. It maps only whole, but at any number of addresses.
#[derive(Clone, Copy, Debug)]
pub struct PageHandle(u64);

/// `CUmemLocation`. cudarc's changes its fields with the CUDA version that a dependent crate selects.
#[repr(C)]
struct Location {
    kind: c_uint,
    id: c_int,
}

impl Location {
    fn of(device: Device) -> Self {
        const DEVICE: c_uint = sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE as _;
        Self { kind: DEVICE, id: device.0 }
    }
}

/// `CUmemAllocationProp`.
#[repr(C)]
pub struct PageProperties {
    allocation_type: c_uint,
    handle_types: c_uint,
    location: Location,
    unused: [u64; 2],
}

impl PageProperties {
    fn on(device: Device) -> Self {
        const PINNED: c_uint = sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED as _;
        Self { allocation_type: PINNED, handle_types: 0, location: Location::of(device), unused: [0; 2] }
    }
}

/// `CUmemAccessDesc`.
#[repr(C)]
pub struct Access {
    location: Location,
    flags: c_uint,
}

#[cfg(test)]
super::table::abi::same_layout! {
    Location = sys::CUmemLocation { kind = type_, id = id }
    PageProperties = sys::CUmemAllocationProp {
        allocation_type = type_, handle_types = requestedHandleTypes, location = location
    }
    Access = sys::CUmemAccessDesc { location = location, flags = flags }
}

impl Driver {
    pub fn can_map(&self, device: Device) -> Result<bool> {
        const VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED: c_int =
            sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_VIRTUAL_ADDRESS_MANAGEMENT_SUPPORTED as _;
        const MINIMUM: c_uint = sys::CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_MINIMUM as _;
        // SAFETY: both calls only write their results.
        unsafe {
            Ok(fetch!(self, cuDeviceGetAttribute(VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, device.0))? != 0
                && PAGE_GRAIN
                    .0
                    .is_multiple_of(fetch!(self, cuMemGetAllocationGranularity(&PageProperties::on(device), MINIMUM))?))
        }
    }

    pub fn reserve_addresses(&self, size: Size) -> Result<Addr> {
        // SAFETY: it only writes its result.
        unsafe { fetch!(self, cuMemAddressReserve(size.0, PAGE_GRAIN.0, 0, 0)).map(Addr) }
    }

    pub fn free_addresses(&self, start: Addr, size: Size) -> Result<()> {
        // SAFETY: the driver checks that this is a whole, empty reservation.
        unsafe { call!(self, cuMemAddressFree(start.0, size.0)) }
    }

    pub fn create_page(&self, device: Device, size: Size) -> Result<PageHandle> {
        // SAFETY: the properties outlive the call.
        unsafe { fetch!(self, cuMemCreate(size.0, &PageProperties::on(device), 0)).map(PageHandle) }
    }

    /// The memory goes back once it is also unmapped everywhere.
    pub fn destroy_page(&self, page: PageHandle) -> Result<()> {
        // SAFETY: the handle came from `create_page`, and callers do not use it again.
        unsafe { call!(self, cuMemRelease(page.0)) }
    }

    pub fn map(&self, start: Addr, size: Size, page: PageHandle) -> Result<()> {
        // SAFETY: the driver checks that the addresses are reserved and unmapped.
        unsafe { call!(self, cuMemMap(start.0, size.0, 0, page.0, 0)) }
    }

    /// It does not wait: the caller must know that no work uses these addresses.
    pub fn unmap(&self, start: Addr, size: Size) -> Result<()> {
        // SAFETY: the host never touches these addresses.
        unsafe { call!(self, cuMemUnmap(start.0, size.0)) }
    }

    pub fn grant(&self, start: Addr, size: Size, devices: impl Iterator<Item = Device>) -> Result<()> {
        const READ_WRITE: c_uint = sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE as _;
        let access: Vec<_> =
            devices.map(|device| Access { location: Location::of(device), flags: READ_WRITE }).collect();
        // SAFETY: the list outlives the call, and its length is passed with it.
        unsafe { call!(self, cuMemSetAccess(start.0, size.0, access.as_ptr(), access.len())) }
    }
}
