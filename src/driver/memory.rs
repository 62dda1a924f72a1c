//! Allocations, and what can be asked of or done to a pointer.

use std::ffi::{c_int, c_uint};

use cudarc::driver::sys::{self, CUipcMemHandle};

use super::{ContextHandle, Driver, StreamHandle, call, fetch};
use crate::base::{Addr, Code, Device, Result, Size};

/// The driver's name for an allocation, which another process can open.
pub type IpcHandle = [u8; 64];

const HOST: c_int = -1;

impl Driver {
    /// What the current context's device has free.
    pub fn free_memory(&self) -> Result<Size> {
        let mut total = 0;
        // SAFETY: it only writes its results.
        unsafe { fetch!(self, cuMemGetInfo_v2(&mut total)).map(Size) }
    }

    pub fn allocate(&self, size: Size) -> Result<Addr> {
        // SAFETY: it only writes its result.
        let allocate = || unsafe { fetch!(self, cuMemAlloc_v2(size.0)).map(Addr) };
        if size == Size(1) { super::ONE_BYTE.time(allocate) } else { allocate() }
    }

    /// Frees device or managed memory, after waiting for the device.
    pub fn free(&self, address: Addr) -> Result<()> {
        // SAFETY: callers pass an allocation that they own, and do not use it again.
        unsafe { call!(self, cuMemFree_v2(address.0)) }
    }

    pub fn allocate_async(&self, size: Size, stream: StreamHandle) -> Result<Addr> {
        // SAFETY: a `StreamHandle` is live.
        unsafe { fetch!(self, cuMemAllocAsync(size.0, stream.0)).map(Addr) }
    }

    pub fn free_async(&self, address: Addr, stream: StreamHandle) -> Result<()> {
        // SAFETY: a `StreamHandle` is live, and callers pass an allocation that they own.
        unsafe { call!(self, cuMemFreeAsync(address.0, stream.0)) }
    }

    pub fn allocate_pinned(&self, size: Size, flags: u32) -> Result<Addr> {
        // SAFETY: it only writes its result.
        unsafe { fetch!(self, cuMemHostAlloc(size.0, flags)).map(Addr) }
    }

    /// Waits for the device.
    pub fn free_pinned(&self, address: Addr) -> Result<()> {
        // SAFETY: callers pass an allocation that they own, and do not use it again.
        unsafe { call!(self, cuMemFreeHost(address.0)) }
    }

    pub fn allocate_managed(&self, size: Size, flags: u32) -> Result<Addr> {
        // SAFETY: it only writes its result.
        unsafe { fetch!(self, cuMemAllocManaged(size.0, flags)).map(Addr) }
    }

    /// Takes back all advice on a managed allocation, and queues its return to the attachment `flags` on `stream`.
    pub fn reset_managed(&self, address: Addr, size: Size, flags: u32, stream: StreamHandle) -> Result<()> {
        const UNSET_READ_MOSTLY: c_uint = sys::CUmem_advise::CU_MEM_ADVISE_UNSET_READ_MOSTLY as _;
        const UNSET_PREFERRED_LOCATION: c_uint = sys::CUmem_advise::CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION as _;
        const UNSET_ACCESSED_BY: c_uint = sys::CUmem_advise::CU_MEM_ADVISE_UNSET_ACCESSED_BY as _;
        let accessors = (HOST..self.device_count()?).map(|device| (UNSET_ACCESSED_BY, device));
        for (advice, device) in
            [(UNSET_READ_MOSTLY, HOST), (UNSET_PREFERRED_LOCATION, HOST)].into_iter().chain(accessors)
        {
            // SAFETY: advice changes no contents.
            match unsafe { call!(self, cuMemAdvise(address.0, size.0, advice, device)) } {
                // A device without concurrent managed access takes no such advice, so it has none to take back.
                Err(error) if error.code() == Code::INVALID_DEVICE => {}
                result => result?,
            }
        }
        // SAFETY: a `StreamHandle` is live; a length of 0 means the whole allocation.
        unsafe { call!(self, cuStreamAttachMemAsync(stream.0, address.0, 0, flags)) }
    }

    /// Moves managed memory to a device, or with `None` to the host.
    pub fn prefetch(&self, address: Addr, size: Size, to: Option<Device>, stream: StreamHandle) -> Result<()> {
        // SAFETY: a `StreamHandle` is live, and a prefetch changes no contents.
        unsafe { call!(self, cuMemPrefetchAsync(address.0, size.0, to.map_or(HOST, |device| device.0), stream.0)) }
    }

    /// # Safety
    /// The range must be the caller's to write until `stream` has done so.
    pub unsafe fn fill(&self, address: Addr, size: Size, byte: u8, stream: StreamHandle) -> Result<()> {
        // SAFETY: a `StreamHandle` is live, and the caller vouches for the range.
        unsafe { call!(self, cuMemsetD8Async(address.0, byte, size.0, stream.0)) }
    }

    /// Copies between any two kinds of memory.
    ///
    /// # Safety
    /// Both ranges must stay valid, and `to` be the caller's to write, until `stream` has made the copy.
    pub unsafe fn copy(&self, to: Addr, from: Addr, size: Size, stream: StreamHandle) -> Result<()> {
        // SAFETY: a `StreamHandle` is live, and the caller vouches for the ranges.
        unsafe { call!(self, cuMemcpyAsync(to.0, from.0, size.0, stream.0)) }
    }

    /// `None` for an address that the driver does not know.
    fn attribute(&self, attribute: c_uint, address: Addr) -> Result<Option<u64>> {
        // SAFETY: any address may be asked about, and the attributes used here are eight bytes wide.
        match unsafe { fetch!(self, cuPointerGetAttribute(attribute, address.0)) } {
            Err(error) if error.code() == Code::INVALID_VALUE => Ok(None),
            result => result.map(Some),
        }
    }

    pub fn context_of(&self, address: Addr) -> Result<Option<ContextHandle>> {
        const CONTEXT: c_uint = sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_CONTEXT as _;
        Ok(self.attribute(CONTEXT, address)?.filter(|&raw| raw != 0).map(|raw| ContextHandle(raw as _)))
    }

    /// Whether kernels of the current context can use this address.
    pub fn can_reach(&self, address: Addr) -> Result<bool> {
        const DEVICE_POINTER: c_uint = sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_DEVICE_POINTER as _;
        Ok(self.attribute(DEVICE_POINTER, address)?.is_some())
    }

    /// A number that no other allocation of this process ever has.
    pub fn buffer_id(&self, address: Addr) -> Result<Option<u64>> {
        const BUFFER_ID: c_uint = sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_BUFFER_ID as _;
        self.attribute(BUFFER_ID, address)
    }

    /// Whether the page that is mapped at `address` was made to be exported.
    pub fn can_export_page(&self, address: Addr) -> Result<bool> {
        const HANDLE_TYPES: c_uint = sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES as _;
        Ok(self.attribute(HANDLE_TYPES, address)?.is_some_and(|types| types != 0))
    }

    /// The start and size of the driver allocation around an address.
    pub fn allocation_around(&self, address: Addr) -> Result<(Addr, Size)> {
        let mut size = 0;
        // SAFETY: it only writes its results.
        unsafe { fetch!(self, cuMemGetAddressRange_v2(&mut size, address.0)).map(|start| (Addr(start), Size(size))) }
    }

    pub fn ipc_export(&self, base: Addr) -> Result<IpcHandle> {
        // SAFETY: it only writes its result.
        unsafe { fetch!(self, cuIpcGetMemHandle(base.0)).map(|handle| handle.reserved.map(|byte| byte as u8)) }
    }

    pub fn ipc_open(&self, handle: &IpcHandle) -> Result<Addr> {
        const LAZY_ENABLE_PEER_ACCESS: c_uint = sys::CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS as _;
        let handle = CUipcMemHandle { reserved: handle.map(|byte| byte as _) };
        // SAFETY: the driver checks the handle.
        unsafe { fetch!(self, cuIpcOpenMemHandle_v2(handle, LAZY_ENABLE_PEER_ACCESS)).map(Addr) }
    }

    pub fn ipc_close(&self, base: Addr) -> Result<()> {
        // SAFETY: the driver checks the address, and the host never touches it.
        unsafe { call!(self, cuIpcCloseMemHandle(base.0)) }
    }
}
