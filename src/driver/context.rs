//! Devices and contexts.

use std::ffi::CStr;
use std::ptr::null_mut;

use cudarc::driver::sys::CUcontext;

use super::{Driver, Event, OrCount, call, fetch};
use crate::base::{Code, Device, Error, Result, Size};

/// A context's handle. A reset keeps it, and a destroyed context's may be reused: only the id tells them apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ContextHandle(pub(super) CUcontext);

// SAFETY: any thread may use a context.
unsafe impl Send for ContextHandle {}
// SAFETY: as above.
unsafe impl Sync for ContextHandle {}

impl ContextHandle {
    /// # Safety
    /// `raw` must be null or a live context.
    pub unsafe fn from_raw(raw: CUcontext) -> Option<Self> {
        (!raw.is_null()).then_some(Self(raw))
    }

    /// The driver's handle.
    pub fn raw(self) -> CUcontext {
        self.0
    }
}

/// Never reused within a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ContextId(pub u64);

/// Keeps a context current, and then restores the caller's.
pub struct Entered(Option<&'static Driver>);

impl Drop for Entered {
    fn drop(&mut self) {
        if let Some(driver) = self.0 {
            // SAFETY: this guard pushed a context. The pop can fail only once CUDA has shut down.
            unsafe { fetch!(driver, cuCtxPopCurrent_v2()) }.or_count();
        }
    }
}

impl Driver {
    pub fn device_count(&self) -> Result<i32> {
        // SAFETY: it only writes its result.
        unsafe { fetch!(self, cuDeviceGetCount()) }
    }

    pub fn check_device(&self, device: Device) -> Result<Device> {
        match self.device_count()? {
            count if (0..count).contains(&device.0) => Ok(device),
            count => Err(Error::new(Code::INVALID_DEVICE, format!("there is no {device}: this process sees {count}"))),
        }
    }

    pub fn total_memory(&self, device: Device) -> Result<Size> {
        // SAFETY: it only writes its result.
        unsafe { fetch!(self, cuDeviceTotalMem_v2(device.0)).map(Size) }
    }

    /// As `nvidia-smi -L` gives it for a whole card. Each MIG instance has its own.
    pub fn uuid(&self, device: Device) -> Result<String> {
        // SAFETY: it only writes its result.
        let uuid = unsafe { fetch!(self, cuDeviceGetUuid_v2(device.0)) }?;
        let hex = format!("{:032x}", u128::from_be_bytes(uuid.bytes.map(|byte| byte as u8)));
        Ok(format!("GPU-{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]))
    }

    pub fn device_name(&self, device: Device) -> Result<String> {
        let mut name = [0u8; 256];
        // SAFETY: it writes no more than the length given.
        unsafe { call!(self, cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32, device.0)) }?;
        Ok(CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned())
    }

    pub fn can_access_peer(&self, from: Device, to: Device) -> Result<bool> {
        // SAFETY: it only writes its result.
        unsafe { fetch!(self, cuDeviceCanAccessPeer(from.0, to.0)).map(|can| can != 0) }
    }

    pub fn retain_primary(&self, device: Device) -> Result<ContextHandle> {
        // SAFETY: it only writes its result.
        unsafe { fetch!(self, cuDevicePrimaryCtxRetain(device.0)).map(ContextHandle) }
    }

    /// If the current context is a green one, the primary context that it is a part of.
    pub fn primary_of_green(&'static self) -> Result<Option<ContextHandle>> {
        let Some(ask) = self.table.cuStreamGetGreenCtx else { return Ok(None) };
        // A default stream refuses the question during some captures.
        let (_relaxed, stream, mut green) = (self.relax()?, self.create_stream()?, null_mut());
        // SAFETY: the stream has just been made, and nothing else knows of it.
        unsafe {
            let code = ask(stream.raw(), &mut green);
            call!(self, cuStreamDestroy_v2(stream.raw())).or_count();
            self.check("cuStreamGetGreenCtx", code)?;
        }
        if green.is_null() {
            return Ok(None);
        }
        let device = self.current_device()?;
        let primary = self.retain_primary(device)?;
        // SAFETY: this drops the reference just taken. The green context has one of its own.
        unsafe { call!(self, cuDevicePrimaryCtxRelease_v2(device.0)).map(|()| Some(primary)) }
    }

    pub fn primary_is_active(&self, device: Device) -> Result<bool> {
        let (mut flags, mut active) = (0, 0);
        // SAFETY: it only writes its results.
        unsafe { call!(self, cuDevicePrimaryCtxGetState(device.0, &mut flags, &mut active)).map(|()| active != 0) }
    }

    pub fn current_context(&self) -> Result<Option<ContextHandle>> {
        // SAFETY: it only writes its result.
        unsafe { fetch!(self, cuCtxGetCurrent()).map(|raw| ContextHandle::from_raw(raw)) }
    }

    pub fn set_current(&self, context: ContextHandle) -> Result<()> {
        // SAFETY: callers pass a context that they know to be live.
        unsafe { call!(self, cuCtxSetCurrent(context.0)) }
    }

    /// Fails if the thread has no context, or one that was reset or destroyed.
    #[inline(always)]
    pub fn current_id(&self) -> Result<ContextId> {
        let mut id = 0;
        // SAFETY: null names the current context.
        unsafe { call!(self, cuCtxGetId(null_mut(), &mut id)).map(|()| ContextId(id)) }
    }

    pub fn current_device(&self) -> Result<Device> {
        // SAFETY: it only writes its result.
        unsafe { fetch!(self, cuCtxGetDevice()).map(Device) }
    }

    pub fn enter(&'static self, context: ContextHandle) -> Result<Entered> {
        if self.current_context()? == Some(context) {
            return Ok(Entered(None));
        }
        // SAFETY: callers pass a context that they know to be live.
        unsafe { call!(self, cuCtxPushCurrent_v2(context.0)).map(|()| Entered(Some(self))) }
    }

    /// Waits for the current context. It breaks any graph capture there.
    pub fn synchronize_context(&self) -> Result<()> {
        // SAFETY: it takes no arguments.
        unsafe { call!(self, cuCtxSynchronize()) }
    }

    pub fn has_context_events(&self) -> bool {
        self.table.cuCtxRecordEvent.is_some() && self.table.cuCtxWaitEvent.is_some()
    }

    /// Makes `event` stand for all work queued in the context so far. It breaks any graph capture there.
    pub fn record_context(&self, context: ContextHandle, event: Event) -> Result<()> {
        // SAFETY: callers pass a live context and one of its events.
        let code = self.table.cuCtxRecordEvent.map(|record| unsafe { record(context.0, event.0) });
        self.check("cuCtxRecordEvent", code.unwrap_or(Code::NOT_SUPPORTED.0))
    }

    /// Orders all later work of the context behind `event`.
    pub fn context_wait(&self, context: ContextHandle, event: Event) -> Result<()> {
        // SAFETY: callers pass a live context and one of its events.
        let code = self.table.cuCtxWaitEvent.map(|wait| unsafe { wait(context.0, event.0) });
        self.check("cuCtxWaitEvent", code.unwrap_or(Code::NOT_SUPPORTED.0))
    }
}
