//! Virtual memory: pages that are made apart from their addresses. None of these calls waits for the GPU.

use std::ffi::{c_int, c_uint};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use cudarc::driver::sys;

use super::{Driver, call, fetch};
use crate::base::{Addr, Code, Device, Error, Result, Size};

/// Pages are multiples of this. A device that needs a coarser grain is served by segments.
pub const PAGE_GRAIN: Size = Size::mib(2);

/// `CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR`.
const FILE_DESCRIPTOR: c_uint = 1;

/// How the driver refuses a feature that it lacks.
const REFUSALS: [Code; 4] = [Code::INVALID_VALUE, Code::INVALID_DEVICE, Code::NOT_PERMITTED, Code::NOT_SUPPORTED];
const READ_WRITE: c_uint = sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE as _;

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

    /// `CU_MEM_LOCATION_TYPE_HOST_NUMA`, from CUDA 12.2 on. Unlike plain host pages, a node's can be exported.
    fn of_node(node: c_int) -> Self {
        Self { kind: 3, id: node }
    }
}

/// `CUmemAllocationProp`.
#[repr(C)]
pub struct PageProperties {
    allocation_type: c_uint,
    handle_types: c_uint,
    location: Location,
    windows_only: u64,
    compression: u8,
    rdma: u8,
    unused: [u8; 6],
}

impl PageProperties {
    fn at(location: Location) -> Self {
        const PINNED: c_uint = sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED as _;
        let (handle_types, windows_only, compression, rdma, unused) = Default::default();
        Self { allocation_type: PINNED, handle_types, location, windows_only, compression, rdma, unused }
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
                && PAGE_GRAIN.0.is_multiple_of(fetch!(
                    self,
                    cuMemGetAllocationGranularity(&PageProperties::at(Location::of(device)), MINIMUM)
                )?))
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

    /// Like `cudaMalloc` memory, the page can be shared with other processes and reached by network cards, as far as the
    /// device allows. Neither costs anything until it is used.
    pub fn create_page(&self, device: Device, size: Size) -> Result<PageHandle> {
        use sys::CUdevice_attribute::{
            CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED as RDMA,
            CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED as EXPORT,
        };
        // SAFETY: it only writes its result.
        let has = |attribute| unsafe { fetch!(self, cuDeviceGetAttribute(attribute as c_int, device.0)) };
        let handle_types = if has(EXPORT)? != 0 { FILE_DESCRIPTOR } else { 0 };
        self.create(
            PageProperties { handle_types, rdma: (has(RDMA)? != 0).into(), ..PageProperties::at(Location::of(device)) },
            size,
        )
    }

    /// Pinned host memory that maps like a device's page. A driver that has none gives `NOT_SUPPORTED`.
    pub fn create_host_page(&self, node: i32, size: Size) -> Result<PageHandle> {
        let properties =
            PageProperties { handle_types: FILE_DESCRIPTOR, ..PageProperties::at(Location::of_node(node)) };
        let unsupported = || Error::new(Code::NOT_SUPPORTED, "the driver has no host pages");
        self.create(properties, size)
            .map_err(|error| if REFUSALS.contains(&error.code()) { unsupported() } else { error })
    }

    /// The host's NUMA node that is nearest to a device; 0 if the host or the driver knows of none.
    pub fn nearest_node(&self, device: Device) -> Result<i32> {
        /// `CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID`, from CUDA 12.2 on.
        const HOST_NUMA_ID: c_int = 134;
        // SAFETY: it only writes its result.
        match unsafe { fetch!(self, cuDeviceGetAttribute(HOST_NUMA_ID, device.0)) } {
            Err(error) if error.code() == Code::INVALID_VALUE => Ok(0),
            node => node.map(|node: c_int| node.max(0)),
        }
    }

    /// Whether a page, which may be another process's, is the host's memory.
    pub fn is_host_page(&self, page: PageHandle) -> Result<bool> {
        let mut properties = PageProperties::at(Location::of(Device(0)));
        // SAFETY: it only writes its result.
        unsafe { call!(self, cuMemGetAllocationPropertiesFromHandle(&mut properties, page.0)) }?;
        Ok(properties.location.kind == Location::of_node(0).kind)
    }

    fn create(&self, mut properties: PageProperties, size: Size) -> Result<PageHandle> {
        loop {
            // SAFETY: the properties outlive the call.
            let created = unsafe { fetch!(self, cuMemCreate(size.0, &properties, 0)) };
            // A virtual or partitioned GPU may refuse what its attributes promise.
            match created {
                Err(error) if REFUSALS.contains(&error.code()) && properties.rdma != 0 => properties.rdma = 0,
                Err(error) if REFUSALS.contains(&error.code()) && properties.handle_types != 0 => {
                    properties.handle_types = 0
                }
                created => return created.map(PageHandle),
            }
        }
    }

    pub fn export_page(&self, page: PageHandle) -> Result<OwnedFd> {
        // SAFETY: the driver checks the handle, and the descriptor that it writes is a new one.
        unsafe {
            fetch!(self, cuMemExportToShareableHandle(page.0, FILE_DESCRIPTOR, 0)).map(|it| OwnedFd::from_raw_fd(it))
        }
    }

    pub fn import_page(&self, descriptor: BorrowedFd) -> Result<PageHandle> {
        let descriptor = descriptor.as_raw_fd() as usize;
        // SAFETY: the driver checks the descriptor, and does not keep it.
        unsafe { fetch!(self, cuMemImportFromShareableHandle(descriptor, FILE_DESCRIPTOR)).map(PageHandle) }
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

    /// The host is never given access to host pages. With it, the driver refuses a memset across two of them, and
    /// crashes on a range that also has device pages.
    pub fn grant(&self, start: Addr, size: Size, devices: impl Iterator<Item = Device>) -> Result<()> {
        let access: Vec<_> =
            devices.map(|device| Access { location: Location::of(device), flags: READ_WRITE }).collect();
        // SAFETY: the list outlives the call, and its length is passed with it.
        unsafe { call!(self, cuMemSetAccess(start.0, size.0, access.as_ptr(), access.len())) }
    }
}
