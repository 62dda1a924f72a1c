//! The real driver. The preload never loads it: it uses the copy that the program loaded.

use std::ffi::{CStr, c_char, c_int};
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::{AtomicPtr, Ordering};

use crate::cuda::{self, Device, Ptr, SUCCESS, Status, Stream};
use crate::loader::Library;

pub const SONAME: &CStr = c"libcuda.so.1";

/// The driver's export of this name, if a driver is loaded.
pub fn export(name: &CStr) -> Option<NonNull<libc::c_void>> {
    Library::loaded(SONAME)?.symbol(name).ok()
}

/// One of the driver's exports, looked up on first use.
pub struct Symbol {
    pub name: &'static CStr,
    address: AtomicPtr<libc::c_void>,
}

impl Symbol {
    pub const fn new(terminated_name: &'static str) -> Self {
        let Ok(name) = CStr::from_bytes_with_nul(terminated_name.as_bytes()) else { panic!("unterminated name") };
        Self { name, address: AtomicPtr::new(null_mut()) }
    }

    /// `None` while no driver is loaded, and where the driver lacks this function.
    #[inline]
    pub fn address(&self) -> Option<NonNull<libc::c_void>> {
        NonNull::new(self.address.load(Ordering::Acquire)).or_else(|| self.resolve())
    }

    /// Where a call goes. With no driver loaded, that may be a library of stubs that loads it on demand.
    #[inline]
    pub fn target(&self) -> Option<NonNull<libc::c_void>> {
        self.address().or_else(|| Library::NEXT.symbol(self.name).ok())
    }

    #[cold]
    fn resolve(&self) -> Option<NonNull<libc::c_void>> {
        let address = export(self.name)?;
        self.address.store(address.as_ptr(), Ordering::Release);
        Some(address)
    }
}

/// Calls a [`Symbol`] with these arguments. Unsafe: their types must be those of the driver's function.
macro_rules! call {
    ($symbol:expr, $($argument:expr => $type:ty),*) => {
        match $symbol.target() {
            Some(address) => std::mem::transmute::<
                $crate::cuda::Ptr,
                unsafe extern "C" fn($($type),*) -> $crate::cuda::Status,
            >(address.as_ptr())($($argument),*),
            None => $crate::cuda::NOT_FOUND,
        }
    };
}
pub(crate) use call;

/// Declares the driver's functions that the preload calls for itself. Each is tested against cudarc's signature.
macro_rules! functions {
    ($($name:ident($($parameter:ident: $type:ty),*);)*) => {
        $(
            #[inline]
            #[allow(non_snake_case)]
            unsafe fn $name($($parameter: $type),*) -> Status {
                static REAL: Symbol = Symbol::new(concat!(stringify!($name), "\0"));
                // SAFETY: the signature is cuda.h's, and the caller vouches for the arguments.
                unsafe { call!(REAL, $($parameter => $type),*) }
            }
        )*

        #[test]
        fn the_signatures_are_cudarcs() {
            use crate::abi;
            $(abi::assert_declared!(cudapool::cudarc::driver::sys::$name, ($($type),*) -> Status);)*
        }
    };
}

functions! {
    cuGetProcAddress_v2(name: *const c_char, function: *mut Ptr, version: c_int, flags: u64, found: Ptr);
    cuCtxGetId(context: Ptr, id: *mut u64);
    cuCtxGetDevice(device: *mut Device);
    cuCtxPushCurrent_v2(context: Ptr);
    cuCtxPopCurrent_v2(context: *mut Ptr);
    cuStreamGetCtx(stream: Stream, context: *mut Ptr);
    cuStreamIsCapturing(stream: Stream, state: *mut c_int);
    cuThreadExchangeStreamCaptureMode(mode: *mut c_int);
}

/// The driver's own answer, with no hook in its place.
pub fn proc_address(name: &CStr, version: c_int, flags: u64) -> Option<Ptr> {
    let mut function = null_mut();
    // SAFETY: the name is terminated, and the last result is optional.
    (unsafe { cuGetProcAddress_v2(name.as_ptr(), &mut function, version, flags, null_mut()) } == SUCCESS)
        .then_some(function)
}

/// The id of the calling thread's context, unless it has none or that one was destroyed.
#[inline]
pub fn current_context_id() -> Option<u64> {
    // SAFETY: null names the current context.
    unsafe { context_id(null_mut()) }
}

/// `None` after a reset.
///
/// # Safety
/// `context` is null, live or primary.
#[inline]
pub unsafe fn context_id(context: Ptr) -> Option<u64> {
    let mut id = 0;
    // SAFETY: the caller vouches for the context.
    (unsafe { cuCtxGetId(context, &mut id) } == SUCCESS).then_some(id)
}

/// # Safety
/// `stream` is live.
pub unsafe fn context_of(stream: Stream) -> Option<Ptr> {
    let mut context = null_mut();
    // SAFETY: the caller vouches for the stream.
    (unsafe { cuStreamGetCtx(stream, &mut context) } == SUCCESS).then_some(context)
}

pub fn current_device() -> Option<Device> {
    let mut device = 0;
    // SAFETY: the output is a local.
    (unsafe { cuCtxGetDevice(&mut device) } == SUCCESS).then_some(device)
}

/// # Safety
/// `context` is live.
pub unsafe fn device_of(mut context: Ptr) -> Option<Device> {
    // SAFETY: the caller vouches for the context.
    unsafe {
        if cuCtxPushCurrent_v2(context) != SUCCESS {
            return None;
        }
        let device = current_device();
        let popped = cuCtxPopCurrent_v2(&mut context);
        device.filter(|_| popped == SUCCESS)
    }
}

/// Whether the stream is in a capture, be it one that has been invalidated.
///
/// # Safety
/// `stream` is live.
pub unsafe fn is_capturing(stream: Stream) -> bool {
    let mut state = cuda::CAPTURE_STATUS_NONE;
    // SAFETY: the caller vouches for the stream.
    let status = unsafe { cuStreamIsCapturing(stream, &mut state) };
    status == SUCCESS && state != cuda::CAPTURE_STATUS_NONE
}

/// The calling thread's capture mode. The driver only offers to swap it, so it is swapped out and back.
pub fn thread_capture_mode() -> c_int {
    let exchange = |mut mode: c_int| {
        // SAFETY: the argument is a local.
        (unsafe { cuThreadExchangeStreamCaptureMode(&mut mode) } == SUCCESS).then_some(mode)
    };
    let Some(mode) = exchange(cuda::CAPTURE_MODE_RELAXED) else { return cuda::CAPTURE_MODE_GLOBAL };
    exchange(mode);
    mode
}
