//! The only code that calls CUDA. The driver is loaded at first use; one build serves 12.x and 13.x.
#![deny(clippy::let_underscore_must_use, clippy::unused_result_ok)]

mod array;
mod context;
mod dropped;
mod graph;
mod mapping;
mod memory;
mod stream;
mod table;
mod timings;

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use once_cell::sync::OnceCell;

use crate::base::{Code, Error, PerProcess, Result, rank};
pub use array::ArrayShape;
pub use context::{ContextHandle, ContextId, Entered};
pub use dropped::{OrCount, dropped_errors, insist};
pub use graph::{Capture, Relaxed as RelaxedMode};
pub use mapping::{PAGE_GRAIN, PageHandle};
pub use memory::IpcHandle;
pub use stream::{Event, StreamHandle, StreamId};
use table::Table;
pub use timings::{ONE_BYTE, Timings};

const OLDEST_VERSION: c_int = 12000;
const GREEN_CONTEXTS_VERSION: c_int = 12040;
const CONTEXT_EVENTS_VERSION: c_int = 12050;

/// Calls a driver function, and turns a failure into an error that names it.
macro_rules! call {
    ($driver:expr, $name:ident($($argument:expr),*)) => {{
        #[cfg(test)]
        $crate::base::scheduled::give($crate::base::scheduled::Turn::Offered);
        $driver.check(stringify!($name), ($driver.table.$name)($($argument),*))
    }};
}
use call;

/// Like `call!`, for a function whose first parameter is its result.
macro_rules! fetch {
    ($driver:expr, $name:ident($($argument:expr),*)) => {{
        let mut result = std::mem::zeroed();
        $crate::driver::call!($driver, $name(&mut result $(, $argument)*)).map(|()| result)
    }};
}
use fetch;

pub struct Driver {
    table: Table,
}

/// The driver, loaded and initialised. A failure to find it or a GPU is remembered.
pub fn driver() -> Result<&'static Driver> {
    static DRIVER: PerProcess<OnceCell<Result<Driver>>> = PerProcess::new();
    static INITIALISED: AtomicBool = AtomicBool::new(false);
    let loaded = DRIVER.get().get_or_try_init(|| {
        if INITIALISED.load(Relaxed) {
            return Err(Error::new(Code::NOT_INITIALIZED, "CUDA cannot be used in a child forked after its first use"));
        }
        match Driver::load() {
            Err(error) if ![Code::NO_DRIVER, Code::NO_DEVICE].contains(&error.code()) => Err(error),
            lasting => {
                INITIALISED.store(lasting.is_ok(), Relaxed);
                Ok(lasting)
            }
        }
    })?;
    loaded.as_ref().map_err(Error::clone)
}

fn no_driver(cause: impl std::fmt::Display) -> Error {
    Error::new(Code::NO_DRIVER, format!("no usable CUDA driver (12.0 or later is needed): {cause}"))
}

/// libc's own `dlsym`. The preload's would answer with its hooks, and the pool would call itself.
fn plain_dlsym() -> unsafe extern "C" fn(*mut c_void, *const c_char) -> *mut c_void {
    let versioned = |version: &CStr| {
        // SAFETY: the strings end in NUL, the handle is checked, and the symbol has `dlsym`'s signature.
        unsafe {
            let libdl = libc::dlopen(c"libdl.so.2".as_ptr(), libc::RTLD_NOW).as_mut()?;
            table::cast(libc::dlvsym(libdl, c"dlsym".as_ptr(), version.as_ptr()))
        }
    };
    [c"GLIBC_2.34", c"GLIBC_2.2.5", c"GLIBC_2.17"].into_iter().find_map(versioned).unwrap_or(libc::dlsym)
}

impl Driver {
    fn load() -> Result<Self> {
        const STUB_LIBRARY: Code = Code(34);
        let dlsym = plain_dlsym();
        // SAFETY: the name ends in NUL; after a failure `dlerror` returns a string; symbols come from the driver.
        let table = unsafe {
            let library = libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_NOW);
            if library.is_null() {
                return Err(no_driver(CStr::from_ptr(libc::dlerror()).to_string_lossy()));
            }
            Table::resolve(|name| dlsym(library, name.as_ptr()))
        };
        let mut driver = Self { table: table.map_err(|name| no_driver(format_args!("libcuda.so.1 lacks {name}")))? };
        // SAFETY: neither call takes anything but its result.
        let version = unsafe { call!(driver, cuInit(0)).and_then(|()| fetch!(driver, cuDriverGetVersion())) };
        let version = version.map_err(|error| if error.code() == STUB_LIBRARY { no_driver(error) } else { error })?;
        if version < OLDEST_VERSION {
            return Err(no_driver(format_args!("found {}.{}", version / 1000, version % 1000 / 10)));
        }
        if version < GREEN_CONTEXTS_VERSION {
            driver.table.cuStreamGetGreenCtx = None;
        }
        if version < CONTEXT_EVENTS_VERSION {
            (driver.table.cuCtxRecordEvent, driver.table.cuCtxWaitEvent) = (None, None);
        }
        Ok(driver)
    }

    #[inline(always)]
    fn check(&self, name: &'static str, code: c_int) -> Result<()> {
        rank::assert_may_call_driver();
        if code == 0 { Ok(()) } else { Err(self.error(name, code)) }
    }

    #[cold]
    fn error(&self, name: &'static str, code: c_int) -> Error {
        let mut text = std::ptr::null();
        // SAFETY: the driver gives a static string, or null for a code that it does not know.
        let text = unsafe {
            (self.table.cuGetErrorString)(code, &mut text);
            text.as_ref().map_or(c"unknown error", |text| CStr::from_ptr(text))
        };
        Error::from_driver(Code(code), format!("{name} failed: {} (CUDA error {code})", text.to_string_lossy()))
    }
}
