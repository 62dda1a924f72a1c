//! The few driver calls that stand in for the traced program: choosing a device and making streams.

use std::ffi::{OsStr, c_int, c_uint, c_void};
use std::ptr::null_mut;

use anyhow::{Context, Result, ensure};
use libloading::Library;

pub type Stream = *mut c_void;

const CU_STREAM_NON_BLOCKING: c_uint = 1;

/// Calls a driver function. Each argument is written with the type that cuda.h gives it.
macro_rules! call {
    ($driver:expr, $name:ident($($argument:expr => $type:ty),*)) => {{
        let function = $driver.library.get::<unsafe extern "C" fn($($type),*) -> c_int>(stringify!($name).as_bytes())?;
        let status = function($($argument),*);
        ensure!(status == 0, "{} failed with CUDA error {status}", stringify!($name));
    }};
}

pub struct Driver {
    /// Never unloaded, since the pool goes on using it.
    library: &'static Library,
    devices: c_int,
    /// Primary contexts, retained when a row first names their device.
    contexts: Vec<*mut c_void>,
    current: Option<u8>,
}

impl Driver {
    pub fn installed() -> Result<Self> {
        Self::load("libcuda.so.1".as_ref()).context("no usable GPU; --simulate replays without one")
    }

    pub fn simulated() -> Result<Self> {
        Self::load(crate::installed::simulated_driver()?.as_ref()).context("cannot start the simulated driver")
    }

    fn load(path: &OsStr) -> Result<Self> {
        // SAFETY: the file is a CUDA driver, whose initialisers need nothing of us.
        let library = Box::leak(Box::new(unsafe { Library::new(path) }?));
        let mut this = Self { library, devices: 0, contexts: Vec::new(), current: None };
        // SAFETY: the pointer is to a live int.
        unsafe {
            call!(this, cuInit(0 => c_uint));
            call!(this, cuDeviceGetCount(&mut this.devices => *mut c_int));
        }
        this.contexts.resize(this.devices.try_into()?, null_mut());
        Ok(this)
    }

    /// Also true when the simulator is on the loader's path, so that its figures never pass for a GPU's.
    pub fn is_simulated(&self) -> bool {
        // SAFETY: the symbol is looked up and not used.
        unsafe { self.library.get::<*const c_void>(b"cudapool_sim_violations".as_slice()) }.is_ok()
    }

    pub fn select(&mut self, device: u8) -> Result<()> {
        if self.current == Some(device) {
            return Ok(());
        }
        let context = self.contexts.get_mut(usize::from(device));
        let context =
            context.with_context(|| format!("there is no device {device}: the driver has {}", self.devices))?;
        // SAFETY: the pointers are to live variables, and the handles come from this driver.
        unsafe {
            if context.is_null() {
                let mut handle = 0;
                call!(self, cuDeviceGet(&mut handle => *mut c_int, device.into() => c_int));
                call!(self, cuDevicePrimaryCtxRetain(context => *mut *mut c_void, handle => c_int));
            }
            call!(self, cuCtxSetCurrent(*context => *mut c_void));
        }
        self.current = Some(device);
        Ok(())
    }

    /// Makes a stream on the selected device.
    pub fn create_stream(&self) -> Result<Stream> {
        let mut stream = null_mut();
        // SAFETY: the pointer is to a live variable.
        unsafe { call!(self, cuStreamCreate(&mut stream => *mut Stream, CU_STREAM_NON_BLOCKING => c_uint)) };
        Ok(stream)
    }

    /// # Safety
    /// The stream comes from `create_stream` and is not used again.
    pub unsafe fn destroy_stream(&self, stream: Stream) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self, cuStreamDestroy_v2(stream => Stream)) };
        Ok(())
    }
}
